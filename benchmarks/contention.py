"""How long a plain immediate claim waits behind hard ones, with a real controller and API server."""

import time
from contextlib import redirect_stderr
from io import StringIO
from itertools import combinations, product

from adapters.k8s.api import CLAIM, SLICE
from benchmarks.timing import print_table
from gpudra.scenarios.steps.claims import immediate_claim
from tests.support.cluster import Node, wait_for
from tests.support.cluster.clusters import CLUSTERS
from tests.support.controller.fleets import COSTLY, Stage, partition_pairs
from tests.support.real_namespace import RealWorld

ROUNDS = 7
# Each plain claim comes at another moment of the hard ones' search.
APART_SECONDS = 0.7
IS_T4 = "device.attributes['gpu.nvidia.com'].productName == 'Tesla T4'"
# Four GPUs hold twelve.
PAIRS = 13
_VARIANTS = product(range(PAIRS), combinations(["1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"], 2))
CASES = [
    ("Nothing", 0),
    ("A costly selector and 3 hard claims", 3),
    ("A costly selector and 100 hard claims", 100),
]


def run():
    # A world prints its controller's log as it ends, which here has hundreds of lines.
    with redirect_stderr(StringIO()), Node(**CLUSTERS["main"]) as node, RealWorld(node) as world:
        world.start_agent("--fake-gpus", "h100:4,t4", "--mig", "dynamic")
        wait_for(lambda: world.api.find(SLICE), "the agent's slices")
        world.start_controller()
        stage = Stage(world.api, world.namespace)
        _wait_of(stage, "first")
        rows = [_row(stage, *case) for case in CASES]
    print_table(["Ahead of the simple claim", "Median", "Longest"], rows)


def _row(stage, title, hard):
    if hard:
        stage.ask(f"costly-{hard}", selector=COSTLY)
    for number in range(hard):
        stage.create(CLAIM, immediate_claim(f"hard-{hard}-{number}", _hard_spec(next(_VARIANTS))))
    waits = sorted(_wait_of(stage, f"plain-{hard}-{number}") for number in range(ROUNDS))
    if hard:
        for name, code in (f"costly-{hard}", "SelectorTooCostly"), (f"hard-{hard}-0", "Allocation"):
            wait_for(lambda n=name, c=code: any(it.startswith(c) for it in stage.told(n)), f"{name}'s Event")
    return [title, f"{waits[ROUNDS // 2]:.2f} s", f"{waits[-1]:.2f} s"]


def _hard_spec(variant):
    """Each variant keeps one request off other partitions, since alike claims would share one search."""
    place, profiles = variant
    spec = partition_pairs(PAIRS)
    request = spec["devices"]["requests"][place]
    expression = f"!(device.attributes['gpu.nvidia.com'].profile in {list(profiles)})"
    request["exactly"] = {**request["exactly"], "selectors": [{"cel": {"expression": expression}}]}
    return spec


def _wait_of(stage, name):
    began = time.monotonic()
    stage.ask(name, selector=IS_T4)
    wait_for(lambda: stage.place(name), f"{name}'s allocation", interval=0.02)
    took = time.monotonic() - began
    stage.api.delete(CLAIM, name, stage.namespace)
    time.sleep(APART_SECONDS)
    return took
