"""Every kind of slice that the agent publishes passes the validation of every release with DRA."""

import json
from pathlib import Path

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.k8s.api import NODE, SLICE
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.validation.writes import InvalidObject
from adapters.k8s.node.slice_publisher import ApiResourceSliceWriter
from core.model.releases import GATES, default_features
from core.model.resource_slice import Feature
from tests.support.sharing.nodes import BY_MEMORY, ON_DEMAND, allocatable, replicas
from tests.support.simulated_node import Rig

# Late patches, since on some early ones counters are withheld for the scheduler's sake.
RELEASES = [(1, 32, 9), (1, 33, 9), (1, 34, 9), (1, 35, 9), (1, 36, 9), (1, 37, 0)]
SERVERS = {
    f"1.{release[1]}-{name}": (release, features)
    for release in RELEASES
    for name, features in {
        "default": default_features(release),
        "all-gates": frozenset(feature for feature, gate in GATES.items() if release >= gate.since),
    }.items()
}
PARTITIONED = "a100-40gb:2@mig=3g.20gb/2g.10gb/1g.5gb+me"
SHARED_PARTITIONS = (
    "{flags: {migStrategy: mixed}, gpus: [{match: {}, api: dra}],"
    " sharing: {timeSlicing: {resources: [{name: nvidia.com/mig-3g.20gb, replicas: 40}]}}}"
)
# The GPUs, the config, and the fewest devices that must be published on any release.
NODES = {
    "every model": (",".join(MODELS), "version: v1", len(MODELS)),
    "100 GPUs": ("t4:100", "version: v1", 100),
    "few replicas": ("t4:2", replicas(2), 4),
    "many replicas": ("t4:2", replicas(200), 2),
    "few MPS replicas": ("t4:2", replicas(2, "mps"), 4),
    "most MPS replicas": ("t4:3", replicas(48, "mps"), 144),
    "shares of memory": ("t4,l40s,h100", BY_MEMORY, 3),
    "static MIG": (PARTITIONED, "version: v1", 6),
    "shared partitions": (PARTITIONED, SHARED_PARTITIONS, 84),
    "MIG on demand": ("h100:7,h200,b200,a30@mig,a100-40gb@mig,a100-80gb@mig,t4", ON_DEMAND, 10),
    "no GPUs": ("t4", "gpus: [{match: {}, api: none}]", 0),
}
LONGEST_NAME = ".".join(["n" * 63] * 3 + ["n" * 61])


def publish(rig, node_name):
    """Return the devices that the server has stored. A refusal of any GPU's is a failure."""
    rig.api.create(NODE, {"metadata": {"name": node_name}})
    offered = allocatable(rig)
    assert ApiResourceSliceWriter(rig.api, node_name).publish(offered.devices, offered.counters) == {}
    slices = rig.api.find(SLICE, fields={"spec.nodeName": node_name})
    stored = [device for body in slices for device in body["spec"].get("devices", ())]
    assert slices
    assert {device["name"] for device in stored} >= {device.name for device in offered.devices}
    return [device.get("basic") or device for device in stored]


@pytest.mark.parametrize(("release", "features"), SERVERS.values(), ids=SERVERS)
@pytest.mark.parametrize(("gpus", "config", "fewest"), NODES.values(), ids=NODES)
def test_a_nodes_slices_are_accepted_with_sound_and_with_failed_gpus(release, features, gpus, config, fewest):
    rig = Rig(gpus, release=release).configure(config)
    rig.features = features
    stored = publish(rig.start(), LONGEST_NAME)
    assert len(stored) >= fewest
    if config is ON_DEMAND and Feature.PARTITIONABLE_DEVICES in features:
        assert sum("consumesCounters" in device for device in stored) > 9 * 25
    rig.machine.xid("0", 79)
    rig.services.health_monitor.listen(0)
    rig.reconcile()
    tainted = [device for device in allocatable(rig).devices if device.taints]
    assert bool(tainted) == (Feature.DEVICE_TAINTS in features and fewest > 0)
    publish(rig, "failed")


@pytest.mark.parametrize("minor", [35, 36, 37])
def test_the_first_releases_slice_of_counters_is_refused_for_its_empty_list_of_devices(minor):
    api = MemoryApi(release=(1, minor, 0), features=frozenset(Feature))
    body = json.loads(Path(__file__).with_name("counter_slice_0.1.json").read_text())
    with pytest.raises(
        InvalidObject, match=r"invalid: spec: may have only one of `sharedCounters` and `devices`\."
    ):
        api.create(SLICE, body)
    assert body["spec"].pop("devices") == []
    assert api.create(SLICE, body)["spec"] == body["spec"]
