"""How soon input beyond a limit is refused, and how time and memory grow below the limits."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.oversized import CASES, command_lines
from benchmarks.processes import costed
from benchmarks.simulation import SHARED_NODE, on_one_node, workload
from benchmarks.timing import against, print_table

GPUDRA = sys.executable, "-m", "gpudra"
VALUES = 250_000
# A pod takes two shares, and a node has at most 2,048 under DRA.
PODS = dict.fromkeys(SHARED_NODE, 500) | {"DRA shares": 250}
# Four times the input, and a quarter more for the machine's drift.
MOST_GROWTH = 5


def run():
    with tempfile.TemporaryDirectory() as name:
        _print_refusals(Path(name))
        _print_growth(Path(name))


def _print_refusals(folder):
    slowest = {}
    for case in CASES:
        for arguments in command_lines(case, folder):
            said, cost = costed([*GPUDRA, *arguments], with_errors=True)
            assert case.said in said, said
            slowest[case.limit] = max(cost, slowest.get(case.limit, cost))
    rows = [
        (limit, f"{it.seconds:.1f} s", f"{it.peak_mib:.0f} MiB", *against(it.seconds, 2, "s"))
        for limit, it in slowest.items()
    ]
    print_table(("Refusal, by the slowest command", "Time", "Memory", "Target", "Met"), rows)


def _print_growth(folder):
    def pods(manner):
        def cost(count):
            output, cost = costed([*GPUDRA, *on_one_node(manner, count, folder), "-o", "json"])
            assert [pod["phase"] for pod in json.loads(output)["pods"]] == ["Running"] * count
            return cost

        return cost

    def values(count):
        manifest = workload(1)
        manifest["items"].append({"apiVersion": "example.com/v1", "kind": "Other", "spec": [*range(count)]})
        output, cost = costed([*GPUDRA, "validate", "-"], json.dumps(manifest))
        assert "ok" in output, output
        return cost

    rows = [_growth(f"{n} pods on one node, {manner}", pods(manner), n) for manner, n in PODS.items()]
    rows.append(_growth(f"`validate` of {VALUES:,} values", values, VALUES))
    print_table(("Beyond the start-up", "CPU", "At 4 x", "Memory", "At 4 x", "Target", "Met"), rows)


def _growth(name, cost_of, size):
    start, once, fourfold = (min(cost_of(n) for _ in range(3)) for n in (16, size, 4 * size))
    cpu, memory = (
        [getattr(it, figure) - getattr(start, figure) for it in (once, fourfold)]
        for figure in ("cpu_seconds", "peak_mib")
    )
    return (
        name,
        f"{cpu[0]:.2f} s",
        f"{cpu[1]:.2f} s, {cpu[1] / cpu[0]:.1f} x",
        f"{memory[0]:.0f} MiB",
        f"{memory[1]:.0f} MiB, {memory[1] / memory[0]:.1f} x",
        *against(max(cpu[1] / cpu[0], memory[1] / memory[0]), MOST_GROWTH, "x"),
    )
