"""Reads what the last agent left on the node's disk, and drops the records that are out of date.

A spec is written after its record and deleted before it. So a spec of this boot is of a live claim and says
what that claim holds, whereas a record with no spec may be stale: it was restored from an older copy, or the
disk would not let it go.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from core.concurrency import Trigger, Triggers
from core.errors import Code, GpudraError, Problem, Refusal, Unreachable
from core.model.checkpoint import ClaimCheckpoint, DeviceHold
from core.model.resource_slice import DRIVER_NAME, without_replica
from core.node.allocatable.devices import PublishedCards
from core.node.device_config.configurator import DeviceConfigurator
from core.node.discovery import DeviceDiscovery
from core.node.dra.prepare import ClaimPreparer
from core.node.prepared_claims import PreparedClaims
from core.ports.clock import Clock
from core.ports.cluster import ClaimReader
from core.ports.events import EventRecorder
from core.ports.gpus import GpuBackend
from core.ports.kubelet import PodResources
from core.ports.storage import CdiSpecs

# MERGED: Frees the devices of claims that have vanished and that the kubelet has forgotten to unprepare.
# MERGED: A claim that is gone proves little: a pod that is deleted by force runs on, and the kubelet unprepares once it
# MERGED: has stopped. So the sweep gives the kubelet a long time, counts only time in which it answers, and leaves
# MERGED: alone a card that is still at work, or whose processes it cannot see.


# Most claims end sooner, and cost no read. The kubelet's own sweep runs five times meanwhile.
LOOK_EVERY_SECONDS = 300
_MOST_LOOKS_AT_ONCE = 20
CLAIM_GONE = (Code.CLAIM_NOT_FOUND, Code.CLAIM_NOT_ALLOCATED)


class OrphanedClaims:
    """The records of claims that have ended without an unprepare. Each waits for its first card's worker."""

    def __init__(self, preparer: ClaimPreparer, reporter: EventRecorder, triggers: Triggers) -> None:
        self._preparer = preparer
        self._reporter = reporter
        self._triggers = triggers
        self._records: dict[str, ClaimCheckpoint] = {}

    def add(self, record: ClaimCheckpoint) -> None:
        self._records[record.claim.uid] = record
        self._triggers.fire(Trigger.PLAN, [record.live_holds[0].uuid])

    def on_card(self, uuid: str) -> list[ClaimCheckpoint]:
        # Another thread may add to it meanwhile.
        return [record for record in self._records.copy().values() if record.live_holds[0].uuid == uuid]

    def remove(self, record: ClaimCheckpoint) -> None:
        del self._records[record.claim.uid]

    def unprepare(self, record: ClaimCheckpoint, cause: str, remedy: str) -> None:
        """Free the claim's devices and warn of it, unless the kubelet has asked for the claim meanwhile."""
        if self._preparer.abandon(record):
            self._reporter.warn_node(Problem(Code.CLAIM_VANISHED, cause, remedy))


def held_devices(record: ClaimCheckpoint) -> str:
    """Name the record's devices, for a message."""
    return ", ".join(hold.device for hold in record.live_holds)


@dataclass
class _Watch:
    record: ClaimCheckpoint
    looked_at: float
    was_gone: bool = False


class OrphanedClaimCollector:
    """One thread finds the claims that have vanished, and their cards' own workers free the devices."""

    def __init__(
        self,
        node_name: str,
        claims: ClaimReader,
        kubelet: PodResources,
        gpus: GpuBackend,
        ledger: PreparedClaims,
        preparer: ClaimPreparer,
        reporter: EventRecorder,
        clock: Clock,
        triggers: Triggers,
    ) -> None:
        self._node_name = node_name
        self._claims = claims
        self._kubelet = kubelet
        self._gpus = gpus
        self._ledger = ledger
        self._reporter = reporter
        self._clock = clock
        self._watches: dict[str, _Watch] = {}
        self._vanished = OrphanedClaims(preparer, reporter, triggers)

    def sweep(self) -> None:
        now = self._clock.seconds()
        held = (record for record in self._ledger.records() if record.live_holds and not record.is_lease)
        self._watches = {record.claim.uid: self._watch(record, now) for record in held}
        due = [watch for watch in self._watches.values() if now - watch.looked_at >= LOOK_EVERY_SECONDS]
        for watch in sorted(due, key=lambda watch: watch.looked_at)[:_MOST_LOOKS_AT_ONCE]:
            watch.looked_at = now
            try:
                self._look(watch)
            except GpudraError:
                watch.was_gone = False

    def free_vanished(self, uuid: str) -> None:
        """Free what vanished claims hold on the card. One that cannot be freed waits for the next sweep."""
        for record in self._vanished.on_card(uuid):
            self._vanished.remove(record)
            with suppress(GpudraError):
                if not any(self._may_be_at_work(record, hold) for hold in record.live_holds):
                    self._free(record)

    def _watch(self, record: ClaimCheckpoint, now: float) -> _Watch:
        watch = self._watches.get(record.claim.uid)
        return watch if watch and watch.record is record else _Watch(record, now)

    def _look(self, watch: _Watch) -> None:
        record, was_gone = watch.record, watch.was_gone
        watch.was_gone = self._is_gone(record)
        if watch.was_gone:
            self._kubelet.assignments()  # One that is down has not even stopped the containers.
            if was_gone:
                self._vanished.add(record)

    def _is_gone(self, record: ClaimCheckpoint) -> bool:
        try:
            claim = self._claims.fetch(record.claim)
        except Refusal as error:
            return error.problem.code in CLAIM_GONE
        return all(device.pool != self._node_name for device in claim.devices)

    def _may_be_at_work(self, record: ClaimCheckpoint, hold: DeviceHold) -> bool:
        """An MPS server is a process even without clients, and an admin's hold is in nobody's way."""
        if hold.mps or hold.admin_access:
            return False
        others = (it for _, it in self._ledger.holds_on(hold.uuid) if it is not hold and not it.released)
        if hold.shared and any(other.shared and other.device == hold.device for other in others):
            return False  # The device stays held, and its processes may well be the others'.
        usage = self._gpus.usage(hold.uuid)
        if usage.processes is None:
            self._reporter.warn_node(_unseen(record, hold))
        return usage.processes != 0 or bool(usage.graphics_processes)

    def _free(self, record: ClaimCheckpoint) -> None:
        devices = held_devices(record)
        cause = f"Claim {record.claim} is gone and was never unprepared, so {devices} has been freed"
        self._vanished.unprepare(record, cause, "Nothing is needed; if it recurs, read the kubelet's log")


