"""The DeviceClasses that users' manifests name. After a change here, run deploy/write-classes."""

from adapters.k8s.api import DEVICE_CLASS, DRA_GROUP, Json
from core.config import GPU_RESOURCE, Sharing
from core.devices import DRIVER_NAME

MIG_CLASS = "mig.nvidia.com"
UNSHARED_CLASS = f"unshared.{DRIVER_NAME}"
SHARED_CLASSES = {
    Sharing.TIME_SLICING: f"time-sliced.{DRIVER_NAME}",
    Sharing.MPS: f"mps.{DRIVER_NAME}",
    Sharing.MEMORY: f"shared-by-memory.{DRIVER_NAME}",
}

_PROFILES_BY_MODEL = {
    "A30": "1g.6gb 1g.6gb+me 2g.12gb 2g.12gb+me 4g.24gb",
    "A100 40 GB": "1g.5gb 1g.5gb+me 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
    "A100 and H100 80 GB": "1g.10gb 1g.10gb+me 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
    "H100 NVL": "1g.12gb 1g.12gb+me 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb",
    "H100, H20 and GH200 96 GB": "1g.12gb 1g.12gb+me 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb",
    "H200": "1g.18gb 1g.18gb+me 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb",
    "GH200 144 GB": "1g.18gb 1g.18gb+me 1g.36gb 2g.36gb 3g.72gb 4g.72gb 7g.144gb",
    "B200": "1g.23gb 1g.23gb+me 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb",
    "GB200 186 GB": "1g.23gb 1g.23gb+me 1g.47gb 2g.47gb 3g.93gb 4g.93gb 7g.186gb",
    "GB200 189 GB": "1g.24gb 1g.24gb+me 1g.47gb 2g.47gb 3g.95gb 4g.95gb 7g.189gb",
    "B300": "1g.34gb 1g.34gb+me 1g.67gb 2g.67gb 3g.135gb 4g.135gb 7g.269gb",
    "GB300": "1g.35gb 1g.35gb+me 1g.70gb 2g.70gb 3g.139gb 4g.139gb 7g.278gb",
    "RTX PRO 6000": (
        "1g.24gb 1g.24gb+me 1g.24gb+gfx 1g.24gb+me.all 1g.24gb-me"
        " 2g.48gb 2g.48gb+gfx 2g.48gb+me.all 2g.48gb-me 4g.96gb 4g.96gb+gfx"
    ),
}
MIG_PROFILES = tuple(dict.fromkeys(" ".join(_PROFILES_BY_MODEL.values()).split()))

_ATTRIBUTES = f"device.attributes['{DRIVER_NAME}']"


def built_in_classes() -> list[Json]:
    # A selector that reads a missing attribute stops its pod on every node, so each tests before it reads.
    shared = f"'sharing' in {_ATTRIBUTES}"
    return [
        _device_class(DRIVER_NAME, "gpu", resource=GPU_RESOURCE),
        _device_class(MIG_CLASS, "mig"),
        _device_class(f"vfio.{DRIVER_NAME}", "vfio"),
        _device_class(UNSHARED_CLASS, "gpu", f"!({shared})"),
        *(
            _device_class(name, "gpu", shared, f"{_ATTRIBUTES}.sharing == '{sharing}'")
            for sharing, name in SHARED_CLASSES.items()
        ),
        *map(_profile_class, MIG_PROFILES),
    ]


def _profile_class(profile: str) -> Json:
    plain = profile.replace("+", ".")
    condition = f"{_ATTRIBUTES}.profile == '{profile}'"
    return _device_class(f"profile-{plain}.{MIG_CLASS}", "mig", condition, resource=f"nvidia.com/mig-{plain}")


def _device_class(name: str, device_type: str, *conditions: str, resource: str = "") -> Json:
    ours = f"device.driver == '{DRIVER_NAME}'", f"{_ATTRIBUTES}.type == '{device_type}'"
    spec: Json = {"selectors": [{"cel": {"expression": " && ".join((*ours, *conditions))}}]}
    if resource:
        spec["extendedResourceName"] = resource
    return {
        "apiVersion": f"{DRA_GROUP}/v1",
        "kind": DEVICE_CLASS.name,
        "metadata": {"name": name},
        "spec": spec,
    }
