"""Reads and writes health.json, whose format is in docs/reference/state.md."""

from collections.abc import Mapping
from typing import Any

from adapters.disk.fields import DAMAGE, decode, decode_slices, encode, encode_slices, optional, typed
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
            return {uuid: _decode_chart(chart) for uuid, chart in decode(content)["cards"].items()}
        except DAMAGE:
            set_aside(self._state, _NAME)
            return None

    def save(self, charts: Mapping[str, Chart]) -> None:
        cards = {uuid: _encode_chart(chart) for uuid, chart in charts.items()}
        self._state.write(_NAME, encode({"version": FORMAT_VERSION, "cards": cards}), durable=True)


def _encode_chart(chart: Chart) -> dict[str, Any]:
    return {
        "verdicts": [_encode_verdict(verdict) for verdict in chart.verdicts],
        "failures": chart.failures,
        "heldBack": chart.held_back,
        "cordon": chart.cordon,
        "cleared": chart.cleared,
        **(
            {
                "cordonNode": chart.cordon_node,
                "cordonRestored": chart.cordon_restored,
                "uncordon": chart.uncordon,
            }
            if chart.cordon_node
            else {}
        ),
    }


def _encode_verdict(verdict: Verdict) -> dict[str, Any]:
    worst = verdict.worst
    return {
        "harm": verdict.harm.value,
        "bootId": verdict.boot_id,
        "driverVersion": verdict.driver_version,
        "xid": verdict.xid,
        "slices": encode_slices(verdict.slices),
        "needsReset": worst.needs_reset,
        "uncorrectedErrors": worst.uncorrected_errors,
        "odometer": worst.odometer,
    }


def _decode_chart(chart: dict[str, Any]) -> Chart:
    return Chart(
        verdicts=tuple(map(_decode_verdict, typed(chart["verdicts"], list))),
        failures=typed(chart["failures"], int),
        held_back=typed(chart["heldBack"], bool),
        cordon=optional(chart["cordon"], str),
        cleared=optional(chart["cleared"], str),
        cordon_node=optional(chart.get("cordonNode"), str),
        cordon_restored=typed(chart.get("cordonRestored", False), bool),
        uncordon=optional(chart.get("uncordon"), str),
    )


def _decode_verdict(verdict: dict[str, Any]) -> Verdict:
    # A harm that only a newer release knows still keeps its card out of use until a reset.
    harm = next((it for it in Harm if it.value == typed(verdict["harm"], str)), Harm.NEEDS_RESET)
    return Verdict(
        harm,
        boot_id=typed(verdict["bootId"], str),
        driver_version=optional(verdict["driverVersion"], str),
        xid=optional(verdict["xid"], int),
        slices=decode_slices(verdict["slices"]),
        worst=Vitals(
            needs_reset=optional(verdict["needsReset"], bool),
            uncorrected_errors=optional(verdict["uncorrectedErrors"], int),
            odometer=optional(verdict["odometer"], int),
        ),
    )
