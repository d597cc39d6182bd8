"""cards.json: each card's device name and probe result. docs/reference/state.md gives the format."""

import re
from contextlib import suppress
from typing import Any

from adapters.disk.fields import DAMAGE, decode, encode, typed
from adapters.disk.folder import Folder, set_aside
from core.problems import Unreachable
from core.records import KnownCards, Probe

FORMAT_VERSION = 1
_NAME = "cards.json"
_PROBED = ("productName", "driverVersion")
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
            self._newer = {key: value for key, value in decode(content).items() if key not in _KEYS}
        return known

    def save(self, known: KnownCards) -> None:
        probes = {
            uuid: {
                "productName": probe.product_name,
                "driverVersion": probe.driver_version,
                "configurable": probe.configurable,
            }
            for uuid, probe in known.probes.items()
        }
        document = {"version": FORMAT_VERSION, "names": dict(known.names), "timeSliceProbes": probes}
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
        document = decode(content)
        return KnownCards(
            _decode_names(document["names"]),
            {uuid: _decode_probe(probe) for uuid, probe in document["timeSliceProbes"].items()},
        )
    except DAMAGE:
        return None


def _decode_names(stored: dict[str, Any]) -> dict[str, str]:
    """One repeated or invalid name would get every slice of the node rejected."""
    names = {uuid: name for uuid, name in stored.items() if re.fullmatch("gpu-[0-9]{1,9}", name)}
    if len(set(names.values())) < len(stored):
        raise ValueError("a name is repeated or invalid")
    return names


def _decode_probe(probe: dict[str, Any]) -> Probe:
    product, driver = (None if probe[key] is None else typed(probe[key], str) for key in _PROBED)
    return Probe(product, driver, typed(probe["configurable"], bool))
