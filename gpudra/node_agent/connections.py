"""A live agent's contact with its surroundings: its DRA sockets, its ResourceSlice watch, and the host.

The checks of the host find what would keep pods from their GPUs although the agent itself runs well.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from adapters.disk.checkpoint import checkpoint_path
from adapters.disk.directory import ROOM_BYTES, DiskDirectory, nearest
from adapters.disk.host import read_boot_id, read_machine_type
from adapters.disk.other_plugins import foreign_device_plugin
from adapters.grpc.dra import HealthStream, dra_services
from adapters.grpc.registration import Registration
from adapters.grpc.server import Meter
from adapters.k8s.api import WatchableApi
from adapters.k8s.node.own_node import OwnNode
from core.concurrency import Trigger
from core.diagnostics.doctor.agents import idle_deadlock
from core.errors import Code, Problem, Unreachable
from core.model.config import ServingApi
from core.node.allocatable.devices import AllocatableDevices
from core.ports.events import warn_of_new
from gpudra.node_agent.services import NodeServices
from gpudra.runner.threaded import clean_up_within
from gpudra.settings import Settings

_log = logging.getLogger(__name__)

# A stopping agent spends at most this long on deleting its ResourceSlices.
_WITHDRAW_SECONDS = 3
# A prepare may create two directories, a checkpoint and a CDI spec.
_INODES_NEEDED = 4


class LiveConnections:
    """Implements `Connections` for an agent on a real node."""

    # An Xid ends the wait at once, so this only bounds how long the thread outlives the agent.
    xid_wait_seconds = 30

    def __init__(self, services: NodeServices, api: WatchableApi, meter: Meter) -> None:
        settings = services.settings
        self._services = services
        self._api = api
        self._health_stream = HealthStream(settings.node_name, services.health_reporter.device_health)
        dra = dra_services(services.dra_service, meter)
        self._registration = Registration(
            settings.registration_socket, settings.dra_socket, dra, self._health_stream
        )
        self._registration.on_answer = self._on_registration
        self._warnings: list[Problem] = []
        self._logged_strategy = ""
        self._was_vacant = False
        self.machine_type = read_machine_type()

    @property
    def is_registered(self) -> bool:
        return self._registration.confirmed

    def serve_dra(self, wanted: bool) -> None:
        was_registered = self.is_registered
        try:
            if wanted:
                self._registration.reconcile()
            else:
                self._registration.stop()
        finally:
            if was_registered != self.is_registered:
                self._services.triggers.fire(Trigger.PROBLEMS)

    def watch_slices(self) -> None:
        self._services.resource_slices.watch(self._api, lambda: self._services.triggers.fire(Trigger.SLICES))

    def stream_health(self) -> None:
        self._health_stream.wake()

    def inspect_host(self) -> None:
        services, before = self._services, self._warnings
        allocatable = services.advertisement_reconciler.allocatable
        if allocatable:
            self._log_changes(allocatable)
        self._warnings = _host_problems(services.settings, allocatable, services.node)
        warn_of_new(services.recorder, self._warnings, before)
        if self._warnings != before:
            services.triggers.fire(Trigger.PROBLEMS)

    def warnings(self) -> list[Problem]:
        return self._warnings

    def why_unregistered(self) -> Problem | None:
        return self._registration.problem

    def check_liveness(self) -> Problem | None:
        return self._registration.check_liveness()

    def close(self, withdraw: bool) -> None:
        if withdraw:
            clean_up_within(_WITHDRAW_SECONDS, self._services.resource_slices.withdraw)
        self._registration.stop()

    def _on_registration(self) -> None:
        """Recheck the ResourceSlices: a starting kubelet deletes them, and a dead watch would miss that."""
        self._services.resource_slices.invalidate_cache()
        for trigger in Trigger.SLICES, Trigger.PROBLEMS:
            self._services.triggers.fire(trigger)

    def _log_changes(self, allocatable: AllocatableDevices) -> None:
        inventory, reason = allocatable.inventory, allocatable.injection.reason
        if inventory.vacant and not self._was_vacant:
            _log.info("This node has no NVIDIA GPU, so the agent idles. %s", *inventory.problems)
        self._was_vacant = inventory.vacant
        if reason != self._logged_strategy and any(
            it.serving_api is ServingApi.DEVICE_PLUGIN for it in allocatable.offers
        ):
            _log.info("The device list strategy is %s", reason)
            self._logged_strategy = reason


def require_cdi_directory(settings: Settings) -> None:
    """Raise if the CDI directory cannot be read. A missing one is created with the first spec."""
    try:
        DiskDirectory(settings.cdi_directory).names()
    except Unreachable as error:
        remedy = (
            "Give --cdi-root, or the chart's cdiRoot, a directory in which the runtime looks for CDI specs"
        )
        raise Unreachable(error.problem.code, error.problem.cause, remedy) from error


def require_writable(state_directory: Path, cdi_directory: Path) -> None:
    """Raise if the state or CDI directory cannot be written.

    This writes nothing, since the runtime reads all of its CDI specs again at each change among them.
    """
    for directory in state_directory, checkpoint_path(state_directory, read_boot_id()), cdi_directory:
        with suppress(OSError):
            if why := _why_unwritable(nearest(directory)):
                cause = f"{directory} cannot be written: {why}"
                remedy = "Free some space there, mount it for writing, or correct its permissions"
                raise Unreachable(Code.DISK_FAILED, cause, remedy)


def _why_unwritable(directory: Path) -> str | None:
    disk = os.statvfs(directory)
    if disk.f_flag & os.ST_RDONLY:
        return "its file system is read-only"
    # Root may also use the reserved blocks and inodes.
    blocks, inodes = (disk.f_bavail, disk.f_favail) if os.geteuid() else (disk.f_bfree, disk.f_ffree)
    if (disk.f_blocks and blocks * disk.f_frsize < ROOM_BYTES) or (disk.f_files and inodes < _INODES_NEEDED):
        return "its file system is full"
    return None if os.access(directory, os.W_OK | os.X_OK) else "the agent has no permission"


def _host_problems(
    settings: Settings, allocatable: AllocatableDevices | None, node: OwnNode
) -> list[Problem]:
    found = [foreign_device_plugin(settings.kubelet_socket.parent)]
    if allocatable and allocatable.uses_dra:
        found.append(idle_deadlock(node.kubelet_version()))
    return list(filter(None, found))
