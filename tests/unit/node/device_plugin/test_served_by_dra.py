"""A pod whose limits the scheduler serves from DRA's pool is a DRA pod to the agent."""

import pytest

from adapters.k8s.api import POD
from core.model.device_plugin import PodDevice
from tests.support.device_plugin.both_apis import GPU, config
from tests.support.device_plugin.runtimes import (
    BOTH_APIS,
    NVIDIA_BY_DEFAULT,
    VISIBLE,
    holder_metrics,
    mounting,
    node,
    setting,
    told,
)
from tests.support.simulated_node import NODE_NAME, Rig, mps_sharing

BY_CLASS = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
MIG = "nvidia.com/mig-1g.10gb"
PLUGIN, DRA = ("device-plugin", False), ("dra", False)


def container(name, *resources, **fields):
    return {"name": name, "resources": {"limits": dict.fromkeys(resources, "1")}, **fields}


def schedule(rig, claim, containers, *mappings, init=()):
    """Each mapping is a container, a resource and the request of the claim that serves it."""
    keys = "containerName", "resourceName", "requestName"
    served = {
        "resourceClaimName": claim.name,
        "requestMappings": [dict(zip(keys, it, strict=True)) for it in mappings],
    }
    pod = {
        "metadata": {"name": "app", "namespace": "default"},
        "spec": {"nodeName": NODE_NAME, "containers": containers, "initContainers": list(init)},
        "status": {"extendedResourceClaimStatus": served},
    }
    rig.api.create(POD, pod)


def move(rig, *terms):
    rig.configure(config(*terms))
    for _ in range(5):
        rig.reconcile()


@pytest.mark.parametrize("resource", [GPU, BY_CLASS])
def test_a_gpu_waits_for_such_a_pod_that_has_yet_to_start(resource):
    rig = Rig().configure(config(DRA, DRA)).start()
    schedule(rig, rig.claim("gpu-0"), [container("main", resource)], ("main", resource, "gpu"))
    move(rig, PLUGIN, PLUGIN)
    assert [unit.id for unit in rig.units[GPU] if unit.healthy] == [rig.uuid(1)]

    rig.api.delete(POD, "app", "default")
    move(rig, PLUGIN, PLUGIN)
    assert [unit.id for unit in rig.units[GPU] if unit.healthy] == [rig.uuid(0), rig.uuid(1)]


@pytest.mark.parametrize("in_init", [False, True])
def test_such_a_pod_holds_up_no_gpu_of_the_device_plugin(in_init):
    rig = Rig().configure(config(PLUGIN, DRA)).start()
    asking = [container("asking", MIG)]
    containers, init = ([container("main")], asking) if in_init else (asking, [])
    schedule(rig, rig.hold("gpu-1"), containers, ("asking", MIG, "gpu"), init=init)
    move(rig, DRA, DRA)
    assert list(rig.offered()) == ["gpu-0", "gpu-1"]


def test_a_pod_of_both_kinds_holds_up_only_the_gpu_that_the_device_plugin_gave_it():
    rig = Rig("t4:3").configure(config(PLUGIN, PLUGIN, DRA)).start()
    schedule(
        rig, rig.hold("gpu-2"), [container("main", GPU)], ("init", MIG, "gpu"), init=[container("init", MIG)]
    )
    move(rig, DRA, DRA, DRA)
    assert list(rig.offered()) == ["gpu-2"], "the kubelet has yet to say which GPU the pod has"

    rig.assigned = [PodDevice("default", "app", GPU, rig.uuid(0))]
    move(rig, DRA, DRA, DRA)
    assert list(rig.offered()) == ["gpu-1", "gpu-2"]


def test_such_a_pod_is_not_judged_by_a_grant_of_the_device_plugin():
    rig = node(NVIDIA_BY_DEFAULT, BOTH_APIS)
    rig.services.allocate_log.allocate(GPU, [rig.uuid(0)])
    main = container("main", GPU, **setting(VISIBLE, value="all"))
    schedule(rig, rig.hold("gpu-1"), [main], ("main", GPU, "gpu"))
    assert told(rig) == []


@pytest.mark.parametrize(("served_container", "clashes"), [("main", True), ("other", False)])
def test_its_claim_clashes_with_a_device_list_only_in_the_same_container(served_container, clashes):
    rig = node(NVIDIA_BY_DEFAULT, BOTH_APIS)
    containers = [container("main", GPU), container("other")]
    next(it for it in containers if it["name"] == served_container)["resources"]["limits"][BY_CLASS] = "1"
    schedule(rig, rig.hold("gpu-1"), containers, (served_container, BY_CLASS, "gpu"))
    rig.services.allocate_log.allocate(GPU, [rig.uuid(0)])
    assert [f"both set {VISIBLE}" in text for _, _, text, _ in told(rig)] == [True] * clashes


def test_each_container_is_judged_by_its_own_requests():
    rig = Rig("t4:4").start()
    devices = [{"device": f"gpu-{n}", "request": f"r{n}"} for n in range(4)]
    claim = rig.hold(*devices, config=[{**mps_sharing(), "requests": [f"r{n}"]} for n in range(3)])
    hiding = mounting("/dev//shm")
    containers = [
        container("two", GPU, MIG),
        container("one", GPU, **hiding),
        container("plain", GPU, **hiding),
    ]
    mappings = ("two", GPU, "r0"), ("two", MIG, "r1"), ("one", GPU, "r2"), ("plain", GPU, "r3")
    schedule(rig, claim, containers, *mappings)
    assert [" ".join(text.split()[:5]) for _, _, text, _ in told(rig)] == [
        "Container two has several MPS",
        "Container one mounts a volume",
    ]


def test_a_fault_reaches_such_a_pod_once_and_the_metrics_name_it():
    rig = Rig().start()
    claim = rig.hold("gpu-1", pods=["app"])
    schedule(rig, claim, [container("main", GPU)], ("main", GPU, "gpu"))
    assert holder_metrics(rig) == [("gpu-1", "app", claim.name)]
    rig.machine.lose("1")
    rig.reconcile()
    rig.services.health_reporter.warn_holders()
    assert [(name, code, count) for name, code, _, count in told(rig)] == [("app", "GpuLost", 1)]
