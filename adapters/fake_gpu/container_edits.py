"""Gives a container on simulated GPUs device nodes, an nvidia-smi, and a file that describes each GPU.

The script is the same everywhere and reads whichever descriptions are mounted, so a container that uses
several claims sees exactly the GPUs of all of them.
"""

import os
import tempfile
from collections.abc import Iterable
from functools import cache
from importlib import resources
from pathlib import Path

from core.errors import Code, Problem, Unreachable
from core.model.container_edits import ContainerEdits, DeviceNode, ExtraDevices, Mount, channel_node
from core.model.gpu import DriverInfo, Gpu, MigPartition, dotted

_IN_CONTAINER = "/run/gpudra-fake-gpu"
_CONTROL_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
_UNKNOWN = "[N/A]"
_MIB = 1024**2


def capability_minor(gpu_minor: int, instance_id: int, compute_id: int | None = None) -> int:
    """Return the minor number of a MIG capability.

    The kernel module numbers 15 GPU instances for each GPU, each followed by 8 compute instances.
    """
    return 3 + (gpu_minor * 15 + instance_id) * 9 + (0 if compute_id is None else 1 + compute_id)


class FakeContainerEdits:
    """Builds the container edits for simulated GPUs, and writes the files that they mount."""

    def __init__(self, directory: Path | None) -> None:
        """Take a directory that has the same path on the host, or None if no container will run."""
        self._directory = directory
        self._written: dict[str, bytes] = {}

    def driver_edits(self, driver: DriverInfo) -> ContainerEdits:
        versions = _lines(driver.version, dotted(driver.cuda_version))
        return ContainerEdits(
            device_nodes=tuple(map(_device_node, _CONTROL_DEVICES)),
            mounts=(
                Mount("/usr/bin/nvidia-smi", self._provide("nvidia-smi", _script(), mode=0o755)),
                Mount(f"{_IN_CONTAINER}/driver", self._provide("driver", versions)),
            ),
        )

    def extra_edits(self, extras: ExtraDevices) -> tuple[ContainerEdits, list[Problem]]:
        """Return the nodes of the extra devices. A simulated machine has one of every kind."""
        names = [pattern.replace("*", "0") for extra in extras.enabled for pattern in extra.nodes]
        names += map(channel_node, extras.imex_channels)
        return ContainerEdits(extras.env, tuple(_device_node(f"/dev/{name}") for name in names)), []

    def gpu_edits(self, gpu: Gpu) -> ContainerEdits:
        mode = "Enabled" if gpu.mig_enabled else "Disabled" if gpu.mig_capable else None
        return self._edits(gpu, gpu.uuid, mode)

    def partition_edits(self, gpu: Gpu, partition: MigPartition) -> ContainerEdits:
        name = f"{gpu.uuid}_{partition.instance_id:02}_{partition.uuid}"
        profile = partition.placement.profile
        minors = (
            capability_minor(gpu.minor, partition.instance_id),
            capability_minor(gpu.minor, partition.instance_id, partition.compute_id),
        )
        nodes = tuple(_device_node(f"/dev/nvidia-caps/nvidia-cap{minor}") for minor in minors)
        facts = ("Enabled", profile.name, partition.uuid, profile.memory_bytes // _MIB)
        return self._edits(gpu, name, *facts) + ContainerEdits(device_nodes=nodes)

    def _edits(self, gpu: Gpu, name: str, *mig_facts: object) -> ContainerEdits:
        description = _lines(
            gpu.uuid,
            gpu.product_name,
            gpu.memory_bytes and gpu.memory_bytes // _MIB,
            gpu.pci_bus_id and f"0000{gpu.pci_bus_id.upper()}",
            dotted(gpu.compute_capability),
            *mig_facts,
        )
        # The padded index makes the shell list the GPUs in order.
        path = f"{_IN_CONTAINER}/cards/{gpu.index:03}_{name}"
        return ContainerEdits(
            device_nodes=(_device_node(f"/dev/nvidia{gpu.minor}"),),
            mounts=(Mount(path, self._provide(name, description)),),
        )

    def _provide(self, name: str, content: bytes, mode: int = 0o644) -> str:
        """Write a file for containers, unless it is there already, and return its host path."""
        if self._directory is None:
            return "/dev/null"
        path = f"{self._directory}/{name}"
        try:
            if self._written.get(name) != content or not os.access(path, os.F_OK):
                self._directory.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as draft:
                    draft.write(content)
                Path(draft.name).chmod(mode)
                Path(draft.name).replace(path)
                self._written[name] = content
        except OSError as error:
            cause = f"{path} cannot be written: {error.strerror}"
            raise Unreachable(
                Code.DISK_FAILED, cause, "Check the directory's permissions and free space"
            ) from error
        return path


def visible_gpus(mounts: Iterable[Mount]) -> list[str]:
    """Return the UUIDs of the GPUs and MIG partitions that a container with these mounts can use."""
    paths = {mount.path for mount in mounts if mount.path.startswith(f"{_IN_CONTAINER}/cards/")}
    return [path.rpartition("_")[2] for path in sorted(paths)]


def _device_node(path: str) -> DeviceNode:
    return DeviceNode(path, host_path="/dev/null")


def _lines(*values: object) -> bytes:
    return "".join(f"{value or _UNKNOWN}\n" for value in values).encode()


@cache
def _script() -> bytes:
    return resources.files(__package__).joinpath("nvidia-smi.sh").read_bytes()