def _unseen(record: ClaimCheckpoint, hold: DeviceHold) -> Problem:
    cause = (
        f"Claim {record.claim} is gone, but {hold.device} stays held: its processes cannot be seen from here"
    )
    remedy = "Run the agent in the host's PID namespace (the chart's hostPID), or reboot the node"
    return Problem(Code.PROCESSES_UNKNOWN, cause, remedy)


# MERGED: Reads what the last agent left on the node's disk, and drops the records that are out of date.
# MERGED: A spec is written after its record and deleted before it. So a spec of this boot is of a live claim and says
# MERGED: what that claim holds, whereas a record with no spec may be stale: it was restored from an older copy, or the
# MERGED: disk would not let it go.


_MOST_READS_AT_ONCE = 20
_RESTORED = "Nothing is needed now. Do not restore the agent's files from a backup"


class CheckpointRecovery:
    def __init__(
        self,
        node_name: str,
        stock: DeviceDiscovery,
        ledger: PreparedClaims,
        preparer: ClaimPreparer,
        fitter: DeviceConfigurator,
        cdi: CdiSpecs,
        claims: ClaimReader,
        gpus: GpuBackend,
        published: PublishedCards,
        reporter: EventRecorder,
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
        self._in_doubt: dict[str, ClaimCheckpoint] = {}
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

    def _read_specs(self) -> tuple[dict[str, ClaimCheckpoint], set[str]]:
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

    def _adopt(self, copy: ClaimCheckpoint) -> None:
        record = self._ledger.get(copy.claim.uid)
        if record and _agree(record.live_holds, copy.holds):
            return
        self._ledger.note(copy)
        if record:
            devices = held_devices(copy)
            cause = f"The record of {copy.claim} was older than its CDI spec, which gives it {devices}"
            self._reporter.warn_node(Problem(Code.STATE_DAMAGED, cause, _RESTORED))

    def _drop_overtaken(self, copies: Mapping[str, ClaimCheckpoint]) -> None:
        """Drop the records whose devices have gone to holders that have specs."""
        proven: defaultdict[str, dict[DeviceHold, ClaimCheckpoint]] = defaultdict(dict)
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

    def _drop(self, record: ClaimCheckpoint, heirs: Mapping[DeviceHold, ClaimCheckpoint]) -> None:
        """Nothing of these holds is undone: it was undone before their devices went to others."""
        rest = replace(record, holds=tuple(hold for hold in record.holds if hold not in heirs))
        self._ledger.note(rest if all(hold.released for hold in heirs) else rest.released())
        hold, heir = next(iter(heirs.items()))
        cause = f"A stale record gave {hold.device} to {record.claim}, but {heir.claim} has it and keeps it"
        self._reporter.warn_node(Problem(Code.STATE_DAMAGED, cause, _RESTORED))

    def _has_ended(self, record: ClaimCheckpoint) -> bool:
        try:
            claim = self._claims.fetch(record.claim)
        except Refusal as error:
            return error.problem.code in CLAIM_GONE
        here = (it for it in claim.devices if (it.driver, it.pool) == (DRIVER_NAME, self._node_name))
        has_moved = {without_replica(it.device) for it in here} != {it.device for it in record.live_holds}
        return has_moved or bool(record.pods and not claim.pods)

    def _free(self, record: ClaimCheckpoint) -> None:
        """A card at work is left to the sweep: the spec may be lost, and the pod deleted by force."""
        for uuid in {hold.uuid for hold in record.live_holds}:
            holders = {it.claim.uid for it, hold in self._ledger.holds_on(uuid) if not hold.released}
            if len(holders) == 1 and self._gpus.usage(uuid).processes:
                return
        devices = held_devices(record)
        cause = f"Claim {record.claim} has ended but its record stayed, so {devices} is now free"
        self._ended.unprepare(record, cause, "Nothing is needed")


def _agree(recorded: Sequence[DeviceHold], copied: Sequence[DeviceHold]) -> bool:
    """A record may have learnt which replicas it has after an older release wrote its spec."""
    return len(recorded) == len(copied) and all(
        copy == (hold if copy.allocated else replace(hold, allocated=None, shares=None))
        for hold, copy in zip(recorded, copied, strict=True)
    )


def _record_lost(uid: str, copy: ClaimCheckpoint | None) -> Problem:
    if copy:
        cause = f"The record of {copy.claim} was damaged or lost; by the copy in its CDI spec it keeps "
        cause += held_devices(copy)
        return Problem(Code.STATE_DAMAGED, cause, "Check the node's disk; the claim needs nothing")
    cause = f"The record of claim {uid} was damaged and has been set aside, and no CDI spec has a copy"
    return Problem(
        Code.STATE_DAMAGED, cause, "If that claim changed a setting or had a partition made, undo it"
    )
