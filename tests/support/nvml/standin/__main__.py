"""python -m tests.support.nvml.standin SPEC COMMAND...: runs a gpudra command on a made-up driver root."""

import subprocess
import sys
import tempfile
from pathlib import Path

from . import Host

if len(sys.argv) < 3:
    sys.exit(__doc__)
with tempfile.TemporaryDirectory() as directory, Host(Path(directory), sys.argv[1]) as host:
    sys.exit(subprocess.call([*sys.argv[2:], *host.flags]))
