"""What the kernel module says of itself in /proc and /sys."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from adapters.nvml.files import names_in, stamp_of, text_of

# Linux gives the first PID namespace a fixed number, PROC_PID_INIT_INO.
_HOST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class CardInformation:
    """What the module knows of a card without opening it."""

    minor: int | None = None
    uuid: str | None = None
    excluded: bool = False
    """The administrator has told the module to leave it alone."""

    @classmethod
    def parse(cls, text: str) -> "CardInformation":
        fields = _fields(text)
        minor, uuid = fields.get("Device Minor", ""), fields.get("GPU UUID")
        return cls(
            int(minor) if minor.isdecimal() else None,
            uuid if uuid and "?" not in uuid else None,  # A card that has never started has only these.
            fields.get("GPU Excluded") == "Yes",
        )


@dataclass(frozen=True)
class Kernel:
    sys_root: Path
    proc_root: Path

    def module(self) -> tuple[str, int | None]:
        """Its version, and a number that differs each time it is loaded."""
        folder = self.sys_root / "module/nvidia"
        stamp = stamp_of(folder)
        return text_of(folder / "version"), stamp and stamp.inode

    def bus_ids(self) -> tuple[str, ...]:
        """The cards that the module drives."""
        return tuple(names_in(self.proc_root / "driver/nvidia/gpus"))

    def information_file(self, bus_id: str) -> Path:
        """Reading it takes the driver's lock, so only a process that can be given up on does that."""
        return self.proc_root / "driver/nvidia/gpus" / bus_id / "information"

    @property
    def parameters_file(self) -> Path:
        return self.proc_root / "driver/nvidia/params"

    def shows_every_process(self) -> bool:
        """The module leaves out the processes that have no PID in the caller's namespace."""
        try:
            return str((self.proc_root / "self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
        except OSError:
            return False

    def parameters(self) -> dict[str, int]:
        fields = _fields(text_of(self.parameters_file))
        return {name: int(value) for name, value in fields.items() if value.isdecimal()}

    def majors(self) -> Mapping[str, int]:
        return _majors(text_of(f"{self.proc_root}/devices"))

    def has_module(self, name: str) -> bool:
        return os.access(f"{self.sys_root}/module/{name}", os.F_OK)

    def capability_minor(self, capability: str) -> int | None:
        """`capability` is like gpu0/gi1 or gpu0/gi1/ci0."""
        minors = text_of(self.proc_root / "driver/nvidia-caps/mig-minors")
        found = re.search(rf"{capability}/access (\d+)", minors)
        return int(found[1]) if found else None

    def firmware_folders(self) -> list[str]:
        """In the order that the kernel searches them."""
        custom = text_of(self.sys_root / "module/firmware_class/parameters/path")
        release = text_of(self.proc_root / "sys/kernel/osrelease")
        usual = [
            f"{base}/{sub}" for base in ("/lib/firmware/updates", "/lib/firmware") for sub in (release, "")
        ]
        return [custom, *usual] if custom else usual


@lru_cache(maxsize=1)
def _majors(devices: str) -> Mapping[str, int]:
    """Every prepare asks, and the text seldom changes."""
    characters, _, _blocks = devices.partition("Block devices:")
    return {name: int(major) for major, name in re.findall(r"(?m)^ *(\d+) (\S+)$", characters)}


def _fields(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in text.splitlines())
    return {name: value.strip() for name, _, value in pairs}
