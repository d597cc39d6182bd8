"""Brings a node back in line with its checkpoints whenever the hardware has changed."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from core.concurrency import Trigger, Triggers
from core.errors import Code, GpudraError, Problem
from core.model.container_edits import ContainerEdits
from core.node.device_config.configurator import DeviceConfigurator
from core.node.discovery import DeviceDiscovery
from core.node.dra.prepare import ClaimPreparer
from core.node.dra.recovery import CheckpointRecovery
from core.node.host_checks import HostFileCheck
from core.node.prepared_claims import PreparedClaims
from core.ports.events import EventRecorder, warn_of_new
from core.ports.gpus import GpuBackend
from core.ports.mps import MpsDaemons

_RESYNC_SECONDS = 20
_RETRY_SECONDS = 3
# Problems are kept by GPU UUID, or under one of these keys.
_NODE, _SPANNING = "", "spanning"
# Another try cannot help with these.
_PERMANENT_CODES = (Code.EXTRA_DEVICE_OFF, Code.EXTRA_DEVICE_MISSING)


class CheckpointReconciler:
    """Finishes pending cleanup, and sets held devices up again after a GPU reset or a driver reload.

    Each GPU is reconciled by its own worker, which waits for no other GPU. One other thread restores the
    claims that span GPUs, and one does what belongs to no GPU.
    """

    def __init__(
        self,
        discovery: DeviceDiscovery,
        prepared_claims: PreparedClaims,
        files: HostFileCheck,
        configurator: DeviceConfigurator,
        preparer: ClaimPreparer,
        backend: GpuBackend,
        mps: MpsDaemons,
        recovery: CheckpointRecovery,
        recorder: EventRecorder,
        triggers: Triggers,
    ) -> None:
        self._discovery = discovery
        self._prepared_claims = prepared_claims
        self._files = files
        self._configurator = configurator
        self._preparer = preparer
        self._backend = backend
        self._mps = mps
        self._recovery = recovery
        self._recorder = recorder
        self._triggers = triggers
        self._lock = threading.Lock()
        self._restored_in: dict[str, tuple[str, ContainerEdits | None]] = {}
        """This has, by UUID, the driver's epoch and files when the GPU last matched its checkpoints."""
        self._spanning: set[str] = set()
        """These are the UIDs of the claims that await `restore_spanning`."""
        self._problems: dict[str, Sequence[Problem]] = {}
        self.problems: tuple[Problem, ...] = ()
        """These say what differs from the checkpoints, and which extra devices containers lack."""

    def reconcile(self) -> None:
        """Finish the writes that failed, and stop the daemons that nobody holds."""
        problems = self._save()
        self._recovery.delete_stale_specs()
        problems += self._configurator.extra_problems() if self._discovery.inventory.devices else ()
        self._report(_NODE, [*problems, *self._stop_orphaned_daemons()])

    def seconds_until_due(self) -> float:
        return _RETRY_SECONDS if self.has_pending_work(_NODE) else _RESYNC_SECONDS

    def reconcile_gpu(self, uuid: str) -> None:
        """Finish the GPU's pending cleanup, and redo what a reset or a reload has undone."""
        inventory, problems = self._discovery.inventory, []
        if any(hold.released for _, hold in self._prepared_claims.distinct_holds_on(uuid)):
            with self._prepared_claims.locking([uuid]):
                problems += self._configurator.clean_up(uuid)
        # A GPU that was withdrawn has probably been reset since.
        last = self._restored_in.pop(uuid, None)
        if any(device.gpu.uuid == uuid for device in inventory.offered):
            _, last_edits = last or (None, None)
            host = inventory.working_driver().epoch, self._files.found.edits or last_edits
            unmet = [] if host == last and self._has_its_partitions(uuid) else self._restore(uuid)
            if _is_done(unmet):
                self._restored_in[uuid] = host
            problems += unmet
        self._report(uuid, problems)

    def restore_spanning(self) -> None:
        """Set up again the claims that a GPU's worker has passed on."""
        problems = []
        for uid in sorted(self._spanning.copy()):
            self._spanning.discard(uid)
            unmet = self._restore_claim(uid)
            problems += unmet
            if not _is_done(unmet):
                self._spanning.add(uid)
        self._report(_SPANNING, problems)

    def seconds_until_restoring(self) -> float | None:
        return _RETRY_SECONDS if self._spanning or self._problems.get(_SPANNING) else None

    def has_pending_work(self, uuid: str) -> bool:
        return any(problem.code not in _PERMANENT_CODES for problem in self._problems.get(uuid, ()))

    def _has_its_partitions(self, uuid: str) -> bool:
        """Ask the GPU whether the partitions created for claims still exist: the inventory omits them."""
        holds = self._prepared_claims.distinct_holds_on(uuid)
        if created_on_demand := {
            hold.memory_slices for _, hold in holds if hold.created_on_demand and not hold.released
        }:
            with suppress(GpudraError):
                return created_on_demand <= {
                    it.placement.span for it in self._backend.partitions(uuid) if it.uuid
                }
        return True

    def _restore(self, uuid: str) -> list[Problem]:
        problems = []
        holders = {checkpoint.claim.uid: checkpoint for checkpoint, _ in self._prepared_claims.holds_on(uuid)}
        for uid, checkpoint in holders.items():
            if all(hold.uuid == uuid for hold in checkpoint.holds):
                problems += self._restore_claim(uid)
            else:
                self._spanning.add(uid)
                self._triggers.fire(Trigger.MULTI_GPU_RESTORE)
        return problems

    def _restore_claim(self, uid: str) -> list[Problem]:
        try:
            return self._preparer.restore(uid)
        except GpudraError as error:
            return [error.problem]

    def _save(self) -> list[Problem]:
        problems = []
        for uid in self._prepared_claims.unsaved():
            try:
                self._prepared_claims.save(uid)
            except GpudraError as error:
                problems.append(error.problem)
        return problems

    def _stop_orphaned_daemons(self) -> list[Problem]:
        """Stop the MPS daemons that nobody holds, and return why any other is down."""
        if daemons := self._mps.daemons():
            with suppress(GpudraError):
                self._configurator.stop_orphans(daemons)
        return list(filter(None, daemons.values()))

    def _report(self, uuid: str, problems: Sequence[Problem]) -> None:
        known = self._discovery.inventory.problems
        with self._lock:
            self._problems[uuid] = [problem for problem in problems if problem not in known]
            every = (problem for _, its in sorted(self._problems.items()) for problem in its)
            before, self.problems = self.problems, tuple(dict.fromkeys(every))
            warn_of_new(self._recorder, self.problems, before)
        if self.problems != before:
            self._triggers.fire(Trigger.PROBLEMS)


def _is_done(unmet: Sequence[Problem]) -> bool:
    return all(problem.code is Code.TIME_SLICE_UNSUPPORTED for problem in unmet)
