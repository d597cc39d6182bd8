"""Chooses and orders the MIG partitions offered on demand, and the counters that keep them apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import assert_never

from core.model.checkpoint import DeviceKind
from core.model.gpu import Gpu, MigPlacement, MigProfile
from core.model.resource_slice import CounterId, gpu_name_of
from core.node.inventory import NodeDevice

_COUNTER_NAMES = {"copyEngines": "copy-engines", "jpegEngines": "jpeg-engines", "ofaEngines": "ofa-engines"}


def capacities(profile: MigProfile) -> dict[str, int]:
    return {
        "memory": profile.memory_bytes,
        "multiprocessors": profile.multiprocessors,
        "copyEngines": profile.copy_engines,
        "decoders": profile.decoders,
        "encoders": profile.encoders,
        "jpegEngines": profile.jpeg_engines,
        "ofaEngines": profile.ofa_engines,
    }


def free_placements(gpu: Gpu) -> list[MigPlacement]:
    """Return the placements that are clear of static partitions, in the order for the scheduler to try.

    It takes the first fit, so smaller profiles come first, and of each the placement that rules out least.
    """
    every = [MigPlacement(profile, start) for profile in gpu.mig_profiles for start in profile.starts]
    free = [placement for placement in every if _fits(placement, [it.placement for it in gpu.partitions])]

    def rank(placement: MigPlacement) -> tuple[int, int, int]:
        ruled_out = sum(other.profile.compute_slices for other in free if other.overlaps(placement))
        return gpu.mig_profiles.index(placement.profile), ruled_out, -placement.start

    return sorted(free, key=rank)


def disjoint_placements(gpu: Gpu) -> list[MigPlacement]:
    """Return placements that do not overlap, for a scheduler without counters.

    There is one of each size up to half the GPU, and the smallest size fills the rest.
    """
    taken = [partition.placement for partition in gpu.partitions]
    repeatable = [it for it in free_placements(gpu) if it.profile.max_instances > 1]
    by_size = sorted(repeatable, key=lambda it: (-it.profile.compute_slices, it.profile.memory_slices))
    chosen: list[MigPlacement] = []
    for placement in by_size:
        size = placement.profile.compute_slices
        is_smallest = size == by_size[-1].profile.compute_slices
        is_new_size = all(it.profile.compute_slices != size for it in chosen)
        if (is_smallest or is_new_size) and _fits(placement, [*taken, *chosen]):
            chosen.append(placement)
    return chosen[::-1]


def counters_of(device: NodeDevice) -> dict[CounterId, Fraction]:
    """Return what a MIG partition takes of its GPU, or what a GPU has left beside its static partitions."""
    match device.kind:
        case DeviceKind.GPU:
            amounts = _remaining(device.gpu)
        case DeviceKind.MIG:
            amounts = _taken_by([device.mig_placement])
        case _:
            assert_never(device.kind)
    counter_set = f"{gpu_name_of(device.name)}-counter-set"
    return {
        (counter_set, _COUNTER_NAMES.get(name, name)): Fraction(amount) for name, amount in amounts.items()
    }


def _remaining(gpu: Gpu) -> Counter[str]:
    max_instances: Counter[str] = Counter()
    for profile in gpu.mig_profiles:
        for start in profile.starts:
            max_instances |= _taken_by([MigPlacement(profile, start)])
    # Two halves can have a little more memory than the biggest profile.
    slices = max(profile.memory_slices for profile in gpu.mig_profiles)
    max_instances["memory"] = max(it.memory_bytes * (slices // it.memory_slices) for it in gpu.mig_profiles)
    return max_instances - _taken_by(partition.placement for partition in gpu.partitions)


def _taken_by(placements: Iterable[MigPlacement]) -> Counter[str]:
    taken: Counter[str] = Counter()
    for placement in placements:
        taken += Counter(capacities(placement.profile))
        taken += Counter(f"memory-slice-{number}" for number in placement.span)
    return taken


def _fits(placement: MigPlacement, others: Sequence[MigPlacement]) -> bool:
    """Return whether the placement overlaps none of the others, and needs no OFA engine that they have."""
    needs_taken_ofa = placement.profile.ofa_engines and any(other.profile.ofa_engines for other in others)
    return not needs_taken_ofa and not any(map(placement.overlaps, others))
