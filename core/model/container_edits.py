"""Describes the CDI edits that a container needs for a GPU, and for extra devices such as GPUDirect Storage.

Host paths are as the container runtime sees them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from core.errors import Code, Problem

READ_ONLY = ("ro", "nosuid", "nodev", "rbind", "rprivate")

IMEX_CHANNELS = "nvidia-caps-imex-channels"
"""This names the directory of the channels' nodes in /dev, and their major number."""
_CHANNEL_PREFIX = f"/dev/{IMEX_CHANNELS}/channel"


@dataclass(frozen=True)
class DeviceNode:
    path: str
    host_path: str


@dataclass(frozen=True)
class Mount:
    path: str
    host_path: str
    options: tuple[str, ...] = READ_ONLY


@dataclass(frozen=True)
class Hook:
    """A hook is a host program that the runtime calls once the container's file system is assembled."""

    host_path: str
    args: tuple[str, ...]
    env: tuple[str, ...] = ()


@dataclass(frozen=True)
class ContainerEdits:
    env: tuple[str, ...] = ()
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()

    def __add__(self, other: "ContainerEdits") -> "ContainerEdits":
        return ContainerEdits(
            self.env + other.env,
            self.device_nodes + other.device_nodes,
            self.mounts + other.mounts,
            self.hooks + other.hooks,
        )


# CUDA images say `all`, which under NVIDIA's runtime would hand over every GPU of the node.
ONLY_THESE_GPUS = ContainerEdits(env=("NVIDIA_VISIBLE_DEVICES=void",))


@dataclass(frozen=True)
class ExtraDeviceKind:
    """An extra is a kind of device that NVIDIA's plugin can give to every GPU container of a node."""

    title: str
    key: str
    """This config key switches it on."""
    variable: str
    """NVIDIA's runtime hands over the devices to a container in which this is `enabled`."""
    nodes: tuple[str, ...]
    """These are patterns under /dev. The extra is of no use unless the first one matches."""
    module: str
    """The GPU Operator switches the extra on where this kernel module is loaded."""
    remedy: str


GDS = ExtraDeviceKind(
    title="GPUDirect Storage",
    key="gdsEnabled",
    variable="NVIDIA_GDS",
    nodes=("nvidia-fs*",),
    module="nvidia_fs",
    remedy="Load the kernel module nvidia_fs",
)
GDRCOPY = ExtraDeviceKind(
    title="GDRCopy",
    key="gdrcopyEnabled",
    variable="NVIDIA_GDRCOPY",
    nodes=("gdrdrv",),
    module="gdrdrv",
    remedy="Load the kernel module gdrdrv and make its node",
)
MOFED = ExtraDeviceKind(
    title="MOFED",
    key="mofedEnabled",
    variable="NVIDIA_MOFED",
    nodes=("infiniband/uverbs*", "infiniband/rdma_cm"),
    module="nvidia_fs",
    remedy="Load the network card's RDMA driver and the kernel module ib_uverbs",
)


@dataclass(frozen=True)
class ExtraDevices:
    """These are the config's switches for extra devices. One that nothing sets is None, and so off."""

    gds: bool | None = None
    gdrcopy: bool | None = None
    mofed: bool | None = None
    imex_channels: tuple[int, ...] = ()
    imex_required: bool = False

    @property
    def enabled(self) -> list[ExtraDeviceKind]:
        return [extra for extra, switch in self._switches if switch]

    @property
    def env(self) -> tuple[str, ...]:
        """Return the variables that containers get whether or not the devices exist, as NVIDIA's do."""
        return tuple(f"{extra.variable}=enabled" for extra in self.enabled)

    def disabled_warnings(self, is_loaded: Callable[[str], bool]) -> Iterator[Problem]:
        """Warn of each extra that the GPU Operator would have switched on here, and that nobody has set."""
        for extra, switch in self._switches:
            if switch is None and is_loaded(extra.module):
                yield Problem(
                    Code.EXTRA_DEVICE_OFF,
                    f"Containers get no {extra.title} devices, though the kernel module {extra.module} is "
                    "loaded, which under the GPU Operator would switch them on",
                    f"Set {extra.key} to true if pods need them, or to false to end this warning",
                )

    @property
    def _switches(self) -> tuple[tuple[ExtraDeviceKind, bool | None], ...]:
        return (GDS, self.gds), (GDRCOPY, self.gdrcopy), (MOFED, self.mofed)


def channel_node(channel: int) -> str:
    """Return the name of an IMEX channel's node under /dev."""
    return f"{IMEX_CHANNELS}/channel{channel}"


def channels_in(edits: ContainerEdits) -> tuple[int, ...]:
    """Return the numbers of the IMEX channels that the edits give to a container."""
    paths = (node.path for node in edits.device_nodes if node.path.startswith(_CHANNEL_PREFIX))
    return tuple(int(path.removeprefix(_CHANNEL_PREFIX)) for path in paths)


def extra_missing(extra: ExtraDeviceKind, reason: str) -> Problem:
    cause = f"{extra.key} is on, but containers get no {extra.title} devices: {reason}"
    return Problem(Code.EXTRA_DEVICE_MISSING, cause, f"{extra.remedy}, or switch {extra.key} off")


def channel_missing(channel: int, required: bool, reason: str) -> Problem:
    outcome = "imex.required keeps the GPUs from pods" if required else "containers start without it"
    return Problem(
        Code.EXTRA_DEVICE_MISSING,
        f"IMEX channel {channel} is missing, so {outcome}: {reason}",
        "Load the kernel module nvidia with NVreg_CreateImexChannel0=1, or empty imex.channelIDs",
    )
