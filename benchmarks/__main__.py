"""Runs the benchmarks named on the command line, or all of them."""

import compileall
import importlib
import sys
from pathlib import Path

# As in an installed gpudra. Under PYTHONDONTWRITEBYTECODE, every process would compile the source again.
for package in "core", "adapters", "gpudra":
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)

for name in sys.argv[1:] or [
    "agent",
    "usage",
    "simulation",
    "plan",
    "replay",
    "allocation",
    "partitions",
    "scale",
    "dashboard",
    "limits",
    "isolation",
    "contention",
]:
    importlib.import_module(f"benchmarks.{name}").run()
