"""A made-up NVIDIA installation, on which the real adapter and the real pynvml run unchanged.

Its libnvidia-ml.so.1 and nvidia-smi are real ELF files that pass each call to a `Driver` in the test's
process, which answers from simulated GPUs. So any program that is pointed at the driver root works:

    with Host(directory, "p4,t4") as host:
        subprocess.run(["gpudra", "devices", *host.flags])

or, from a shell:  python -m tests.support.nvml.standin p4,t4 gpudra devices
"""

from .driver import CRASH, HANG, KILLED
from .host import Host, needs_isolation
from .nvml import Status
from .roots import LAYOUTS

__all__ = ["CRASH", "HANG", "KILLED", "LAYOUTS", "Host", "Status", "needs_isolation"]
