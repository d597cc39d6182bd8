"""What the kernel module says of itself in /proc and /sys."""

import re
from dataclasses import dataclass
from pathlib import Path

from adapters.nvml.files import names_in, stamp_of, text_of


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

    def minor(self, uuid: str, bus_id: str | None) -> int | None:
        for candidate in (bus_id,) if bus_id else self.bus_ids():
            facts = _fields(self.proc_root / "driver/nvidia/gpus" / candidate / "information")
            if (bus_id or facts.get("GPU UUID") == uuid) and facts.get("Device Minor", "").isdecimal():
                return int(facts["Device Minor"])
        return None

    def parameters(self) -> dict[str, int]:
        fields = _fields(self.proc_root / "driver/nvidia/params")
        return {name: int(value) for name, value in fields.items() if value.isdecimal()}

    def majors(self) -> dict[str, int]:
        characters, _, _blocks = text_of(self.proc_root / "devices").partition("Block devices:")
        return {name: int(major) for major, name in re.findall(r"(?m)^ *(\d+) (\S+)$", characters)}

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


def _fields(file: Path) -> dict[str, str]:
    pairs = (line.partition(":") for line in text_of(file).splitlines())
    return {name: value.strip() for name, _, value in pairs}
