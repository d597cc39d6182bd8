"""Nodes of H100s, as a driver publishes them: whole, or with every MIG partition that a GPU could have."""

from fractions import Fraction

from core.model.claim_spec import DeviceClass, DeviceRequest, SubRequest
from core.model.resource_slice import Device, Pool, Version

from .builders import DRIVER

_OWN = f"device.attributes['{DRIVER}']"
CLASSES = {
    kind: DeviceClass(kind, (f"device.driver == '{DRIVER}' && {_OWN}.type == '{kind}'",))
    for kind in ("card", "mig")
}
# Multiprocessors, memory slices, the slices at which it may start, and JPEG and optical-flow engines.
_PROFILES = {
    "1g.10gb": (16, 1, range(7), 0),
    "1g.10gb+me": (16, 1, range(7), 1),
    "1g.20gb": (26, 2, (0, 2, 4, 6), 0),
    "2g.20gb": (32, 2, (0, 2, 4), 0),
    "3g.40gb": (60, 4, (0, 4), 0),
    "4g.40gb": (64, 4, (0,), 0),
    "7g.80gb": (132, 8, (0,), 1),
}
_SLICE_BYTES = 10 * 2**30


def whole_gpus(count):
    return Pool(DRIVER, "node", tuple(_device(gpu, f"gpu-{gpu}", 8, type="card") for gpu in range(count)))


def partitionable_gpus(count):
    devices, counters = [], {}
    for gpu in range(count):
        everything = _counters(gpu, 132, range(8), 1)
        counters |= everything
        devices.append(_device(gpu, f"gpu-{gpu}", 8, everything, type="card"))
        for profile, (processors, slices, starts, engines) in _PROFILES.items():
            for start in starts:
                drawn = _counters(gpu, processors, range(start, start + slices), engines)
                name = f"gpu-{gpu}-{profile}-{start}"
                devices.append(_device(gpu, name, slices, drawn, type="mig", profile=profile))
    return Pool(DRIVER, "node", tuple(devices), counters=counters)


def partitions(*profiles, count=1):
    """One request for each."""
    return [
        DeviceRequest(f"r{n}", (SubRequest(f"r{n}", "mig", (f"{_OWN}.profile == '{profile}'",), count),))
        for n, profile in enumerate(profiles)
    ]


def _counters(gpu, processors, span, engines):
    amounts = {"multiprocessors": processors, "memory": len(span) * _SLICE_BYTES, "ofa-engines": engines}
    amounts |= {f"memory-slice-{number}": 1 for number in span}
    return {(f"gpu-{gpu}", name): Fraction(amount) for name, amount in amounts.items()}


def _device(gpu, name, slices, counters=None, **own):
    attributes = {
        "parentUUID": f"GPU-{gpu:032}",
        "index": gpu,
        "numa": gpu // 4,
        "productName": "NVIDIA H100 80GB HBM3",
        "brand": "Nvidia",
        "architecture": "Hopper",
        "cudaComputeCapability": Version("9.0.0"),
        "driverVersion": Version("580.65.6"),
        "cudaDriverVersion": Version("13.0.0"),
        "resource.kubernetes.io/pcieRoot": f"pci0000:{gpu:02x}",
    }
    capacity = {"memory": Fraction(slices * _SLICE_BYTES)}
    return Device(name, attributes | own, capacity, counters=counters or {})
