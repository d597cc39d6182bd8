"""Sixteen H100s, partitioned on demand, in the slices of each release."""

from types import SimpleNamespace

import pytest

from adapters.k8s.api import SLICE
from tests.support.sharing.h100_pool import assert_one_valid_pool
from tests.support.sharing.nodes import ON_DEMAND, node, partitions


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
    rig.services.resource_slices.watch(SimpleNamespace(watch=lambda *_: iter(())), on_change=lambda: None)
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
