"""What a simulated card's driver allows in MIG. Each step takes a card and returns it as it then is."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.fake_gpu.faults import Call, Denied, NvmlStatus
from adapters.fake_gpu.models import Model
from adapters.fake_gpu.state import ComputeInstance, MigInstance, SimulatedCard
from core.errors import BadInput, Code, NotSupported, Refusal
from core.model.gpu import ComputeMode, MigPlacement, MigProfile

# MERGED: What a simulated card's driver allows in MIG. Each step takes a card and returns it as it then is.


def set_mode(card: SimulatedCard, enabled: bool) -> SimulatedCard:
    """Ampere only notes the wish, and acts on it when it is next reset."""
    _require(card, Call.SET_MIG_MODE, card.hardware.model.mig_profiles)
    if enabled == card.mig_enabled:
        return replace(card, mig_switch_pending=False)
    if card.all_processes or card.mig_instances:
        raise Denied(card.hardware.index, Call.SET_MIG_MODE, NvmlStatus.IN_USE)
    if card.hardware.model.stores_mig_mode:
        return replace(card, mig_switch_pending=True)
    return switched(card, enabled)


def switched(card: SimulatedCard, enabled: bool) -> SimulatedCard:
    settings = replace(card.settings, compute_mode=ComputeMode.DEFAULT)
    return replace(card, mig_enabled=enabled, mig_switch_pending=False, settings=settings)


def create_gpu_instance(card: SimulatedCard, placement: MigPlacement) -> SimulatedCard:
    call, model = Call.CREATE_GPU_INSTANCE, card.hardware.model
    _require(card, call, card.mig_enabled)
    if placement.profile not in model.mig_profiles or placement.start not in placement.profile.starts:
        raise Denied(card.hardware.index, call, NvmlStatus.INVALID_ARGUMENT)
    if not has_room(model, [instance.placement for instance in card.mig_instances], placement):
        raise Denied(card.hardware.index, call, NvmlStatus.INSUFFICIENT_RESOURCES)
    instance = MigInstance.empty(model, card.hardware.uuid, placement)
    return replace(card, mig_instances=(*card.mig_instances, instance))


def create_compute_instance(card: SimulatedCard, instance_id: int, slices: int) -> SimulatedCard:
    instance = _find(card, Call.CREATE_COMPUTE_INSTANCE, instance_id)
    if sum(other.slices for other in instance.computes) + slices > instance.placement.profile.compute_slices:
        raise Denied(card.hardware.index, Call.CREATE_COMPUTE_INSTANCE, NvmlStatus.INSUFFICIENT_RESOURCES)
    number = min(set(range(len(instance.computes) + 1)) - {other.id for other in instance.computes})
    return card.with_instance(
        replace(instance, computes=(*instance.computes, ComputeInstance(number, slices)))
    )


def destroy_compute_instance(card: SimulatedCard, instance_id: int, compute_id: int) -> SimulatedCard:
    instance = _find(card, Call.DESTROY_COMPUTE_INSTANCE, instance_id)
    if instance.processes:
        raise Denied(card.hardware.index, Call.DESTROY_COMPUTE_INSTANCE, NvmlStatus.IN_USE)
    others = tuple(other for other in instance.computes if other.id != compute_id)
    return card.with_instance(replace(instance, computes=others))


def destroy_gpu_instance(card: SimulatedCard, instance_id: int) -> SimulatedCard:
    instance = _find(card, Call.DESTROY_GPU_INSTANCE, instance_id)
    if instance.computes or instance.processes:
        raise Denied(card.hardware.index, Call.DESTROY_GPU_INSTANCE, NvmlStatus.IN_USE)
    return replace(card, mig_instances=tuple(other for other in card.mig_instances if other != instance))


def has_room(model: Model, taken: Sequence[MigPlacement], wanted: MigPlacement) -> bool:
    """The biggest profile is the whole card, so it says how much there is to share out."""
    profiles, whole = [other.profile for other in (*taken, wanted)], model.mig_profiles[-1]
    return (
        not any(wanted.overlaps(other) for other in taken)
        and profiles.count(wanted.profile) <= wanted.profile.most
        and sum(profile.compute_slices for profile in profiles) <= whole.compute_slices
        and sum(profile.ofa_engines for profile in profiles) <= whole.ofa_engines
    )


def _find(card: SimulatedCard, call: Call, instance_id: int) -> MigInstance:
    _require(card, call, card.mig_enabled)
    if instance := card.instance(instance_id):
        return instance
    raise Denied(card.hardware.index, call, NvmlStatus.NOT_FOUND)


def _require(card: SimulatedCard, call: Call, condition: object) -> None:
    if not condition:
        raise NotSupported(f"GPU {card.hardware.index} failed {call}: Not Supported")


# MERGED: Partitions as an administrator asks for them: by profile name, wherever they fit.


def with_partitions(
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


def with_new_partitions(card: SimulatedCard, names: Sequence[str] | None) -> SimulatedCard:
    """Keeps each partition whose profile is still wanted, busy ones first. None switches MIG off."""
    missing, kept = list(names or ()), []
    for instance in sorted(card.mig_instances, key=lambda instance: not instance.processes):
        if instance.profile in missing and instance.partition.uuid:
            missing.remove(instance.profile)
            kept.append(instance)
    made = with_partitions(card.hardware.model, card.hardware.uuid, missing, kept)
    switching = card.mig_enabled != (names is not None)
    if (switching and card.processes) or any(old.processes and old not in kept for old in card.mig_instances):
        cause = f"GPU {card.hardware.index} has processes where it would change"
        raise Refusal(Code.PARTITION_IN_USE, cause, "End them first")
    return replace(switched(card, names is not None) if switching else card, mig_instances=(*kept, *made))


def _profiles(model: Model, names: Sequence[str]) -> list[MigProfile]:
    product, offered = model.product_name, {profile.name: profile for profile in model.mig_profiles}
    if not offered:
        raise BadInput(Code.BAD_GPU_SPEC, f"The {product} has no MIG", "Leave it out, or use an a100-40gb")
    if unknown := [name for name in names if name not in offered]:
        cause = f"The {product} has no MIG profile {unknown[0]!r}"
        raise BadInput(Code.BAD_GPU_SPEC, cause, f"Its profiles are {', '.join(offered)}")
    return [offered[name] for name in names]


def _fit(
    model: Model, wanted: Sequence[MigProfile], taken: Sequence[MigPlacement]
) -> tuple[MigPlacement, ...] | None:
    if not wanted:
        return ()
    profiles, whole = [*wanted, *(placement.profile for placement in taken)], model.mig_profiles[-1]
    if sum(profile.memory_slices for profile in profiles) > whole.memory_slices:
        return None
    for first in (MigPlacement(wanted[0], start) for start in wanted[0].starts):
        if has_room(model, taken, first) and (rest := _fit(model, wanted[1:], [*taken, first])) is not None:
            return (first, *rest)
    return None
