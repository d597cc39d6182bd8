"""Looks at the host for what would keep pods from their cards, though the agent itself runs well."""

import os
from contextlib import suppress
from pathlib import Path

from adapters.disk import neighbours
from adapters.disk.folder import DiskFolder
from adapters.disk.runtime_host import RuntimeHost
from adapters.grpc.cri import CriRuntime
from adapters.k8s.own_node import OwnNode
from core.fleet.checks.software import idle_deadlock
from core.offering.listing import Listing
from core.ports.runtime import ContainerRuntime
from core.problems import Code, Problem, Unreachable
from gpudra.settings import Settings


def require_cdi_folder(settings: Settings) -> None:
    """One that is not there yet is made with the first spec."""
    try:
        DiskFolder(settings.cdi_folder).names()
    except Unreachable as error:
        remedy = "Give --cdi-root, or the chart's cdiRoot, a folder in which the runtime looks for CDI specs"
        raise Unreachable(error.problem.code, error.problem.cause, remedy) from error


def require_writable(*folders: Path) -> None:
    """Writes nothing, since the runtime reads all of its CDI specs again at each change among them."""
    for folder in folders:
        with suppress(OSError):
            disk = os.statvfs(next(it for it in (folder, *folder.absolute().parents) if it.exists()))
            is_full = (disk.f_blocks and not disk.f_bfree) or (disk.f_files and not disk.f_ffree)
            if is_full or disk.f_flag & os.ST_RDONLY:
                cause = f"{folder} cannot be written: its file system is {'full' if is_full else 'read-only'}"
                raise Unreachable(Code.DISK_FAILED, cause, "Free some space there, or mount it for writing")


def container_runtime(settings: Settings) -> ContainerRuntime:
    host = RuntimeHost(
        settings.driver.host_seen_at or Path("/"),
        settings.runtime_endpoint,
        settings.kubelet_socket,
        settings.plugins_folder,
        settings.cdi_folder,
    )
    return CriRuntime(host)


def host_problems(settings: Settings, listing: Listing | None, node: OwnNode) -> list[Problem]:
    found = [neighbours.foreign_device_plugin(settings.kubelet_socket.parent)]
    if listing and listing.uses_dra:
        found.append(idle_deadlock(node.kubelet_version()))
    return list(filter(None, found))
