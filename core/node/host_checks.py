"""Checks for the files and programs that a prepare needs, so that no pod is sent where they are missing."""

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
from core.node.device_plugin.setup import GpuSetupQueue
from core.node.discovery import DeviceDiscovery
from core.ports.gpus import GpuBackend
from core.ports.mps import MpsDaemons

_CHECK_SECONDS = 5
_RETRY_SECONDS = 1
_MPS = "MPS"
# A GPU or a driver that has failed is for discovery to report.
_HARDWARE_CODES = (Code.DRIVER_UNAVAILABLE, Code.GPU_LOST, Code.GPU_CALL_FAILED)


@dataclass(frozen=True)
class HostFileStatus:
    """The result of one check of the host."""

    edits: ContainerEdits | None = None
    """Every container gets these, unless something is missing."""
    common: Problem | None = None
    """This says what is missing of `edits`, or else why the disk cannot be written."""
    by_uuid: Mapping[str, Problem | None] = field(default_factory=dict)
    """This has an entry for every GPU and MIG partition that was checked, and for MPS if it was."""

    def covers(self, offer: DeviceOffer) -> bool:
        """Return whether the check has an answer for the offer."""
        return self.common is not None or all(key in self.by_uuid for key in _needs(offer))

    def missing_for(self, offer: DeviceOffer) -> Problem | None:
        """Return the first thing that the offer needs and the host lacks."""
        return self.common or next(filter(None, map(self.by_uuid.get, _needs(offer))), None)


class HostFileCheck:
    """Checks the host for the driver's files, the device nodes, MPS and a writable disk.

    One thread refreshes it. Others read `found`, which is replaced whole.
    """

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
        """`check_disk` raises while a checkpoint or a CDI spec could not be written."""
        self._discovery = discovery
        self._config_manager = config_manager
        self._setup = setup
        self._configurator = configurator
        self._backend = backend
        self._mps = mps
        self._check_disk = check_disk
        self._triggers = triggers
        self.found = HostFileStatus()

    def refresh(self) -> None:
        """Check again. Files come and go under the same driver, as while a toolkit is installed."""
        before, self.found = self.found, self._check()
        if self.found != before:
            self._triggers.fire(Trigger.HOST_FILES)

    def seconds_until_due(self) -> float:
        has_problem = self.found.common or any(self.found.by_uuid.values())
        return _RETRY_SECONDS if has_problem else _CHECK_SECONDS

    def _check(self) -> HostFileStatus:
        if not (inventory := self._discovery.inventory).devices:
            return HostFileStatus()
        try:
            edits = self._configurator.common_edits()
        except GpudraError as error:
            return HostFileStatus(common=_unless_of_hardware(error.problem))
        gpus = [
            device.gpu
            for device in inventory.offered
            if self._config_manager.serving_api_of(device.gpu) is not ServingApi.NONE
        ]
        if gpus and (unwritable := _problem_of(self._check_disk)):
            return HostFileStatus(edits, common=unwritable)
        found = {gpu.uuid: _problem_of(partial(self._backend.gpu_edits, gpu)) for gpu in gpus}
        for gpu in gpus:
            for part in (partition for partition in gpu.partitions if partition.uuid):
                found[str(part.uuid)] = _problem_of(partial(self._backend.partition_edits, gpu, part))
        if (plan := self._setup.plan) and any(_MPS in _needs(offer) for offer in plan.offers.values()):
            found[_MPS] = _problem_of(self._mps.require_available)
        return HostFileStatus(edits, by_uuid=found)


def _needs(offer: DeviceOffer) -> tuple[str, ...]:
    # A partition that is made on demand has no files of its own yet.
    files = offer.device.uuid or offer.device.gpu.uuid
    # Under the device-plugin API a daemon is started before its device is offered.
    return (files, _MPS) if offer.serving_api is ServingApi.DRA and offer.mps else (files,)


def _problem_of(check: Callable[[], object]) -> Problem | None:
    try:
        check()
    except GpudraError as error:
        return _unless_of_hardware(error.problem)
    return None


def _unless_of_hardware(problem: Problem) -> Problem | None:
    return None if problem.code in _HARDWARE_CODES else problem
