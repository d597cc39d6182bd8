"""How soon input beyond a limit is refused, and how time and memory grow below the limits."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.oversized import CASES, command_lines
from benchmarks.processes import costed
from benchmarks.simulation import SHARED_NODE, on_one_node, workload
from benchmarks.timing import print_table

GPUDRA = sys.executable, "-m", "gpudra"
VALUES = 500_000
# Four times as many nearly fill a node under DRA, where it has at most 2,048 replicas or shares.
PODS = dict(zip(SHARED_NODE, (4000, 500, 250), strict=True))
GROWTH = 4


def run():
    with tempfile.TemporaryDirectory() as name:
        _print_refusals(Path(name))
        _print_growth(Path(name))


def _print_refusals(directory):
    slowest = {}
    for case in CASES:
        for arguments in command_lines(case, directory):
            said, cost = costed([*GPUDRA, *arguments], with_errors=True)
            assert case.said in said, said
            slowest[case.limit] = max(cost, slowest.get(case.limit, cost))
    rows = [(limit, f"{it.seconds:.1f} s", f"{it.peak_mib:.0f} MiB") for limit, it in slowest.items()]
    print_table(("Refusal, by the slowest command", "Time", "Memory"), rows)


def _print_growth(directory):
    def pods(manner):
        def cost(count):
            output, cost = costed([*GPUDRA, *on_one_node(manner, count, directory), "-o", "json"])
            assert [pod["phase"] for pod in json.loads(output)["pods"]] == ["Running"] * count
            return cost

        return cost

    def values(count):
        manifest = workload(1)
        manifest["items"].append({"apiVersion": "example.com/v1", "kind": "Other", "spec": [*range(count)]})
        output, cost = costed([*GPUDRA, "validate", "-"], json.dumps(manifest))
        assert "ok" in output, output
        return cost

    rows = [_growth(f"{n:,} pods on one node, {manner}", pods(manner), n) for manner, n in PODS.items()]
    rows.append(_growth(f"`validate` of {VALUES:,} values", values, VALUES))
    print_table(("Input", "CPU and memory", f"At {GROWTH} x the input"), rows)


def _growth(name, cost_of, size):
    """Whole processes are compared: the start-up varies by more than a small input costs."""
    runs = [(cost_of(size), cost_of(GROWTH * size)) for _ in range(3)]
    once, grown = (min(costs) for costs in zip(*runs, strict=True))
    return name, *(f"{it.cpu_seconds:.1f} s, {it.peak_mib:.0f} MiB" for it in (once, grown))
