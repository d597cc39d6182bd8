"""How a card's chart changes with what is heard and seen of it. Touches nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from core.errors import Code, Problem
from core.model.gpu import HealthReadings
from core.model.health import FaultKind, GpuHealth, HealthFault, HealthOverrides
from core.model.resource_slice import Taint
from core.node.health.xids import OFF_THE_BUS, HealthRules, describe_xid
from core.node.inventory import Withdrawal

# MERGED: How a card's chart changes with what is heard and seen of it. Touches nothing.


_FIRST_PROBATION_SECONDS = 60
_LONGEST_PROBATION_SECONDS = 3600
_FORGIVEN_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class BootAndDriver:
    """A card is sure to have been reset between two moments that differ."""

    boot_id: str
    driver_version: str | None

    def verdict(self, harm: FaultKind) -> HealthFault:
        return HealthFault(harm, self.boot_id, self.driver_version)


def with_fault(chart: GpuHealth, verdict: HealthFault) -> GpuHealth:
    """More harm to a card that is unfit already is no new failure."""
    if any(it.is_like(verdict) for it in chart.verdicts):
        return chart
    if verdict.slices is None and not chart.is_unfit:
        chart = replace(chart, failures=chart.failures + 1, held_back=chart.failures > 0)
    return replace(chart, verdicts=(*chart.verdicts, verdict))


def with_xid(chart: GpuHealth, verdict: HealthFault) -> GpuHealth:
    """For an Xid. A repeat takes the place of the first, since only a reset after it proves anything."""
    # The driver's wish for a reset may have been seen a moment before the Xid that explains it was heard.
    wish = next(
        (it for it in chart.verdicts if it.harm is FaultKind.NEEDS_RESET and not verdict.slices), None
    )
    if wish:
        verdict = replace(verdict, worst=_worse(verdict.worst, wish.worst))
    verdicts = tuple(verdict if it is wish or it.is_like(verdict) else it for it in chart.verdicts)
    return with_fault(replace(chart, verdicts=verdicts), verdict)


def with_readings(chart: GpuHealth, vitals: HealthReadings, now: BootAndDriver) -> GpuHealth:
    """For a card that has answered with these vitals."""
    standing = tuple(it for it in chart.verdicts if not _has_recovered(it, vitals, now))
    after = replace(chart, verdicts=standing)
    if vitals.remap_failed:
        after = with_fault(after, now.verdict(FaultKind.WORN_OUT))
    if vitals.needs_reset and not after.is_unfit:  # Otherwise an Xid has already said why.
        after = with_fault(after, now.verdict(FaultKind.NEEDS_RESET))
    verdicts = tuple(replace(it, worst=_worse(it.worst, vitals)) for it in after.verdicts)
    # A card that goes from one verdict straight to the next has not failed anew.
    return replace(chart if chart.is_unfit else after, verdicts=verdicts)


def without_harmless(chart: GpuHealth, vitals: HealthReadings, rules: HealthRules) -> GpuHealth:
    """Take back the verdicts on Xids that no longer count, unless the driver asks for a reset."""
    if vitals.needs_reset:
        return chart
    has_action = vitals.needs_reset is not None
    standing = (it for it in chart.verdicts if it.xid is None or rules.counts(it.xid, has_action))
    after = replace(chart, verdicts=tuple(standing))
    if chart.is_unfit and not after.is_unfit:
        return replace(after, failures=max(chart.failures - 1, 0), held_back=False)
    return after


def after_reboot(chart: GpuHealth, boot_id: str) -> GpuHealth:
    lasting = (it for it in chart.verdicts if it.boot_id == boot_id or it.harm is FaultKind.WORN_OUT)
    return replace(chart, verdicts=tuple(lasting))


def after_quiet_period(chart: GpuHealth, seconds: float) -> GpuHealth:
    """For a card that has been fit for this long."""
    if seconds >= _FORGIVEN_AFTER_SECONDS:
        return replace(chart, failures=0, held_back=False)
    return replace(chart, held_back=False) if seconds >= probation_seconds(chart) else chart


def probation_seconds(chart: GpuHealth) -> int:
    """A minute after the second failure, and four times as long after each further one."""
    return min(_FIRST_PROBATION_SECONDS << 2 * min(max(chart.failures - 2, 0), 8), _LONGEST_PROBATION_SECONDS)


def with_overrides(chart: GpuHealth, orders: HealthOverrides) -> GpuHealth:
    is_cleared = orders.clear is not None and orders.clear != chart.cleared
    after = replace(GpuHealth() if is_cleared else chart, cleared=orders.clear)
    if orders.cordon is not None:
        return _with_cordon(
            after, GpuHealth(cordon=orders.cordon, cordon_node=orders.node_uid, uncordon=orders.uncordon)
        )
    # A Node that was created anew has lost its annotations, which is nobody's order to uncordon.
    is_on_another_node = chart.cordon_node not in (None, orders.node_uid)
    if is_on_another_node and orders.uncordon in (None, chart.uncordon):
        return _with_cordon(after, replace(chart, cordon_restored=True))
    return _with_cordon(after, GpuHealth())


def _with_cordon(chart: GpuHealth, source: GpuHealth) -> GpuHealth:
    return replace(
        chart,
        cordon=source.cordon,
        cordon_node=source.cordon_node,
        cordon_restored=source.cordon_restored,
        uncordon=source.uncordon,
    )


def _has_recovered(verdict: HealthFault, vitals: HealthReadings, now: BootAndDriver) -> bool:
    if verdict.harm is FaultKind.WORN_OUT:
        return vitals.remap_failed is False
    if verdict.harm is FaultKind.SILENT or verdict.xid == OFF_THE_BUS:
        return True  # To answer at all is the proof.
    worst, versions = verdict.worst, {verdict.driver_version, now.driver_version} - {None}
    return (
        len(versions) > 1
        or (worst.needs_reset is True and vitals.needs_reset is False)
        or _has_fallen(worst.odometer, vitals.odometer)
        or _has_fallen(worst.uncorrected_errors, vitals.uncorrected_errors)
    )


def _has_fallen(before: int | None, now: int | None) -> bool:
    return before is not None and now is not None and now < before


def _worse(one: HealthReadings, other: HealthReadings) -> HealthReadings:
    return HealthReadings(
        needs_reset=one.needs_reset or other.needs_reset,
        uncorrected_errors=max(one.uncorrected_errors or 0, other.uncorrected_errors or 0),
        odometer=max(one.odometer or 0, other.odometer or 0),
    )


# MERGED: A card's chart as its readers meet it: each reason in words, and as a device taint.


_LONGEST_REASON = 200


def withdrawals_of(chart: GpuHealth, uuid: str, device: str, node: str) -> Iterator[Withdrawal]:
    """The survey reports a silent card itself."""
    card = f"{node} {device}"
    for verdict in (verdict for verdict in chart.verdicts if verdict.harm is not FaultKind.SILENT):
        yield Withdrawal(uuid, _problem(verdict, device, card), _taint(verdict), verdict.slices)
    if chart.cordon is not None:
        cause = f"{device} is cordoned: {chart.cordon[:_LONGEST_REASON].rstrip('.') or 'no reason was given'}"
        problem = Problem(Code.GPU_CORDONED, cause, f"When it is ready, run `gpudra uncordon {card}`")
        yield Withdrawal(uuid, problem, Taint("gpudra.dev/cordoned"))
        if chart.cordon_restored:
            cause = f"The Node was created anew without the cordon of {device}, which stays in force"
            remedy = f"Run `gpudra cordon {card}` to confirm it, or `gpudra uncordon {card}`"
            yield Withdrawal(uuid, Problem(Code.CORDON_RESTORED, cause, remedy), Taint("gpudra.dev/cordoned"))
    if chart.held_back:
        minutes = probation_seconds(chart) // 60
        cause = (
            f"{device} has failed {chart.failures} times, so it must stay well for {minutes} min before use"
        )
        problem = Problem(Code.GPU_FLAPPING, cause, f"Have it checked, or run `gpudra clear {card}`")
        yield Withdrawal(uuid, problem, Taint("gpudra.dev/flapping"))


def _problem(verdict: HealthFault, device: str, card: str) -> Problem:
    by_hand = f"if it stays withdrawn after that, run `gpudra clear {card}`"
    reset = f"End its pods, then reset it with `nvidia-smi -r` or reboot; {by_hand}"
    if verdict.harm is FaultKind.WORN_OUT:
        return Problem(Code.GPU_WORN_OUT, f"{device} has run out of spare memory rows", "Replace the card")
    if verdict.xid is None:
        return Problem(Code.GPU_NEEDS_RESET, f"The driver asks for {device} to be reset", reset)
    cause = f"{device} reported {describe_xid(verdict.xid)}"
    if slices := verdict.slices:
        remedy = f"Run `gpudra cordon {card}`, end its pods, reset it and uncordon it; {by_hand}"
        return Problem(Code.GPU_XID, f"{cause} in the partition at slice {slices.start}", remedy)
    return Problem(Code.GPU_XID, cause, "Reboot the node" if verdict.xid == OFF_THE_BUS else reset)


def _taint(verdict: HealthFault) -> Taint:
    if verdict.xid is not None:
        return Taint("gpu.nvidia.com/xid", str(verdict.xid))
    return Taint("gpudra.dev/worn-out" if verdict.harm is FaultKind.WORN_OUT else "gpudra.dev/needs-reset")
