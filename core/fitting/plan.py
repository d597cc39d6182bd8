"""Decides what a claim asks of this node's cards, or why it cannot have it. Touches nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import product
from typing import assert_never

from core.cards import Driver, TimeSlice
from core.claims import (
    AllocatedDevice,
    Claim,
    ConfigSource,
    DeviceConfig,
    Mps,
    ParametersRefused,
    TimeSlicing,
)
from core.config import Sharing
from core.devices import DRIVER_NAME
from core.documents import Fault
from core.fitting.device_kinds import ALLOCATE_AFRESH, HANDLERS
from core.fitting.mps_plan import own_daemon, own_limits, why_no_multi_user
from core.node.inventory import NodeDevice
from core.offering.offers import Offer
from core.problems import Code, Problem, Refusal, refusal
from core.quantity import format_quantity
from core.records import Limits, MpsUse, Setting
from core.report import Door


@dataclass(frozen=True)
class Step:
    """What one allocated device needs."""

    allocated: AllocatedDevice
    device: NodeDevice
    on_demand: bool = False
    settings: tuple[Setting, ...] = ()
    mps: MpsUse | None = None
    own_limits: Limits = field(default_factory=Limits)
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
    offers: Mapping[str, Offer],
    driver: Driver,
) -> list[Step]:
    """`offers` are by device name. A device that is not among them is taken as it is."""
    configs = [_suitable_config(claim.configs, allocated, device) for allocated, device in devices]
    steps = []
    for (allocated, device), config in zip(devices, configs, strict=True):
        offer = offers.get(device.name) or _as_it_is(device, offers)
        step, wish = _mode_step(allocated, device, offer), config.sharing if config else None
        if wish and allocated.admin_access:
            step = _ignoring(step, Code.ADMIN_CONFIG_IGNORED, "has admin access, which changes no card")
        elif allocated.shared and not allocated.admin_access:
            step = _sharing_by_node_config(step, offer, wish)
        elif config:
            group = (it for (_, it), its in zip(devices, configs, strict=True) if its is config)
            step = _sharing_by_claim_config(step, claim, config, group)
        if step.mps and isinstance(wish, Mps) and wish.multi_user and (why := why_no_multi_user(driver)):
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

    An entry for a request also covers its subrequests. One for all requests is passed over if it is for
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
        Fault(("kind",), f"does not suit request {request}, which gets {noun}", remedy),
    )


def _suitable_config(
    configs: Sequence[DeviceConfig], allocated: AllocatedDevice, device: NodeDevice
) -> DeviceConfig | None:
    config = choose_config(configs, allocated, device)
    if config and config.kind is not HANDLERS[device.kind].config_kind:
        raise wrong_kind(config, allocated.request, device)
    return config


def _as_it_is(device: NodeDevice, offers: Mapping[str, Offer]) -> Offer:
    """A claim may have a placement from when the card offered more than its fixed set."""
    on_demand = any(it.on_demand and it.device.card.uuid == device.card.uuid for it in offers.values())
    return Offer(device, Door.DRA, on_demand=on_demand)


def _mode_step(allocated: AllocatedDevice, device: NodeDevice, offer: Offer) -> Step:
    """Begin a step with the mode that its card must be in."""
    if allocated.admin_access:
        return Step(allocated, device)
    # An excluded card is not refused: only a claim from before can name it, as one does after a reboot.
    if offer.fault:
        raise refusal(offer.fault)
    return Step(allocated, device, offer.on_demand, HANDLERS[device.kind].plan_mode(device, offer))


def _sharing_by_claim_config(
    step: Step, claim: Claim, config: DeviceConfig, group: Iterable[NodeDevice]
) -> Step:
    """Plan how a claim's own processes share its device. `group` is all that the config covers."""
    match wish := config.sharing:
        case None:
            return step
        case TimeSlicing():
            return _time_slicing_step(step, wish.interval)
        case Mps():
            name = f"{claim.ref.uid}-{claim.configs.index(config)}"
            return _under_mps(step, own_daemon(name, wish, step.device, list(group)))
        case _:
            assert_never(wish)


def _sharing_by_node_config(step: Step, offer: Offer, wish: TimeSlicing | Mps | None) -> Step:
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
    if isinstance(wish, Mps) != bool(offer.mps) and wish:
        asked, actual = ("time-slicing", "under MPS") if offer.mps else ("MPS", "by time-slicing")
        cause = f"Request {step.allocated.request} asks for {asked}, but {step.device} is shared {actual}"
        complaint = f"asks for {asked}, but request {step.allocated.request} gets a device shared {actual}"
        fault = Fault(("sharing", "strategy"), complaint, "Remove the claim's config, or select another card")
        raise ParametersRefused(Code.SHARING_CONFLICT, cause, fault)
    if isinstance(wish, TimeSlicing):
        return _time_slicing_step(step, wish.interval)
    if mps := offer.mps:
        return replace(_under_mps(step, mps), own_limits=own_limits(wish or Mps(), step.device, mps, memory))
    return step


def _time_slicing_step(step: Step, interval: TimeSlice) -> Step:
    settings, warnings = HANDLERS[step.device.kind].plan_time_slicing(step.device, interval)
    return replace(step, settings=step.settings + settings, warnings=step.warnings + warnings)


def _under_mps(step: Step, mps: MpsUse) -> Step:
    return replace(step, mps=mps, settings=step.settings + HANDLERS[step.device.kind].mps_settings)


def _ignoring(step: Step, code: Code, reason: str) -> Step:
    cause = f"Request {step.allocated.request} {reason}, so its config is ignored"
    return replace(step, warnings=(Problem(code, cause, "Remove the config"),))


def _caps_memory(step: Step) -> bool:
    if step.allocated.admin_access or (HANDLERS[step.device.kind].caps_memory and not step.allocated.shared):
        return True
    return bool(step.own_limits.memory_bytes or (step.mps and step.mps.limits.memory_bytes))


def _memory_not_capped(step: Step, memory: Fraction) -> Problem:
    got = "a time-sliced turn on" if step.allocated.shared else "the whole of"
    others = ", and any of its holders can use it all" if step.allocated.shared else ""
    return Problem(
        Code.MEMORY_NOT_CAPPED,
        f"Request {step.allocated.request} asks for {format_quantity(memory)} of memory, but got {got} "
        f"{step.device.name}, where nothing caps it{others}",
        f"For a capped share use the class shared-by-memory.{DRIVER_NAME}; to pick a size, use a selector",
    )


def _require_one_daemon_each(steps: Sequence[Step]) -> None:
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
