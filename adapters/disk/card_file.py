"""cards.json: each card's device name and probe result. docs/reference/state.md gives the format."""

import re
from contextlib import suppress
from typing import Annotated, Any, Self

from adapters.disk.fields import DAMAGE, StoredModel, decode, encode, key
from adapters.disk.folder import Folder, set_aside
from core.problems import Unreachable
from core.records import KnownCards, Probe

FORMAT_VERSION = 1
_NAME = "cards.json"
_KEYS = ("version", "names", "timeSliceProbes")


class JsonCardFile:
    def __init__(self, state: Folder) -> None:
        self._state = state
        self._newer: dict[str, Any] = {}
        """The sections that a newer release wrote."""

    def load(self) -> KnownCards | None:
        known = _decode_file(content := self._state.read(_NAME))
        if known is None:
            set_aside(self._state, _NAME)
        elif content:
            self._newer = {name: value for name, value in decode(content).items() if name not in _KEYS}
        return known

    def save(self, known: KnownCards) -> None:
        document = {"version": FORMAT_VERSION, **_File.of(known).model_dump()}
        self._state.write(_NAME, encode(document | self._newer), durable=True)


def read_known_cards(state: Folder) -> KnownCards | None:
    """For a reader that must change nothing, and that may not be allowed into the folder."""
    with suppress(Unreachable):
        return _decode_file(state.read(_NAME))
    return None


def _decode_file(content: bytes | None) -> KnownCards | None:
    if content is None:
        return KnownCards()
    try:
        return _File.read(decode(content)).to_known_cards()
    except DAMAGE:
        return None


class _Probe(StoredModel):
    product_name: Annotated[str | None, key("productName")]
    driver_version: Annotated[str | None, key("driverVersion")]
    configurable: Annotated[bool, key("configurable")]

    @classmethod
    def of(cls, probe: Probe) -> Self:
        return cls(
            product_name=probe.product_name,
            driver_version=probe.driver_version,
            configurable=probe.configurable,
        )

    def to_probe(self) -> Probe:
        return Probe(self.product_name, self.driver_version, self.configurable)


class _File(StoredModel):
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
