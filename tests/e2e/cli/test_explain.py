"""The real scheduler judges our reading of affinity, taints and limits, and our copy of its fleet."""

import json

import pytest
from pytest_bdd import scenario

from adapters.k8s.api import CLAIM, NODE, POD, TAINT_RULE
from adapters.k8s.codecs.claims import extended_claim_name, extended_requests
from core.model.resource_slice import Taint
from gpudra.scenarios import manifests
from gpudra.scenarios.embedded_world import EmbeddedWorld
from gpudra.scenarios.world import condition, running_pod, uuids_seen
from tests.support.diagnostics.workloads import (
    GPU,
    LABELS,
    PLACING,
    SEVERAL_CONTAINERS,
    TAINTS,
    allocatable,
    asking,
    claiming,
    on_release,
)
from tests.support.real_agent import forget_device_plugins

pytestmark = pytest.mark.cluster
on_main = pytest.mark.parametrize("real", ["main"], indirect=True)


@pytest.fixture
def world(real):
    """On 1.34, the 0 that an earlier test's device plugin left would hide DRA's GPUs from limits."""
    if GPU in real.api.get(NODE, real.node.name)["status"]["capacity"]:
        forget_device_plugins(real)
    return real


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


@on_main
@scenario("one_pool.feature", "A pod with limits and a claim hold a GPU each, and a third pod waits")
def test_one_pool(real):
    pass


@on_main
def test_the_simulated_claim_for_limits_is_the_schedulers(world):
    embedded = EmbeddedWorld()
    on_release(embedded, world.node.release)

    def bound_pod(cluster):
        pod = cluster.api.get(POD, "p", cluster.namespace)
        assert pod["spec"].get("nodeName")
        return pod

    def claim_on(cluster):
        cluster.add_node("n", "t4:8")
        cluster.apply([SEVERAL_CONTAINERS])
        pod = cluster.eventually(lambda: bound_pod(cluster))
        claim = cluster.api.get(CLAIM, extended_claim_name(pod), cluster.namespace)
        results = claim["status"]["allocation"]["devices"]["results"]
        devices = [(result["request"], result["device"]) for result in results]
        return claim["metadata"]["annotations"], claim["spec"], devices, sorted(extended_requests(pod))

    assert claim_on(embedded) == claim_on(world)


@pytest.fixture
def rule(real):
    body = manifests.taint_rule("repair", Taint("fan"), device="gpu-0")
    real.api.create(TAINT_RULE, {**body, "apiVersion": real.api.version_of(TAINT_RULE)})
    yield
    real.api.delete(TAINT_RULE, "repair")


@on_main
def test_a_taint_rule_and_an_outdated_allocation_are_named(real, rule, gpudra, tmp_path):
    real.add_node("n", "t4:2")
    real.apply([manifests.claim("old", manifests.claim_spec())])
    result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": real.node.name, "device": "gpu-1"}
    holder = {"apiGroup": "example.com", "resource": "holders", "name": "h", "uid": "h"}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [holder]}
    real.api.patch_status(CLAIM, "old", real.namespace, {"status": status})
    real.apply([*claiming("p"), manifests.pod_using("q", "old")])
    access = "--kubeconfig", real.node.kubeconfig

    def explained(name):
        assert condition(real.api.get(POD, name, real.namespace), "PodScheduled") == "False"
        return gpudra("explain", f"pod/{name}", "-n", real.namespace, *access).out

    told = "DeviceTaintRule repair taints gpu-0 with fan:NoSchedule"
    assert told in real.eventually(lambda: explained("p"))
    assert "AllocationOutdated" in real.eventually(lambda: explained("q"))
    (tmp_path / "in.json").write_text(allocatable(claiming("r")))
    assert told in gpudra("simulate", "--cluster", "in.json", *access).out
