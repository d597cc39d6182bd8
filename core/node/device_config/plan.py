"""Decides what a claim asks of this node's GPUs, or why it cannot have it. Touches nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import product
from typing import assert_never

from core.errors import Code, Problem, Refusal, refusal
from core.model.checkpoint import ClaimCheckpoint, DeviceHold, MpsLimits, MpsUse, Setting, overlap
from core.model.claim import (
    AllocatedDevice,
    Claim,
    ConfigSource,
    DeviceConfig,
    MpsConfig,
    ParametersRefused,
    TimeSlicingConfig,
)
from core.model.config import ServingApi, Sharing
from core.model.document import FieldError, FieldPath
from core.model.gpu import MULTI_USER_MPS, ComputeMode, DriverInfo, TimeSlice, is_older
from core.model.quantity import MEBIBYTE, format_quantity, whole_mebibytes
from core.model.resource_slice import DRIVER_NAME
from core.node.allocatable.offers import DeviceOffer, architecture_features, mode_conflict
from core.node.device_config.device_kinds import ALLOCATE_AFRESH, HANDLERS
from core.node.inventory import NodeDevice

# MERGED: Decides the MPS limits of a claim. One that cannot be had fails the claim.


_MPS = "sharing", "mpsConfig"


def own_daemon(name: str, wish: MpsConfig, device: NodeDevice, group: Sequence[NodeDevice]) -> MpsUse:
    """For a claim that has its devices to itself. `group` is all that the same config covers."""
    limits = MpsLimits(_thread_limit(wish), _memory_limit(wish, device, group)[1])
    if not architecture_features(device.gpu).modern_mps:
        if limits != MpsLimits() or wish.multi_user:
            raise _too_old(
                device,
                "MPS can neither limit clients nor serve several users",
                "Select a newer GPU, or leave mpsConfig empty",
            )
        if any(architecture_features(other.gpu).modern_mps for other in group):
            remedy = "Match the GPUs on their architecture"
            raise _too_old(device, "MPS would drop it beside the claim's newer GPUs", remedy)
    return MpsUse(name, wish.multi_user, limits)


def own_limits(wish: MpsConfig, device: NodeDevice, daemon: MpsUse, share: Fraction | None) -> MpsLimits:
    """For a claim in a daemon that others share. `share` is the memory that it was allocated."""
    threads, (field, memory) = _thread_limit(wish), _memory_limit(wish, device, [device])
    caps = daemon.limits.memory_bytes, share and max(whole_mebibytes(share), MEBIBYTE)
    allowed = min((int(cap) for cap in caps if cap), default=None)
    if memory and allowed and memory > allowed:
        cause = f"The memory limit {_size(memory)} is above the claim's share of {device}, {_size(allowed)}"
        complaint = f"is {_size(memory)}, which is more than the claim's share (at most {_size(allowed)})"
        fault = FieldError(field, complaint, "Lower the limit, or remove it")
        raise ParametersRefused(Code.SHARING_CONFLICT, cause, fault)
    if threads and threads > (most := daemon.limits.thread_percentage or 100):
        cause = f"The thread limit {threads}% is above each replica's share of {device}"
        complaint = f"is {threads}, which is more than a replica's share (at most {most}%)"
        fault = FieldError(
            (*_MPS, "defaultActiveThreadPercentage"), complaint, f"Lower it to {most}, or remove it"
        )
        raise ParametersRefused(Code.SHARING_CONFLICT, cause, fault)
    return MpsLimits(threads, memory or (None if allowed == daemon.limits.memory_bytes else allowed))


def why_no_multi_user(driver: DriverInfo) -> Problem | None:
    if not is_older(driver.version, MULTI_USER_MPS):
        return None
    return Problem(
        Code.DRIVER_TOO_OLD,
        f"The claim asks for multiUser, but MPS in driver {driver.version} serves one user at a time",
        f"Use driver {MULTI_USER_MPS} or later, or remove multiUser and give its containers one runAsUser",
    )


def _thread_limit(wish: MpsConfig) -> int | None:
    """NVIDIA's schema admits 0, which no daemon takes, so under their driver it limits nothing."""
    return wish.active_thread_percentage or None


