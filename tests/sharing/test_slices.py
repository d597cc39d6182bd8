"""Sixteen H100s, partitioned on demand, in the slices of each release."""

import pytest

from adapters.k8s.api import NODE, SLICE
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.pools import pools_by_node
from adapters.k8s.slices import SlicePublisher
from core.problems import Code, Refusal
from gpudra.scenarios import manifests
from gpudra.scenarios.looking import running_pod, warnings_on

from .kit import BY_MEMORY, ON_DEMAND, listing, node

DEVICES_PER_CARD = 26


class Server135(MemoryApi):
    """Refuses what the API of Kubernetes 1.35 is documented to. No such server can be installed here."""

    def try_create(self, kind, body):
        devices, sets = (body["spec"].get(field) or [] for field in ("devices", "sharedCounters"))
        uses = [device.get("consumesCounters") or [] for device in devices]
        limits = {
            "sharedCounters and devices are exclusive": not (devices and sets),
            "too many devices": len(devices)
            <= (64 if any(uses) or any("taints" in it for it in devices) else 128),
            "too many counter sets": len(sets) <= 8 and all(len(each) <= 2 for each in uses),
            "too many counters": all(len(it["counters"]) <= 32 for each in (sets, *uses) for it in each),
        }
        for complaint in (complaint for complaint, kept in limits.items() if not kept):
            raise Refusal(Code.API_REFUSED, complaint, "Correct it")
        return body

    def create(self, kind, body):
        return super().create(kind, self.try_create(kind, body) if kind is SLICE else body)


def assert_one_valid_pool(slices):
    """What no API server checks, since it sees one slice at a time."""
    specs = [body["spec"] for body in slices]
    names = [device["name"] for spec in specs for device in spec.get("devices") or ()]
    sets = [each["name"] for spec in specs for each in spec.get("sharedCounters") or ()]
    assert (len(names), len(sets)) == (len(set(names)), len(set(sets))) == (16 * DEVICES_PER_CARD, 16)
    assert {(spec["pool"]["generation"], spec["pool"]["resourceSliceCount"]) for spec in specs} == {
        (specs[0]["pool"]["generation"], len(specs))
    }
    ((pool,),) = pools_by_node(slices).values()
    assert all(device.counters and device.counters.keys() <= pool.counters.keys() for device in pool.devices)


def test_from_1_35_the_counters_have_slices_of_their_own():
    offered, api = listing(node("h100:16", ON_DEMAND)), Server135()
    api.create(NODE, {"metadata": {"name": "node"}})
    publisher = SlicePublisher(api, "node")
    assert "partitionable devices" in publisher.features()
    publisher.publish(offered.devices, offered.counters)
    assert_one_valid_pool(slices := api.find(SLICE))
    assert [len(body["spec"].get("sharedCounters", ())) for body in slices] == [0] * 16 + [8, 8]


@pytest.mark.cluster
@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_up_to_1_34_each_card_has_a_slice_and_the_scheduler_uses_them(real):
    real.start_agent("--fake-gpus", "h100:16", "--mig", "dynamic")
    assert_one_valid_pool(slices := real.api.find(SLICE))
    assert [len(body["spec"]["sharedCounters"]) for body in slices] == [1] * 16
    spec = manifests.partitions_spec(["7g.80gb"])
    spec["devices"]["requests"][0]["exactly"]["count"] = 16
    real.apply(manifests.pod_with_own_claim("all", spec))
    assert len(set(real.gpus_seen(real.eventually(lambda: running_pod(real, "all")), "main"))) == 16


@pytest.mark.cluster
def test_a_cluster_without_the_gates_gets_fixed_partitions_and_whole_cards_and_is_told(real, tmp_path):
    (tmp_path / "default").write_text(
        "gpus: [{match: {index: 0}, mig: dynamic}, {match: {}, shareBy: memory}]"
    )
    real.start_agent("--fake-gpus", "h100,l40s", "--config", str(tmp_path))
    ((pool,),) = pools_by_node(real.api.find(SLICE)).values()
    profiles = [device.attributes["profile"] for device in pool.devices[:-1]]
    assert (profiles, pool.devices[-1].name) == (["1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb"], "gpu-1")
    real.apply(manifests.pod_with_own_claim("all", manifests.partitions_spec(profiles)))
    assert len(set(real.gpus_seen(real.eventually(lambda: running_pod(real, "all")), "main"))) == 4
    said = "\n".join(event["message"] for event in warnings_on(real, real.node.name))
    assert "offers one fixed set of partitions" in said
    assert "the cluster has no consumable capacity" in said


@pytest.mark.parametrize(("kubelet", "placeholders"), [("v1.34.3", 32), ("v1.35.0-gke.1", 0)])
def test_placeholders_lead_shared_devices_only_for_a_scheduler_that_needs_them(kubelet, placeholders):
    rig = node("t4,l40s,a100-40gb@mig=4g.20gb/3g.20gb", BY_MEMORY)
    rig.api.patch(NODE, "node", "", {"status": {"nodeInfo": {"kubeletVersion": kubelet}}})
    rig.publish()
    ((pool,),) = pools_by_node(rig.api.find(SLICE)).values()
    assert pool.devices[placeholders:] == listing(rig).devices
    for device in pool.devices[:placeholders]:
        assert (device.attributes["type"], device.capacity["memory"]) == ("placeholder", 46068 * 1024**2)
        assert device.taints
    revision = rig.api.revision
    rig.start().publish()
    assert rig.api.revision == revision


@pytest.mark.cluster
@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_the_1_34_scheduler_survives_a_request_for_more_devices_than_a_slice_has(real, tmp_path):
    sharing = "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 3}]}}"
    (tmp_path / "default").write_text(sharing)
    real.start_agent("--fake-gpus", "t4", "--api", "dra", "--config", str(tmp_path))
    real.apply(manifests.pod_with_own_claim("three", manifests.claim_spec(3)))
    assert len(real.gpus_seen(real.eventually(lambda: running_pod(real, "three")), "main")) == 1


def test_a_short_slice_beside_cards_partitioned_on_demand_is_filled_up():
    rig = node("t4,h100", ON_DEMAND.replace("{}", "{index: 1}"))
    rig.api.patch(NODE, "node", "", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}})
    rig.graph.slices().publish(listing(rig).devices, listing(rig).counters)
    plain, counted = (body["spec"]["devices"] for body in rig.api.find(SLICE))
    assert (plain[0]["name"], len(plain), len(counted)) == ("gpu-0", 27, DEVICES_PER_CARD)
