"""An operator's orders about single cards, kept as annotations of their Node: one for each card and order."""

from collections.abc import Mapping

from core.verdicts import Orders

_CORDON = "gpudra.dev/cordon-"
_CLEAR = "gpudra.dev/clear-"


def cordon_key(device: str) -> str:
    return _CORDON + device


def clear_key(device: str) -> str:
    return _CLEAR + device


def read_orders(annotations: Mapping[str, str]) -> dict[str, Orders]:
    """By device name."""
    devices = {key.removeprefix(it) for key in annotations for it in (_CORDON, _CLEAR) if key.startswith(it)}
    return {
        device: Orders(annotations.get(cordon_key(device)), annotations.get(clear_key(device)))
        for device in sorted(devices)
    }
