"""Pods that ask for nvidia.com/gpu and the like, as `doctor` and `status` see them beside DRA."""

from dataclasses import replace

import pytest

from adapters.k8s.api import CLAIM, DEVICE_CLASS, POD
from adapters.k8s.node.slice_publisher import ApiResourceSliceWriter
from core.errors import Code
from core.model.config import ServingApi
from core.model.node_status import PartitionReport
from core.model.resource_slice import DRIVER_NAME, Device, Feature
from tests.support.diagnostics.installation import Cluster, gpu, only_gpu, plugin_gpu, problem, ready, text

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-1g.99gb"
BY_CLASS = "deviceclass.resource.kubernetes.io/"
OURS = f"device.driver == '{DRIVER_NAME}'"


def pool(version="v1.37.0", features=None, named=True):
    cluster = Cluster(version=version, features=features)
    cluster.name_class(DRIVER_NAME, GPU if named else None)
    cluster.add_node("good", ready())
    return cluster


def add_pod(cluster, name, resource=GPU, phase="Pending", **spec):
    containers = [{"name": "main", "resources": {"limits": {resource: "1"}}}]
    metadata = {"namespace": "ml", "name": name}
    body = {"metadata": metadata, "spec": {"containers": containers, **spec}, "status": {"phase": phase}}
    cluster.create(POD, body)


def add_class(cluster, name, resource, expression=OURS):
    spec = {"extendedResourceName": resource, "selectors": [{"cel": {"expression": expression}}]}
    metadata = {"name": name, "creationTimestamp": "2030-01-01T00:00:00Z"}
    cluster.create(DEVICE_CLASS, {"metadata": metadata, "spec": spec})


def serving(cluster):
    return cluster.examine()["serving"]


def test_with_the_name_on_the_class_classic_pods_draw_on_the_pool_and_may_wait_their_turn():
    cluster = pool()
    add_pod(cluster, "waits")
    add_pod(cluster, "by-class", BY_CLASS + DRIVER_NAME)
    assert cluster.findings() == []
    assert serving(cluster).summary.endswith("draw on DRA's pool, through the class gpu.nvidia.com")


@pytest.mark.parametrize(
    ("version", "needed", "needless"),
    [
        ("v1.33.8", "need Kubernetes 1.36 or newer, and then `helm upgrade`", "DRAExtendedResource"),
        ("v1.34.4", "need the feature gate DRAExtendedResource on", "1.36"),
        ("v1.35.6", "kubelets, and then `helm upgrade`", "1.36"),
        ("v1.36.3", "need `helm upgrade`", "DRAExtendedResource"),
    ],
)
def test_without_it_the_release_decides_what_to_set(version, needed, needless):
    cluster = pool(version, named=False)
    assert cluster.findings() == []
    for name in "b", "a":
        add_pod(cluster, name)
    assert cluster.findings() == ["serving warn ResourceNotServed"]
    assert cluster.cause("serving").endswith("nvidia.com/gpu, so these pods stay Pending: ml/a, ml/b")
    for advice in serving(cluster).summary, serving(cluster).findings[0].problem.remedy:
        assert needed in advice
        assert "api: device-plugin" in advice
        assert needless not in advice


def test_a_class_that_kept_the_name_serves_nothing_once_the_gate_is_off():
    cluster = pool("v1.36.3")
    off = replace(cluster.server, features={**cluster.server.features, Feature.EXTENDED_RESOURCES: False})
    assert "need the feature gate DRAExtendedResource" in cluster.examine(off)["serving"].summary


def test_if_the_gates_cannot_be_read_the_class_tells():
    cluster = pool("v1.35.6", frozenset(Feature))
    hidden = replace(cluster.server, features=problem(Code.API_FORBIDDEN))
    assert "draw on DRA's pool" in cluster.examine(hidden)["serving"].summary


def test_only_pods_that_wait_for_a_node_and_a_gpu_are_named():
    cluster = pool(named=False)
    add_pod(cluster, "starting", nodeName="good")
    add_pod(cluster, "over", phase="Failed")
    add_pod(cluster, "network", "nvidia.com/hostdev")
    add_pod(cluster, "foreign", BY_CLASS + "fpga.example.com")
    assert cluster.findings() == []


def test_a_device_plugin_on_any_node_serves_the_pod():
    cluster = pool(named=False)
    cluster.add_node("classic", ready(plugin_gpu()), allocatable={GPU: "1"})
    add_pod(cluster, "waits")
    assert cluster.findings() == []


def test_a_renamed_resource_is_offered_in_place_of_the_one_that_no_plugin_has():
    cluster = Cluster(dra=False)
    renamed = gpu(api=ServingApi.DEVICE_PLUGIN, resource=f"{GPU}.shared")
    cluster.add_node("old", ready(renamed), allocatable={f"{GPU}.shared": "1"})
    add_pod(cluster, "waits")
    assert serving(cluster).findings[0].problem.remedy.startswith("Ask for nvidia.com/gpu.shared,")


