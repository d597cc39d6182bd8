"""Runs the benchmarks named on the command line, or all of them."""

import importlib
import sys

for name in sys.argv[1:] or ["agent", "simulation", "allocation", "partitions", "scale"]:
    importlib.import_module(f"benchmarks.{name}").run()
