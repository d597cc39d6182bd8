"""Which machine this is, and which of its boots."""

from contextlib import suppress
from pathlib import Path

from core.problems import Code, Unreachable

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MACHINE_TYPE = Path("/sys/class/dmi/id/product_name")


def read_boot_id() -> str:
    try:
        return _BOOT_ID.read_text().strip()
    except OSError as error:
        cause = f"{_BOOT_ID} cannot be read: {error.strerror}"
        raise Unreachable(Code.DISK_FAILED, cause, "Run this command on a Linux node") from error


def read_machine_type() -> str | None:
    with suppress(OSError):
        return _MACHINE_TYPE.read_text(errors="replace").strip()
    return None
