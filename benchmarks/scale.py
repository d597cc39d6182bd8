"""The controller, `status` and `explain` against a real API server that holds a large fleet.

`python -m benchmarks.scale 0.1` runs one share of the full size alone.
"""

import json
import sys
import time

from adapters.k8s.api import CLAIM, POD
from adapters.k8s.memory.api_server import merge
from benchmarks.large_cluster import large_cluster
from benchmarks.processes import Cost, cost_of, costed
from benchmarks.timing import print_table
from gpudra.scenarios import manifests
from tests.support.cluster import wait_for
from tests.support.controller.fleets import Stage
from tests.support.real_namespace import GPUDRA

NODES, CLAIMS, GPUS_A_NODE = 2000, 10_000, 8
ROUNDS = 3
SELECTOR = "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"


def run(shares=(0.1, 1)):
    rows = [row for share in shares for row in _rows(int(NODES * share), int(CLAIMS * share))]
    headings = "Command", "Nodes", "Claims", "Time", "CPU", "Peak memory"
    print_table(headings, sorted(rows, key=lambda row: row[0]))


def _rows(nodes, claims):
    def row(work, cost, rate=""):
        figures = f"{cost.seconds:.1f} s{rate}", f"{cost.cpu_seconds:.1f} s", f"{cost.peak_mib:.0f} MiB"
        return work, f"{nodes:,}", f"{claims:,}", *figures

    with large_cluster(nodes, claims) as world:
        cost = allocate(world, claims)
        yield row("`controller`", cost, f", {claims / cost.seconds:.0f} claims a second")
        for work, cost in ask(world, nodes, claims).items():
            yield row(work, cost)


def allocate(world, claims):
    """From starting the process, and so with its first lists, to the last claim."""
    began, controller = time.monotonic(), world.start_controller()

    def done():
        return controller.require_alive() or controller.log().count(": allocated ") >= claims

    wait_for(done, "every claim to be allocated", timeout=1800, interval=0.25)
    cost = Cost(time.monotonic() - began, *cost_of(controller.pid))
    controller.terminate()
    assert not Stage(world.api, world.namespace).given_twice()
    return cost


def ask(world, nodes, claims):
    stage = Stage(world.api, world.namespace)
    stage.create(CLAIM, manifests.claim("four", manifests.claim_spec(4, SELECTOR)))
    # Every new Node is tainted, and no controller is left to take that off.
    stage.create(
        POD, merge(manifests.pod_using("four", "four"), {"spec": {"tolerations": [{"operator": "Exists"}]}})
    )
    text, status = _best(world, "status")
    assert f"copy-{nodes - 1:04}" in text, text[-1000:]
    text, status_json = _best(world, "status", "-o", "json")
    held, free = (json.loads(text)["totals"]["gpus"][use] for use in ("held", "free"))
    assert (held, held + free) == (claims, nodes * GPUS_A_NODE)
    text, explain = _best(world, "explain", "pod/four", "-n", world.namespace, "-o", "json")
    answer = json.loads(text)
    full = answer["ruledOut"][0]
    assert (len(full["nodes"] + answer["fitsOn"]), len(full["found"])) == (nodes, claims), full["cause"]
    return {"`status`": status, "`status -o json`": status_json, "`explain`": explain}


def _best(world, *words):
    argv = [GPUDRA, *words, "--kubeconfig", world.node.kubeconfig]
    return min((costed(argv) for _ in range(ROUNDS)), key=lambda answer: answer[1].seconds)


if __name__ == "__main__":
    run([float(share) for share in sys.argv[1:]])
