"""Reads what the last agent left on the node's disk, and drops the records that are out of date.

A spec is written after its record and deleted before it. So a spec of this boot is of a live claim and says
what that claim holds, whereas a record with no spec may be stale: it was restored from an older copy, or the
disk would not let it go.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from core.agent.preparer import Preparer
from core.agent.sweeper import CLAIM_GONE, OrphanedClaims, held_devices
from core.devices import DRIVER_NAME, without_replica
from core.fitting.fitter import Fitter
from core.node.ledger import Ledger
from core.node.stock import Stock
from core.offering.published import PublishedCards
from core.ports.cluster import Claims, Reporter
from core.ports.gpus import Gpus
from core.ports.node import CdiSpecs
from core.problems import Code, GpudraError, Problem, Refusal, Unreachable
from core.records import Hold, Record
from core.triggers import Triggers

_MOST_READS_AT_ONCE = 20
_RESTORED = "Nothing is needed now. Do not restore the agent's files from a backup"


class Recovery:
    def __init__(
        self,
        node_name: str,
        stock: Stock,
        ledger: Ledger,
        preparer: Preparer,
        fitter: Fitter,
        cdi: CdiSpecs,
        claims: Claims,
        gpus: Gpus,
        published: PublishedCards,
        reporter: Reporter,
        triggers: Triggers,
    ) -> None:
        self._node_name = node_name
        self._stock = stock
        self._ledger = ledger
        self._leftover_specs = fitter.leftover_specs
        self._cdi = cdi
        self._claims = claims
        self._gpus = gpus
        self._published = published
        self._reporter = reporter
        self._in_doubt: dict[str, Record] = {}
        """By UID, the records that had no spec at start, until the API server has been asked."""
        self._ended = OrphanedClaims(preparer, reporter, triggers)
        """Those of them whose claims have ended, until their cards' workers have freed them."""

    def recover(self) -> None:
        """Read what the last agent left. Needs only the disk, and must end before any claim is served."""
        self._stock.load()
        lost = [*self._ledger.load()]
        with suppress(Unreachable):
            self._cdi.recover()
            copies, unreadable = self._read_specs()
            lost += [uid for uid in copies if not self._ledger.get(uid)]
            for copy in copies.values():
                self._adopt(copy)
            self._drop_overtaken(copies)
            self._in_doubt = {
                uid: record
                for record in self._ledger.records()
                if (uid := record.claim.uid) not in copies and uid not in unreadable
                if record.live_holds and not record.is_lease
            }
        for uid in dict.fromkeys(lost):
            self._reporter.warn_node(_record_lost(uid, self._ledger.get(uid)))
        leased = {hold.uuid for it in self._ledger.records() if it.is_lease for hold in it.live_holds}
        self._published.inherited = frozenset(map(self._stock.name_of, set(self._stock.uuids()) - leased))

    def delete_stale_specs(self) -> None:
        """Delete ended claims' specs, and find their records. It makes no call while there are none."""
        self._leftover_specs.retry()
        for uid, record in list(self._in_doubt.items())[:_MOST_READS_AT_ONCE]:
            try:
                # A record that has been replaced has been prepared or unprepared since.
                if self._ledger.get(uid) is record and self._has_ended(record):
                    self._ended.add(record)
            except GpudraError as error:
                if error.problem.code is Code.API_UNREACHABLE:
                    return
            else:
                self._in_doubt.pop(uid, None)

    def free_ended(self, uuid: str) -> None:
        """Free what ended claims hold on the card. One that cannot be freed yet is tried again."""
        for record in self._ended.on_card(uuid):
            with suppress(GpudraError):
                self._free(record)
                self._ended.remove(record)

    def _read_specs(self) -> tuple[dict[str, Record], set[str]]:
        """Return the specs' copies of records by UID, and the unreadable specs. Delete those of no claim."""
        copies, unreadable = {}, set()
        for uid in self._cdi.uids():
            try:
                copy = self._cdi.record(uid)
            except Unreachable:
                unreadable.add(uid)
                continue
            if copy:
                copies[uid] = copy
            elif not ((record := self._ledger.get(uid)) and record.live_holds):
                self._leftover_specs.delete(uid, set())
        return copies, unreadable

    def _adopt(self, copy: Record) -> None:
        record = self._ledger.get(copy.claim.uid)
        if record and _agree(record.live_holds, copy.holds):
            return
        self._ledger.note(copy)
        if record:
            devices = held_devices(copy)
            cause = f"The record of {copy.claim} was older than its CDI spec, which gives it {devices}"
            self._reporter.warn_node(Problem(Code.STATE_DAMAGED, cause, _RESTORED))

    def _drop_overtaken(self, copies: Mapping[str, Record]) -> None:
        """Drop the records whose devices have gone to holders that have specs."""
        proven: defaultdict[str, dict[Hold, Record]] = defaultdict(dict)
        for copy in copies.values():
            for hold in copy.holds:
                proven[hold.uuid][hold] = copy
        for record in self._ledger.records():
            uid = record.claim.uid
            unproven = (it for it in record.holds if (it.has_fittings if it.released else uid not in copies))
            heirs = {
                hold: heir
                for hold in unproven
                for its, heir in proven[hold.uuid].items()
                if hold.clashes_with(its)
            }
            if heirs:
                self._drop(record, heirs)

    def _drop(self, record: Record, heirs: Mapping[Hold, Record]) -> None:
        """Nothing of these holds is undone: it was undone before their devices went to others."""
        rest = replace(record, holds=tuple(hold for hold in record.holds if hold not in heirs))
        self._ledger.note(rest if all(hold.released for hold in heirs) else rest.released())
        hold, heir = next(iter(heirs.items()))
        cause = f"A stale record gave {hold.device} to {record.claim}, but {heir.claim} has it and keeps it"
        self._reporter.warn_node(Problem(Code.STATE_DAMAGED, cause, _RESTORED))

    def _has_ended(self, record: Record) -> bool:
        try:
            claim = self._claims.fetch(record.claim)
        except Refusal as error:
            return error.problem.code in CLAIM_GONE
        here = (it for it in claim.devices if (it.driver, it.pool) == (DRIVER_NAME, self._node_name))
        has_moved = {without_replica(it.device) for it in here} != {it.device for it in record.live_holds}
        return has_moved or bool(record.pods and not claim.pods)

    def _free(self, record: Record) -> None:
        """A card at work is left to the sweep: the spec may be lost, and the pod deleted by force."""
        for uuid in {hold.uuid for hold in record.live_holds}:
            holders = {it.claim.uid for it, hold in self._ledger.holds_on(uuid) if not hold.released}
            if len(holders) == 1 and self._gpus.usage(uuid).processes:
                return
        devices = held_devices(record)
        cause = f"Claim {record.claim} has ended but its record stayed, so {devices} is now free"
        self._ended.unprepare(record, cause, "Nothing is needed")


def _agree(recorded: Sequence[Hold], copied: Sequence[Hold]) -> bool:
    """A record may have learnt which replicas it has after an older release wrote its spec."""
    return len(recorded) == len(copied) and all(
        copy == (hold if copy.allocated else replace(hold, allocated=None, shares=None))
        for hold, copy in zip(recorded, copied, strict=True)
    )


def _record_lost(uid: str, copy: Record | None) -> Problem:
    if copy:
        cause = f"The record of {copy.claim} was damaged or lost; by the copy in its CDI spec it keeps "
        cause += held_devices(copy)
        return Problem(Code.STATE_DAMAGED, cause, "Check the node's disk; the claim needs nothing")
    cause = f"The record of claim {uid} was damaged and has been set aside, and no CDI spec has a copy"
    return Problem(
        Code.STATE_DAMAGED, cause, "If that claim changed a setting or had a partition made, undo it"
    )
