"""How a card's chart changes with what is heard and seen of it. Touches nothing."""

from dataclasses import dataclass, replace

from core.cards import Vitals
from core.health.xids import OFF_THE_BUS, HealthRules
from core.verdicts import Chart, Harm, Orders, Verdict

_FIRST_PROBATION_SECONDS = 60
_LONGEST_PROBATION_SECONDS = 3600
_FORGIVEN_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Moment:
    """A card is sure to have been reset between two moments that differ."""

    boot_id: str
    driver_version: str | None

    def verdict(self, harm: Harm) -> Verdict:
        return Verdict(harm, self.boot_id, self.driver_version)


def condemned(chart: Chart, verdict: Verdict) -> Chart:
    """More harm to a card that is unfit already is no new failure."""
    if any(it.is_like(verdict) for it in chart.verdicts):
        return chart
    if verdict.slices is None and not chart.is_unfit:
        chart = replace(chart, failures=chart.failures + 1, held_back=chart.failures > 0)
    return replace(chart, verdicts=(*chart.verdicts, verdict))


def struck(chart: Chart, verdict: Verdict) -> Chart:
    """For an Xid. A repeat takes the place of the first, since only a reset after it proves anything."""
    # The driver's wish for a reset may have been seen a moment before the Xid that explains it was heard.
    wish = next((it for it in chart.verdicts if it.harm is Harm.NEEDS_RESET and not verdict.slices), None)
    if wish:
        verdict = replace(verdict, worst=_worse(verdict.worst, wish.worst))
    verdicts = tuple(verdict if it is wish or it.is_like(verdict) else it for it in chart.verdicts)
    return condemned(replace(chart, verdicts=verdicts), verdict)


def examined(chart: Chart, vitals: Vitals, now: Moment) -> Chart:
    """For a card that has answered with these vitals."""
    standing = tuple(it for it in chart.verdicts if not _has_recovered(it, vitals, now))
    after = replace(chart, verdicts=standing)
    if vitals.remap_failed:
        after = condemned(after, now.verdict(Harm.WORN_OUT))
    if vitals.needs_reset and not after.is_unfit:  # Otherwise an Xid has already said why.
        after = condemned(after, now.verdict(Harm.NEEDS_RESET))
    verdicts = tuple(replace(it, worst=_worse(it.worst, vitals)) for it in after.verdicts)
    # A card that goes from one verdict straight to the next has not failed anew.
    return replace(chart if chart.is_unfit else after, verdicts=verdicts)


def without_harmless(chart: Chart, vitals: Vitals, rules: HealthRules) -> Chart:
    """Take back the verdicts on Xids that no longer count, unless the driver asks for a reset."""
    if vitals.needs_reset:
        return chart
    has_action = vitals.needs_reset is not None
    standing = (it for it in chart.verdicts if it.xid is None or rules.counts(it.xid, has_action))
    after = replace(chart, verdicts=tuple(standing))
    if chart.is_unfit and not after.is_unfit:
        return replace(after, failures=max(chart.failures - 1, 0), held_back=False)
    return after


def after_reboot(chart: Chart, boot_id: str) -> Chart:
    lasting = (it for it in chart.verdicts if it.boot_id == boot_id or it.harm is Harm.WORN_OUT)
    return replace(chart, verdicts=tuple(lasting))


def after_calm(chart: Chart, seconds: float) -> Chart:
    """For a card that has been fit for this long."""
    if seconds >= _FORGIVEN_AFTER_SECONDS:
        return replace(chart, failures=0, held_back=False)
    return replace(chart, held_back=False) if seconds >= probation_seconds(chart) else chart


def probation_seconds(chart: Chart) -> int:
    """A minute after the second failure, and four times as long after each further one."""
    return min(_FIRST_PROBATION_SECONDS << 2 * min(max(chart.failures - 2, 0), 8), _LONGEST_PROBATION_SECONDS)


def obeying(chart: Chart, orders: Orders) -> Chart:
    is_cleared = orders.clear is not None and orders.clear != chart.cleared
    after = replace(Chart() if is_cleared else chart, cleared=orders.clear)
    if orders.cordon is not None:
        return _with_cordon(
            after, Chart(cordon=orders.cordon, cordon_node=orders.node_uid, uncordon=orders.uncordon)
        )
    # A Node that was created anew has lost its annotations, which is nobody's order to uncordon.
    is_on_another_node = chart.cordon_node not in (None, orders.node_uid)
    if is_on_another_node and orders.uncordon in (None, chart.uncordon):
        return _with_cordon(after, replace(chart, cordon_restored=True))
    return _with_cordon(after, Chart())


def _with_cordon(chart: Chart, source: Chart) -> Chart:
    return replace(
        chart,
        cordon=source.cordon,
        cordon_node=source.cordon_node,
        cordon_restored=source.cordon_restored,
        uncordon=source.uncordon,
    )


def _has_recovered(verdict: Verdict, vitals: Vitals, now: Moment) -> bool:
    if verdict.harm is Harm.WORN_OUT:
        return vitals.remap_failed is False
    if verdict.harm is Harm.SILENT or verdict.xid == OFF_THE_BUS:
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


def _worse(one: Vitals, other: Vitals) -> Vitals:
    return Vitals(
        needs_reset=one.needs_reset or other.needs_reset,
        uncorrected_errors=max(one.uncorrected_errors or 0, other.uncorrected_errors or 0),
        odometer=max(one.odometer or 0, other.odometer or 0),
    )
