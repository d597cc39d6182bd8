"""Sixteen H100s, partitioned on demand, in the slices of each release."""

from types import SimpleNamespace

import pytest

from adapters.k8s.api import SLICE
from adapters.k8s.pools import pools_by_node
from gpudra.scenarios import manifests
from gpudra.scenarios.looking import running_pod, warnings_on

from .kit import ON_DEMAND, node, partitions

DEVICES_PER_CARD = 26


def assert_one_valid_pool(slices):
    """What no API server checks, since it sees one slice at a time."""
    specs = [body["spec"] for body in slices]
    listed = (device["name"] for spec in specs for device in spec.get("devices") or ())
    names = [name for name in listed if not name.startswith("placeholder-")]
    sets = [each["name"] for spec in specs for each in spec.get("sharedCounters") or ()]
    assert (len(names), len(sets)) == (len(set(names)), len(set(sets))) == (16 * DEVICES_PER_CARD, 16)
    assert {(spec["pool"]["generation"], spec["pool"]["resourceSliceCount"]) for spec in specs} == {
        (specs[0]["pool"]["generation"], len(specs))
    }
    ((pool,),) = pools_by_node(slices).values()
    drawn = (device.counters for device in pool.devices if device.name in names)
    assert all(counters and counters.keys() <= pool.counters.keys() for counters in drawn)


def test_from_1_35_the_counters_have_slices_of_their_own():
    rig = node("h100:16", ON_DEMAND)
    rig.run_publisher()
    assert_one_valid_pool(slices := rig.api.find(SLICE))
    assert [len(body["spec"].get("sharedCounters", ())) for body in slices] == [0] * 16 + [8, 8]
    assert ["devices" in body["spec"] for body in slices] == [True] * 16 + [False] * 2


def test_the_layout_follows_an_upgrade_of_the_server_without_a_restart():
    rig = node("h100:16", ON_DEMAND, release=(1, 34, 3))
    rig.run_publisher()
    assert [len(body["spec"]["sharedCounters"]) for body in rig.api.find(SLICE)] == [1] * 16
    rig.api.release = (1, 35, 6)
    rig.services.slices.watch(SimpleNamespace(watch=lambda *_: iter(())), on_change=lambda: None)
    rig.run_publisher()
    assert_one_valid_pool(slices := rig.api.find(SLICE))
    assert [len(body["spec"].get("sharedCounters", ())) for body in slices] == [0] * 16 + [8, 8]


@pytest.mark.parametrize(("release", "mended"), [((1, 35, 5), "1.35.6"), ((1, 36, 1), "1.36.2")])
def test_a_scheduler_that_a_claim_for_all_devices_would_crash_is_given_no_counters(release, mended):
    rig = node("h100", ON_DEMAND, release=release)
    assert len(rig.run_publisher()) == 4
    assert "ounter" not in str(rig.api.find(SLICE))
    (event,) = rig.events()
    assert "crashes on a claim for all devices" in event["message"]
    assert f"Upgrade the control plane to {mended} or newer" in event["message"]


def test_a_partition_that_is_no_longer_on_offer_is_made_again_after_a_reboot():
    rig = node("h100", ON_DEMAND, release=(1, 35, 6))
    holder = rig.hold(name := "gpu-0-mig-7g80gb-0-0")
    rig.api.release = (1, 36, 1)
    assert name not in rig.start().run_publisher()
    rig.reboot().prepare(holder)
    assert partitions(rig) == ["7g.80gb"]


@pytest.mark.cluster
@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_each_card_has_a_slice_and_the_scheduler_uses_them(real):
    real.start_agent("--fake-gpus", "h100:16", "--mig", "dynamic")
    assert_one_valid_pool(slices := real.api.find(SLICE))
    counter_sets = [1] * 16 if real.node.release < (1, 35) else [0] * 16 + [8, 8]
    assert [len(body["spec"].get("sharedCounters", ())) for body in slices] == counter_sets
    spec = manifests.partitions_spec(["7g.80gb"])
    spec["devices"]["requests"][0]["exactly"]["count"] = 16
    real.apply(manifests.pod_with_own_claim("all", spec))
    assert len(set(real.gpus_seen(real.eventually(lambda: running_pod(real, "all")), "main"))) == 16


@pytest.mark.cluster
@pytest.mark.parametrize("real", ["1.34"], indirect=True)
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
