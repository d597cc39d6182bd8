"""Partitions as an administrator asks for them: by profile name, wherever they fit."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.fake_gpu.mig import has_room, switched
from adapters.fake_gpu.models import Model
from adapters.fake_gpu.state import ComputeInstance, MigInstance, SimulatedCard
from core.mig import Placement, Profile
from core.problems import BadInput, Code, Refusal


def carve(
    model: Model, parent_uuid: str, names: Sequence[str], kept: Sequence[MigInstance] = ()
) -> tuple[MigInstance, ...]:
    """Usable partitions with these profiles, beside those in `kept`."""
    placements = _fit(model, _profiles(model, names), [instance.placement for instance in kept])
    if placements is None:
        beside = f" beside {' and '.join(str(instance.placement) for instance in kept)}" if kept else ""
        cause = f"The partitions {'/'.join(names)} do not fit on one {model.product_name}{beside}"
        raise BadInput(Code.BAD_GPU_SPEC, cause, "Ask for fewer or smaller ones")
    return tuple(
        replace(
            MigInstance.empty(model, parent_uuid, placement),
            computes=(ComputeInstance(0, placement.profile.compute_slices),),
        )
        for placement in placements
    )


def recarve(card: SimulatedCard, names: Sequence[str] | None) -> SimulatedCard:
    """Keeps each partition whose profile is still wanted, busy ones first. None switches MIG off."""
    missing, kept = list(names or ()), []
    for instance in sorted(card.mig_instances, key=lambda instance: not instance.processes):
        if instance.profile in missing and instance.partition.uuid:
            missing.remove(instance.profile)
            kept.append(instance)
    made = carve(card.hardware.model, card.hardware.uuid, missing, kept)
    switching = card.mig_enabled != (names is not None)
    if (switching and card.processes) or any(old.processes and old not in kept for old in card.mig_instances):
        cause = f"GPU {card.hardware.index} has processes where it would change"
        raise Refusal(Code.PARTITION_IN_USE, cause, "End them first")
    return replace(switched(card, names is not None) if switching else card, mig_instances=(*kept, *made))


def _profiles(model: Model, names: Sequence[str]) -> list[Profile]:
    product, offered = model.product_name, {profile.name: profile for profile in model.mig_profiles}
    if not offered:
        raise BadInput(Code.BAD_GPU_SPEC, f"The {product} has no MIG", "Leave it out, or use an a100-40gb")
    if unknown := [name for name in names if name not in offered]:
        cause = f"The {product} has no MIG profile {unknown[0]!r}"
        raise BadInput(Code.BAD_GPU_SPEC, cause, f"Its profiles are {', '.join(offered)}")
    return [offered[name] for name in names]


def _fit(model: Model, wanted: Sequence[Profile], taken: Sequence[Placement]) -> tuple[Placement, ...] | None:
    if not wanted:
        return ()
    profiles, whole = [*wanted, *(placement.profile for placement in taken)], model.mig_profiles[-1]
    if sum(profile.memory_slices for profile in profiles) > whole.memory_slices:
        return None
    for first in (Placement(wanted[0], start) for start in wanted[0].starts):
        if has_room(model, taken, first) and (rest := _fit(model, wanted[1:], [*taken, first])) is not None:
            return (first, *rest)
    return None
