"""The one way a card's settings change: towards what the ledger says its holders want."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from core.cards import ComputeMode, TimeSlice
from core.fitting.device_kinds import time_slice_unsupported
from core.mig import MigModeStuck
from core.node.inventory import NodeDevice
from core.node.ledger import Ledger
from core.node.stock import Stock
from core.ports.gpus import Gpus
from core.problems import Code, GpuCallFailed, NotSupported, Problem
from core.records import Change, Hold, MigMode, Setting

_NAMES = {TimeSlice: "time slice", ComputeMode: "compute mode", MigMode: "MIG mode"}


def targets(holds: Iterable[Hold]) -> list[Setting]:
    """For each setting that has been changed: what a holder still needs, or else its original value."""
    changes = [(not hold.released or hold.made, change) for hold in holds for change in hold.changes]
    originals = {type(change.original): change.original for _, change in changes}
    wanted = {type(change.wanted): change.wanted for needed, change in changes if needed}
    # In MIG mode a card takes no other setting.
    return sorted((originals | wanted).values(), key=lambda it: (it is MigMode.ON) - (it is MigMode.OFF))


class Tuner:
    """Call it with the card locked. Raises only if the card or its driver is gone."""

    def __init__(self, gpus: Gpus, ledger: Ledger, stock: Stock) -> None:
        self._gpus = gpus
        self._ledger = ledger
        self._stock = stock

    def intend(self, device: NodeDevice, wanted: Setting) -> Change:
        """What to write down before changing a setting."""
        for _, hold in self._ledger.distinct_holds_on(device.card.uuid):
            for earlier in hold.changes:
                if type(earlier.original) is type(wanted):
                    # The card may no longer show its original value.
                    return Change(wanted, earlier.original)
        usual = _mig_mode(device.card.mig_enabled) if isinstance(wanted, MigMode) else type(wanted)("Default")
        return Change(wanted, self._read(device, type(wanted)) or usual)

    def converge(self, device: NodeDevice) -> list[Problem]:
        """Returns what could not be done. With no change in the ledger, the card is not even asked."""
        holds = [hold for _, hold in self._ledger.distinct_holds_on(device.card.uuid)]
        wanted = {change.wanted for hold in holds if not hold.released for change in hold.changes}
        problems = [
            _graded(problem, target, holds)
            for target in targets(holds)
            if (problem := self._apply(device, target, target in wanted))
        ]
        if all(problem.code is Code.TIME_SLICE_UNSUPPORTED for problem in problems):
            self._ledger.amend(device.card.uuid, lambda hold: hold if hold.has_fittings else None)
        return problems

    def _apply(self, device: NodeDevice, target: Setting, is_wanted: bool) -> Problem | None:
        if self._read(device, type(target)) is target:
            return None
        try:
            if isinstance(target, ComputeMode):
                self._gpus.set_compute_mode(device.card.uuid, target)
            elif isinstance(target, TimeSlice):
                self._gpus.set_time_slice(device.card.uuid, target)
                self._stock.learn(device.card, time_slice_configurable=True)
            # A partition that someone has made by hand meanwhile keeps the mode on.
            elif is_wanted or not self._gpus.partitions(device.card.uuid):
                self._gpus.set_mig_mode(device.card.uuid, target is MigMode.ON)
                self._stock.look_at(device.card.uuid)  # The card's minor may have changed.
        except NotSupported as error:
            return self._unsupported(device, target, error.problem)
        except (GpuCallFailed, MigModeStuck) as error:
            return _failed(device, target, error.problem)
        return None

    def _unsupported(self, device: NodeDevice, target: Setting, refusal: Problem) -> Problem | None:
        if isinstance(target, TimeSlice):
            self._stock.learn(device.card, time_slice_configurable=False)
        if target in (TimeSlice.DEFAULT, ComputeMode.DEFAULT):
            return None  # A card that cannot change a setting has never left the default.
        if isinstance(target, TimeSlice):
            return time_slice_unsupported(device, target)
        return _failed(device, target, refusal)

    def _read(self, device: NodeDevice, kind: type[Setting]) -> Setting | None:
        with suppress(NotSupported, GpuCallFailed):
            if kind is MigMode:
                return _mig_mode(self._gpus.mig_enabled(device.card.uuid))
            return (self._gpus.time_slice if kind is TimeSlice else self._gpus.compute_mode)(device.card.uuid)
        return None


def _mig_mode(enabled: bool) -> MigMode:
    return MigMode.ON if enabled else MigMode.OFF


def _graded(problem: Problem, target: Setting, holds: Iterable[Hold]) -> Problem:
    """On a card that any process may open, one can step round its MPS limits. That is more than tuning."""
    if target is ComputeMode.EXCLUSIVE_PROCESS and any(it.is_limited and not it.released for it in holds):
        return replace(problem, code=Code.MPS_FAILED)
    return problem


def _failed(device: NodeDevice, target: Setting, problem: Problem) -> Problem:
    cause = f"The {_NAMES[type(target)]} of {device.card} could not be set to {target.value}: {problem.cause}"
    return Problem(
        Code.MIG_MODE_STUCK if isinstance(target, MigMode) else Code.TUNING_FAILED, cause, problem.remedy
    )
