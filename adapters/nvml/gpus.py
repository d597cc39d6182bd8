"""The GPU port, on real cards."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from adapters.nvml.card_supervisor import Context, LetGo
from adapters.nvml.child import WORKER_COMMAND
from adapters.nvml.container_files import ContainerFiles
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.device import Device
from adapters.nvml.driver_probe import DriverProbe
from adapters.nvml.events import Inbox
from adapters.nvml.installation import InstalledDriver
from adapters.nvml.kernel import Kernel
from adapters.nvml.launcher import Launcher
from adapters.nvml.partitioner import Partitioner, mig_enabled
from adapters.nvml.pci import nvidia_cards_present
from adapters.nvml.root import Root
from adapters.nvml.supervisor import Supervisor
from adapters.nvml.time_slice import TimeSlices
from adapters.nvml.vitals import read_vitals
from core.cards import Card, ComputeMode, Driver, Survey, TimeSlice, Usage, Vitals, Xid
from core.edits import ContainerEdits
from core.extras import Extras
from core.mig import Partition, PartitionFailed, Placement
from core.problems import GpuCallFailed, NotSupported, Problem

_DEFAULT_DEADLINES = Deadlines()


class NvmlGpus:
    needs_nvidia_runtime = True

    def __init__(
        self,
        *,
        host_driver_root: Path,
        container_driver_root: Path,
        hook_path: Path | None = None,
        host_root: Path | None = None,
        create_device_nodes: bool = False,
        sys_root: Path = Path("/sys"),
        proc_root: Path = Path("/proc"),
        deadlines: Deadlines = _DEFAULT_DEADLINES,
        child_command: Sequence[str] = WORKER_COMMAND,
        wrapper: Sequence[str] = (),
        search_path: Sequence[str] = (),
    ) -> None:
        """Does no I/O.

        `host_driver_root` and `hook_path` are paths on the host. This process sees the driver root at
        `container_driver_root` and the host's `/` at `host_root`, which is where it looks for the hook, and
        for the device nodes of a driver root that has none. `create_device_nodes` lets `survey` load
        nvidia-uvm and make missing nodes. `search_path` names more directories of the driver root that hold
        its libraries or programs. Every process that opens the driver is started through `wrapper`.
        """
        root = Root(host_driver_root, container_driver_root, tuple(search_path))
        host = Root(Path("/"), host_root) if host_root else None
        kernel, seconds = Kernel(sys_root, proc_root), deadlines.program_seconds
        driver, launcher = InstalledDriver(root, kernel), Launcher((*wrapper, *child_command))
        self._partitioner = Partitioner()
        self._inbox = Inbox()
        self._deadlines = deadlines
        self._kernel = kernel
        probe = DriverProbe(launcher, kernel, deadlines)
        context = Context(launcher, probe, kernel, self._partitioner, self._inbox, deadlines)
        self._supervisor = Supervisor(driver, context)
        self._time_slices = TimeSlices(root, driver, self._supervisor, seconds)
        self._files = ContainerFiles(root, host, kernel, hook_path, create_device_nodes, seconds)

    def survey(self) -> Survey:
        survey = self._supervisor.survey()
        return replace(survey, warnings=(*survey.warnings, *self._files.get_ready(survey)))

    def describe(self, uuid: str) -> Card:
        card = self._supervisor.describe(uuid)
        self._files.provide_node(card)
        return card

    def any_installed(self) -> bool:
        return nvidia_cards_present(self._kernel.sys_root)

    def usage(self, uuid: str) -> Usage:
        return self._supervisor.on_card(uuid, lambda device: device.usage(self._kernel.shows_every_process()))

    def time_slice(self, uuid: str) -> TimeSlice:
        return self._time_slices.read(uuid)

    def set_time_slice(self, uuid: str, value: TimeSlice) -> None:
        self._time_slices.write(uuid, value)

    def compute_mode(self, uuid: str) -> ComputeMode:
        return self._supervisor.on_card(uuid, Device.compute_mode)

    def set_compute_mode(self, uuid: str, value: ComputeMode) -> None:
        self._supervisor.on_card(uuid, lambda device: device.set_compute_mode(value))

    def mig_enabled(self, uuid: str) -> bool:
        return self._supervisor.on_card(uuid, mig_enabled)

    def set_mig_mode(self, uuid: str, enabled: bool) -> None:
        seconds = self._deadlines.start_seconds  # The driver may reset the card, which then boots again.
        self._supervisor.repartition(
            uuid, lambda device: self._partitioner.set_mode(device.allowing(seconds), uuid, enabled)
        )

    def partitions(self, uuid: str) -> Sequence[Partition]:
        return self._supervisor.on_card(uuid, lambda device: self._partitioner.partitions(device, uuid))

    def create_partition(self, uuid: str, placement: Placement) -> Partition:
        try:
            return self._supervisor.repartition(
                uuid, lambda device: self._partitioner.create(device, uuid, placement)
            )
        except (GpuCallFailed, NotSupported) as error:
            raise PartitionFailed(placement, error.problem.cause) from error

    def destroy_partition(self, uuid: str, placement: Placement) -> None:
        self._supervisor.repartition(uuid, lambda device: self._partitioner.destroy(device, uuid, placement))

    def xids(self, timeout_seconds: float) -> Sequence[Xid]:
        return self._inbox.take(timeout_seconds)

    def vitals(self, uuid: str) -> Vitals:
        return self._supervisor.on_card(uuid, read_vitals)

    def let_go(self, uuids: Collection[str], undisturbed: Collection[str] = ()) -> None:
        self._supervisor.let_go(LetGo(frozenset(uuids), frozenset(undisturbed)))

    def pause(self) -> bool:
        return self._supervisor.pause()

    def resume(self) -> None:
        self._supervisor.resume()

    def driver_edits(self, driver: Driver) -> ContainerEdits:
        return self._files.driver_edits(driver)

    def extra_edits(self, extras: Extras) -> tuple[ContainerEdits, Sequence[Problem]]:
        return self._files.extra_edits(extras)

    def card_edits(self, card: Card) -> ContainerEdits:
        return self._files.card_edits(card)

    def partition_edits(self, card: Card, partition: Partition) -> ContainerEdits:
        return self._files.partition_edits(card, partition)

    def close(self) -> None:
        self._supervisor.close()
