"""What each Xid means, and which ones count against a card."""

import re
from dataclasses import dataclass

from core.problems import Code, Problem

OFF_THE_BUS = 79

# For these NVIDIA's catalogue asks for nothing, or for the application to be restarted. It wants a reset
# after 109, which applications often cause and NVIDIA's plugins ignore: the card's vitals decide that one.
_HARMLESS = frozenset({8, 11, 13, 25, 31, 32, 43, 45, 63, 68, 69, 80, 92, 94, 109})

_MEANINGS = {
    46: "its processor timed out",
    48: "a double-bit memory error",
    62: "its microcontroller halted",
    64: "bad memory could not be retired",
    74: "an NVLink error",
    OFF_THE_BUS: "it has fallen off the bus",
    95: "an uncontained memory error",
    110: "a security fault",
    119: "its system processor timed out",
    120: "an error in its system processor",
    136: "a link failed to train",
    140: "an unrecovered memory error",
    143: "it failed to initialise",
    **dict.fromkeys(range(144, 151), "an NVLink error"),
}


def describe_xid(number: int) -> str:
    return f"Xid {number} ({_MEANINGS[number]})" if number in _MEANINGS else f"Xid {number}"


@dataclass(frozen=True)
class HealthRules:
    ignored: frozenset[int] = _HARMLESS
    enabled: bool = True
    """If false, neither Xids nor vitals count, apart from the Xids in `counted`."""
    counted: frozenset[int] = frozenset()
    warnings: tuple[Problem, ...] = ()

    def counts(self, xid: int) -> bool:
        return xid in self.counted or (self.enabled and xid not in self.ignored)


def read_health_rules(disable: str = "", enable: str = "", ignore: str = "") -> HealthRules:
    """From DP_DISABLE_HEALTHCHECKS, DP_ENABLE_HEALTHCHECKS and ADDITIONAL_XIDS_TO_IGNORE."""
    off, on, extra = map(_words, (disable, enable, ignore))
    # NVIDIA's plugin starts despite a malformed entry, so manifests may well have one.
    warnings = (
        *_malformed("--disable-healthchecks", off - {"all", "xids"}),
        *_malformed("--enable-healthchecks", on - {"all"}),
        *_malformed("--additional-xids-to-ignore", extra),
    )
    if "all" in on:
        return HealthRules(frozenset(), warnings=warnings)
    return HealthRules(_HARMLESS | _numbers(off | extra), not off & {"all", "xids"}, _numbers(on), warnings)


def _words(text: str) -> set[str]:
    return set(text.lower().replace(",", " ").split())


def _is_number(word: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", word))


def _numbers(words: set[str]) -> frozenset[int]:
    return frozenset(map(int, filter(_is_number, words)))


def _malformed(flag: str, words: set[str]) -> list[Problem]:
    remedy = "List Xids by number, such as 48,109"
    return [
        Problem(Code.BAD_FLAG, f"{word[:40]!r} in {flag} is not an Xid, and has no effect", remedy)
        for word in sorted(words)
        if not _is_number(word)
    ]
