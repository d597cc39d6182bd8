"""Brings a node back in line with its ledger: at start, and whenever the hardware has changed."""

from core.claims import Ref
from core.inventory import Gpu
from core.leases import LEASE_PREFIX
from core.ledger import Ledger
from core.ports.cluster import Reporter
from core.ports.node import CdiSpecs
from core.preparer import Preparer
from core.problems import Code, GpudraError, Problem
from core.records import Hold, Record
from core.stock import Stock
from core.tuner import Tuner


class Upkeep:
    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        tuner: Tuner,
        preparer: Preparer,
        cdi: CdiSpecs,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._tuner = tuner
        self._preparer = preparer
        self._cdi = cdi
        self._reporter = reporter
        self._restored_in: dict[str, str] = {}
        """By UUID, the driver epoch in which the card was last found as the ledger has it."""
        self._last_problems: dict[str, list[Problem]] = {}

    def recover(self) -> None:
        """Read what the last agent left. Needs only the disk, and must end before any claim is served."""
        self._stock.load()
        for uid in self._ledger.load():
            self._salvage(uid)
        for uid in self._cdi.uids():
            if not self._ledger.get(uid):
                self._cdi.delete(uid)

    def reconcile(self) -> None:
        """Look at the hardware, then redo what a driver reload undid and put back what is still owed."""
        inventory = self._stock.refresh()
        for gpu in inventory.offered:
            uuid, epoch = gpu.card.uuid, inventory.working_driver().epoch
            owes = any(hold.released for _, hold in self._ledger.holds_on(uuid))
            if (owes or self._restored_in.get(uuid) != epoch) and self._restore(gpu):
                self._restored_in[uuid] = epoch

    def _restore(self, gpu: Gpu) -> bool:
        uuid = gpu.card.uuid
        try:
            with self._ledger.locking([uuid]):
                problems = self._tuner.converge(gpu)
            for record, _ in self._ledger.holds_on(uuid):
                self._preparer.rewire(record.claim.uid)
        except GpudraError as error:
            problems = [error.problem]
        for problem in problems:
            if problem not in self._last_problems.get(uuid, ()):
                self._reporter.warn_node(problem)
        self._last_problems[uuid] = problems
        return all(problem.code is Code.TIME_SLICE_UNSUPPORTED for problem in problems)

    def _salvage(self, uid: str) -> None:
        """The claim's containers may be running, and its CDI spec still says on which cards."""
        if uid.startswith(LEASE_PREFIX):
            return  # The kubelet knows who has that card, and the lease is taken again from its word.
        holds = [Hold(name, uuid) for name in self._cdi.devices(uid) if (uuid := self._stock.uuid_of(name))]
        self._ledger.put(Record(Ref("", uid, uid), tuple(holds)))
        protected = ", ".join(hold.device for hold in holds) or "no device"
        self._reporter.warn_node(
            Problem(
                Code.STATE_DAMAGED,
                f"The record of claim {uid} was damaged and has been set aside; the claim keeps {protected}",
                "If that claim set a time slice, put it back with nvidia-smi once its pods have ended",
            )
        )
