"""Watches a node's GPUs: hears their Xids, takes their vitals, and follows the operator's orders."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from core.concurrency import NamedLocks, Trigger, Triggers
from core.errors import Code, GpudraError, Problem
from core.model.gpu import HealthReadings, Xid
from core.model.health import FaultKind, GpuHealth, HealthFault, HealthOverrides
from core.node.discovery import DeviceDiscovery
from core.node.health.transitions import (
    BootAndDriver,
    after_quiet_period,
    after_reboot,
    with_fault,
    with_overrides,
    with_readings,
    with_xid,
    withdrawals_of,
    without_harmless,
)
from core.node.health.xids import LEFT_TO_THE_DRIVER, OFF_THE_BUS, HealthRules
from core.node.prepared_claims import PreparedClaims
from core.ports.clock import Clock
from core.ports.cluster import NodeView
from core.ports.events import EventRecorder, warn_of_new
from core.ports.gpus import GpuBackend
from core.ports.storage import HealthFile

# MERGED: The charts of a node's GPUs: in force at once, and on disk soon after.


_BLANK = GpuHealth()
_DAMAGED = Problem(
    Code.STATE_DAMAGED,
    "The file of health verdicts was damaged and has been set aside, so a faulty GPU may be offered again",
    "Look for Xids in the node's kernel log, and cordon any GPU that has had one",
)


class HealthStore:
    """Any thread may amend them, and one saves them."""

    def __init__(
        self,
        node_name: str,
        file: HealthFile,
        discovery: DeviceDiscovery,
        recorder: EventRecorder,
        triggers: Triggers,
    ) -> None:
        self._triggers = triggers
        self._node_name = node_name
        self._file = file
        self._discovery = discovery
        self._recorder = recorder
        self._lock = threading.Lock()
        self._stored: Mapping[str, GpuHealth] = {}
        self.by_uuid: Mapping[str, GpuHealth] = {}
        """Replaced whole. A GPU with nothing to note has no entry."""
        self._presumed: Mapping[Xid, HealthFault] = {}

    def load(self, boot_id: str) -> None:
        """Once the stock has loaded its names."""
        if (stored := self._file.load()) is None:
            self._recorder.warn_node(_DAMAGED)
        self._stored = stored or {}
        self.by_uuid = {uuid: after_reboot(health, boot_id) for uuid, health in self._stored.items()}
        self._enforce()

    def of(self, uuid: str) -> GpuHealth:
        return self.by_uuid.get(uuid, _BLANK)

    def amend(self, uuid: str, change: Callable[[GpuHealth], GpuHealth]) -> None:
        with self._lock:
            if (health := change(self.of(uuid))) != self.of(uuid):
                health_store = {**self.by_uuid, uuid: health}
                self.by_uuid = {uuid: health for uuid, health in health_store.items() if health != _BLANK}
                self._enforce()
                self._triggers.fire(Trigger.HEALTH)

    def presume(self, xid: Xid, fault: HealthFault | None) -> None:
        """Put a verdict in force until this is called again with None. It stands if the agent dies first."""
        with self._lock:
            others = {other: its for other, its in self._presumed.items() if other != xid}
            self._presumed = others | ({xid: fault} if fault else {})
            self._enforce()
            self._triggers.fire(Trigger.HEALTH)

    def save(self) -> None:
        """Apart from `amend`, so that a full or slow disk keeps no faulty GPU on offer."""
        with self._lock:
            health_store = self._in_force()
        if health_store != self._stored:
            self._file.save(health_store)
            self._stored = health_store

    def _in_force(self) -> dict[str, GpuHealth]:
        health_store = dict(self.by_uuid)
        for xid, fault in self._presumed.items():
            health_store[xid.uuid] = with_xid(health_store.get(xid.uuid, _BLANK), fault)
        return health_store

    def _enforce(self) -> None:
        self._discovery.withdraw(
            [
                withdrawal
                for uuid, health in self._in_force().items()
                for withdrawal in withdrawals_of(health, uuid, self._discovery.name_of(uuid), self._node_name)
            ]
        )


# MERGED: Watches a node's GPUs: hears their Xids, takes their vitals, and follows the operator's orders.


# To ask a GPU that awaits a reset is to open it for a moment, so that is not done too often either.
_EXAMINE_SECONDS, _TROUBLED_EXAMINE_SECONDS = 60, 20
LOCATING_SECONDS = 1
"""A GPU that has not said by then which partition an Xid was in is withdrawn whole, until it does."""


class HealthMonitor:
    """Only `examine` asks a GPU, on that GPU's own worker, so that a slow GPU delays no Xid or order."""

    def __init__(
        self,
        rules: HealthRules,
        boot_id: str,
        health_store: HealthStore,
        discovery: DeviceDiscovery,
        prepared_claims: PreparedClaims,
        backend: GpuBackend,
        node: NodeView,
        recorder: EventRecorder,
        clock: Clock,
        triggers: Triggers,
    ) -> None:
        self._rules = rules
        self._boot_id = boot_id
        self._health_store = health_store
        self._discovery = discovery
        self._prepared_claims = prepared_claims
        self._backend = backend
        self._node = node
        self._recorder = recorder
        self._clock = clock
        self._triggers = triggers
        self._closing = NamedLocks()
        self._locating = threading.Lock()
        self._unlocated: dict[Xid, float] = {}
        """The Xids of partitions that are yet to be found on their GPUs, each with when it is overdue."""
        self._examined: set[str] = set()
        self._health_readings: dict[str, tuple[str | None, HealthReadings]] = {}
        """By UUID, the last that were taken, and the driver's epoch then."""
        self._fit_since: dict[str, float] = {}
        self._let_go: frozenset[str] = frozenset()
        self._cordoned: frozenset[str] = frozenset()
        self.heard: Counter[tuple[str, int]] = Counter()
        """By UUID and Xid, harmless ones too."""
        self.problems: tuple[Problem, ...] = ()
        """Flags and orders that have no effect."""

    def recover(self) -> None:
        """Load the charts before the first survey, which would keep open a GPU that is due for a reset."""
        self._health_store.load(self._boot_id)
        self._let_go_of(
            frozenset(uuid for uuid, it in self._health_store.by_uuid.items() if self._rests(uuid, it))
        )
        self._complain(self._rules.warnings)

    def listen(self, timeout_seconds: float) -> Sequence[Xid]:
        """Withdraw the GPUs whose Xids count. Returns those Xids, and the ones that may count."""
        xids = self._backend.xids(timeout_seconds)
        self.heard = self.heard + Counter((xid.uuid, xid.number) for xid in xids)
        for xid in (harmful := [xid for xid in xids if self._counts(xid)]):
            if xid.instance_id is None or xid.number == OFF_THE_BUS:
                self._condemn(xid, slices=None)
            else:
                self._unlocated.setdefault(xid, self._clock.seconds() + LOCATING_SECONDS)
        if notable := [xid for xid in xids if xid in harmful or xid.number in LEFT_TO_THE_DRIVER]:
            self._triggers.fire(Trigger.XID, {xid.uuid for xid in notable})
        return notable

    def condemn_unlocated(self) -> None:
        """Withdraw whole each GPU that has been too slow to say which of its partitions failed."""
        with self._locating:
            for xid, overdue_at in self._unlocated.copy().items():
                if overdue_at <= self._clock.seconds():
                    self._unlocated[xid] = inf
                    self._health_store.presume(xid, self._fault_on(xid, slices=None))

    def seconds_until_overdue(self) -> float | None:
        first = min(self._unlocated.copy().values(), default=inf)
        return None if first == inf else first - self._clock.seconds()

    def is_unexamined(self, uuid: str) -> bool:
        """Return whether the GPU has been found, and this agent has yet to take its vitals."""
        return uuid not in self._examined and any(
            it.gpu.uuid == uuid for it in self._discovery.inventory.devices
        )

    def examine(self, uuid: str) -> None:
        """Pass and lift the GPU's verdicts, and leave it free for a reset if it is due for one."""
        for xid in [xid for xid in self._unlocated.copy() if xid.uuid == uuid]:
            self._conclude(xid, self._slices_hit(xid))
        inventory = self._discovery.inventory
        if faulty := next((gpu for _, gpu in inventory.faulty if gpu.uuid == uuid), None):
            if not faulty.is_opening:
                self._health_store.amend(
                    uuid, lambda health: with_fault(health, self._now().fault(FaultKind.SILENT))
                )
                self._fit_since.pop(uuid, None)
            self._keep_closed(uuid, self._rests(uuid, self._health_store.of(uuid)))
        elif any(device.gpu.uuid == uuid for device in inventory.devices):
            self._keep_closed(uuid, self._examine(uuid))
            if uuid not in self._examined:
                self._examined.add(uuid)
                self._triggers.fire(Trigger.PLAN, [uuid])

    def seconds_until_examination(self, uuid: str) -> float:
        """A chart alone is no trouble: it also notes an order carried out, or a GPU that has left."""
        is_troubled = any(it.uuid == uuid for it in self._discovery.inventory.withdrawals)
        return _TROUBLED_EXAMINE_SECONDS if is_troubled else _EXAMINE_SECONDS

    def apply_overrides(self) -> None:
        health_overrides = self._node.health_overrides()
        for uuid in self._discovery.uuids():
            self._apply_overrides(
                uuid, health_overrides.get(self._discovery.name_of(uuid), HealthOverrides())
            )
        unknown = [
            name
            for name, it in health_overrides.items()
            if it.cordon is not None and not self._discovery.uuid_of(name)
        ]
        self._complain(
            [*self._rules.warnings, *map(_no_such_gpu, unknown if self._discovery.uuids() else ())]
        )

    def _apply_overrides(self, uuid: str, health_overrides: HealthOverrides) -> None:
        self._health_store.amend(uuid, lambda health: with_overrides(health, health_overrides))

    def _counts(self, xid: Xid) -> bool:
        return self._rules.counts(xid.number, self._last_health_readings(xid.uuid).needs_reset is not None)

    def _conclude(self, xid: Xid, slices: range | None) -> None:
        with self._locating:
            self._condemn(xid, slices)
            if self._unlocated.pop(xid) == inf:
                self._health_store.presume(xid, None)

    def _condemn(self, xid: Xid, slices: range | None) -> None:
        fault = self._fault_on(xid, slices)
        self._health_store.amend(xid.uuid, lambda health: with_xid(health, fault))

    def _fault_on(self, xid: Xid, slices: range | None) -> HealthFault:
        worst = self._last_health_readings(xid.uuid)
        return replace(self._now().fault(FaultKind.XID), xid=xid.number, slices=slices, worst=worst)

    def _last_health_readings(self, uuid: str) -> HealthReadings:
        """Those of another epoch may be from before a reset, which would then pass for a later one."""
        epoch, health_readings = self._health_readings.get(uuid, (None, HealthReadings()))
        return health_readings if epoch == self._epoch() else HealthReadings()

    def _slices_hit(self, xid: Xid) -> range | None:
        """Return None, for all of them, unless the GPU says which."""
        with suppress(GpudraError):
            partitions = self._backend.partitions(xid.uuid)
            return next((it.placement.span for it in partitions if it.instance_id == xid.instance_id), None)
        return None

    def _examine(self, uuid: str) -> bool:
        """Returns whether the GPU should be let go of."""
        before = after = self._health_store.of(uuid)
        # To ask a GPU is to open it, which could spoil an operator's reset.
        if before.cordon is None and (health_readings := self._take_health_readings(uuid)):
            after = with_readings(
                without_harmless(before, health_readings, self._rules), health_readings, self._now()
            )
        if after.is_unfit or before.is_unfit:
            self._fit_since.pop(uuid, None)
        if after.failures and not after.is_unfit:
            now = self._clock.seconds()
            after = after_quiet_period(after, now - self._fit_since.setdefault(uuid, now))
        if uuid in self._let_go and not self._rests(uuid, after):
            self._keep_closed(uuid, False)  # Its Xids must be heard before a pod can have it.
        # After an Xid that has come meanwhile, these vitals prove nothing.
        self._health_store.amend(uuid, lambda health: after if health == before else health)
        return self._rests(uuid, after)

    def _take_health_readings(self, uuid: str) -> HealthReadings | None:
        epoch = self._epoch()
        try:
            health_readings = self._backend.health_readings(uuid)
        except GpudraError:
            self._triggers.fire(Trigger.HARDWARE)  # It is for the survey to say whether the GPU is lost.
            return None
        if not self._rules.enabled:
            health_readings = replace(health_readings, needs_reset=False, remap_failed=False)
        if not health_readings.persistent:
            # Merely to let go of such a GPU may turn its counts back, so they say nothing of a reset.
            health_readings = replace(health_readings, energy_counter=None, uncorrected_errors=None)
        self._health_readings[uuid] = epoch, health_readings
        return health_readings

    def _rests(self, uuid: str, health: GpuHealth) -> bool:
        """A cordoned GPU stays attached while it has a holder's settings, which it might forget."""
        if any(it.slices is None and it.fault_kind is not FaultKind.SILENT for it in health.faults):
            return True
        return health.cordon is not None and not any(
            hold.changes for _, hold in self._prepared_claims.holds_on(uuid)
        )

    def _keep_closed(self, uuid: str, closed: bool) -> None:
        undisturbed = closed and self._health_store.of(uuid).cordon is not None
        if (closed, undisturbed) == (uuid in self._let_go, uuid in self._cordoned):
            return
        with self._closing.hold(["all"]):
            self._let_go_of(self._let_go | {uuid} if closed else self._let_go - {uuid})
        if not closed:
            self._discovery.look_at(uuid)
            self._triggers.fire(Trigger.HARDWARE)  # The next survey begins a new epoch.

    def _let_go_of(self, uuids: frozenset[str]) -> None:
        cordoned = frozenset(uuid for uuid in uuids if self._health_store.of(uuid).cordon is not None)
        if (uuids, cordoned) != (self._let_go, self._cordoned):
            self._backend.let_go(uuids, undisturbed=cordoned)
            self._let_go, self._cordoned = uuids, cordoned

    def _epoch(self) -> str | None:
        driver = self._discovery.inventory.driver
        return driver.epoch if driver else None

    def _now(self) -> BootAndDriver:
        driver = self._discovery.inventory.driver
        return BootAndDriver(self._boot_id, driver.version if driver else None)

    def _complain(self, problems: Sequence[Problem]) -> None:
        before, self.problems = self.problems, tuple(problems)
        warn_of_new(self._recorder, problems, before)
        if self.problems != before:
            self._triggers.fire(Trigger.PROBLEMS)


def _no_such_gpu(name: str) -> Problem:
    cause = f"The Node's annotations cordon {name}, which is not one of its GPUs"
    return Problem(Code.DEVICE_UNKNOWN, cause, "Use a name that `gpudra status` shows, such as gpu-0")
