"""An operator's orders about single cards, kept as annotations of their Node: one for each card and order."""

from collections.abc import Iterator, Mapping

from core.verdicts import Orders

_CORDON = "gpudra.dev/cordon-"
_UNCORDON = "gpudra.dev/uncordon-"
_CLEAR = "gpudra.dev/clear-"


def cordon_key(device: str) -> str:
    return _CORDON + device


def clear_key(device: str) -> str:
    return _CLEAR + device


def uncordon_key(device: str) -> str:
    return _UNCORDON + device


class NodeOrders(Mapping[str, Orders]):
    """By device name. It lists the cards that have annotations, and answers for any other card too."""

    def __init__(self, annotations: Mapping[str, str], node_uid: str | None) -> None:
        self._annotations = annotations
        self._node_uid = node_uid
        prefixes = _CORDON, _UNCORDON, _CLEAR
        self._devices = sorted(
            {key.removeprefix(it) for key in annotations for it in prefixes if key.startswith(it)}
        )

    def __getitem__(self, device: str) -> Orders:
        cordon, clear, uncordon = (self._annotations.get(it + device) for it in (_CORDON, _CLEAR, _UNCORDON))
        return Orders(cordon, clear, uncordon, self._node_uid)

    def __iter__(self) -> Iterator[str]:
        return iter(self._devices)

    def __len__(self) -> int:
        return len(self._devices)


def read_orders(annotations: Mapping[str, str], node_uid: str | None = None) -> Mapping[str, Orders]:
    return NodeOrders(annotations, node_uid)