def test_a_profile_needs_a_class_and_a_published_partition():
    cluster = pool()
    add_pod(cluster, "waits", MIG)
    assert f"`extendedResourceName: {MIG}`" in serving(cluster).findings[0].problem.remedy
    attributes = f"device.attributes['{DRIVER_NAME}']"
    add_class(cluster, "small", MIG, f"{attributes}.type == 'mig' && {attributes}.profile == '1g.99gb'")
    for node, profile in ("a", "2g.99gb"), ("b", "1g.99gb"), ("c", "2g.99gb"):
        assert ("small selects no device" in str(serving(cluster).findings)) == (node != "c")
        cluster.add_node(node, ready())
        ApiResourceSliceWriter(cluster, node).publish(
            [Device("gpu-0-mig-0", {"type": "mig", "profile": profile})]
        )
    assert cluster.findings() == []


@pytest.mark.parametrize(
    ("version", "name", "words"),
    [("v1.37.0", f"typo.{DRIVER_NAME}", "get deviceclasses"), ("v1.34.4", DRIVER_NAME, "ResourceClaim")],
)
def test_a_class_that_cannot_be_asked_for_by_its_name(version, name, words):
    cluster = pool(version, frozenset({Feature.EXTENDED_RESOURCES}))
    add_pod(cluster, "waits", BY_CLASS + name)
    (finding,) = serving(cluster).findings
    assert words in finding.problem.remedy


def test_the_device_plugin_wins_on_a_node_that_has_both():
    cluster = pool()
    cluster.add_node("classic", ready(plugin_gpu()), allocatable={GPU: "1"})
    cluster.add_node("both", ready(gpu(0), plugin_gpu(1)), allocatable={GPU: "1"})
    assert cluster.findings() == ["serving warn ResourceNotServed both"]


@pytest.mark.parametrize(
    ("version", "findings"),
    [("v1.35.6", []), ("v1.34.4", ["scheduler warn SchedulerFault good", "serving warn ResourceNotServed"])],
)
def test_the_zero_that_a_plugin_left_is_no_other_plugin_and_hides_dra_only_on_1_34(version, findings):
    cluster = pool(version, frozenset({Feature.EXTENDED_RESOURCES}))
    cluster.leave_behind("good", GPU)
    add_pod(cluster, "waits")
    assert cluster.findings() == findings


def test_partitions_that_our_own_device_plugin_serves_are_not_put_down_to_another(cluster):
    partitions = tuple(
        PartitionReport(f"gpu-0-mig-{n}", "1g.99gb", range(n, n + 1), "u", MIG) for n in (0, 1)
    )
    divided = gpu(api=ServingApi.DEVICE_PLUGIN, partitions=partitions)
    cluster.add_node("mig", ready(divided), allocatable={MIG: "2"})
    assert cluster.findings() == []


@pytest.mark.parametrize(
    ("named", "expression", "cause"),
    [
        (True, OURS, "DeviceClass newer has taken the name nvidia.com/gpu from gpu.nvidia.com"),
        (False, "device.driver == 'gpu.example.com'", "selects none of our devices"),
    ],
)
def test_another_class_that_has_taken_the_name(named, expression, cause):
    cluster = pool(named=named)
    add_class(cluster, "newer", GPU, expression)
    assert cluster.findings() == ["serving warn DeviceClassWrong"]
    assert cause in cluster.cause("serving")


def test_the_name_may_be_moved_to_another_class_of_our_gpus():
    cluster = pool(named=False)
    add_class(cluster, "mine", GPU)
    assert cluster.findings() == []
    assert serving(cluster).summary.endswith("through the class mine")


def hold_for_limits(cluster, reserved=True):
    name = "app-extended-resources-x7k2p"
    cluster.hold("good", name, "gpu-0", pods=["app"] * reserved, request="container-0-request-0")
    metadata = {
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "app", "uid": "app"}],
    }
    cluster.patch(CLAIM, name, "ml", {"metadata": metadata})


@pytest.mark.parametrize("reserved", [True, False])
def test_status_shows_a_classic_pod_with_its_resource(reserved):
    cluster = pool()
    hold_for_limits(cluster, reserved)
    assert "1/1  ok  ml/app (nvidia.com/gpu)\n" in text(cluster)
    (holder,) = only_gpu(cluster, "good")["holders"]
    assert (holder["claim"], holder["resource"]) == ("ml/app-extended-resources-x7k2p", GPU)


def test_status_reads_classes_only_for_such_pods_and_can_do_without():
    cluster = pool()
    cluster.forbidden.add(DEVICE_CLASS)
    assert cluster.status()["forbidden"] == []
    hold_for_limits(cluster)
    assert f"ml/app ({BY_CLASS}gpu.nvidia.com)\n" in text(cluster)
    assert text(cluster).endswith("you may not list deviceclasses.")


def test_status_shows_the_pod_group_that_a_claim_is_reserved_for(cluster):
    cluster.hold("good", "gang-gpu", "gpu-0")
    group = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "gang", "uid": "g"}
    cluster.patch(CLAIM, "gang-gpu", "ml", {"status": {"reservedFor": [group]}})
    assert "1/1  ok  group ml/gang\n" in text(cluster)
    assert only_gpu(cluster, "good")["holders"][0]["podGroups"] == ("ml/gang",)
