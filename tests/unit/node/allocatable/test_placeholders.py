"""The scheduler of 1.34 checks the nth device of a slice in place of a request's nth, even if none."""

import pytest

from adapters.k8s.api import NODE, SLICE
from adapters.k8s.codecs.resource_slices import pools_by_node
from tests.support.sharing.nodes import BY_MEMORY, ON_DEMAND, allocatable, node, replicas


def published(gpus, config, server=(1, 34, 3), kubelet="v1.34.3"):
    rig = node(gpus, config, release=server)
    rig.api.patch(NODE, "node", "", {"status": {"nodeInfo": {"kubeletVersion": kubelet}}})
    rig.reconcile()
    return rig


def layout(rig):
    """Return, for each slice of devices, how many placeholders lead it and how many devices follow."""
    lists = filter(None, (body["spec"].get("devices") for body in rig.api.find(SLICE)))
    kinds = ([it["name"].startswith("placeholder-") for it in devices] for devices in lists)
    return [(each.index(False), len(each) - each.index(False)) for each in kinds]


@pytest.mark.parametrize(
    ("server", "kubelet", "placeholders"),
    [
        ((1, 34, 3), "v1.33.4", 32),
        ((1, 35, 6), "v1.34.3", 32),
        ((1, 35, 6), "v1.35.0-gke.1", 0),
        ((1, 36, 3), "v1.34.3", 0),
    ],
)
def test_placeholders_lead_shared_devices_only_for_a_scheduler_that_may_need_them(
    server, kubelet, placeholders
):
    rig = published("t4,l40s,a100-40gb@mig=4g.20gb/3g.20gb", BY_MEMORY, server, kubelet)
    ((pool,),) = pools_by_node(rig.api.find(SLICE)).values()
    assert pool.devices[placeholders:] == allocatable(rig).devices
    for device in pool.devices[:placeholders]:
        assert (device.attributes["type"], device.capacity["memory"]) == ("placeholder", 46068 * 1024**2)
        assert device.taints
    revision = rig.api.revision
    rig.start().run_publisher()
    assert rig.api.revision == revision


@pytest.mark.parametrize(
    ("gpus", "config", "expected"),
    [
        ("t4:8", "version: v1", [(0, 8)]),
        ("t4,h100", "version: v1", [(2, 2)]),
        ("t4,h100", ON_DEMAND, [(27, 1), (27, 26)]),
        ("h100:2", ON_DEMAND, [(32, 26), (32, 26)]),
        ("t4:2", replicas(48), [(32, 96), (32, 2)]),
    ],
)
def test_every_slice_is_led_by_as_many_as_a_request_could_get_unless_all_devices_are_alike(
    gpus, config, expected
):
    assert layout(published(gpus, config)) == expected


def test_slices_with_placeholders_keep_within_the_lower_limit_of_1_35():
    assert layout(published("t4:2", replicas(20), server=(1, 35, 6))) == [(32, 32), (32, 10)]
