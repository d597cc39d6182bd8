"""Tells one boot of the machine from the next."""

from pathlib import Path

from core.problems import Code, Unreachable

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def read_boot_id() -> str:
    try:
        return _BOOT_ID.read_text().strip()
    except OSError as error:
        cause = f"{_BOOT_ID} cannot be read: {error.strerror}"
        raise Unreachable(Code.DISK_FAILED, cause, "Run this command on a Linux node") from error
