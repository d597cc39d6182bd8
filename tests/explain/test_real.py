"""The real scheduler judges our reading of affinity and taints, and our copy of its fleet."""

import json

import pytest

from adapters.k8s.api import NODE, POD
from gpudra.scenarios.looking import condition, running_pod, uuids_seen

from .kit import LABELS, PLACING, TAINTS, asking, claiming

pytestmark = pytest.mark.cluster


@pytest.fixture
def marked(real):
    real.api.patch(NODE, real.node.name, "", {"metadata": {"labels": LABELS}, "spec": {"taints": TAINTS}})
    yield
    unmarked = {"metadata": {"labels": dict.fromkeys(LABELS)}, "spec": {"taints": None}}
    real.api.patch(NODE, real.node.name, "", unmarked)


def test_the_scheduler_places_the_pods_that_we_say_fit(real, marked):
    pods = [pod for n, (spec, _) in enumerate(PLACING) for pod in asking(f"p{n}", **spec)]
    for pod in pods:
        # A kubelet that has lost a device plugin turns away even a pod that asks for 0 of its resource.
        del pod["spec"]["containers"][0]["resources"]
    real.apply(pods)

    def check():
        pods = [real.api.get(POD, f"p{n}", real.namespace) for n in range(len(PLACING))]
        assert [condition(pod, "PodScheduled") for pod in pods] == [str(not why) for _, why in PLACING]

    real.eventually(check, timeout=20)


def test_a_live_fleet_and_its_dump_foretell_what_happens(real, gpudra, tmp_path):
    real.add_node("n", "t4:2")
    real.apply(claiming("first"))
    real.eventually(lambda: running_pod(real, "first"))
    kinds = "nodes,resourceslices,deviceclasses,resourceclaims,pods"
    (tmp_path / "fleet.yaml").write_text(real.node.kubectl("get", kinds, "-A", "-o", "yaml"))
    pods = [*claiming("one"), *claiming("two", 2)]
    (tmp_path / "in.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))
    access = "--kubeconfig", real.node.kubeconfig, "-o", "json"

    live = gpudra("simulate", "--cluster", "in.json", *access).json
    dumped = gpudra("simulate", "--fleet", "fleet.yaml", "in.json", "-o", "json").json
    real.apply(pods)

    one, two = live["pods"]
    assert dumped == live
    assert one["containers"][0]["gpus"] == real.eventually(lambda: uuids_seen(real, "one"))
    explained = gpudra("explain", "pod/two", "-n", real.namespace, *access)
    assert (explained.status, explained.json["ruledOut"][0]["cause"] in two["reason"]) == (1, True)
    assert f"for pod {real.namespace}/first" in two["reason"]
