"""The DeviceClasses that users' manifests name. deploy/device-classes.yaml holds the same."""

from adapters.k8s.api import DEVICE_CLASS, DRA_GROUP, Json
from core.devices import DRIVER_NAME

_TYPES = {"gpu.nvidia.com": "gpu", "mig.nvidia.com": "mig", "vfio.gpu.nvidia.com": "vfio"}


def built_in_classes() -> list[Json]:
    return [_device_class(name, device_type) for name, device_type in _TYPES.items()]


def _device_class(name: str, device_type: str) -> Json:
    expression = (
        f"device.driver == '{DRIVER_NAME}' && device.attributes['{DRIVER_NAME}'].type == '{device_type}'"
    )
    return {
        "apiVersion": f"{DRA_GROUP}/v1",
        "kind": DEVICE_CLASS.name,
        "metadata": {"name": name},
        "spec": {"selectors": [{"cel": {"expression": expression}}]},
    }
