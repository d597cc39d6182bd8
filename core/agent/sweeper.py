"""Frees the devices of claims that have vanished and that the kubelet has forgotten to unprepare.

A claim that is gone proves little: a pod that is deleted by force runs on, and the kubelet unprepares once it
has stopped. So the sweep gives the kubelet a long time, counts only time in which it answers, and leaves
alone a card that is still at work, or whose processes it cannot see.
"""

from contextlib import suppress
from dataclasses import dataclass

from core.agent.preparer import Preparer
from core.node.ledger import Ledger
from core.ports.clock import Clock
from core.ports.cluster import Claims, Reporter
from core.ports.gpus import Gpus
from core.ports.kubelet import Assignments
from core.problems import Code, GpudraError, Problem, Refusal
from core.records import Hold, Record
from core.triggers import Trigger, Triggers

# Most claims end sooner, and cost no read. The kubelet's own sweep runs five times meanwhile.
LOOK_EVERY_SECONDS = 300
_MOST_LOOKS_AT_ONCE = 20
CLAIM_GONE = (Code.CLAIM_NOT_FOUND, Code.CLAIM_NOT_ALLOCATED)


class OrphanedClaims:
    """The records of claims that have ended without an unprepare. Each waits for its first card's worker."""

    def __init__(self, preparer: Preparer, reporter: Reporter, triggers: Triggers) -> None:
        self._preparer = preparer
        self._reporter = reporter
        self._triggers = triggers
        self._records: dict[str, Record] = {}

    def add(self, record: Record) -> None:
        self._records[record.claim.uid] = record
        self._triggers.fire(Trigger.PLAN, [record.live_holds[0].uuid])

    def on_card(self, uuid: str) -> list[Record]:
        # Another thread may add to it meanwhile.
        return [record for record in self._records.copy().values() if record.live_holds[0].uuid == uuid]

    def remove(self, record: Record) -> None:
        del self._records[record.claim.uid]

    def unprepare(self, record: Record, cause: str, remedy: str) -> None:
        """Free the claim's devices and warn of it, unless the kubelet has asked for the claim meanwhile."""
        if self._preparer.abandon(record):
            self._reporter.warn_node(Problem(Code.CLAIM_VANISHED, cause, remedy))


def held_devices(record: Record) -> str:
    """Name the record's devices, for a message."""
    return ", ".join(hold.device for hold in record.live_holds)


@dataclass
class _Watch:
    record: Record
    looked_at: float
    was_gone: bool = False


class Sweeper:
    """One thread finds the claims that have vanished, and their cards' own workers free the devices."""

    def __init__(
        self,
        node_name: str,
        claims: Claims,
        kubelet: Assignments,
        gpus: Gpus,
        ledger: Ledger,
        preparer: Preparer,
        reporter: Reporter,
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

    def _watch(self, record: Record, now: float) -> _Watch:
        watch = self._watches.get(record.claim.uid)
        return watch if watch and watch.record is record else _Watch(record, now)

    def _look(self, watch: _Watch) -> None:
        record, was_gone = watch.record, watch.was_gone
        watch.was_gone = self._is_gone(record)
        if watch.was_gone:
            self._kubelet.assignments()  # One that is down has not even stopped the containers.
            if was_gone:
                self._vanished.add(record)

    def _is_gone(self, record: Record) -> bool:
        try:
            claim = self._claims.fetch(record.claim)
        except Refusal as error:
            return error.problem.code in CLAIM_GONE
        return all(device.pool != self._node_name for device in claim.devices)

    def _may_be_at_work(self, record: Record, hold: Hold) -> bool:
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

    def _free(self, record: Record) -> None:
        devices = held_devices(record)
        cause = f"Claim {record.claim} is gone and was never unprepared, so {devices} has been freed"
        self._vanished.unprepare(record, cause, "Nothing is needed; if it recurs, read the kubelet's log")


def _unseen(record: Record, hold: Hold) -> Problem:
    cause = (
        f"Claim {record.claim} is gone, but {hold.device} stays held: its processes cannot be seen from here"
    )
    remedy = "Run the agent in the host's PID namespace (the chart's hostPID), or reboot the node"
    return Problem(Code.PROCESSES_UNKNOWN, cause, remedy)
