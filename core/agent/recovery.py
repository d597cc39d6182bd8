"""Reads what the last agent left on the node's disk."""

from contextlib import suppress

from core.agent.preparer import Preparer
from core.fitting.fitter import Fitter
from core.node.ledger import Ledger
from core.node.stock import Stock
from core.ports.cluster import Claims, Reporter
from core.ports.gpus import Gpus
from core.ports.node import CdiSpecs
from core.problems import Code, Problem, Unreachable
from core.records import Record


class Recovery:
    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        preparer: Preparer,
        fitter: Fitter,
        cdi: CdiSpecs,
        claims: Claims,
        gpus: Gpus,
        reporter: Reporter,
    ) -> None:
        self._fitter = fitter
        self._claims = claims
        self._gpus = gpus
        self._stock = stock
        self._ledger = ledger
        self._preparer = preparer
        self._cdi = cdi
        self._reporter = reporter
        self._stale_specs: set[str] = set()
        """The UIDs of those that could not be deleted at start."""

    def recover(self) -> None:
        """Read what the last agent left. Needs only the disk, and must end before any claim is served."""
        self._stock.load()
        lost = [*self._ledger.load()]
        with suppress(Unreachable):
            self._cdi.delete_drafts()
            lost += self._adopt_specs()
        for uid in dict.fromkeys(lost):
            self._reporter.warn_node(_record_lost(uid, self._ledger.get(uid)))

    def delete_stale_specs(self) -> None:
        for uid in sorted(self._stale_specs):
            with suppress(Unreachable):
                self._preparer.drop_stale_spec(uid)
                self._stale_specs.remove(uid)

    def _adopt_specs(self) -> list[str]:
        """Returns the claims whose records were taken from their specs, and deletes specs that have none.

        A spec is written after its record and deleted before it, so one of this boot is of a live claim.
        """
        adopted = []
        for uid in (uid for uid in self._cdi.uids() if not self._ledger.get(uid)):
            with suppress(Unreachable):
                if record := self._cdi.record(uid):
                    self._ledger.note(record)
                    adopted.append(uid)
                else:
                    self._stale_specs.add(uid)
                    self._cdi.delete(uid)
                    self._stale_specs.remove(uid)
        return adopted


def _record_lost(uid: str, copy: Record | None) -> Problem:
    if copy:
        devices = ", ".join(hold.device for hold in copy.holds)
        cause = (
            f"The record of {copy.claim} was damaged or lost; by the copy in its CDI spec it keeps {devices}"
        )
        return Problem(Code.STATE_DAMAGED, cause, "Check the node's disk; the claim needs nothing")
    cause = f"The record of claim {uid} was damaged and has been set aside, and no CDI spec has a copy"
    return Problem(
        Code.STATE_DAMAGED, cause, "If that claim changed a setting or had a partition made, undo it"
    )
