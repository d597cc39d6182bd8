"""Keeps `status.devices` of this node's claims in step with the ledger and with the cards' health.

A prepare only wakes this. Nothing that goes wrong here fails a claim or makes the node unready.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from core.agent.claim_calls import ClaimCalls
from core.agent.device_statuses import DeviceStatuses, StatusQuery
from core.backoff import BackOff
from core.claims import Ref
from core.device_status import DeviceStatus
from core.node.inventory import Inventory
from core.node.ledger import Ledger
from core.node.stock import Stock
from core.ports.clock import Clock
from core.ports.cluster import ClaimStatuses, ReportedClaims, Reporter
from core.problems import Code, GpudraError, Problem, Unreachable
from core.records import Record

_LONGEST_SERVER_WAIT_SECONDS = 60
_LONGEST_CLAIM_WAIT_SECONDS = 300
# A server that drops the field keeps it only after an upgrade or a change of its gates.
_UNSUPPORTED_WAIT_SECONDS = 3600
# A write takes as long as a prepare, and no pod waits for it. So a burst of the kubelet's calls goes first.
_CALLS_IN_A_BURST = 10
_BURST_WAIT_SECONDS = 1
_LONGEST_BURST_WAIT_SECONDS = 30


@dataclass
class _Reported:
    """Holds what one claim's status is known to say, and the record and inventory that this came from."""

    may_have_entries: bool = False
    record: Record | None = None
    inventory: Inventory | None = None
    devices: tuple[DeviceStatus, ...] | None = None
    retry: BackOff = field(default_factory=BackOff)
    queries: list[StatusQuery] = field(default_factory=list)
    """One for each device, while any card has yet to answer."""

    @property
    def has_new_fault(self) -> bool:
        written = [None, *(device.fault for device in self.devices or ())]
        return any(query.status.fault not in written for query in self.queries)

    def devices_so_far(self) -> tuple[DeviceStatus, ...]:
        """Return the statuses, in which a card that has not answered keeps what was last wrong with it."""
        unmet = {device.device: device.unmet for device in self.devices or ()}
        return tuple(
            it.status if it.is_answered else replace(it.status, unmet=unmet.get(it.hold.device))
            for it in self.queries
        )


