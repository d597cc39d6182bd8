"""python -m tests.support.nvidia [--trace] SPEC COMMAND...: runs a command on NVIDIA's real driver programs.

A gpudra command is given the driver root. --trace prints each request that the kernel module gets.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from . import NvidiaHost
from .packages import why_unavailable

tracing = sys.argv[1:2] == ["--trace"]
if len(words := sys.argv[1 + tracing :]) < 2:
    sys.exit(__doc__)
if reason := why_unavailable():
    sys.exit(reason)
spec, *command = words
with tempfile.TemporaryDirectory() as directory, NvidiaHost(Path(directory), spec) as host:
    host.kernel.trace = partial(print, file=sys.stderr) if tracing else None
    flags = host.flags if Path(command[0]).name == "gpudra" else []
    sys.exit(subprocess.call([*host.wrapper, *command, *flags], env=host.environment()))
