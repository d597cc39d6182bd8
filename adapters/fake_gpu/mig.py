"""What a simulated card's driver allows in MIG. Each step takes a card and returns it as it then is."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.fake_gpu.faults import Call, Denied, Status
from adapters.fake_gpu.models import Model
from adapters.fake_gpu.state import ComputeInstance, MigInstance, SimulatedCard
from core.cards import ComputeMode
from core.mig import Placement
from core.problems import NotSupported


def set_mode(card: SimulatedCard, enabled: bool) -> SimulatedCard:
    """Ampere only notes the wish, and acts on it when it is next reset."""
    _require(card, Call.SET_MIG_MODE, card.hardware.model.mig_profiles)
    if enabled == card.mig_enabled:
        return replace(card, mig_switch_pending=False)
    if card.all_processes or card.mig_instances:
        raise Denied(card.hardware.index, Call.SET_MIG_MODE, Status.IN_USE)
    if card.hardware.model.stores_mig_mode:
        return replace(card, mig_switch_pending=True)
    return switched(card, enabled)


def switched(card: SimulatedCard, enabled: bool) -> SimulatedCard:
    settings = replace(card.settings, compute_mode=ComputeMode.DEFAULT)
    return replace(card, mig_enabled=enabled, mig_switch_pending=False, settings=settings)


def create_gpu_instance(card: SimulatedCard, placement: Placement) -> SimulatedCard:
    call, model = Call.CREATE_GPU_INSTANCE, card.hardware.model
    _require(card, call, card.mig_enabled)
    if placement.profile not in model.mig_profiles or placement.start not in placement.profile.starts:
        raise Denied(card.hardware.index, call, Status.INVALID_ARGUMENT)
    if not has_room(model, [instance.placement for instance in card.mig_instances], placement):
        raise Denied(card.hardware.index, call, Status.INSUFFICIENT_RESOURCES)
    instance = MigInstance.empty(model, card.hardware.uuid, placement)
    return replace(card, mig_instances=(*card.mig_instances, instance))


def create_compute_instance(card: SimulatedCard, instance_id: int, slices: int) -> SimulatedCard:
    instance = _find(card, Call.CREATE_COMPUTE_INSTANCE, instance_id)
    if sum(other.slices for other in instance.computes) + slices > instance.placement.profile.compute_slices:
        raise Denied(card.hardware.index, Call.CREATE_COMPUTE_INSTANCE, Status.INSUFFICIENT_RESOURCES)
    number = min(set(range(len(instance.computes) + 1)) - {other.id for other in instance.computes})
    return card.with_instance(
        replace(instance, computes=(*instance.computes, ComputeInstance(number, slices)))
    )


def destroy_compute_instance(card: SimulatedCard, instance_id: int, compute_id: int) -> SimulatedCard:
    instance = _find(card, Call.DESTROY_COMPUTE_INSTANCE, instance_id)
    if instance.processes:
        raise Denied(card.hardware.index, Call.DESTROY_COMPUTE_INSTANCE, Status.IN_USE)
    others = tuple(other for other in instance.computes if other.id != compute_id)
    return card.with_instance(replace(instance, computes=others))


def destroy_gpu_instance(card: SimulatedCard, instance_id: int) -> SimulatedCard:
    instance = _find(card, Call.DESTROY_GPU_INSTANCE, instance_id)
    if instance.computes or instance.processes:
        raise Denied(card.hardware.index, Call.DESTROY_GPU_INSTANCE, Status.IN_USE)
    return replace(card, mig_instances=tuple(other for other in card.mig_instances if other != instance))


def has_room(model: Model, taken: Sequence[Placement], wanted: Placement) -> bool:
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
    raise Denied(card.hardware.index, call, Status.NOT_FOUND)


def _require(card: SimulatedCard, call: Call, condition: object) -> None:
    if not condition:
        raise NotSupported(f"GPU {card.hardware.index} failed {call}: Not Supported")
