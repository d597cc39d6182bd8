"""What a card says of its place in an NVSwitch fabric."""

from uuid import UUID

from adapters.nvml.device import Device
from core.cards import Fabric, FabricState

_NO_FABRIC, _COMPLETED = 0, 3


def read_fabric(device: Device, before: Fabric | None) -> Fabric | None:
    """One failed query does not make a card that is waiting for its fabric look ready."""
    # Driver 535 has only the first of these, and NVIDIA has announced its removal.
    info = device.ask("nvmlDeviceGetGpuFabricInfo") or device.ask("nvmlDeviceGetGpuFabricInfoV")
    if not info:
        return before
    if info["state"] == _NO_FABRIC:
        return None
    if info["state"] != _COMPLETED:
        return Fabric(FabricState.IN_PROGRESS)
    if info["status"]:
        return Fabric(FabricState.FAILED)
    cluster = UUID(bytes=bytes(info["clusterUuid"]))
    return Fabric(FabricState.REGISTERED, f"{cluster}.{info['cliqueId']}" if cluster.int else None)
