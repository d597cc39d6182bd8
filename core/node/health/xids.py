"""Says what each Xid means, and which Xids make a GPU unhealthy."""

import re
from dataclasses import dataclass

from core.errors import Code, Problem

OFF_THE_BUS = 79

# These sets follow the immediate action in NVIDIA's Xid catalogue of October 2025.
_RESTART_APPLICATION = frozenset(
    {8, 11, 13, 25, 31, 32, 69, 80, 94}
    | {39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)}  # Copy engines
    | {60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139}  # Video, JPEG and optical-flow engines
)
_IGNORE = frozenset(
    {14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161}
)
# 45 is the cleanup after another fault. The rest concern power smoothing, and the catalogue gives no action.
_NOTICES = frozenset({45, 162, 163, 164, 165})
_HARMLESS = _RESTART_APPLICATION | _IGNORE | _NOTICES

# Each has fatal and harmless cases, and the event does not say which it was.
_NVLINK_ERRORS = frozenset(range(144, 151))
# The catalogue wants a reset after 109, but applications often cause it and NVIDIA's plugins ignore it.
# 154 says only that the recovery action has changed.
LEFT_TO_THE_DRIVER = _NVLINK_ERRORS | {109, 154}
"""After these, the driver's recovery action says whether the GPU needs a reset."""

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
    **dict.fromkeys((*_NVLINK_ERRORS, 155), "an NVLink error"),
    156: "a faulty unit is to be retired",
    158: "a fatal timeout",
    167: "a fatal PCIe timeout",
    169: "its microcontroller halted",
}


def describe_xid(number: int) -> str:
    return f"Xid {number} ({_MEANINGS[number]})" if number in _MEANINGS else f"Xid {number}"


@dataclass(frozen=True)
class HealthRules:
    """Decides which Xids and health readings count against a GPU, as the health-check flags say."""

    ignored: frozenset[int] = _HARMLESS
    enabled: bool = True
    """If it is false, neither Xids nor health readings count, apart from the Xids in `counted`."""
    counted: frozenset[int] = frozenset()
    warnings: tuple[Problem, ...] = ()
    counts_all: bool = False

    def counts(self, xid: int, has_recovery_action: bool = False) -> bool:
        """Return whether this Xid by itself withdraws a GPU.

        Where the driver reports no recovery action, as with driver 550, every NVLink error counts as fatal.
        """
        if self.counts_all or xid in self.counted:
            return True
        if not self.enabled or xid in self.ignored:
            return False
        return not has_recovery_action if xid in _NVLINK_ERRORS else xid not in LEFT_TO_THE_DRIVER


def read_health_rules(disable: str = "", enable: str = "", ignore: str = "") -> HealthRules:
    """Parse the values of DP_DISABLE_HEALTHCHECKS, DP_ENABLE_HEALTHCHECKS and ADDITIONAL_XIDS_TO_IGNORE."""
    off, on, extra = map(_words, (disable, enable, ignore))
    # NVIDIA's plugin starts despite a malformed entry, so manifests may well have one.
    warnings = (
        *_malformed("--disable-healthchecks", off - {"all", "xids"}),
        *_malformed("--enable-healthchecks", on - {"all"}),
        *_malformed("--additional-xids-to-ignore", extra),
    )
    if "all" in on:
        return HealthRules(warnings=warnings, counts_all=True)
    return HealthRules(
        ignored=_HARMLESS | _numbers(off | extra),
        enabled=off.isdisjoint({"all", "xids"}),
        counted=_numbers(on),
        warnings=warnings,
    )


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
