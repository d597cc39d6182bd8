"""A live agent's connections: its DRA sockets, its watch of its slices, and its looks at the host."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from adapters.disk.checkpoint import checkpoint_path
from adapters.disk.conflicts import foreign_device_plugin
from adapters.disk.directory import ROOM_BYTES, DiskDirectory, nearest
from adapters.disk.host import read_boot_id, read_machine_type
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
from gpudra.runner.threaded import within
from gpudra.settings import Settings

# MERGED: Looks at the host for what would keep pods from their GPUs, though the agent itself runs well.


# A prepare may make two directories, a record and a spec.
_ROOM_FILES = 4


def require_cdi_directory(settings: Settings) -> None:
    """One that is not there yet is made with the first spec."""
    try:
        DiskDirectory(settings.cdi_directory).names()
    except Unreachable as error:
        remedy = (
            "Give --cdi-root, or the chart's cdiRoot, a directory in which the runtime looks for CDI specs"
        )
        raise Unreachable(error.problem.code, error.problem.cause, remedy) from error


def require_writable(state_directory: Path, cdi_directory: Path) -> None:
    """Writes nothing, since the runtime reads all of its CDI specs again at each change among them."""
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
    blocks, files = (disk.f_bavail, disk.f_favail) if os.geteuid() else (disk.f_bfree, disk.f_ffree)
    if (disk.f_blocks and blocks * disk.f_frsize < ROOM_BYTES) or (disk.f_files and files < _ROOM_FILES):
        return "its file system is full"
    return None if os.access(directory, os.W_OK | os.X_OK) else "the agent has no permission"


def host_problems(settings: Settings, allocatable: AllocatableDevices | None, node: OwnNode) -> list[Problem]:
    found = [foreign_device_plugin(settings.kubelet_socket.parent)]
    if allocatable and allocatable.uses_dra:
        found.append(idle_deadlock(node.kubelet_version()))
    return list(filter(None, found))


# MERGED: A live agent's connections: its DRA sockets, its watch of its slices, and its looks at the host.


_log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 3


class LiveConnections:
    # An Xid ends the wait at once, so this only bounds how long the thread outlives the agent.
    xid_wait_seconds = 30

    def __init__(self, services: NodeServices, api: WatchableApi, meter: Meter) -> None:
        settings = services.settings
        self._services = services
        self._api = api
        self._feed = HealthStream(settings.node_name, services.health_reporter.device_health)
        dra = dra_services(services.dra_service, meter)
        self._registration = Registration(settings.registration_socket, settings.dra_socket, dra, self._feed)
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
        self._services.slices.watch(self._api, lambda: self._services.triggers.fire(Trigger.SLICES))

    def stream_health(self) -> None:
        self._feed.wake()

    def inspect_host(self) -> None:
        services, before, allocatable = (
            self._services,
            self._warnings,
            self._services.advertisement.allocatable,
        )
        if allocatable:
            self._log_news(allocatable)
        self._warnings = host_problems(services.settings, allocatable, services.node)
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
            within(_FAREWELL_SECONDS, self._services.slices.withdraw)
        self._registration.stop()

    def _on_registration(self) -> None:
        """A kubelet deletes the node's slices when it starts, and a silent watch would not show that."""
        self._services.slices.doubt()
        for trigger in Trigger.SLICES, Trigger.PROBLEMS:
            self._services.triggers.fire(trigger)

    def _log_news(self, allocatable: AllocatableDevices) -> None:
        inventory, reason = allocatable.inventory, allocatable.injection.reason
        if inventory.vacant and not self._was_vacant:
            _log.info("This node has no NVIDIA GPU, so the agent idles. %s", *inventory.problems)
        self._was_vacant = inventory.vacant
        if reason != self._logged_strategy and any(
            it.serving_api is ServingApi.DEVICE_PLUGIN for it in allocatable.offers
        ):
            _log.info("The device list strategy is %s", reason)
            self._logged_strategy = reason
