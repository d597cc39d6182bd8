"""How long the allocator takes to refuse what cannot fit, with its reasons."""

from adapters.cel.selectors import CelSelectors
from benchmarks.timing import median_ms, print_table
from core.scheduling.allocator.allocator import Allocator, Unsatisfiable
from core.scheduling.allocator.counters import AllocatedState
from tests.support.scheduling.builders import ask, claim, different, same
from tests.support.scheduling.h100 import CLASSES, partitionable_gpus, partitions, whole_gpus

ROUNDS = 9

ONE_GPU = same("parentUUID")
TOO_MUCH = partitions("1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb")
CASES = [
    ("9 GPUs", whole_gpus, [ask("a", count=9, of="card")]),
    ("5 GPUs on one NUMA node", whole_gpus, [ask("a", count=5, of="card"), same("numa")]),
    ("9 GPUs", partitionable_gpus, [ask("a", count=9, of="card")]),
    ("1g, 1g, 2g, 3g and 4g on one GPU", partitionable_gpus, [*TOO_MUCH, ONE_GPU]),
    (
        "1g, 4g and 4g on one GPU",
        partitionable_gpus,
        [*partitions("1g.10gb", "4g.40gb", "4g.40gb"), ONE_GPU],
    ),
    (
        "nine 1g on nine GPUs",
        partitionable_gpus,
        [*partitions("1g.10gb", count=9), different("parentUUID")],
    ),
    (
        "nine 2g and nine 3g on one NUMA node",
        partitionable_gpus,
        [*partitions("2g.20gb", "3g.40gb", count=9), same("numa")],
    ),
    ("nine 1g+me", partitionable_gpus, partitions("1g.10gb+me", count=9)),
]


def run():
    selectors = CelSelectors()
    rows = [_row(selectors, *case) for case in CASES]
    print_table(["Impossible claim", "Node of 8 H100s", "First time", "Repeated"], rows)


def _row(selectors, title, shape, parts):
    pools, known = [shape(8)], Allocator(selectors)

    def refuse(allocator, pools):
        outcome = allocator.allocate([claim(*parts)], CLASSES, pools, AllocatedState())
        assert isinstance(outcome, Unsatisfiable), outcome
        return outcome.problem

    new_nodes = [[shape(8)] for _ in range(ROUNDS)]
    first = median_ms(lambda: refuse(Allocator(selectors), new_nodes.pop()), ROUNDS)
    again = median_ms(lambda: refuse(known, pools), ROUNDS)
    devices = f"{len(pools[0].devices)} devices"
    return [title, devices, f"{first:.1f} ms", f"{again:.1f} ms"]
