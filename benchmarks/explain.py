"""`gpudra explain` against a real API server that holds a large fleet, from start to last line."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from adapters.k8s.api import CLAIM, NODE, POD, SLICE, ref_of
from adapters.k8s.memory.store import merge
from benchmarks.processes import timed
from benchmarks.timing import against, print_table
from gpudra.embedded import EmbeddedCluster
from gpudra.scenarios import manifests
from gpudra.settings import Settings
from tests.harness import Node, wait_for
from tests.real_world import GPUDRA, RealWorld

NODES, CLAIMS_A_NODE, TARGET_SECONDS = 2000, 5, 5
SELECTOR = "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"


def run(shares=(0.1, 1)):
    rows = [_measure(int(NODES * share)) for share in shares]
    print_table(("Nodes", "Claims", "Explain", "Its own CPU", "Target", "Met"), rows)


def _measure(nodes):
    with Node() as node:
        # Never left: the whole cluster is thrown away, which is quicker than clearing it.
        world = RealWorld(node).__enter__()
        sample = _sample()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: _copy(sample, f"copy-{number}", world), range(nodes)))
        # Each node has three cards free. The pod tolerates the taint of a node that has no kubelet.
        template, pod = manifests.pod_with_own_claim("four", manifests.claim_spec(4, SELECTOR))
        world.apply([template, merge(pod, {"spec": {"tolerations": [{"operator": "Exists"}]}})])
        wait_for(lambda: world.api.get(POD, "four", world.namespace)["status"].get("conditions"), "a verdict")
        clock, cpu = min(_explain(node, world.namespace, nodes) for _ in range(3))
        world.api.close()
    sizes = f"{nodes:,}", f"{nodes * CLAIMS_A_NODE:,}"
    return *sizes, f"{clock:.1f} s", f"{cpu:.1f} s", *against(clock, TARGET_SECONDS, "s")


def _sample():
    """The Node and the slice of an agent with eight H100s."""
    embedded = EmbeddedCluster()
    embedded.add_node(Settings("sample"), "h100:8")
    embedded.settle()
    return embedded.cluster.api.find(NODE)[0], embedded.cluster.api.find(SLICE)[0]


def _copy(sample, name, world):
    api, fresh = world.api, {"name": name, "uid": None, "resourceVersion": None, "ownerReferences": None}
    api.create(NODE, merge(sample[0], {"metadata": fresh}))
    api.create(
        SLICE, merge(sample[1], {"metadata": fresh, "spec": {"nodeName": name, "pool": {"name": name}}})
    )
    for card in range(CLAIMS_A_NODE):
        claim = manifests.claim(f"{name}-{card}", manifests.claim_spec())
        ref = ref_of(api.create(CLAIM, merge(claim, {"metadata": {"namespace": world.namespace}})))
        result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": name, "device": f"gpu-{card}"}
        status = {"allocation": {"devices": {"results": [result]}}}
        api.patch_status(CLAIM, ref.name, ref.namespace, {"status": status})


def _explain(node, namespace, nodes):
    argv = [GPUDRA, "explain", "pod/four", "-n", namespace, "--kubeconfig", node.kubeconfig, "-o", "json"]
    output, seconds = timed(argv)
    closest = json.loads(output)["ruledOut"][0]
    assert (len(closest["nodes"]), len(closest["found"])) == (nodes, nodes * CLAIMS_A_NODE), closest["cause"]
    return seconds


if __name__ == "__main__":
    run([float(share) for share in sys.argv[1:]])
