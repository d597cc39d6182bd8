"""Owns a node's directory and cgroup, and removes them even if the test process is killed.

The removal is done by this same file, run as a separate process that waits on a pipe.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KEEP_VARIABLE = "GPUDRA_KEEP_NODE"
PATIENCE_SECONDS = 30


class Janitor:
    def __init__(self) -> None:
        root = cgroup2_root()
        assert root is not None
        self.directory = Path(tempfile.mkdtemp(prefix="gpudra-node-"))
        self.cgroup = root / self.directory.name
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.cgroup, self.directory],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def close(self) -> None:
        self._process.communicate(b"\n")
        if self._process.returncode:
            raise RuntimeError(f"could not remove {self.cgroup} and {self.directory}")


def cgroup2_root() -> Path | None:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)


def remove_cgroup(cgroup: Path) -> None:
    """Remove a tree of cgroups, waiting for the processes in it to finish dying."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while cgroup.exists():
        try:
            for directory, _, _ in os.walk(cgroup, topdown=False):
                Path(directory).rmdir()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _clean_up_when_released(cgroup: Path, directory: Path) -> None:
    sys.stdin.readline()
    remove_cgroup(cgroup)
    if os.environ.get(KEEP_VARIABLE):
        print(f"kept the node's directory: {directory}", file=sys.stderr)
    else:
        shutil.rmtree(directory)


if __name__ == "__main__":
    _clean_up_when_released(Path(sys.argv[1]), Path(sys.argv[2]))
