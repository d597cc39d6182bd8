"""Our sockets in the kubelet's device-plugins folder, which every vendor's plugin shares."""

import hashlib
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from adapters.grpc.endpoint import require_bindable

_PREFIX = "gpudra-"
_LONGEST_PATH_BYTES = 107


def socket_for(resource: str, folder: Path) -> Path:
    """The digest keeps names apart; as much of the resource's name as fits keeps them readable."""
    digest = hashlib.sha256(resource.encode()).hexdigest()[:8]
    shortest = folder / f"{_PREFIX}{digest}.sock"
    require_bindable(shortest)
    room = _LONGEST_PATH_BYTES - len(os.fsencode(shortest))
    label = re.sub(r"[^A-Za-z0-9.-]", "-", f"-{resource.rpartition('/')[2]}")[:room]
    return folder / f"{_PREFIX}{digest}{label}.sock"


def remove_stale_sockets(folder: Path) -> None:
    """Those that a killed agent left. One that cannot be removed does no harm."""
    with suppress(OSError):
        for path in filter(_nobody_listens, folder.glob(f"{_PREFIX}*.sock")):
            path.unlink(missing_ok=True)


def identity(path: Path) -> tuple[int, int] | None:
    """Differs once the socket has been made anew. The inode alone would not do: numbers are reused."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _nobody_listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False
