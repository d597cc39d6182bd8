"""All that the agent does to one GPU unasked, apart from examining it. Any of it may block on the GPU."""

from core.node.device_plugin.prepare import GpuSetupQueue
from core.node.discovery import DeviceDiscovery
from core.node.dra.checkpoint_reconciler import CheckpointReconciler
from core.node.dra.claim_status import DeviceStatusCache
from core.node.dra.recovery import CheckpointRecovery, OrphanedClaimCollector
from core.node.health.monitor import HealthMonitor

_WAITING_SECONDS, _OWING_SECONDS, _CALM_SECONDS = 1, 3, 20


class GpuWorker:
    def __init__(
        self,
        discovery: DeviceDiscovery,
        monitor: HealthMonitor,
        recovery: CheckpointRecovery,
        checkpoint_reconciler: CheckpointReconciler,
        orphan_collector: OrphanedClaimCollector,
        setup: GpuSetupQueue,
        statuses: DeviceStatusCache,
    ) -> None:
        self._discovery = discovery
        self._monitor = monitor
        self._recovery = recovery
        self._checkpoint_reconciler = checkpoint_reconciler
        self._orphan_collector = orphan_collector
        self._setup = setup
        self._statuses = statuses

    def work_on(self, uuid: str) -> None:
        """The GPU is examined and put in order first, so that it is offered only once it has been."""
        if self._monitor.is_unexamined(uuid):
            return
        self._discovery.probe(uuid)
        self._recovery.free_ended(uuid)
        self._orphan_collector.free_vanished(uuid)
        self._checkpoint_reconciler.reconcile_gpu(uuid)
        self._setup.reconcile(uuid)
        self._statuses.answer(uuid)

    def seconds_until_due(self, uuid: str) -> float:
        if self._setup.is_waiting(uuid):
            return _WAITING_SECONDS
        return _OWING_SECONDS if self._checkpoint_reconciler.owes_work_on(uuid) else _CALM_SECONDS
