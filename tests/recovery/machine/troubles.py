"""What may go wrong in the middle of a step."""

import itertools
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from hypothesis import strategies as st

from core.mps import MpsFailed
from core.problems import Code, GpuCallFailed, GpudraError, Unreachable
from tests.rig import DISK_FULL, DISK_WRITES, SIDE_EFFECTS, Crash

_READS = ("gpus.survey", "gpus.partitions", "gpus.mig_enabled")
_CALLS = {
    "crash": SIDE_EFFECTS,
    "fault": SIDE_EFFECTS + _READS,
    "outage": SIDE_EFFECTS + _READS,
    "full disk": ("state.write", "cdi.write"),
}
_LASTING = ("outage", "full disk")


@dataclass(frozen=True)
class Trouble:
    kind: str
    moment: str
    number: int
    """Of the call that it strikes. An outage or a full disk also fails each later one."""


# Most steps have only a few side effects.
_NUMBERS = (0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8)
_EVERY = [Trouble(*it) for it in itertools.product(["crash", *_CALLS], ["before", "after"], _NUMBERS)]
TROUBLES = st.sampled_from([None] * (len(_EVERY) // 2) + _EVERY)


def _failure(call):
    if call.startswith("gpus."):
        return GpuCallFailed("It timed out")
    if call.startswith("mps."):
        return MpsFailed("It did not answer")
    return DISK_FULL if call.endswith("write") else Unreachable(Code.DISK_FAILED, "I/O error", "Check it")


@contextmanager
def meeting(rig, trouble):
    """Gives a list that ends up with the calls that were struck. An agent that dies is replaced."""
    struck, numbers, thread = [], itertools.count(), threading.current_thread()

    def strike(moment, call):
        # Cards are probed in threads, whose order would make a run unrepeatable.
        if call not in _CALLS[trouble.kind] or threading.current_thread() is not thread:
            return
        # A file is replaced whole or not at all, so a write cannot fail after it has happened.
        if moment != ("before" if trouble.kind != "crash" and call in DISK_WRITES else trouble.moment):
            return
        if next(numbers) == trouble.number or (struck and trouble.kind in _LASTING):
            struck.append(call)
            raise Crash if trouble.kind == "crash" else _failure(call)

    if trouble:
        rig.before = lambda call, _: strike("before", call)
        rig.after = lambda call, _: strike("after", call)
    try:
        with suppress(*[GpudraError] * bool(trouble)):
            yield struck
    except Crash:
        rig.mend()
        rig.start()
    finally:
        rig.mend()
