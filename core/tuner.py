"""The one way a card's settings change: towards what the ledger says its holders want."""

from collections.abc import Iterable
from contextlib import suppress

from core.cards import ComputeMode, TimeSlice
from core.inventory import Gpu
from core.ledger import Ledger
from core.plan import time_slice_unsupported
from core.ports.gpus import Gpus
from core.problems import Code, GpuCallFailed, NotSupported, Problem
from core.records import Change, Hold, Setting
from core.stock import Stock

_NAMES = {TimeSlice: "time slice", ComputeMode: "compute mode"}


def targets(holds: Iterable[Hold]) -> list[Setting]:
    """For each setting that has been changed: what a live holder wants, or else its original value."""
    changes = [(hold.released, change) for hold in holds for change in hold.changes]
    originals = {type(change.original): change.original for _, change in changes}
    wanted = {type(change.wanted): change.wanted for released, change in changes if not released}
    return list((originals | wanted).values())


class Tuner:
    """Call it with the card locked. Raises only if the card or its driver is gone."""

    def __init__(self, gpus: Gpus, ledger: Ledger, stock: Stock) -> None:
        self._gpus = gpus
        self._ledger = ledger
        self._stock = stock

    def intend(self, gpu: Gpu, wanted: Setting) -> Change:
        """What to write down before changing a setting."""
        for _, hold in self._ledger.holds_on(gpu.card.uuid):
            for earlier in hold.changes:
                if type(earlier.original) is type(wanted):
                    # The card may no longer show its original value.
                    return Change(wanted, earlier.original)
        return Change(wanted, self._read(gpu, type(wanted)) or type(wanted)("Default"))

    def converge(self, gpu: Gpu) -> list[Problem]:
        """Returns what could not be done. With no change in the ledger, the card is not even asked."""
        holds = [hold for _, hold in self._ledger.holds_on(gpu.card.uuid)]
        problems = [problem for target in targets(holds) if (problem := self._apply(gpu, target))]
        if not any(problem.code is Code.TUNING_FAILED for problem in problems):
            self._ledger.forget_released(gpu.card.uuid)
        return problems

    def _apply(self, gpu: Gpu, target: Setting) -> Problem | None:
        if self._read(gpu, type(target)) is target:
            return None
        try:
            if isinstance(target, ComputeMode):
                self._gpus.set_compute_mode(gpu.card.uuid, target)
            else:
                self._gpus.set_time_slice(gpu.card.uuid, target)
                self._stock.learn(gpu.card, time_slice_configurable=True)
        except NotSupported as error:
            return self._unsupported(gpu, target, error.problem)
        except GpuCallFailed as error:
            return _failed(gpu, target, error.problem)
        return None

    def _unsupported(self, gpu: Gpu, target: Setting, refusal: Problem) -> Problem | None:
        if isinstance(target, TimeSlice):
            self._stock.learn(gpu.card, time_slice_configurable=False)
        if target in (TimeSlice.DEFAULT, ComputeMode.DEFAULT):
            return None  # A card that cannot change a setting has never left the default.
        return (
            time_slice_unsupported(gpu, target)
            if isinstance(target, TimeSlice)
            else _failed(gpu, target, refusal)
        )

    def _read(self, gpu: Gpu, kind: type[Setting]) -> Setting | None:
        read = self._gpus.time_slice if kind is TimeSlice else self._gpus.compute_mode
        with suppress(NotSupported, GpuCallFailed):
            return read(gpu.card.uuid)
        return None


def _failed(gpu: Gpu, target: Setting, problem: Problem) -> Problem:
    cause = f"The {_NAMES[type(target)]} of {gpu.card} could not be set to {target.value}: {problem.cause}"
    return Problem(Code.TUNING_FAILED, cause, problem.remedy)
