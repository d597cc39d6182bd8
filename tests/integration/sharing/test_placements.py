"""What the counters let the scheduler do must be just what the GPU can do."""

from collections import Counter

import pytest

from adapters.fake_gpu.mig import has_room
from benchmarks.partitions import ARRIVALS, CASES, compare
from core.model.resource_slice import Feature
from tests.support.sharing.nodes import ON_DEMAND, allocatable, node, partitions

GPUS = [
    "a30@mig",
    "a30@mig=1g.6gb+me",
    "a100-40gb@mig",
    "a100-80gb@mig=1g.10gb+me/2g.20gb",
    "h100",
    "h100@mig=3g.40gb",
    "h200@mig=1g.35gb/1g.18gb",
    "b200",
]


@pytest.mark.parametrize("gpu", GPUS)
def test_the_counters_admit_every_layout_that_the_gpu_does_and_no_other(gpu):
    rig = node(gpu, ON_DEMAND)
    (state,), offers, total = rig.machine.state().gpus, allocatable(rig).by_name, allocatable(rig).counters
    model, devices = state.hardware.model, rig.published()
    places = {part.name: part.placement for part in rig.services.discovery.inventory.devices[0].parts()}
    needs = {name: devices[name].counters for name in places if name in offers and offers[name].on_demand}

    def explore(names, taken, used):
        layouts = 1
        for position, name in enumerate(names):
            after = used + Counter(needs.get(name, {}))
            counted = name in needs and all(amount <= total[counter] for counter, amount in after.items())
            assert counted == has_room(model, taken, places[name]), f"{name} beside {list(map(str, taken))}"
            layouts += counted and explore(names[position + 1 :], [*taken, places[name]], after)
        return layouts

    assert explore(list(places), [instance.placement for instance in state.mig_instances], Counter()) > 5


def test_the_whole_gpu_takes_every_counter():
    rig = node("h100", ON_DEMAND)
    assert rig.published()["gpu-0"].counters == allocatable(rig).counters != {}


@pytest.mark.parametrize("gpu", GPUS)
def test_without_counters_all_that_is_offered_can_be_held_at_once(gpu):
    rig = node(gpu, ON_DEMAND, without=[Feature.PARTITIONABLE_DEVICES])
    before, devices = partitions(rig), rig.published()
    claims = [rig.hold(name) for name in devices]
    assert partitions(rig) == sorted(device.attributes["profile"] for device in devices.values()) != before
    assert not any(device.counters for device in devices.values())
    assert "ConfigUnmet" in rig.warnings()
    for claim in claims:
        rig.unprepare(claim)
    assert partitions(rig) == before


@pytest.mark.parametrize("gpu", ["a30@mig", "a100-40gb@mig", "h100"])
def test_every_device_that_is_offered_can_be_made(gpu):
    rig = node(gpu, ON_DEMAND)
    devices = allocatable(rig).devices
    assert len({device.name for device in devices}) == len(devices) > 10
    for device in devices:
        claim = rig.hold(device.name)
        assert partitions(rig) == ([profile] if (profile := device.attributes.get("profile")) else [])
        rig.unprepare(claim)


@pytest.mark.parametrize(("gpus", "mix"), [(gpus, mix) for gpus, _, mix in (CASES[1], CASES[3])])
def test_our_order_refuses_fewer_claims_than_alphabetical_order(gpus, mix):
    ours, alphabetical = compare(gpus, mix, seed=0, count=ARRIVALS)
    assert ours < alphabetical
