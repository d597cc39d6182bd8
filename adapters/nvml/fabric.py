"""What a card says of its place in an NVSwitch fabric."""

from uuid import UUID

from adapters.nvml.device import Device
from core.cards import Fabric, FabricState

_NO_FABRIC, _COMPLETED = 0, 3
_NOT_SUPPORTED = 3


def read_fabric(device: Device, before: Fabric | None) -> Fabric | None:
    """One failed query does not make a card that is waiting for its fabric look ready."""
    # Driver 535 has only the first of these, and NVIDIA has announced its removal.
    info = device.ask("nvmlDeviceGetGpuFabricInfo") or device.ask("nvmlDeviceGetGpuFabricInfoV")
    if not info:
        return before
    # The module says Not Supported of a card that takes no part in the fabric, and that works without it.
    if info["state"] == _NO_FABRIC or (info["state"], info["status"]) == (_COMPLETED, _NOT_SUPPORTED):
        return None
    if info["state"] != _COMPLETED:
        return Fabric(FabricState.IN_PROGRESS)
    if info["status"]:
        return Fabric(FabricState.FAILED)
    cluster = UUID(bytes=bytes(info["clusterUuid"]))
    return Fabric(FabricState.REGISTERED, f"{cluster}.{info['cliqueId']}" if cluster.int else None)