def _memory_limit(
    wish: MpsConfig, device: NodeDevice, group: Sequence[NodeDevice]
) -> tuple[FieldPath, int | None]:
    """Return the field that limits the device's memory, and its limit.

    A key is a UUID, or a position among the group's UUIDs in alphabetical order.
    """
    in_order = sorted({each.uuid or each.name for each in group})
    by_key = {key: each for position, each in enumerate(in_order) for key in (each, str(position))}
    field: FieldPath = (*_MPS, "defaultPinnedDeviceMemoryLimit")
    limit = wish.memory_limit
    for key, its_limit in wish.device_memory_limits:
        its_field = *_MPS, "defaultPerDevicePinnedMemoryLimit", key
        if key not in by_key:
            complaint = "is not one of the claim's devices"
            raise ParametersRefused(
                Code.BAD_CLAIM_CONFIG,
                f"defaultPerDevicePinnedMemoryLimit names {key!r}, which {complaint}",
                FieldError(its_field, complaint, f"Use a UUID, or a position from 0 to {len(in_order) - 1}"),
            )
        if by_key[key] == (device.uuid or device.name):
            field, limit = its_field, its_limit
    if limit is None:
        return field, None
    _require_within_memory(field, limit, device)
    return field, whole_mebibytes(limit)


def _require_within_memory(field: FieldPath, limit: Fraction, device: NodeDevice) -> None:
    if limit < MEBIBYTE:
        fault = FieldError(field, f"is {_size(limit)}, which is below 1Mi", "Write it like 4Gi")
        raise ParametersRefused(Code.BAD_CLAIM_CONFIG, f"The memory limit {_size(limit)} is below 1Mi", fault)
    if device.memory_bytes and limit > device.memory_bytes:
        asked, memory = _size(limit), _size(device.memory_bytes)
        complaint = f"is {asked}, which is more than {_model(device)} has (at most {memory})"
        raise ParametersRefused(
            Code.BAD_CLAIM_CONFIG,
            f"The memory limit {asked} is above the {memory} of {device}",
            FieldError(field, complaint, "Lower the limit, or select a device with more memory"),
        )


def _too_old(device: NodeDevice, consequence: str, remedy: str) -> ParametersRefused:
    why = f"is older than Volta, so {consequence}"
    fault = FieldError(("sharing",), f"cannot be had: {_model(device)} {why}", remedy)
    return ParametersRefused(Code.SHARING_UNSUPPORTED, f"{device.gpu} {why}", fault)


def _model(device: NodeDevice) -> str:
    return HANDLERS[device.kind].describe_model(device)


def _size(amount: Fraction | int) -> str:
    return format_quantity(Fraction(amount))


# MERGED: Decides what a claim asks of this node's GPUs, or why it cannot have it. Touches nothing.


@dataclass(frozen=True)
class DevicePlan:
    """What one allocated device needs."""

    allocated: AllocatedDevice
    device: NodeDevice
    on_demand: bool = False
    settings: tuple[Setting, ...] = ()
    mps: MpsUse | None = None
    own_limits: MpsLimits = field(default_factory=MpsLimits)
    warnings: tuple[Problem, ...] = ()
    most_shares: int | None = None
    """For a replica or a share, this is how many the config allows its device."""


def own_devices(claim: Claim, node_name: str) -> list[AllocatedDevice]:
    if claim.config_fault:
        raise refusal(claim.config_fault)
    ours = [device for device in claim.devices if device.driver == DRIVER_NAME]
    if foreign := [device for device in ours if device.pool != node_name]:
        raise Refusal(
            Code.DEVICE_UNKNOWN,
            f"The claim has {foreign[0].device} of node {foreign[0].pool}, but its pod is on {node_name}",
            "Let the scheduler choose the pod's node",
        )
    return ours


def plan_claim(
    claim: Claim,
    devices: Sequence[tuple[AllocatedDevice, NodeDevice]],
    offers: Mapping[str, DeviceOffer],
    driver: DriverInfo,
) -> list[DevicePlan]:
    """`offers` are by device name. A device that is not among them is taken as it is."""
    configs = [_suitable_config(claim.configs, allocated, device) for allocated, device in devices]
    steps = []
    for (allocated, device), config in zip(devices, configs, strict=True):
        offer = offers.get(device.name) or _as_it_is(device, offers)
        step, wish = _mode_step(allocated, device, offer), config.sharing if config else None
        if wish and allocated.admin_access:
            step = _ignoring(step, Code.ADMIN_CONFIG_IGNORED, "has admin access, which changes no GPU")
        elif allocated.shared and not allocated.admin_access:
            step = _sharing_by_node_config(step, offer, wish)
        elif config:
            group = (it for (_, it), its in zip(devices, configs, strict=True) if its is config)
            step = _sharing_by_claim_config(step, claim, config, group)
        if (
            step.mps
            and isinstance(wish, MpsConfig)
            and wish.multi_user
            and (why := why_no_multi_user(driver))
        ):
            raise refusal(why)
        if (memory := claim.asked(allocated, "memory")) and not _caps_memory(step):
            step = replace(step, warnings=(*step.warnings, _memory_not_capped(step, memory)))
        steps.append(step)
    _require_one_daemon_each(steps)
    return steps


