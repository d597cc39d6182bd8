"""How many claims for partitions are refused, with the devices in our order and in alphabetical order."""

import random
from dataclasses import replace

from adapters.cel.selectors import CelSelectors
from benchmarks.timing import print_table
from core.model.claim_spec import ClaimSpec, DeviceClass, DeviceRequest, SubRequest
from core.model.resource_slice import DRIVER_NAME, Pool
from core.scheduling.allocator.allocator import Allocator, Unsatisfiable
from core.scheduling.allocator.counters import AllocatedState
from tests.support.simulated_node import NODE_NAME, Rig

ARRIVALS = 1000
SEEDS = range(5)
# The compute slices that are asked for at a time, as a part of those that the node has.
LOAD = 0.7

H100 = "1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"
CASES = [
    ("h100:1", "mostly small", dict(zip(H100, (8, 4, 2, 1, 0), strict=True))),
    ("h100:1", "even", dict(zip(H100, (1, 1, 1, 1, 0), strict=True))),
    ("h100:4", "mostly small", dict(zip(H100, (16, 8, 4, 2, 1), strict=True))),
    ("h100:4", "even", dict.fromkeys(H100, 1)),
    ("h100:8", "even", dict.fromkeys(H100, 1)),
]
_CLASSES = {"mig": DeviceClass("mig", (f"device.attributes['{DRIVER_NAME}'].type == 'mig'",))}


def run():
    rows = []
    for gpus, title, mix in CASES:
        ours, theirs = zip(*(compare(gpus, mix, seed, ARRIVALS) for seed in SEEDS), strict=True)
        shares = (f"{sum(counts) / ARRIVALS / len(SEEDS):.1%}" for counts in (ours, theirs))
        wins = sum(mine < other for mine, other in zip(ours, theirs, strict=True))
        rows.append([gpus, title, *shares, f"{wins} of {len(SEEDS)}"])
    headings = "Node", "Sizes", "Refused, gpudra's order", "Refused, alphabetical", "Runs with fewer refusals"
    print_table(headings, rows)


def compare(gpus, mix, seed, count):
    """The refusals in our order and in alphabetical order, of the same arrivals."""
    rig = Rig(gpus).configure("gpus: [{match: {}, mig: dynamic}]").start()
    allocatable = rig.services.advertisement_reconciler.allocatable
    ours = Pool(DRIVER_NAME, NODE_NAME, allocatable.devices, counters=allocatable.counters)
    by_name = replace(ours, devices=tuple(sorted(ours.devices, key=lambda device: device.name)))
    arrivals = list(_arrivals(mix, 7 * len(rig.machine.state().gpus), random.Random(seed), count))
    return _refusals(ours, arrivals), _refusals(by_name, arrivals)


def _arrivals(mix, slices, chance, count):
    """Each is its time, when it would leave, and its profile. Stays last one unit of time on average."""
    mean_size = sum(int(name[0]) * weight for name, weight in mix.items()) / sum(mix.values())
    now = 0
    for name in chance.choices(list(mix), list(mix.values()), k=count):
        now += chance.expovariate(LOAD * slices / mean_size)
        yield now, now + chance.expovariate(1), name


def _refusals(pool, arrivals):
    """A claim that does not fit goes away."""
    allocator, usage, leaving, refused = Allocator(CelSelectors()), AllocatedState(), {}, 0
    for number, (now, until, profile) in enumerate(arrivals):
        for claim in [claim for claim, time in leaving.items() if time <= now]:
            usage.remove(claim)
            del leaving[claim]
        ask = SubRequest("part", "mig", (f"device.attributes['{DRIVER_NAME}'].profile == '{profile}'",))
        claim_spec = ClaimSpec(f"bench/{number}", (DeviceRequest("part", (ask,)),))
        outcome = allocator.allocate([claim_spec], _CLASSES, [pool], usage)
        if isinstance(outcome, Unsatisfiable):
            refused += 1
        else:
            usage.add(claim_spec.claim, outcome.devices[0])
            leaving[claim_spec.claim] = until
    return refused
