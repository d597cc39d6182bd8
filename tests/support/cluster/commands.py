"""Running a command to its end, with its output in the error when it fails."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

Argv = Sequence[str | Path]


class CommandFailed(subprocess.CalledProcessError):
    def __str__(self) -> str:
        return f"`{shlex.join(self.cmd)}` exited with {self.returncode}:\n{self.stdout}{self.stderr}".rstrip()


def run(
    argv: Argv,
    *,
    wrapper: Argv = (),
    stdin: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
    timeout: float = 120,
) -> subprocess.CompletedProcess[str]:
    """Run `wrapper + argv`. Results and errors name only argv."""
    words = [str(word) for word in argv]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*wrapper, *words],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=env,
        cwd=cwd,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException:
            # The whole group, because a wrapper may have forked the real program.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if check and process.returncode:
        raise CommandFailed(process.returncode, words, stdout, stderr)
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


def flags(options: Mapping[str, object]) -> list[str]:
    """Spell options as `--name=value`, leaving out the empty ones."""
    return [f"--{name}={value}" for name, value in options.items() if value != ""]
