"""Finds the pods that a selector selects, and the selectors that select a pod, without trying every pair."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

from core.scheduling.filter.selectors import PodIdentity, PodSelector

_T = TypeVar("_T")
_Label = tuple[str, str] | None
"""None stands for no label in particular."""


class PodsByLabel:
    """Holds pods, each under its node's name and its own."""

    def __init__(self) -> None:
        self._pods = defaultdict[_Label, dict[tuple[str, str], PodIdentity]](dict)

    def update(self, node: str, pod: str, identity: PodIdentity, is_there: bool) -> None:
        for label in None, *identity.labels.items():
            if is_there:
                self._pods[label][node, pod] = identity
            else:
                self._pods[label].pop((node, pod), None)

    def candidates(self, selector: PodSelector) -> dict[tuple[str, str], PodIdentity]:
        """Return some pods, among which are all that the selector selects."""
        return min((self._pods[label] for label in (None, *selector.required_labels())), key=len)


class BySelector(Generic[_T]):
    """Holds values, each of which concerns the pods that some selector selects."""

    def __init__(self) -> None:
        self._values: dict[_Label, list[_T]] = {}

    def add(self, selector: PodSelector, value: _T) -> None:
        rarest = min(selector.required_labels(), key=lambda it: len(self._values.get(it, ())), default=None)
        self._values.setdefault(rarest, []).append(value)

    def candidates(self, pod: PodIdentity) -> Iterator[_T]:
        """Yield some values, among which are all whose selector selects the pod."""
        for label in None, *pod.labels.items():
            yield from self._values.get(label, ())