class StatusReporter:
    """Writes the statuses, from one thread."""

    def __init__(
        self,
        calls: ClaimCalls,
        ledger: Ledger,
        stock: Stock,
        devices: DeviceStatuses,
        statuses: ClaimStatuses,
        file: ReportedClaims,
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        self._calls = calls
        self._ledger = ledger
        self._stock = stock
        self._devices = devices
        self._statuses = statuses
        self._file = file
        self._reporter = reporter
        self._clock = clock
        self._claims: dict[Ref, _Reported] = {}
        self._saved: set[Ref] | None = None
        self._server = BackOff()
        self._warned: set[Code] = set()
        self._calls_seen = 0
        self._waiting_since: float | None = None
        """When a pass first gave way to a burst of calls, unless one has run to its end since."""
        self._inventory: Inventory | None = None
        """That of the last whole pass."""

    def seconds_until_due(self) -> float | None:
        """Return how soon to reconcile again if nothing changes, or None if there is no need."""
        if self._waiting_since is not None:
            return _BURST_WAIT_SECONDS
        if not (retries := [it.retry.until for it in self._claims.values() if it.retry.seconds]):
            return None
        # An overdue retry may be waiting for a call to end, and that is a trigger of its own.
        return max(max(min(retries), self._server.until) - self._clock.seconds(), 1)

    def reconcile(self) -> None:
        """Write what differs. While nothing has changed, nobody is asked."""
        if self._saved is None:
            self._saved = set(self._file.load())
            self._claims = {ref: _Reported(may_have_entries=True) for ref in self._saved}
        inventory, now = self._stock.inventory, self._clock.seconds()
        since = now if self._waiting_since is None else self._waiting_since
        # A new inventory may bring a card's fault, which does not wait.
        may_wait = inventory is self._inventory and now - since < _LONGEST_BURST_WAIT_SECONDS
        is_burst, self._calls_seen = self._is_burst(), self._calls.begun
        self._waiting_since = None
        if now < self._server.until:
            return
        if (may_wait and is_burst) or not self._report_all(inventory, may_wait):
            self._waiting_since = since
        else:
            self._inventory = inventory

    def _is_burst(self) -> bool:
        return self._calls.begun - self._calls_seen > _CALLS_IN_A_BURST

    def _report_all(self, inventory: Inventory, may_wait: bool) -> bool:
        """Return False if it has stopped for a burst of calls."""
        held = {it.claim: it for it in self._ledger.records() if it.claim.namespace and it.live_holds}
        self._claims = {ref: it for ref, it in self._claims.items() if it.may_have_entries or ref in held}
        self._claims |= {ref: _Reported() for ref in held if ref not in self._claims}
        self._save()
        # Ended claims go first, so that they never pile up. Failed ones go last, and hold up no other.
        for ref, known in sorted(self._claims.items(), key=lambda it: (it[0] in held, it[1].retry.seconds)):
            record = held.get(ref)
            if self._is_due(ref, known, record, inventory):
                if may_wait and self._is_burst():
                    return False
                self._report(ref, known, record, inventory)
        self._save()
        return True

    def _is_due(self, ref: Ref, known: _Reported, record: Record | None, inventory: Inventory) -> bool:
        is_current = record is not None and known.record is record and known.inventory is inventory
        if is_current and not known.retry.seconds:
            return False
        now = self._clock.seconds()
        if now < self._server.until or (now < known.retry.until and (is_current or known.devices is None)):
            return False
        # In this order: a prepare that has failed since the ledger was read has taken its record back.
        return not self._calls.is_under_way(ref.uid) and (not record or self._ledger.get(ref.uid) is record)

    def _report(self, ref: Ref, known: _Reported, record: Record | None, inventory: Inventory) -> None:
        self._query(known, record, inventory)
        is_answered = all(query.is_answered for query in known.queries)
        # One card's fault does not wait for the claim's other cards.
        if not is_answered and not known.has_new_fault:
            return
        devices = known.devices_so_far()
        # A new record may be of a new allocation, and the server drops the entries of the old one.
        if record is not known.record or devices != known.devices:
            known.may_have_entries = True
            known.devices = devices if self._write(ref, devices) else None
        known.record, known.inventory = record, inventory if is_answered else None
        if is_answered:
            known.queries = []
        # A card is set up again after a reset without any change to the ledger or the inventory.
        if known.devices is None or any(device.unmet for device in devices):
            known.retry.lengthen(self._clock.seconds(), _LONGEST_CLAIM_WAIT_SECONDS)
        elif record:
            known.retry = BackOff()
        else:
            del self._claims[ref]

    def _query(self, known: _Reported, record: Record | None, inventory: Inventory) -> None:
        """Ask about the record's devices, unless that has been done for these very holds and inventory."""
        holds = record.live_holds if record else ()
        is_asked = len(known.queries) == len(holds) and all(
            query.hold is hold and query.inventory is inventory
            for query, hold in zip(known.queries, holds, strict=True)
        )
        if not is_asked:
            known.queries = [self._devices.query(hold, inventory) for hold in holds]

    def _write(self, ref: Ref, devices: tuple[DeviceStatus, ...]) -> bool:
        try:
            is_kept = self._statuses.write(ref, devices)
        except GpudraError as error:
            if isinstance(error, Unreachable):
                self._server.lengthen(self._clock.seconds(), _LONGEST_SERVER_WAIT_SECONDS)
            self._warn_once(error.problem)
            return False
        self._server = BackOff(until=0 if is_kept else self._clock.seconds() + _UNSUPPORTED_WAIT_SECONDS)
        return is_kept

    def _warn_once(self, problem: Problem) -> None:
        """An outage is left to the loops that the node depends on."""
        if problem.code is Code.API_UNREACHABLE or problem.code in self._warned:
            return
        self._warned.add(problem.code)
        cause = f"A claim's status.devices cannot be written, which affects no pod. {problem.cause}"
        remedy = (
            "Let the agent patch resourceclaims/status, as the chart does with admissionPolicy.create=true"
            if problem.code is Code.API_FORBIDDEN
            else problem.remedy
        )
        self._reporter.warn_node(Problem(problem.code, cause, remedy))

    def _save(self) -> None:
        """Note which claims may have entries, so that the next agent can remove what this one could not."""
        if self._claims.keys() != self._saved:
            with suppress(Unreachable):
                self._file.save(list(self._claims))
                self._saved = set(self._claims)
