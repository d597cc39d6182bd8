"""Brings a node back in line with its ledger: at start, and whenever the hardware has changed."""

from contextlib import suppress

from core.agent.preparer import Preparer
from core.claims import Ref
from core.device_plugin.leases import LEASE_PREFIX
from core.devices import without_replica
from core.fitting.fitter import Fitter
from core.node.ledger import Ledger
from core.node.stock import Stock
from core.ports.cluster import Reporter
from core.ports.mps import MpsDaemons
from core.ports.node import CdiSpecs
from core.problems import Code, GpudraError, Problem
from core.records import Hold, Record


class Upkeep:
    """For one thread."""

    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        fitter: Fitter,
        preparer: Preparer,
        mps: MpsDaemons,
        cdi: CdiSpecs,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._fitter = fitter
        self._preparer = preparer
        self._mps = mps
        self._cdi = cdi
        self._reporter = reporter
        self._restored_in: dict[str, str] = {}
        """By UUID, the driver epoch in which the card was last found as the ledger has it."""
        self.problems: tuple[Problem, ...] = ()
        """What is not as the ledger has it."""

    def recover(self) -> None:
        """Read what the last agent left. Needs only the disk, and must end before any claim is served."""
        self._stock.load()
        for uid in self._ledger.load():
            self._salvage(uid)
        for uid in self._cdi.uids():
            if not self._ledger.get(uid):
                self._cdi.delete(uid)

    def reconcile(self) -> None:
        """Look at the hardware, then put back what is still owed and redo what a reset or a reload undid."""
        inventory, problems = self._stock.refresh(), []
        for uuid in self._ledger.cards_owed():
            with self._ledger.locking([uuid]):
                problems += self._fitter.tidy(uuid)
        # A card that was withdrawn has probably been reset since.
        restored, self._restored_in = self._restored_in, {}
        for gpu in inventory.offered:
            uuid, epoch = gpu.card.uuid, inventory.working_driver().epoch
            unmet = [] if restored.get(uuid) == epoch else self._restore(uuid)
            if all(problem.code is Code.TIME_SLICE_UNSUPPORTED for problem in unmet):
                self._restored_in[uuid] = epoch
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

    def _sweep_daemons(self) -> list[Problem]:
        """Stops those that nobody holds, and returns why any other is down."""
        daemons = self._mps.daemons()
        if daemons and self._orphans(set(daemons)):
            with self._ledger.locking(self._stock.uuids()), suppress(GpudraError):
                for name in self._orphans(set(daemons)):
                    self._mps.stop(name)
        return list(filter(None, daemons.values()))

    def _orphans(self, daemons: set[str]) -> set[str]:
        records = self._ledger.records()
        if any(record.is_salvaged for record in records):
            return set()  # Any of them may be that claim's.
        return daemons - {hold.mps.daemon for record in records for hold in record.holds if hold.mps}

    def _report(self, problems: list[Problem], known: tuple[Problem, ...]) -> None:
        before, self.problems = self.problems, tuple(it for it in dict.fromkeys(problems) if it not in known)
        for problem in (problem for problem in self.problems if problem not in before):
            self._reporter.warn_node(problem)

    def _salvage(self, uid: str) -> None:
        """The claim's containers may be running, and its CDI spec still says on which cards.

        Which slices a partition has is not known yet, so its whole card is kept from other claims.
        """
        if uid.startswith(LEASE_PREFIX):
            return  # The kubelet knows who has that card, and the lease is taken again from its word.
        names = dict.fromkeys(map(without_replica, self._cdi.devices(uid)))
        holds = [Hold(name, uuid) for name in names if (uuid := self._stock.uuid_of(name))]
        self._ledger.put(Record(Ref("", uid, uid), tuple(holds)))
        protected = ", ".join(hold.device for hold in holds) or "no device"
        self._reporter.warn_node(
            Problem(
                Code.STATE_DAMAGED,
                f"The record of claim {uid} was damaged and has been set aside; the claim keeps {protected}",
                "If that claim changed a setting or had a partition made, undo it once its pods have ended",
            )
        )
