"""Brings a node back in line with its ledger: whenever the hardware has changed."""

from contextlib import suppress

from core.agent.preparer import Preparer
from core.agent.recovery import Recovery
from core.edits import ContainerEdits
from core.fitting.fitter import Fitter
from core.node.ledger import Ledger
from core.node.news import warn_of_new
from core.node.stock import Stock
from core.ports.cluster import Reporter
from core.ports.mps import MpsDaemons
from core.problems import Code, GpudraError, Problem


class Upkeep:
    """For one thread."""

    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        fitter: Fitter,
        preparer: Preparer,
        mps: MpsDaemons,
        recovery: Recovery,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._fitter = fitter
        self._preparer = preparer
        self._mps = mps
        self._recovery = recovery
        self._reporter = reporter
        self._host_files: ContainerEdits | None = None
        self._restored_in: dict[str, tuple[str, ContainerEdits | None]] = {}
        """By UUID, the driver's epoch and files when the card was last found as the ledger has it."""
        self.problems: tuple[Problem, ...] = ()
        """What is not as the ledger has it, and the extra devices that containers go without."""

    @property
    def owes_work(self) -> bool:
        """Whether another try soon could help. A note about the node's extra devices may stand for good."""
        return any(it.code not in (Code.EXTRA_DEVICE_OFF, Code.EXTRA_DEVICE_MISSING) for it in self.problems)

    def reconcile(self) -> None:
        """Look at the hardware, then put back what is still owed and redo what a reset or a reload undid."""
        inventory, problems = self._stock.refresh(), []
        for uuid in self._ledger.cards_owed():
            with self._ledger.locking([uuid]):
                problems += self._fitter.tidy(uuid)
        problems += self._save()
        self._recovery.delete_stale_specs()
        with suppress(GpudraError):
            self._host_files = self._fitter.common_edits()
        problems += self._fitter.extra_problems() if inventory.gpus else ()
        # A card that was withdrawn has probably been reset since.
        restored, self._restored_in = self._restored_in, {}
        for gpu in inventory.offered:
            uuid, host = gpu.card.uuid, (inventory.working_driver().epoch, self._host_files)
            unmet = [] if restored.get(uuid) == host else self._restore(uuid)
            if all(problem.code is Code.TIME_SLICE_UNSUPPORTED for problem in unmet):
                self._restored_in[uuid] = host
            problems += unmet
        self._report([*problems, *self._sweep_daemons()], known=inventory.problems)

    def _restore(self, uuid: str) -> list[Problem]:
        problems = []
        for uid in {record.claim.uid for record, _ in self._ledger.holds_on(uuid)}:
            try:
                problems += self._preparer.restore(uid)
            except GpudraError as error:
                problems.append(error.problem)
        return problems

    def _save(self) -> list[Problem]:
        problems = []
        for uid in self._ledger.unsaved():
            try:
                self._ledger.save(uid)
            except GpudraError as error:
                problems.append(error.problem)
        return problems

    def _sweep_daemons(self) -> list[Problem]:
        """Stops those that nobody holds, and returns why any other is down."""
        if daemons := self._mps.daemons():
            with suppress(GpudraError):
                self._fitter.stop_orphans(daemons)
        return list(filter(None, daemons.values()))

    def _report(self, problems: list[Problem], known: tuple[Problem, ...]) -> None:
        before, self.problems = self.problems, tuple(it for it in dict.fromkeys(problems) if it not in known)
        warn_of_new(self._reporter, self.problems, before)
