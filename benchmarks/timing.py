"""Timing, and the tables that it ends up in."""

import statistics
import time
from pathlib import Path


def time_ms(call, *args):
    start = time.perf_counter()
    call(*args)
    return (time.perf_counter() - start) * 1000


def median_ms(call, rounds):
    return statistics.median(time_ms(call) for _ in range(rounds))


def p99(samples):
    return statistics.quantiles(samples, n=100)[-1]


def resident_mib(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


def print_table(headings, rows):
    """In Markdown, as docs/reference/performance.md has it."""
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
