"""A set of private namespaces. Closing it, or the death of the test process, ends all that is in it."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tests.support.paths import REPOSITORY

from . import commands
from .commands import Argv
from .janitor import remove_cgroup
from .process import Process, child_of

NAMESPACES = ("--mount", "--pid", "--uts", "--ipc", "--cgroup")

# The first process. Bash reaps orphans while it waits on the pipe, and when it exits the kernel kills
# the rest. It moves to a leaf because a cgroup with processes cannot hand controllers to its children.
INIT = """
umount --lazy --recursive /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
echo $$ >/sys/fs/cgroup/system/cgroup.procs
{setup}
echo ready
read -r _
"""


class Sandbox:
    def __init__(
        self,
        setup: str,
        *,
        cgroup: Path,
        logs: Path,
        env: Mapping[str, str],
        network_of: "Sandbox | None" = None,
    ) -> None:
        """Make the namespaces and run the shell script `setup` in them."""
        self._cgroup, self._logs, self._env = cgroup, logs, env
        self._processes: list[Process] = []
        self._closed = False
        (cgroup / "system").mkdir(parents=True)
        unshare = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        if network_of:
            unshare = ["nsenter", f"--net={network_of.network}", *unshare]
        else:
            unshare.append("--net")
        self._unshare = subprocess.Popen(
            [*_joining(cgroup), *unshare, "bash", "-euc", INIT.format(setup=setup)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            text=True,
            start_new_session=True,
        )
        self._init_pid = self._await_init()
        # Now the cgroup namespace's root is empty, as it has to be.
        (cgroup / "system/cgroup.procs").write_text(str(self._unshare.pid))

    @property
    def network(self) -> Path:
        return Path(f"/proc/{self._init_pid}/ns/net")

    @property
    def root(self) -> Path:
        return Path(f"/proc/{self._init_pid}/root")

    def run(
        self, argv: Argv, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        return commands.run(argv, wrapper=self._entering(), env={**self._env, **(env or {})}, **options)

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] | None = None) -> Process:
        process = Process(self._entering(), argv, {**self._env, **(env or {})}, self._logs / f"{name}.log")
        self._processes.append(process)
        return process

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for process in self._processes:
            process.kill()
        self._unshare.communicate("\n", timeout=60)
        remove_cgroup(self._cgroup)

    def _await_init(self) -> int:
        output = ""
        for line in self._unshare.stdout or ():
            if line == "ready\n" and (pid := child_of(self._unshare.pid)):
                return pid
            output += line
        self.close()
        raise RuntimeError(f"could not set up the namespaces:\n{output}")

    def _entering(self) -> Argv:
        if self._closed:
            raise RuntimeError("the node is not running")
        # Found here, because the caller may give the program a PATH without them.
        nsenter, env = (shutil.which(name) or name for name in ("nsenter", "env"))
        enter = [nsenter, f"--target={self._init_pid}", "--net", *NAMESPACES]
        # nsenter's own --wd would open the directory outside the mount namespace.
        return [*_joining(self._cgroup / "system"), *enter, env, f"--chdir={REPOSITORY}"]


def _joining(cgroup: Path) -> Argv:
    return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"]
