"""Decides what a claim asks of this node's cards, or why it cannot have it. Touches nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from core.cards import ComputeMode, TimeSlice
from core.claims import AllocatedDevice, Claim, ConfigKind, ConfigSource, DeviceConfig, Mps, Ref
from core.devices import DRIVER_NAME
from core.inventory import Gpu, Inventory
from core.problems import Code, Problem, Refusal, refusal
from core.records import Hold, Record, Setting


@dataclass(frozen=True)
class Step:
    """What one allocated device needs."""

    allocated: AllocatedDevice
    gpu: Gpu
    settings: tuple[Setting, ...] = ()
    warnings: tuple[Problem, ...] = ()


def plan_claim(claim: Claim, inventory: Inventory, node_name: str) -> tuple[Step, ...]:
    if claim.config_fault:
        raise refusal(claim.config_fault)
    ours = [device for device in claim.devices if device.driver == DRIVER_NAME]
    if foreign := [device for device in ours if device.pool != node_name]:
        raise Refusal(
            Code.DEVICE_UNKNOWN,
            f"The claim has {foreign[0].device} of node {foreign[0].pool}, but its pod is on {node_name}",
            "Let the scheduler choose the pod's node",
        )
    return tuple(_plan_device(device, claim.configs, inventory) for device in ours)


def choose_config(configs: Sequence[DeviceConfig], device: AllocatedDevice) -> DeviceConfig | None:
    """One entry wins whole: the claim's beats the class's, and a later one beats an earlier.

    An entry for a request also covers its subrequests. One for all requests is passed over if it is for
    another kind of device.
    """
    ranked = sorted(configs, key=lambda config: config.source is ConfigSource.CLAIM)
    for config in reversed(ranked):
        names_it = device.request in config.requests or device.parent_request in config.requests
        if config.kind is ConfigKind.GPU and (names_it or not config.requests):
            return config
        if names_it:
            raise Refusal(
                Code.BAD_CLAIM_CONFIG,
                f"Request {device.request} got a whole GPU, but its config is a {config.kind.value}",
                "Use kind GpuConfig for it",
            )
    return None


def require_free(step: Step, claim: Ref, holds: Iterable[tuple[Record, Hold]]) -> None:
    """The node is the last guard against one card going to two holders that cannot share it."""
    if step.allocated.admin_access:
        return
    for record, hold in holds:
        if record.claim.uid == claim.uid or hold.released or hold.admin_access:
            continue
        if hold.resource or not (hold.shared and step.allocated.shared):
            holder = f"pods that have it as {hold.resource}" if hold.resource else f"claim {record.claim}"
            raise Refusal(
                Code.DEVICE_HELD,
                f"{step.gpu.name} is still held by {holder}",
                "It is free once those pods have stopped, and the kubelet keeps trying until then",
            )
        _require_same_settings(step, record, hold)


def _require_same_settings(step: Step, record: Record, hold: Hold) -> None:
    for wanted, change in product(step.settings, hold.changes):
        if type(wanted) is type(change.wanted) and wanted is not change.wanted:
            raise Refusal(
                Code.SHARING_CONFLICT,
                f"The claim wants {wanted.value} on {step.gpu.name}, but shares it with "
                f"claim {record.claim}, which has set {change.wanted.value}",
                "Give every claim on a shared card the same config, or none",
            )


def time_slice_unsupported(gpu: Gpu, wanted: TimeSlice) -> Problem:
    return Problem(
        Code.TIME_SLICE_UNSUPPORTED,
        f"{gpu.card} cannot change its time slice, so it has Default rather than {wanted.value}",
        "To avoid such cards, select on device.attributes['gpu.nvidia.com'].timeSliceConfigurable",
    )


def _plan_device(device: AllocatedDevice, configs: Sequence[DeviceConfig], inventory: Inventory) -> Step:
    gpu = inventory.gpu_named(device.device)
    config = choose_config(configs, device)
    if config is None or config.sharing is None:
        return Step(device, gpu)
    if device.admin_access:
        cause = f"Request {device.request} has admin access, which changes no card, so its config is ignored"
        return Step(device, gpu, warnings=(Problem(Code.ADMIN_CONFIG_IGNORED, cause, "Remove the config"),))
    if isinstance(config.sharing, Mps):
        raise Refusal(
            Code.SHARING_UNSUPPORTED,
            f"Request {device.request} asks for MPS, which gpudra does not provide",
            "Use strategy TimeSlicing",
        )
    return _plan_time_slicing(device, gpu, config.sharing.interval)


def _plan_time_slicing(device: AllocatedDevice, gpu: Gpu, interval: TimeSlice) -> Step:
    # Processes can take turns only on a card that admits more than one, hence the compute mode.
    if gpu.time_slice_configurable is not False:
        return Step(device, gpu, (interval, ComputeMode.DEFAULT))
    warnings = () if interval is TimeSlice.DEFAULT else (time_slice_unsupported(gpu, interval),)
    return Step(device, gpu, (ComputeMode.DEFAULT,), warnings)
