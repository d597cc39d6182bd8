"""A pod whose container loses part of its grant is told which part."""

from dataclasses import replace

import pytest

from adapters.k8s.api import POD, Kind
from core.errors import Code, GpudraError, Unreachable
from core.model.device_plugin import PodDevice
from tests.support.device_plugin.both_apis import GPU
from tests.support.device_plugin.runtimes import (
    BOTH_APIS,
    BY_RUNTIME_CLASS,
    NVIDIA_BY_DEFAULT,
    OPERATOR,
    VISIBLE,
    mounting,
    node,
    setting,
    told,
)
from tests.support.simulated_node import NODE_NAME, Rig, mps_sharing

RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io", "runtimeclasses", namespaced=False)
MPS = "sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}"
TWO_RESOURCES = "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2, devices: [1], rename: other}]}}"


def admit(
    rig, name="app", resources=(GPU,), claims=(), container=None, pod=None, status=None, part="containers"
):
    asks = {"limits": dict.fromkeys(resources, "1"), "claims": [{"name": ref.name} for ref in claims]}
    spec = {
        "nodeName": NODE_NAME,
        "resourceClaims": [{"name": ref.name, "resourceClaimName": ref.name} for ref in claims],
        "containers": [],
        part: [{"name": "main", "resources": asks, **(container or {})}],
        **(pod or {}),
    }
    rig.api.create(
        POD, {"metadata": {"name": name, "namespace": "default"}, "spec": spec, "status": status or {}}
    )
    for resource in resources:
        rig.services.allocate_log.allocate(resource, [rig.units[resource][0].id])


@pytest.mark.parametrize(
    ("container", "under_envvar", "under_cdi"),
    [
        ({}, None, None),
        (mounting("/dev/shm"), "/dev/shm", None),
        (mounting("/dev/shm/"), "/dev/shm", "/dev/shm/"),
        (mounting("/tmp/nvidia-mps"), "/tmp/nvidia-mps", None),
        (mounting("/tmp"), None, None),
        (setting(VISIBLE, value="all"), VISIBLE, None),
        (setting(VISIBLE), VISIBLE, None),
        (setting(VISIBLE, valueFrom={"configMapKeyRef": {}}), VISIBLE, None),
        (setting("CUDA_MPS_PIPE_DIRECTORY", value="/mps"), "CUDA_MPS_PIPE_DIRECTORY", None),
        (setting("CUDA_MPS_PIPE_DIRECTORY", value="/tmp/nvidia-mps"), None, None),
    ],
)
def test_a_pods_own_mount_or_variable_is_named_where_it_wins(container, under_envvar, under_cdi):
    for runtime, named in (NVIDIA_BY_DEFAULT, under_envvar), (OPERATOR, under_cdi):
        admit(rig := node(runtime, MPS), container=container)
        assert [(code, named in text) for _, code, text, _ in told(rig)] == [
            ("GrantOverridden", True)
        ] * bool(named)


@pytest.mark.parametrize("where", [{"part": "initContainers"}, {"status": {"phase": "Failed"}}])
def test_an_init_container_and_a_pod_that_has_already_failed_are_told_too(where):
    admit(rig := node(NVIDIA_BY_DEFAULT), container=setting(VISIBLE, value="none"), **where)
    assert [code for _, code, _, _ in told(rig)] == ["GrantOverridden"]


def test_a_pod_is_told_once_and_one_from_before_the_agent_is_not_judged():
    rig = node(NVIDIA_BY_DEFAULT, MPS)
    admit(rig, "earlier", container=mounting("/dev/shm"), status={"startTime": "2020-01-01T00:00:00Z"})
    for name in "first", "second":
        admit(rig, name, container=mounting("/dev/shm"))
        warnings = told(rig)
    assert [(name, count) for name, _, _, count in warnings] == [("first", 1), ("second", 1)]


