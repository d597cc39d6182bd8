"""cards.json: each card's device name and probe result. docs/reference/state.md gives the format."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from adapters.disk.directory import (
    DAMAGE,
    Folder,
    StoredModel,
    StoredRef,
    StoredSlices,
    decode,
    encode,
    encode_ref,
    key,
    set_aside,
)
from core.errors import Code, Refusal, Unreachable
from core.model.checkpoint import KnownCards, TimeSliceProbe
from core.model.claim import ObjectRef
from core.model.config import StoredConfig
from core.model.gpu import HealthReadings
from core.model.health import FaultKind, GpuHealth, HealthFault

# MERGED: cards.json: each card's device name and probe result. docs/reference/state.md gives the format.


FORMAT_VERSION = 1
_KNOWN_GPUS_FILE = "cards.json"
_KEYS = ("version", "names", "timeSliceProbes")


class JsonKnownGpuStore:
    def __init__(self, state: Folder) -> None:
        self._state = state
        self._newer: dict[str, Any] = {}
        """The sections that a newer release wrote."""

    def load(self) -> KnownCards | None:
        known = _decode_file(content := self._state.read(_KNOWN_GPUS_FILE))
        if known is None:
            set_aside(self._state, _KNOWN_GPUS_FILE)
        elif content:
            self._newer = {name: value for name, value in decode(content).items() if name not in _KEYS}
        return known

    def save(self, known: KnownCards) -> None:
        document = {"version": FORMAT_VERSION, **_KnownGpusFile.of(known).model_dump()}
        self._state.write(_KNOWN_GPUS_FILE, encode(document | self._newer), durable=True)


def read_known_cards(state: Folder) -> KnownCards | None:
    """For a reader that must change nothing, and that may not be allowed into the folder."""
    with suppress(Unreachable):
        return _decode_file(state.read(_KNOWN_GPUS_FILE))
    return None


def _decode_file(content: bytes | None) -> KnownCards | None:
    if content is None:
        return KnownCards()
    try:
        return _KnownGpusFile.read(decode(content)).to_known_cards()
    except DAMAGE:
        return None


class _Probe(StoredModel):
    product_name: Annotated[str | None, key("productName")]
    driver_version: Annotated[str | None, key("driverVersion")]
    configurable: Annotated[bool, key("configurable")]

    @classmethod
    def of(cls, probe: TimeSliceProbe) -> Self:
        return cls(
            product_name=probe.product_name,
            driver_version=probe.driver_version,
            configurable=probe.configurable,
        )

    def to_probe(self) -> TimeSliceProbe:
        return TimeSliceProbe(self.product_name, self.driver_version, self.configurable)


class _KnownGpusFile(StoredModel):
    names: Annotated[dict[str, str], key("names")]
    probes: Annotated[dict[str, _Probe], key("timeSliceProbes")]

    @classmethod
    def of(cls, known: KnownCards) -> Self:
        return cls(names=dict(known.names), probes={uuid: _Probe.of(it) for uuid, it in known.probes.items()})

    def to_known_cards(self) -> KnownCards:
        # One repeated or invalid name would get every slice of the node rejected.
        valid_names = {name for name in self.names.values() if re.fullmatch("gpu-[0-9]{1,9}", name)}
        if len(valid_names) < len(self.names):
            raise ValueError("a name is repeated or invalid")
        return KnownCards(self.names, {uuid: probe.to_probe() for uuid, probe in self.probes.items()})


# MERGED: Reads and writes health.json, whose format is in docs/reference/state.md.

_HEALTH_FILE = "health.json"


class JsonHealthFile:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> Mapping[str, GpuHealth] | None:
        if (content := self._state.read(_HEALTH_FILE)) is None:
            return {}
        try:
            return {uuid: _Chart.read(chart).to_chart() for uuid, chart in decode(content)["cards"].items()}
        except DAMAGE:
            set_aside(self._state, _HEALTH_FILE)
            return None

    def save(self, charts: Mapping[str, GpuHealth]) -> None:
        cards = {uuid: _Chart.of(chart).model_dump(exclude_unset=True) for uuid, chart in charts.items()}
        self._state.write(_HEALTH_FILE, encode({"version": FORMAT_VERSION, "cards": cards}), durable=True)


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
    def of(cls, verdict: HealthFault) -> Self:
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

    def to_verdict(self) -> HealthFault:
        return HealthFault(
            # A harm that only a newer release knows still keeps its card out of use until a reset.
            harm=next((it for it in FaultKind if it.value == self.harm), FaultKind.NEEDS_RESET),
            boot_id=self.boot_id,
            driver_version=self.driver_version,
            xid=self.xid,
            slices=self.slices.to_range() if self.slices else None,
            worst=HealthReadings(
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
    def of(cls, chart: GpuHealth) -> Self:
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

    def to_chart(self) -> GpuHealth:
        return GpuHealth(
            verdicts=tuple(verdict.to_verdict() for verdict in self.verdicts),
            failures=self.failures,
            held_back=self.held_back,
            cordon=self.cordon,
            cleared=self.cleared,
            cordon_node=self.cordon_node,
            cordon_restored=self.cordon_restored,
            uncordon=self.uncordon,
        )


# MERGED: last-good-config.json: the config that was last in force. docs/reference/state.md gives the format.

_LAST_GOOD_CONFIG_FILE = "last-good-config.json"


class _LastGoodConfigFile(StoredModel):
    name: Annotated[str | None, key("name")]
    text: Annotated[str | None, key("text")]
    dra_served: Annotated[bool, key("draServed")]


class JsonLastGoodConfig:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> StoredConfig | None:
        if (content := self._state.read(_LAST_GOOD_CONFIG_FILE)) is None:
            return None
        try:
            stored = _LastGoodConfigFile.read(decode(content))
            return StoredConfig(stored.name, stored.text, stored.dra_served)
        except DAMAGE as error:
            raise Refusal(
                Code.STATE_DAMAGED, f"{_LAST_GOOD_CONFIG_FILE} is damaged", "Check the node's disk"
            ) from error

    def save(self, config: StoredConfig) -> None:
        # The file is read each time, so that one which is deleted or damaged meanwhile is written again.
        with suppress(Refusal, Unreachable):
            if self.load() == config:
                return
        document = _LastGoodConfigFile(
            name=config.name, text=config.text, dra_served=config.dra_served
        ).model_dump()
        try:
            self._state.write(
                _LAST_GOOD_CONFIG_FILE, encode({"version": FORMAT_VERSION, **document}), durable=True
            )
        except Unreachable:
            with suppress(Unreachable):
                self._state.delete(_LAST_GOOD_CONFIG_FILE)
            raise


# MERGED: reported-claims.json: the claims whose status may have entries of this node's.

_REPORTED_CLAIMS_FILE = "reported-claims.json"


class JsonReportedClaims:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> Sequence[ObjectRef]:
        with suppress(Unreachable, *DAMAGE):
            if content := self._state.read(_REPORTED_CLAIMS_FILE):
                return [StoredRef.read(claim).to_ref() for claim in decode(content)["claims"]]
        return []

    def save(self, claims: Sequence[ObjectRef]) -> None:
        if claims:
            document = {"version": FORMAT_VERSION, "claims": list(map(encode_ref, claims))}
            self._state.write(_REPORTED_CLAIMS_FILE, encode(document))
        else:
            self._state.delete(_REPORTED_CLAIMS_FILE)
