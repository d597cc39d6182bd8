"""Reads and writes health.json, whose format is in docs/reference/state.md."""

from collections.abc import Mapping
from typing import Annotated, Self

from adapters.disk.fields import DAMAGE, StoredModel, StoredSlices, decode, encode, key
from adapters.disk.folder import Folder, set_aside
from core.cards import Vitals
from core.verdicts import Chart, Harm, Verdict

FORMAT_VERSION = 1
_NAME = "health.json"


class JsonHealthFile:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> Mapping[str, Chart] | None:
        if (content := self._state.read(_NAME)) is None:
            return {}
        try:
            return {uuid: _Chart.read(chart).to_chart() for uuid, chart in decode(content)["cards"].items()}
        except DAMAGE:
            set_aside(self._state, _NAME)
            return None

    def save(self, charts: Mapping[str, Chart]) -> None:
        cards = {uuid: _Chart.of(chart).model_dump(exclude_unset=True) for uuid, chart in charts.items()}
        self._state.write(_NAME, encode({"version": FORMAT_VERSION, "cards": cards}), durable=True)


class _Verdict(StoredModel):
    harm: Annotated[str, key("harm")]
    boot_id: Annotated[str, key("bootId")]
    driver_version: Annotated[str | None, key("driverVersion")]
    xid: Annotated[int | None, key("xid")]
    slices: Annotated[StoredSlices | None, key("slices")]
    needs_reset: Annotated[bool | None, key("needsReset")]
    uncorrected_errors: Annotated[int | None, key("uncorrectedErrors")]
    odometer: Annotated[int | None, key("odometer")]

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        slices = verdict.slices
        return cls(
            harm=verdict.harm.value,
            boot_id=verdict.boot_id,
            driver_version=verdict.driver_version,
            xid=verdict.xid,
            slices=StoredSlices(start=slices.start, size=len(slices)) if slices else None,
            needs_reset=verdict.worst.needs_reset,
            uncorrected_errors=verdict.worst.uncorrected_errors,
            odometer=verdict.worst.odometer,
        )

    def to_verdict(self) -> Verdict:
        return Verdict(
            # A harm that only a newer release knows still keeps its card out of use until a reset.
            harm=next((it for it in Harm if it.value == self.harm), Harm.NEEDS_RESET),
            boot_id=self.boot_id,
            driver_version=self.driver_version,
            xid=self.xid,
            slices=self.slices.to_range() if self.slices else None,
            worst=Vitals(
                needs_reset=self.needs_reset,
                uncorrected_errors=self.uncorrected_errors,
                odometer=self.odometer,
            ),
        )


class _Chart(StoredModel):
    verdicts: Annotated[list[_Verdict], key("verdicts")]
    failures: Annotated[int, key("failures")]
    held_back: Annotated[bool, key("heldBack")]
    cordon: Annotated[str | None, key("cordon")]
    cleared: Annotated[str | None, key("cleared")]
    # These three are set, and so written, only while the cordon's Node is known.
    cordon_node: Annotated[str | None, key("cordonNode")] = None
    cordon_restored: Annotated[bool, key("cordonRestored")] = False
    uncordon: Annotated[str | None, key("uncordon")] = None

    @classmethod
    def of(cls, chart: Chart) -> Self:
        stored = cls(
            verdicts=list(map(_Verdict.of, chart.verdicts)),
            failures=chart.failures,
            held_back=chart.held_back,
            cordon=chart.cordon,
            cleared=chart.cleared,
        )
        if chart.cordon_node:
            stored.cordon_node = chart.cordon_node
            stored.cordon_restored = chart.cordon_restored
            stored.uncordon = chart.uncordon
        return stored

    def to_chart(self) -> Chart:
        return Chart(
            verdicts=tuple(verdict.to_verdict() for verdict in self.verdicts),
            failures=self.failures,
            held_back=self.held_back,
            cordon=self.cordon,
            cleared=self.cleared,
            cordon_node=self.cordon_node,
            cordon_restored=self.cordon_restored,
            uncordon=self.uncordon,
        )
