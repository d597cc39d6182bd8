"""Reads and writes the node's state files, whose formats are in docs/reference/state.md.

Each file has one class here. The claims' checkpoints are in checkpoint.py.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from adapters.disk.directory import (
    DAMAGE,
    Directory,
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
from core.model.checkpoint import KnownGpus, TimeSliceProbe
from core.model.claim import ObjectRef
from core.model.config import StoredConfig
from core.model.gpu import HealthReadings
from core.model.health import FaultKind, GpuHealth, HealthFault

FORMAT_VERSION = 1
_KNOWN_GPUS_FILE = "cards.json"
_HEALTH_FILE = "health.json"
_LAST_GOOD_CONFIG_FILE = "last-good-config.json"
_REPORTED_CLAIMS_FILE = "reported-claims.json"
_KNOWN_GPUS_KEYS = ("version", "names", "timeSliceProbes")


class JsonKnownGpuStore:
    """Keeps each GPU's device name and time-slice probe result in cards.json."""

    def __init__(self, state: Directory) -> None:
        self._state = state
        self._newer: dict[str, Any] = {}
        """These are the sections that a newer release wrote."""

    def load(self) -> KnownGpus | None:
        known = _decode_known_gpus(content := self._state.read(_KNOWN_GPUS_FILE))
        if known is None:
            set_aside(self._state, _KNOWN_GPUS_FILE)
        elif content:
            self._newer = {
                name: value for name, value in decode(content).items() if name not in _KNOWN_GPUS_KEYS
            }
        return known

    def save(self, known: KnownGpus) -> None:
        document = {"version": FORMAT_VERSION, **_KnownGpusFile.of(known).model_dump()}
        self._state.write(_KNOWN_GPUS_FILE, encode(document | self._newer), durable=True)


def read_known_gpus(state: Directory) -> KnownGpus | None:
    """Read the known GPUs without changing anything. Return None if the file is unreadable or damaged."""
    with suppress(Unreachable):
        return _decode_known_gpus(state.read(_KNOWN_GPUS_FILE))
    return None


def _decode_known_gpus(content: bytes | None) -> KnownGpus | None:
    if content is None:
        return KnownGpus()
    try:
        return _KnownGpusFile.read(decode(content)).to_known_gpus()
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
    def of(cls, known: KnownGpus) -> Self:
        return cls(names=dict(known.names), probes={uuid: _Probe.of(it) for uuid, it in known.probes.items()})

    def to_known_gpus(self) -> KnownGpus:
        # One repeated or invalid name would get every slice of the node rejected.
        valid_names = {name for name in self.names.values() if re.fullmatch("gpu-[0-9]{1,9}", name)}
        if len(valid_names) < len(self.names):
            raise ValueError("a name is repeated or invalid")
        return KnownGpus(self.names, {uuid: probe.to_probe() for uuid, probe in self.probes.items()})


class JsonHealthFile:
    """Keeps each GPU's health state in health.json."""

    def __init__(self, state: Directory) -> None:
        self._state = state

    def load(self) -> Mapping[str, GpuHealth] | None:
        if (content := self._state.read(_HEALTH_FILE)) is None:
            return {}
        try:
            return {
                uuid: _Health.read(health).to_health() for uuid, health in decode(content)["cards"].items()
            }
        except DAMAGE:
            set_aside(self._state, _HEALTH_FILE)
            return None

    def save(self, by_uuid: Mapping[str, GpuHealth]) -> None:
        gpus = {uuid: _Health.of(health).model_dump(exclude_unset=True) for uuid, health in by_uuid.items()}
        self._state.write(_HEALTH_FILE, encode({"version": FORMAT_VERSION, "cards": gpus}), durable=True)