def choose_config(
    configs: Sequence[DeviceConfig], allocated: AllocatedDevice, device: NodeDevice
) -> DeviceConfig | None:
    """One entry wins whole: the claim's beats the class's, and a later one beats an earlier.

    An entry for a request also covers its subrequests. One for all requests is skipped if it is for
    another kind of device.
    """
    weakest_first = sorted(configs, key=lambda config: config.source is ConfigSource.CLAIM)
    for config in reversed(weakest_first):
        names_it = allocated.request in config.requests or allocated.parent_request in config.requests
        if names_it or (config.kind is HANDLERS[device.kind].config_kind and not config.requests):
            return config
    return None


def wrong_kind(config: DeviceConfig, request: str, device: NodeDevice) -> ParametersRefused:
    handler = HANDLERS[device.kind]
    noun, remedy = handler.noun, f"Use {handler.config_kind.value} for it"
    return ParametersRefused(
        Code.BAD_CLAIM_CONFIG,
        f"Request {request} got {noun}, but its config is a {config.kind.value}",
        FieldError(("kind",), f"does not suit request {request}, which gets {noun}", remedy),
    )


def _suitable_config(
    configs: Sequence[DeviceConfig], allocated: AllocatedDevice, device: NodeDevice
) -> DeviceConfig | None:
    config = choose_config(configs, allocated, device)
    if config and config.kind is not HANDLERS[device.kind].config_kind:
        raise wrong_kind(config, allocated.request, device)
    return config


def _as_it_is(device: NodeDevice, offers: Mapping[str, DeviceOffer]) -> DeviceOffer:
    """A claim may have a placement from when the GPU offered more than its fixed set."""
    on_demand = any(it.on_demand and it.device.gpu.uuid == device.gpu.uuid for it in offers.values())
    return DeviceOffer(device, ServingApi.DRA, on_demand=on_demand)


def _mode_step(allocated: AllocatedDevice, device: NodeDevice, offer: DeviceOffer) -> DevicePlan:
    """Begin a step with the mode that its GPU must be in."""
    if allocated.admin_access:
        return DevicePlan(allocated, device)
    # An excluded GPU is not refused: only a claim from before can name it, as one does after a reboot.
    if offer.fault:
        raise refusal(offer.fault)
    return DevicePlan(allocated, device, offer.on_demand, HANDLERS[device.kind].plan_mode(device, offer))


def _sharing_by_claim_config(
    step: DevicePlan, claim: Claim, config: DeviceConfig, group: Iterable[NodeDevice]
) -> DevicePlan:
    """Plan how a claim's own processes share its device. `group` is all that the config covers."""
    match wish := config.sharing:
        case None:
            return step
        case TimeSlicingConfig():
            return _time_slicing_step(step, wish.interval)
        case MpsConfig():
            name = f"{claim.ref.uid}-{claim.configs.index(config)}"
            return _under_mps(step, own_daemon(name, wish, step.device, list(group)))
        case _:
            assert_never(wish)


def _sharing_by_node_config(
    step: DevicePlan, offer: DeviceOffer, wish: TimeSlicingConfig | MpsConfig | None
) -> DevicePlan:
    """The node's config has chosen how the device is shared, so the claim's may only ask for less."""
    memory = dict(step.allocated.consumed or ()).get("memory")
    # A device that is no longer shared is not on offer, and keeps the claims from before until they end.
    step = replace(step, most_shares=offer.replicas if offer.shared else None)
    if memory and not offer.shared:
        raise Refusal(
            Code.GPU_NOT_OFFERED,
            f"{step.device} is no longer shared, so its memory cannot be",
            ALLOCATE_AFRESH,
        )
    if offer.shared and offer.sharing is Sharing.MEMORY and not memory:
        cause = f"{step.device} is now shared by memory, and the claim was allocated none of it"
        raise Refusal(Code.GPU_NOT_OFFERED, cause, ALLOCATE_AFRESH)
    if isinstance(wish, MpsConfig) != bool(offer.mps) and wish:
        asked, actual = ("time-slicing", "under MPS") if offer.mps else ("MPS", "by time-slicing")
        cause = f"Request {step.allocated.request} asks for {asked}, but {step.device} is shared {actual}"
        complaint = f"asks for {asked}, but request {step.allocated.request} gets a device shared {actual}"
        fault = FieldError(
            ("sharing", "strategy"), complaint, "Remove the claim's config, or select another GPU"
        )
        raise ParametersRefused(Code.SHARING_CONFLICT, cause, fault)
    if isinstance(wish, TimeSlicingConfig):
        return _time_slicing_step(step, wish.interval)
    if mps := offer.mps:
        return replace(
            _under_mps(step, mps), own_limits=own_limits(wish or MpsConfig(), step.device, mps, memory)
        )
    return step


def _time_slicing_step(step: DevicePlan, interval: TimeSlice) -> DevicePlan:
    settings, warnings = HANDLERS[step.device.kind].plan_time_slicing(step.device, interval)
    return replace(step, settings=step.settings + settings, warnings=step.warnings + warnings)


