"""A fleet has thousands of devices, but a selector can tell only a few kinds of them apart."""

import re
from functools import lru_cache

from core.devices import Device
from core.ports.selectors import Selectors

# One named field, such as device.attributes['gpu.nvidia.com'].productName, and not a call on the whole map.
_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|(attributes|capacity)\[(?:'([\w.-]+)'|"([\w.-]+)")\]\.(\w+)\b(?!\s*(?:\(|//)))"""
)
_MOST_KEPT = 100_000


class AlikeSelectors:
    """Asks once for each set of values that a selector reads, if it reads them all by name."""

    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors
        self._answers: dict[tuple[str, str, str], bool] = {}

    def check(self, expression: str) -> None:
        self._selectors.check(expression)

    def cost(self, expression: str) -> int:
        return self._selectors.cost(expression)

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        if (reads := _reads(expression)) is None:
            return self._selectors.matches(expression, driver, device)
        # As text, because to Python 1 equals True.
        key = expression, driver, repr([getattr(device, section).get(name) for section, name in reads])
        if (answer := self._answers.get(key)) is None:
            answer = self._selectors.matches(expression, driver, device)
            if len(self._answers) < _MOST_KEPT:
                self._answers[key] = answer
        return answer


@lru_cache(1024)
def _reads(expression: str) -> tuple[tuple[str, str], ...] | None:
    """Each field under both names that it could have. None if the device is used in any other way."""
    if re.search(r"\bdevice\b", _PLAIN_READ.sub("", expression)):
        return None
    return tuple(
        (section, spelling)
        for section, single, double, name in _PLAIN_READ.findall(expression)
        if section
        for spelling in (name, f"{single or double}/{name}")
    )
