"""Looks at the host for what would keep pods from their cards, though the agent itself runs well."""

import os
from contextlib import suppress
from pathlib import Path

from adapters.disk import neighbours
from adapters.disk.boot import read_boot_id
from adapters.disk.folder import DiskFolder, nearest
from adapters.disk.journal import journal_path
from adapters.disk.watch import ROOM_BYTES
from adapters.k8s.own_node import OwnNode
from core.fleet.checks.software import idle_deadlock
from core.offering.listing import Listing
from core.problems import Code, Problem, Unreachable
from gpudra.settings import Settings

# A prepare may make two directories, a record and a spec.
_ROOM_FILES = 4


def require_cdi_folder(settings: Settings) -> None:
    """One that is not there yet is made with the first spec."""
    try:
        DiskFolder(settings.cdi_folder).names()
    except Unreachable as error:
        remedy = "Give --cdi-root, or the chart's cdiRoot, a folder in which the runtime looks for CDI specs"
        raise Unreachable(error.problem.code, error.problem.cause, remedy) from error


def require_writable(state_folder: Path, cdi_folder: Path) -> None:
    """Writes nothing, since the runtime reads all of its CDI specs again at each change among them."""
    for folder in state_folder, journal_path(state_folder, read_boot_id()), cdi_folder:
        with suppress(OSError):
            if why := _why_unwritable(nearest(folder)):
                cause = f"{folder} cannot be written: {why}"
                remedy = "Free some space there, mount it for writing, or correct its permissions"
                raise Unreachable(Code.DISK_FAILED, cause, remedy)


def _why_unwritable(folder: Path) -> str | None:
    disk = os.statvfs(folder)
    if disk.f_flag & os.ST_RDONLY:
        return "its file system is read-only"
    blocks, files = (disk.f_bavail, disk.f_favail) if os.geteuid() else (disk.f_bfree, disk.f_ffree)
    if (disk.f_blocks and blocks * disk.f_frsize < ROOM_BYTES) or (disk.f_files and files < _ROOM_FILES):
        return "its file system is full"
    return None if os.access(folder, os.W_OK | os.X_OK) else "the agent has no permission"


def host_problems(settings: Settings, listing: Listing | None, node: OwnNode) -> list[Problem]:
    found = [neighbours.foreign_device_plugin(settings.kubelet_socket.parent)]
    if listing and listing.uses_dra:
        found.append(idle_deadlock(node.kubelet_version()))
    return list(filter(None, found))
