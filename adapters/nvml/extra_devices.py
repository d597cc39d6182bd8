"""The nodes and files of GPUDirect Storage, GDRCopy, MOFED and IMEX channels."""

from collections.abc import Sequence

from adapters.nvml.device_nodes import DevDirectory, DeviceNodes
from adapters.nvml.kernel import Kernel
from adapters.nvml.root import Root
from core.edits import ContainerEdits, DeviceNode, Mount
from core.extras import GDS, MOFED, Extras, channel_missing, channel_node, extra_missing
from core.problems import Problem

_GDS_FILES = ("/run/udev", "/etc/cufile.json")


def find_extras(
    extras: Extras, nodes: DeviceNodes, driver: Root, kernel: Kernel
) -> tuple[ContainerEdits, list[Problem]]:
    edits = ContainerEdits(env=extras.env)
    problems = list(extras.left_off(kernel.has_module))
    directories = nodes.directories() if extras.enabled or extras.imex_channels else []
    for extra in extras.enabled:
        # The kernel keeps the host's RDMA nodes current, and a driver container has only an old copy.
        order = directories[::-1] if extra is MOFED else directories
        if isinstance(found := _first_usable(order, extra.nodes), str):
            problems.append(extra_missing(extra, found))
        else:
            edits += ContainerEdits(device_nodes=found, mounts=_gds_files(driver) if extra is GDS else ())
    for channel in extras.imex_channels:
        if isinstance(found := _first_usable(directories, [channel_node(channel)]), str):
            problems.append(channel_missing(channel, extras.imex_required, found))
        else:
            edits += ContainerEdits(device_nodes=found)
    return edits, problems


def _first_usable(
    directories: Sequence[DevDirectory], patterns: Sequence[str]
) -> tuple[DeviceNode, ...] | str:
    """Return the nodes of the first directory in which the first pattern has a sound match, or why not."""
    faults: list[str] = []
    for dev in directories:
        verdicts = [dev.fault(name) for name in dev.devices(patterns[0])]
        if None in verdicts:
            return tuple(dev.node(name) for it in patterns for name in dev.devices(it) if not dev.fault(name))
        faults += filter(None, verdicts)
    places = " or ".join(dev.host_path(patterns[0]) for dev in directories)
    return faults[0] if faults else f"there is no character device {places}"


def _gds_files(driver: Root) -> tuple[Mount, ...]:
    return tuple(Mount(path, file.host_path) for path in _GDS_FILES if (file := driver.find(path)))
