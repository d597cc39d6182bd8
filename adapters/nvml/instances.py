"""Lists the GPU instances of a card in MIG mode, with the compute instances in each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from adapters.nvml.device import Device, Handle
from adapters.nvml.errors import Absent, Invalid
from core.mig import Partition, Placement, Profile

_TRIES = 3


@dataclass(frozen=True)
class Compute:
    instance_id: int
    id: int
    slices: int
    uuid: str


@dataclass(frozen=True)
class Instance:
    handle: Handle
    id: int
    placement: Placement
    computes: tuple[Compute, ...]

    @property
    def partition(self) -> Partition:
        sizes = tuple(sorted(compute.slices for compute in self.computes))
        if sizes == (self.placement.profile.compute_slices,):
            return Partition(self.placement, self.id, self.computes[0].id, self.computes[0].uuid, sizes)
        return Partition(self.placement, self.id, compute_sizes=sizes)


def read_instances(device: Device, profiles: Sequence[Profile]) -> list[Instance]:
    """By first slice. If one is destroyed meanwhile its handle goes bad, and the list is begun again."""
    for _ in range(_TRIES - 1):
        with suppress(Absent, Invalid):
            return _read(device, profiles)
    return _read(device, profiles)


def _read(device: Device, profiles: Sequence[Profile]) -> list[Instance]:
    found = [
        (profile, handle)
        for profile in profiles
        for handle in device.call("nvmlDeviceGetGpuInstances", profile.id)
    ]
    computes = list(_computes(device)) if found else []
    instances = []
    for profile, handle in found:
        info = device.call_on(handle, "nvmlGpuInstanceGetInfo")
        own = tuple(compute for compute in computes if compute.instance_id == info["id"])
        instances.append(Instance(handle, info["id"], Placement(profile, info["placement"]["start"]), own))
    return sorted(instances, key=lambda instance: instance.placement.start)


def _computes(device: Device) -> Iterator[Compute]:
    """Only a MIG device's handle tells its UUID. A compute instance's own facts give the card's."""
    for slot in range(device.call("nvmlDeviceGetMaxMigDeviceCount")):
        try:
            handle = device.call("nvmlDeviceGetMigDeviceHandleByIndex", slot)
        except (Absent, Invalid):
            continue
        yield Compute(
            instance_id=device.call_on(handle, "nvmlDeviceGetGpuInstanceId"),
            id=device.call_on(handle, "nvmlDeviceGetComputeInstanceId"),
            slices=device.call_on(handle, "nvmlDeviceGetAttributes")["computeInstanceSliceCount"],
            uuid=device.call_on(handle, "nvmlDeviceGetUUID"),
        )