def _under_mps(step: DevicePlan, mps: MpsUse) -> DevicePlan:
    return replace(step, mps=mps, settings=step.settings + HANDLERS[step.device.kind].mps_settings)


def _ignoring(step: DevicePlan, code: Code, reason: str) -> DevicePlan:
    cause = f"Request {step.allocated.request} {reason}, so its config is ignored"
    return replace(step, warnings=(Problem(code, cause, "Remove the config"),))


def _caps_memory(step: DevicePlan) -> bool:
    if step.allocated.admin_access or (HANDLERS[step.device.kind].caps_memory and not step.allocated.shared):
        return True
    return bool(step.own_limits.memory_bytes or (step.mps and step.mps.limits.memory_bytes))


def _memory_not_capped(step: DevicePlan, memory: Fraction) -> Problem:
    got = "a time-sliced turn on" if step.allocated.shared else "the whole of"
    others = ", and any of its holders can use it all" if step.allocated.shared else ""
    return Problem(
        Code.MEMORY_NOT_CAPPED,
        f"Request {step.allocated.request} asks for {format_quantity(memory)} of memory, but got {got} "
        f"{step.device.name}, where nothing caps it{others}",
        f"For a capped share use the class shared-by-memory.{DRIVER_NAME}; to pick a size, use a selector",
    )


def _require_one_daemon_each(steps: Sequence[DevicePlan]) -> None:
    for one, other in product(steps, repeat=2):
        if (
            one.mps
            and one.allocated.request == other.allocated.request
            and one.mps.daemon != (other.mps and other.mps.daemon)
        ):
            raise Refusal(
                Code.SHARING_UNSUPPORTED,
                f"Request {one.allocated.request} got {one.device.name}, which is shared under MPS, and also "
                f"{other.device.name}; a process can use only the devices of one daemon",
                "Ask for one device in each request, and give each container one request",
            )


# MERGED: Whether what a claim needs of a GPU can stand beside what others hold on it. Touches nothing.


def require_free(step: DevicePlan, holds: Iterable[tuple[ClaimCheckpoint, DeviceHold]]) -> None:
    """The node is the last guard against one device going to two holders that cannot share it."""
    if step.allocated.admin_access:
        return
    # What a hold must be like for this claim to share its device.
    fellow = (True, step.device.name, step.mps) if step.allocated.shared else None
    for checkpoint, hold in holds:
        if hold.admin_access or not overlap(hold.slices, step.device.slices):
            continue
        if hold.released and not HANDLERS[step.device.kind].waits_for(hold):
            continue
        if hold.released or hold.resource or (hold.shared, hold.device, hold.mps) != fellow:
            raise _held(step, checkpoint, hold)
        if step.device.admits_one_process and not step.mps and ComputeMode.DEFAULT not in step.settings:
            raise refusal(
                mode_conflict(
                    step.device.gpu, f"which admits one process, and claim {checkpoint.claim} has it"
                )
            )
        if hold.changes:
            _require_same_settings(step, checkpoint, hold)


def require_room(step: DevicePlan, claims_steps: Sequence[DevicePlan], held: int) -> None:
    """The scheduler can overbook a shared device, as when its replicas are reduced under its holders."""
    if not (most := step.most_shares):
        return
    name = step.device.name
    own = (it.allocated for it in claims_steps if it.device.name == name and not it.allocated.admin_access)
    if held + (wanted := sum(allocated.shares for allocated in own)) > most:
        raise Refusal(
            Code.DEVICE_HELD,
            f"The config allows {name} {most} holders; it has {held}, and the claim would add {wanted}",
            "Wait for one to end, or delete the pod so that it is scheduled afresh",
        )


def _held(step: DevicePlan, checkpoint: ClaimCheckpoint, hold: DeviceHold) -> Refusal:
    holder = f"pods that have it as {hold.resource}" if hold.resource else f"claim {checkpoint.claim}"
    state = "being cleaned up after" if hold.released else "held by"
    remedy = "It is free once those pods have stopped, and the kubelet keeps trying until then"
    return Refusal(Code.DEVICE_HELD, f"{step.device.name} is still {state} {holder}", remedy)


def _require_same_settings(step: DevicePlan, checkpoint: ClaimCheckpoint, hold: DeviceHold) -> None:
    for wanted, change in product(step.settings, hold.changes):
        if type(wanted) is type(change.wanted) and wanted is not change.wanted:
            raise Refusal(
                Code.SHARING_CONFLICT,
                f"The claim wants {wanted.value} on {step.device.name}, but shares it with "
                f"claim {checkpoint.claim}, which has set {change.wanted.value}",
                "Give every claim on a shared GPU the same config, or none",
            )
