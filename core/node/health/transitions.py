"""How a GPU's chart changes with what is heard and seen of it. Touches nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from core.errors import Code, Problem
from core.model.gpu import HealthReadings
from core.model.health import FaultKind, GpuHealth, HealthFault, HealthOverrides
from core.model.resource_slice import Taint
from core.node.health.xids import OFF_THE_BUS, HealthRules, describe_xid
from core.node.inventory import Withdrawal

# MERGED: How a GPU's chart changes with what is heard and seen of it. Touches nothing.


_FIRST_PROBATION_SECONDS = 60
_LONGEST_PROBATION_SECONDS = 3600
_FORGIVEN_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class BootAndDriver:
    """A GPU is sure to have been reset between two moments that differ."""

    boot_id: str
    driver_version: str | None

    def fault(self, fault_kind: FaultKind) -> HealthFault:
        return HealthFault(fault_kind, self.boot_id, self.driver_version)


def with_fault(health: GpuHealth, fault: HealthFault) -> GpuHealth:
    """More harm to a GPU that is unfit already is no new failure."""
    if any(it.is_like(fault) for it in health.faults):
        return health
    if fault.slices is None and not health.is_unfit:
        health = replace(health, failures=health.failures + 1, held_back=health.failures > 0)
    return replace(health, faults=(*health.faults, fault))


def with_xid(health: GpuHealth, fault: HealthFault) -> GpuHealth:
    """For an Xid. A repeat takes the place of the first, since only a reset after it proves anything."""
    # The driver's wish for a reset may have been seen a moment before the Xid that explains it was heard.
    wish = next(
        (it for it in health.faults if it.fault_kind is FaultKind.NEEDS_RESET and not fault.slices), None
    )
    if wish:
        fault = replace(fault, worst=_worse(fault.worst, wish.worst))
    faults = tuple(fault if it is wish or it.is_like(fault) else it for it in health.faults)
    return with_fault(replace(health, faults=faults), fault)


def with_readings(health: GpuHealth, health_readings: HealthReadings, now: BootAndDriver) -> GpuHealth:
    """For a GPU that has answered with these vitals."""
    standing = tuple(it for it in health.faults if not _has_recovered(it, health_readings, now))
    after = replace(health, faults=standing)
    if health_readings.remap_failed:
        after = with_fault(after, now.fault(FaultKind.WORN_OUT))
    if health_readings.needs_reset and not after.is_unfit:  # Otherwise an Xid has already said why.
        after = with_fault(after, now.fault(FaultKind.NEEDS_RESET))
    faults = tuple(replace(it, worst=_worse(it.worst, health_readings)) for it in after.faults)
    # A GPU that goes from one verdict straight to the next has not failed anew.
    return replace(health if health.is_unfit else after, faults=faults)


def without_harmless(health: GpuHealth, health_readings: HealthReadings, rules: HealthRules) -> GpuHealth:
    """Take back the verdicts on Xids that no longer count, unless the driver asks for a reset."""
    if health_readings.needs_reset:
        return health
    has_action = health_readings.needs_reset is not None
    standing = (it for it in health.faults if it.xid is None or rules.counts(it.xid, has_action))
    after = replace(health, faults=tuple(standing))
    if health.is_unfit and not after.is_unfit:
        return replace(after, failures=max(health.failures - 1, 0), held_back=False)
    return after


def after_reboot(health: GpuHealth, boot_id: str) -> GpuHealth:
    lasting = (it for it in health.faults if it.boot_id == boot_id or it.fault_kind is FaultKind.WORN_OUT)
    return replace(health, faults=tuple(lasting))


def after_quiet_period(health: GpuHealth, seconds: float) -> GpuHealth:
    """For a GPU that has been fit for this long."""
    if seconds >= _FORGIVEN_AFTER_SECONDS:
        return replace(health, failures=0, held_back=False)
    return replace(health, held_back=False) if seconds >= probation_seconds(health) else health


def probation_seconds(health: GpuHealth) -> int:
    """A minute after the second failure, and four times as long after each further one."""
    return min(
        _FIRST_PROBATION_SECONDS << 2 * min(max(health.failures - 2, 0), 8), _LONGEST_PROBATION_SECONDS
    )


def with_overrides(health: GpuHealth, health_overrides: HealthOverrides) -> GpuHealth:
    is_cleared = health_overrides.clear is not None and health_overrides.clear != health.cleared
    after = replace(GpuHealth() if is_cleared else health, cleared=health_overrides.clear)
    if health_overrides.cordon is not None:
        return _with_cordon(
            after,
            GpuHealth(
                cordon=health_overrides.cordon,
                cordon_node=health_overrides.node_uid,
                uncordon=health_overrides.uncordon,
            ),
        )
    # A Node that was created anew has lost its annotations, which is nobody's order to uncordon.
    is_on_another_node = health.cordon_node not in (None, health_overrides.node_uid)
    if is_on_another_node and health_overrides.uncordon in (None, health.uncordon):
        return _with_cordon(after, replace(health, cordon_restored=True))
    return _with_cordon(after, GpuHealth())


def _with_cordon(health: GpuHealth, source: GpuHealth) -> GpuHealth:
    return replace(
        health,
        cordon=source.cordon,
        cordon_node=source.cordon_node,
        cordon_restored=source.cordon_restored,
        uncordon=source.uncordon,
    )


def _has_recovered(fault: HealthFault, health_readings: HealthReadings, now: BootAndDriver) -> bool:
    if fault.fault_kind is FaultKind.WORN_OUT:
        return health_readings.remap_failed is False
    if fault.fault_kind is FaultKind.SILENT or fault.xid == OFF_THE_BUS:
        return True  # To answer at all is the proof.
    worst, versions = fault.worst, {fault.driver_version, now.driver_version} - {None}
    return (
        len(versions) > 1
        or (worst.needs_reset is True and health_readings.needs_reset is False)
        or _has_fallen(worst.energy_counter, health_readings.energy_counter)
        or _has_fallen(worst.uncorrected_errors, health_readings.uncorrected_errors)
    )


def _has_fallen(before: int | None, now: int | None) -> bool:
    return before is not None and now is not None and now < before


def _worse(one: HealthReadings, other: HealthReadings) -> HealthReadings:
    return HealthReadings(
        needs_reset=one.needs_reset or other.needs_reset,
        uncorrected_errors=max(one.uncorrected_errors or 0, other.uncorrected_errors or 0),
        energy_counter=max(one.energy_counter or 0, other.energy_counter or 0),
    )


# MERGED: A GPU's chart as its readers meet it: each reason in words, and as a device taint.


_LONGEST_REASON = 200


def withdrawals_of(health: GpuHealth, uuid: str, device: str, node: str) -> Iterator[Withdrawal]:
    """The survey reports a silent GPU itself."""
    gpu = f"{node} {device}"
    for fault in (fault for fault in health.faults if fault.fault_kind is not FaultKind.SILENT):
        yield Withdrawal(uuid, _problem(fault, device, gpu), _taint(fault), fault.slices)
    if health.cordon is not None:
        cause = (
            f"{device} is cordoned: {health.cordon[:_LONGEST_REASON].rstrip('.') or 'no reason was given'}"
        )
        problem = Problem(Code.GPU_CORDONED, cause, f"When it is ready, run `gpudra uncordon {gpu}`")
        yield Withdrawal(uuid, problem, Taint("gpudra.dev/cordoned"))
        if health.cordon_restored:
            cause = f"The Node was created anew without the cordon of {device}, which stays in force"
            remedy = f"Run `gpudra cordon {gpu}` to confirm it, or `gpudra uncordon {gpu}`"
            yield Withdrawal(uuid, Problem(Code.CORDON_RESTORED, cause, remedy), Taint("gpudra.dev/cordoned"))
    if health.held_back:
        minutes = probation_seconds(health) // 60
        cause = (
            f"{device} has failed {health.failures} times, so it must stay well for {minutes} min before use"
        )
        problem = Problem(Code.GPU_FLAPPING, cause, f"Have it checked, or run `gpudra clear {gpu}`")
        yield Withdrawal(uuid, problem, Taint("gpudra.dev/flapping"))


def _problem(fault: HealthFault, device: str, gpu: str) -> Problem:
    by_hand = f"if it stays withdrawn after that, run `gpudra clear {gpu}`"
    reset = f"End its pods, then reset it with `nvidia-smi -r` or reboot; {by_hand}"
    if fault.fault_kind is FaultKind.WORN_OUT:
        return Problem(Code.GPU_WORN_OUT, f"{device} has run out of spare memory rows", "Replace the GPU")
    if fault.xid is None:
        return Problem(Code.GPU_NEEDS_RESET, f"The driver asks for {device} to be reset", reset)
    cause = f"{device} reported {describe_xid(fault.xid)}"
    if slices := fault.slices:
        remedy = f"Run `gpudra cordon {gpu}`, end its pods, reset it and uncordon it; {by_hand}"
        return Problem(Code.GPU_XID, f"{cause} in the partition at slice {slices.start}", remedy)
    return Problem(Code.GPU_XID, cause, "Reboot the node" if fault.xid == OFF_THE_BUS else reset)


def _taint(fault: HealthFault) -> Taint:
    if fault.xid is not None:
        return Taint("gpu.nvidia.com/xid", str(fault.xid))
    return Taint(
        "gpudra.dev/worn-out" if fault.fault_kind is FaultKind.WORN_OUT else "gpudra.dev/needs-reset"
    )
