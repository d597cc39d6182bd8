"""The parts of /sys and /proc that describe a simulated machine."""

from functools import cache
from pathlib import Path

from adapters.fake_gpu.state import Hardware, MachineState

from .nvml import SWITCH_BUS_ID
from .roots import CAPS_MAJOR, UVM_MAJOR, link, put

HOST_PID_NAMESPACE = "pid:[4026531836]"


def write_kernel_files(sys: Path, proc: Path, state: MachineState) -> None:
    put(sys / "module/nvidia/version", f"{state.driver_version}\n".encode())
    majors = f"195 nvidia\n{UVM_MAJOR} nvidia-uvm\n{CAPS_MAJOR} nvidia-caps\n"
    devices = f"Character devices:\n{majors}\nBlock devices:\n  7 loop\n"
    put(proc / "driver/nvidia-caps/mig-minors", _mig_minors())
    put(proc / "devices", devices.encode())
    if not (parameters := proc / "driver/nvidia/params").exists():
        put(parameters, b"ModifyDeviceFiles: 1\n")
    link(proc / "self/ns/pid", HOST_PID_NAMESPACE)
    add_pci_device(sys, ("pci0000:e0",), SWITCH_BUS_ID, kind="0x068000")
    for gpu in state.gpus:
        _add_gpu(sys, proc, gpu.hardware)


def add_pci_device(sys: Path, path: tuple[str, ...], bus_id: str, kind: str, vendor: str = "0x10de") -> Path:
    device = Path("devices", *path, bus_id)
    put(sys / device / "vendor", f"{vendor}\n".encode())
    put(sys / device / "class", f"{kind}\n".encode())
    link(sys / "bus/pci/devices" / bus_id, "../../.." / device)
    return sys / device


@cache
def _mig_minors() -> bytes:
    """The module numbers every partition that 32 GPUs could have, whether or not it exists."""
    parts = ("", *(f"/ci{compute}" for compute in range(8)))
    names = [f"gpu{gpu}/gi{mig}{part}/access" for gpu in range(32) for mig in range(15) for part in parts]
    return "".join(
        f"{name} {minor}\n" for minor, name in enumerate(["config", "monitor", *names], 1)
    ).encode()


def _add_gpu(sys: Path, proc: Path, gpu: Hardware) -> None:
    device = add_pci_device(sys, gpu.pci_path, gpu.pci_bus_id, kind="0x030200")
    put(device / "numa_node", f"{gpu.numa_node}\n".encode())
    facts = f"GPU UUID: \t {gpu.uuid}\nBus Location: \t {gpu.pci_bus_id}\nDevice Minor: \t {gpu.minor}\n"
    put(proc / "driver/nvidia/gpus" / gpu.pci_bus_id / "information", facts.encode())
