"""Times a command as its user waits for it."""

import resource
import subprocess
import time


def timed(argv, stdin=None):
    """Its output, and its seconds on the clock and of CPU."""
    start, cpu = time.perf_counter(), _cpu_seconds()
    done = subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, text=True, check=False)
    return done.stdout, (time.perf_counter() - start, _cpu_seconds() - cpu)


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