def test_a_pod_is_judged_by_its_own_grant_and_not_by_the_latest():
    rig = node(NVIDIA_BY_DEFAULT)
    admit(rig, container=setting(VISIBLE, value=rig.uuid(0)))
    rig.assigned = [PodDevice("default", "app", GPU, rig.uuid(0))]
    rig.services.allocate_log.allocate(GPU, [rig.uuid(1)])
    assert told(rig) == []


@pytest.mark.parametrize(
    ("runtime", "runtime_class", "why"),
    [
        (BY_RUNTIME_CLASS, None, "it has no RuntimeClass"),
        (BY_RUNTIME_CLASS, "gpu", None),
        (BY_RUNTIME_CLASS, "nvidia", None),
        (NVIDIA_BY_DEFAULT, None, None),
        (NVIDIA_BY_DEFAULT, "plain", "RuntimeClass plain has the handler runc"),
        (replace(NVIDIA_BY_DEFAULT, handlers={"nvidia": True, "runc": None}), "plain", None),
        (OPERATOR, "plain", None),
    ],
)
def test_a_pod_that_nvidias_runtime_does_not_run_is_told(runtime, runtime_class, why):
    """The class nvidia cannot be read, so its name stands for its handler."""
    rig = node(runtime)
    for name, handler in ("gpu", "nvidia"), ("plain", "runc"):
        rig.api.create(RUNTIME_CLASS, {"metadata": {"name": name}, "handler": handler})
    admit(rig, pod={"runtimeClassName": runtime_class})
    assert [(code, why in text) for _, code, text, _ in told(rig)] == [("NvidiaRuntimeMissing", True)] * bool(
        why
    )


@pytest.mark.parametrize(("runtime", "clashes"), [(NVIDIA_BY_DEFAULT, True), (OPERATOR, False)])
def test_two_grants_of_one_container_clash_in_the_device_list_unless_both_are_by_cdi(runtime, clashes):
    admit(two := node(runtime, TWO_RESOURCES), resources=(GPU, "nvidia.com/other"))
    mixed = node(runtime, BOTH_APIS)
    admit(mixed, claims=[claim := mixed.claim("gpu-1")])
    assert told(mixed) == []
    mixed.prepare(claim)
    for rig in two, mixed:
        assert [f"both set {VISIBLE}" in text for _, _, text, _ in told(rig)] == [True] * clashes


@pytest.mark.parametrize(
    ("claims", "container", "named"),
    [
        (1, mounting("/dev/shm"), None),
        (1, mounting("/dev//shm"), "/dev//shm"),
        (2, {}, "several MPS daemons"),
    ],
)
def test_what_a_claim_under_mps_can_lose(claims, container, named):
    rig = Rig().start()
    held = [rig.hold(f"gpu-{index}", config=[mps_sharing()]) for index in range(claims)]
    admit(rig, resources=(), claims=held, container=container)
    assert [named in text for _, _, text, _ in told(rig)] == [True] * bool(named)


@pytest.mark.parametrize(("runtime", "listings"), [(NVIDIA_BY_DEFAULT, 1), (OPERATOR, 0)])
def test_allocate_asks_nobody_and_pods_are_listed_once_and_only_if_a_grant_can_be_lost(runtime, listings):
    rig = node(runtime)
    rig.calls.clear()
    rig.services.container_audit.audit()
    for name in "abc":
        admit(rig, name)
    assert rig.calls == []
    for _ in range(3):
        rig.services.container_audit.audit()
    assert [call[:2] for call in rig.calls] == [("api.find", POD)] * listings


def test_a_pod_is_told_once_the_api_server_is_back():
    admit(rig := node(BY_RUNTIME_CLASS))
    rig.fail("api.find", Unreachable(Code.API_UNREACHABLE, "It is down", "Wait"))
    with pytest.raises(GpudraError):
        rig.services.container_audit.audit()
    rig.mend()
    assert [code for _, code, _, _ in told(rig)] == ["NvidiaRuntimeMissing"]
