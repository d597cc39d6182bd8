"""Puts one node's UUIDs in place of another's, in JSON or in frozen values."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")
Renamer = Callable[[Sequence[str]], _T]
"""A renamer returns its value with the given UUIDs, each in place of the one that had its position."""


def renamer(value: _T, uuids: Sequence[str]) -> Renamer[_T]:
    """Find the UUIDs in the value once, for any number of copies. They share each part that has none."""
    found = _Finder(uuids).renamer(value) if uuids else None
    return found or (lambda _: value)


class _Finder:
    def __init__(self, uuids: Sequence[str]) -> None:
        self._positions = {uuid: position for position, uuid in enumerate(uuids)}
        self._pattern = re.compile(f"({'|'.join(map(re.escape, uuids))})")

    def renamer(self, value: Any) -> Renamer[Any] | None:
        """Return None for a value that has no UUID."""
        if isinstance(value, str):
            return self._of_text(value)
        if isinstance(value, dict) and (parts := self._of_parts(value.items())):
            return lambda uuids: value | {key: rename(uuids) for key, rename in parts.items()}
        if type(value) in (list, tuple) and (parts := self._of_parts(enumerate(value))):
            items = [(item, parts.get(position)) for position, item in enumerate(value)]
            return lambda uuids: type(value)([rename(uuids) if rename else item for item, rename in items])
        if is_dataclass(value) and (fields := self.renamer(vars(value))):
            build: Any = type(value)
            return lambda uuids: build(**fields(uuids))
        return None

    def _of_parts(self, parts: Iterable[tuple[Any, Any]]) -> dict[Any, Renamer[Any]]:
        return {key: rename for key, part in parts if (rename := self.renamer(part))}

    def _of_text(self, text: str) -> Renamer[str] | None:
        if (position := self._positions.get(text)) is not None:
            return lambda uuids: uuids[position]
        first, *rest = self._pattern.split(text)
        pieces = [(self._positions[uuid], after) for uuid, after in zip(rest[::2], rest[1::2], strict=True)]
        return (lambda uuids: first + "".join([uuids[n] + after for n, after in pieces])) if rest else None
