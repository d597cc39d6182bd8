"""Looks for the files and programs that a prepare needs, so that no pod is sent where they are missing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from core.concurrency import Trigger, Triggers
from core.errors import Code, GpudraError, Problem
from core.model.config import ServingApi
from core.model.container_edits import ContainerEdits
from core.node.allocatable.offers import DeviceOffer
from core.node.config_manager import ConfigManager
from core.node.device_config.configurator import DeviceConfigurator
from core.node.device_plugin.prepare import GpuSetupQueue
from core.node.discovery import DeviceDiscovery
from core.ports.gpus import GpuBackend
from core.ports.mps import MpsDaemons

_LOOK_SECONDS, _TROUBLED_LOOK_SECONDS = 5, 1
_MPS = "MPS"
# A GPU or a driver that has failed is for the survey to find.
_OF_HARDWARE = (Code.DRIVER_UNAVAILABLE, Code.GPU_LOST, Code.GPU_CALL_FAILED)


@dataclass(frozen=True)
class HostFileStatus:
    """What the last look has found."""

    edits: ContainerEdits | None = None
    """What every container gets, unless something is missing."""
    common: Problem | None = None
    """What is missing of that, or else why the disk cannot be written."""
    by_uuid: Mapping[str, Problem | None] = field(default_factory=dict)
    """Every GPU and partition that was looked at, and MPS if it was."""

    def covers(self, offer: DeviceOffer) -> bool:
        return self.common is not None or all(key in self.by_uuid for key in _needs(offer))

    def lack_of(self, offer: DeviceOffer) -> Problem | None:
        return self.common or next(filter(None, map(self.by_uuid.get, _needs(offer))), None)


class HostFileCheck:
    """One thread looks. Others read `found`, which is replaced whole."""

    def __init__(
        self,
        discovery: DeviceDiscovery,
        config_manager: ConfigManager,
        setup: GpuSetupQueue,
        configurator: DeviceConfigurator,
        backend: GpuBackend,
        mps: MpsDaemons,
        check_disk: Callable[[], None],
        triggers: Triggers,
    ) -> None:
        """`check_disk` raises while a record or a CDI spec could not be written."""
        self._discovery = discovery
        self._config_manager = config_manager
        self._setup = setup
        self._configurator = configurator
        self._backend = backend
        self._mps = mps
        self._check_disk = check_disk
        self._triggers = triggers
        self.found = HostFileStatus()

    def look(self) -> None:
        """Files come and go under the same driver, as while a toolkit is installed."""
        before, self.found = self.found, self._look()
        if self.found != before:
            self._triggers.fire(Trigger.FILES)

    def seconds_until_due(self) -> float:
        is_troubled = self.found.common or any(self.found.by_uuid.values())
        return _TROUBLED_LOOK_SECONDS if is_troubled else _LOOK_SECONDS

    def _look(self) -> HostFileStatus:
        if not (inventory := self._discovery.inventory).devices:
            return HostFileStatus()
        try:
            edits = self._configurator.common_edits()
        except GpudraError as error:
            return (
                HostFileStatus()
                if error.problem.code in _OF_HARDWARE
                else HostFileStatus(common=error.problem)
            )
        gpus = [
            device.gpu
            for device in inventory.offered
            if self._config_manager.serving_api_of(device.gpu) is not ServingApi.NONE
        ]
        if gpus and (unwritable := _problem_of(self._check_disk)):
            return HostFileStatus(edits, unwritable)
        found = {gpu.uuid: _problem_of(partial(self._backend.gpu_edits, gpu)) for gpu in gpus}
        for gpu in gpus:
            for part in (partition for partition in gpu.partitions if partition.uuid):
                found[str(part.uuid)] = _problem_of(partial(self._backend.partition_edits, gpu, part))
        if (plan := self._setup.plan) and any(_MPS in _needs(offer) for offer in plan.offers.values()):
            found[_MPS] = _problem_of(self._mps.require_available)
        return HostFileStatus(edits, None, found)


def _needs(offer: DeviceOffer) -> tuple[str, ...]:
    # A partition that is made on demand has no files of its own yet.
    files = offer.device.uuid or offer.device.gpu.uuid
    # Under the device-plugin API a daemon is started before its device is offered.
    return (files, _MPS) if offer.serving_api is ServingApi.DRA and offer.mps else (files,)


def _problem_of(look: Callable[[], object]) -> Problem | None:
    try:
        look()
    except GpudraError as error:
        return None if error.problem.code in _OF_HARDWARE else error.problem
    return None
