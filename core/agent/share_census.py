"""Counts what claims have of a node's shared devices, where the ledger alone would count too little.

After a reboot it has none of the claims that the kubelet is about to prepare again. And the first release
did not record whether a claim has a replica or shares.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from core.agent.dispatcher import Dispatcher
from core.backoff import BackOff
from core.claims import Claim
from core.devices import replica_name, without_replica
from core.node.ledger import Ledger
from core.offering.shared_devices import Taken, taken_by
from core.ports.clock import Clock
from core.ports.cluster import NodeView
from core.records import Hold, Record
from core.triggers import Trigger, Triggers

_LONGEST_PAUSE_SECONDS = 300


class ShareCensus:
    """One thread refreshes it, which may block. `taken` never does."""

    def __init__(
        self, dispatcher: Dispatcher, ledger: Ledger, node: NodeView, clock: Clock, triggers: Triggers
    ) -> None:
        self._dispatcher = dispatcher
        self._ledger = ledger
        self._node = node
        self._clock = clock
        self._triggers = triggers
        self._unprepared: dict[str, list[Hold]] | None = None
        """By UID, the claims that the node's pods had at the first count, and that no record stands for."""
        self._retry = BackOff()

    def taken(self) -> dict[str, Taken] | None:
        """Return None until the node's claims have been read."""
        if (unprepared := self._unprepared) is None:
            return None
        holds = {**unprepared, **{record.claim.uid: record.holds for record in self._ledger.records()}}
        return taken_by(hold for its in holds.values() for hold in its)

    def refresh(self) -> None:
        """Read the node's claims once it shares a device, and again while any is awaited."""
        if not ((listing := self._dispatcher.listing) and listing.has_shared_devices):
            return
        before = unprepared = self._unprepared
        if unprepared is None or self._retry.is_due(self._clock.seconds()):
            unprepared = self._read_claims()
            self._retry.lengthen(self._clock.seconds(), _LONGEST_PAUSE_SECONDS)
        self._unprepared = {uid: holds for uid, holds in unprepared.items() if not self._ledger.get(uid)}
        if not self._unprepared:
            self._retry = BackOff()
        if self._unprepared != before:
            self._triggers.fire(Trigger.SHARES)

    def seconds_until_due(self) -> float | None:
        return max(self._retry.until - self._clock.seconds(), 1) if self._retry.seconds else None

    def _read_claims(self) -> dict[str, list[Hold]]:
        records = self._ledger.records()
        claims = self._node.claims(but=[record.claim for record in records if _is_complete(record)])
        found = {claim.ref.uid: holds for claim in claims if (holds := list(_shared_holds(claim)))}
        for uid in (record.claim.uid for record in records if not _is_complete(record)):
            self._ledger.update(uid, partial(_completed, known=found.get(uid, ())))
        before = found if self._unprepared is None else self._unprepared
        return {uid: holds for uid, holds in found.items() if uid in before}


def _is_complete(record: Record) -> bool:
    return all(hold.allocated for hold in record.holds if hold.is_claims_share)


def _shared_holds(claim: Claim) -> Iterator[Hold]:
    for it in (device for device in claim.devices if device.shared):
        shares = claim.shares_named(it)
        yield Hold(without_replica(it.device), "", shared=True, allocated=it.device, shares=shares)


def _completed(record: Record, known: Sequence[Hold]) -> Record:
    unmatched = list(known)

    def completed(hold: Hold) -> Hold:
        found = next((it for it in unmatched if it.device == hold.device), None)
        if found is None:
            # Its claim is gone. As a replica that is never listed, it takes room from both forms.
            return replace(hold, allocated=replica_name(hold.device, -1))
        unmatched.remove(found)
        return replace(hold, allocated=found.allocated, shares=found.shares)

    return replace(record, holds=tuple(completed(it) if it.is_claims_share else it for it in record.holds))
