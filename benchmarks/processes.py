"""What a process costs."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_SAMPLE_SECONDS = 0.02


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def costed(argv, stdin="", with_errors=False):
    """A command's output, and its cost as its user waits for it."""
    with tempfile.TemporaryFile("w+") as source, tempfile.TemporaryFile("w+") as output:
        source.write(stdin)
        source.seek(0)
        start, peak_mib = time.perf_counter(), 0
        with subprocess.Popen(
            argv, stdin=source, stdout=output, stderr=output if with_errors else None
        ) as process:
            # Sampled, because the peak that wait4 reports may be this process's, from before the exec.
            while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                peak_mib = max(peak_mib, cost_of(process.pid)[1])
                time.sleep(_SAMPLE_SECONDS)
            cost = Cost(time.perf_counter() - start, cost_of(process.pid)[0], peak_mib)
        output.seek(0)
        return output.read(), cost


def cost_of(pid):
    """Its seconds of CPU so far, and its peak MiB, which is 0 once it has ended."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kib = (Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2] or "0").split()[0]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak_kib) / 1024


def cpu_seconds(pid):
    """To the nanosecond, from the process's own clock, whose id Linux derives from the pid."""
    return time.clock_gettime((~pid << 3) | 2)


def proportional_mib(pid):
    """A page that several processes share is divided among them, so that these figures can be added."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) / 1024
