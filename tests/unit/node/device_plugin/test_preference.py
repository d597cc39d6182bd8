import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.model.config import ReplicaPolicy, ServingApi
from core.model.device_plugin import gpu_of, plugin_device_ids
from core.model.gpu import NVSWITCH, Gpu
from core.node.allocatable.offers import DeviceOffer
from core.node.device_plugin.preferred_allocation import preferred_allocation
from core.node.inventory import NodeDevice

SPREAD, PACKED = ReplicaPolicy.DISTRIBUTED, ReplicaPolicy.PACKED


def node(count, replicas=1, nvlinks=None):
    """Two GPUs to a PCIe switch, four to a root and eight to a NUMA node. A GPU's UUID is its index."""
    gpus = (
        Gpu(
            str(index),
            index,
            index,
            pci_bus_id=f"bus-{index}",
            pci_path=(f"root-{index // 4}", f"switch-{index // 2}", f"port-{index}"),
            numa_node=index // 8,
            nvlinks=(nvlinks or {}).get(index, ()),
        )
        for index in range(count)
    )
    return {
        gpu.uuid: DeviceOffer(NodeDevice("", gpu, None), ServingApi.DEVICE_PLUGIN, replicas=replicas)
        for gpu in gpus
    }


def units_of(offers):
    return [unit for uuid, offer in offers.items() for unit in plugin_device_ids(uuid, offer.replicas)]


def whole(offers, free, size, required=()):
    return sorted(
        map(int, preferred_allocation(list(map(str, free)), list(map(str, required)), size, offers, SPREAD))
    )


@pytest.mark.parametrize(
    ("free", "size", "required", "chosen"),
    [
        ([1, 2, 3, 4], 2, [], [2, 3]),
        ([3, 4, 6], 2, [], [4, 6]),
        ([7, 8, 12], 2, [], [8, 12]),
        (range(16), 2, [5], [4, 5]),
        (range(1, 16), 8, [], [8, 9, 10, 11, 12, 13, 14, 15]),
        ([0, 1, 4, 6, 7], 1, [], [4]),
        ([0, 1, 2, 3, 6, 7], 2, [], [6, 7]),
    ],
    ids=["switch", "root", "numa", "required", "grown", "keeps-pairs", "keeps-the-four"],
)
def test_whole_gpus_are_close_and_leave_good_groups(free, size, required, chosen):
    assert whole(node(16), free, size, required) == chosen


@pytest.mark.parametrize("links", [{0: ("bus-7",), 7: ("bus-0",)}, {0: (NVSWITCH,), 7: (NVSWITCH,)}])
def test_nvlink_outweighs_pcie(links):
    offers = node(8, nvlinks=links)
    assert whole(offers, range(8), 2) == [0, 7]
    assert whole(offers, range(8), 1) == [1]


@pytest.mark.parametrize(("policy", "gpus"), [(SPREAD, "01010101"), (PACKED, "00001111")])
def test_replicas_spread_or_pack(policy, gpus):
    offers = node(2, replicas=4)
    free, taken = units_of(offers), []
    while free:
        taken += preferred_allocation(free, [], 1, offers, policy)
        free.remove(taken[-1])
    assert "".join(map(gpu_of, taken)) == gpus


def test_several_replicas_come_from_different_gpus_even_if_one_is_idle():
    free = ["0::0", "0::1", "0::2", "0::3", "1::3"]
    assert preferred_allocation(free, [], 2, node(2, replicas=4), SPREAD) == ["0::0", "1::3"]
    assert preferred_allocation(free, ["0::2"], 2, node(2, replicas=4), SPREAD) == ["0::2", "1::3"]


@pytest.mark.parametrize(("replicas", "size"), [(1, 1), (1, 2), (1, 100), (1, 199), (300, 8)])
def test_the_largest_node_is_answered_promptly(replicas, size):
    offers = node(200, replicas, dict.fromkeys(range(200), (NVSWITCH,) * 18))
    started = time.process_time()
    assert len(preferred_allocation(units_of(offers), [], size, offers, SPREAD)) == size
    assert time.process_time() - started < 2


@given(st.integers(1, 14), st.integers(1, 3), st.integers(0, 9), st.sampled_from(ReplicaPolicy), st.data())
def test_any_request_gets_a_sound_answer_whatever_the_order(count, replicas, size, policy, data):
    offers = node(count, replicas)
    free = data.draw(st.lists(st.sampled_from([*units_of(offers), "gone", "gone::1"]), unique=True))
    required = free[: data.draw(st.integers(0, size))]
    chosen = preferred_allocation(free, required, size, offers, policy)
    assert len(set(chosen)) == len(chosen) == min(size, len(free))
    assert set(required) <= set(chosen) <= set(free)
    assert chosen == preferred_allocation(free[::-1], required, size, offers, policy)
    if any(unit.startswith("gone") for unit in set(chosen) - set(required)):
        assert all(unit.startswith("gone") for unit in set(free) - set(chosen))