class _Fault(StoredModel):
    fault_kind: Annotated[str, key("harm")]
    boot_id: Annotated[str, key("bootId")]
    driver_version: Annotated[str | None, key("driverVersion")]
    xid: Annotated[int | None, key("xid")]
    memory_slices: Annotated[StoredSlices | None, key("slices")]
    needs_reset: Annotated[bool | None, key("needsReset")]
    uncorrected_errors: Annotated[int | None, key("uncorrectedErrors")]
    energy_counter: Annotated[int | None, key("odometer")]

    @classmethod
    def of(cls, fault: HealthFault) -> Self:
        memory_slices = fault.memory_slices
        return cls(
            fault_kind=fault.fault_kind.value,
            boot_id=fault.boot_id,
            driver_version=fault.driver_version,
            xid=fault.xid,
            memory_slices=StoredSlices(start=memory_slices.start, size=len(memory_slices))
            if memory_slices
            else None,
            needs_reset=fault.peak_readings.needs_reset,
            uncorrected_errors=fault.peak_readings.uncorrected_errors,
            energy_counter=fault.peak_readings.energy_counter,
        )

    def to_fault(self) -> HealthFault:
        return HealthFault(
            # A kind that only a newer release knows still keeps its GPU out of use until a reset.
            fault_kind=next((it for it in FaultKind if it.value == self.fault_kind), FaultKind.NEEDS_RESET),
            boot_id=self.boot_id,
            driver_version=self.driver_version,
            xid=self.xid,
            memory_slices=self.memory_slices.to_range() if self.memory_slices else None,
            peak_readings=HealthReadings(
                needs_reset=self.needs_reset,
                uncorrected_errors=self.uncorrected_errors,
                energy_counter=self.energy_counter,
            ),
        )


class _Health(StoredModel):
    faults: Annotated[list[_Fault], key("verdicts")]
    failures: Annotated[int, key("failures")]
    awaits_quiet_period: Annotated[bool, key("heldBack")]
    cordon: Annotated[str | None, key("cordon")]
    cleared: Annotated[str | None, key("cleared")]
    # These three are set, and so written, only while the cordon's Node is known.
    cordon_node: Annotated[str | None, key("cordonNode")] = None
    cordon_restored: Annotated[bool, key("cordonRestored")] = False
    uncordon: Annotated[str | None, key("uncordon")] = None

    @classmethod
    def of(cls, health: GpuHealth) -> Self:
        stored = cls(
            faults=list(map(_Fault.of, health.faults)),
            failures=health.failures,
            awaits_quiet_period=health.awaits_quiet_period,
            cordon=health.cordon,
            cleared=health.cleared,
        )
        if health.cordon_node:
            stored.cordon_node = health.cordon_node
            stored.cordon_restored = health.cordon_restored
            stored.uncordon = health.uncordon
        return stored

    def to_health(self) -> GpuHealth:
        return GpuHealth(
            faults=tuple(fault.to_fault() for fault in self.faults),
            failures=self.failures,
            awaits_quiet_period=self.awaits_quiet_period,
            cordon=self.cordon,
            cleared=self.cleared,
            cordon_node=self.cordon_node,
            cordon_restored=self.cordon_restored,
            uncordon=self.uncordon,
        )


class JsonLastGoodConfig:
    """Keeps the config that was last in effect in last-good-config.json."""

    def __init__(self, state: Directory) -> None:
        self._state = state

    def load(self) -> StoredConfig | None:
        if (content := self._state.read(_LAST_GOOD_CONFIG_FILE)) is None:
            return None
        try:
            stored = _LastGoodConfigFile.read(decode(content))
            return StoredConfig(name=stored.name, text=stored.text, dra_served=stored.dra_served)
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


class _LastGoodConfigFile(StoredModel):
    name: Annotated[str | None, key("name")]
    text: Annotated[str | None, key("text")]
    dra_served: Annotated[bool, key("draServed")]


class JsonReportedClaims:
    """Keeps in reported-claims.json the claims whose status may have entries from this node."""

    def __init__(self, state: Directory) -> None:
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
