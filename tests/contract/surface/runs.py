"""Runs commands in this process, and notes the exit status and the JSON keys of each."""

import io
import json
import logging
import os
import signal
import sys
from collections import defaultdict
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from gpudra.cli import main

from .declared import commands
from .keys import key_lines

INPUTS = Path(__file__).with_name("inputs")

# Keys whose values are words from a fixed set. Problem codes have a file of their own.
_CHOICES = {
    "plan": {"sharing"},
    "simulate": {"phase", "api", "timeSlice"},
    "status": {"state", "api", "sharing", "resource", "step", "needs"},
    "drain": {"kind", "state"},
    "top": {"health", "throttling", "partial"},
    "doctor": {"name", "outcome"},
    "validate": {"kind", "severity"},
    "test": {"status", "topic"},
    "fake-gpu show": {"timeSlice", "computeMode", "fabric"},
}
_MAPS = {"unchecked", "memoryLimits"}
_MORE_MAPS = {"plan": {"nodes"}}


class Runs:
    def __init__(self):
        self.exit_lines = set()
        self._reports = defaultdict(list)

    def run(self, command, *arguments, when):
        """Return the output. `when` names the circumstances, under which the exit status is noted."""
        output = io.TextIOWrapper(io.BytesIO(), write_through=True)
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(io.StringIO()):
            patch.setattr(sys, "argv", ["gpudra", *command.split(), *map(str, arguments)])
            with pytest.raises(SystemExit) as ended:
                main()
        self.exit_lines.add(f"{command}, {when}: {int(ended.value.code)}")
        return output.buffer.getvalue().decode()

    def report(self, command, *arguments, when):
        report = json.loads(self.run(command, *arguments, "-o", "json", when=when))
        self._reports[command].append(report)
        return report

    def json_lines(self):
        for command, reports in self._reports.items():
            base = command.removesuffix(" --local")
            yield from key_lines(
                command, reports, _CHOICES.get(base, ()), _MAPS.union(_MORE_MAPS.get(base, ()))
            )


@contextmanager
def isolated(directory):
    """Keep commands from this machine's cluster and kubelet, and undo what they do to the process."""
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        variables = {it.rpartition(" env ")[2] for it in commands() if " env " in it}
        for name in os.environ.keys() & {*variables, "KUBERNETES_SERVICE_HOST"}:
            patch.delenv(name)
        for name in "HOME", "CDI_ROOT", "KUBELET_PLUGINS_DIRECTORY_PATH":
            patch.setenv(name, str(directory))
        patch.setattr(logging.root, "handlers", [])
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
