"""Switches MIG mode, and makes and destroys partitions. Each operation first looks at what is there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from adapters.nvml.device import Device, Handle
from adapters.nvml.errors import IN_USE, Absent, Interrupted, InUse, Invalid, NoRoom
from adapters.nvml.instances import Instance, read_instances
from adapters.nvml.mig_profiles import read_profiles
from core.cards import Card
from core.mig import MigModeStuck, Partition, PartitionInUse, Placement, Profile
from core.problems import GpuCallFailed, NotSupported

_COMPUTE_PROFILE_INDEXES = range(9)
_SHARED_ENGINES = 0


def mig_enabled(device: Device) -> bool:
    with suppress(NotSupported):
        current, _pending = device.call("nvmlDeviceGetMigMode")
        return bool(current)
    return False


class Partitioner:
    """Remembers each card's profiles, which last as long as its MIG mode."""

    def __init__(self) -> None:
        self._profiles: dict[tuple[str, bool], tuple[Profile, ...]] = {}

    def forget(self) -> None:
        self._profiles.clear()

    def describe(self, device: Device, card: Card) -> Card:
        try:
            card = replace(card, mig_profiles=self._profiles_of(device, card.uuid, card.mig_enabled))
            instances = read_instances(device, card.mig_profiles) if card.mig_enabled else []
        except Interrupted:
            raise
        except (NotSupported, GpuCallFailed) as error:
            return replace(card, mig_fault=error.problem.cause if card.mig_enabled else None)
        return replace(card, partitions=tuple(instance.partition for instance in instances))

    def partitions(self, device: Device, uuid: str) -> tuple[Partition, ...]:
        return tuple(instance.partition for instance in self._instances(device, uuid))

    def set_mode(self, device: Device, uuid: str, enabled: bool) -> None:
        if mig_enabled(device) == enabled:
            return
        # Whether a driver would refuse to take partitions away is not left to chance.
        in_use = bool(self._instances(device, uuid)) or _ask_to_switch(device, enabled) == IN_USE
        current, pending = device.call("nvmlDeviceGetMigMode")
        if current != enabled:
            if pending != current:
                _ask_to_switch(device, not enabled)
            raise MigModeStuck(device.index, enabled, in_use=in_use)

    def create(self, device: Device, uuid: str, placement: Placement) -> Partition:
        instance = self._at(device, uuid, placement)
        if not instance or not instance.computes:
            handle = instance.handle if instance else self._create_instance(device, uuid, placement)
            _fill(device, handle, placement.profile.compute_slices)
            instance = self._at(device, uuid, placement)
        if not instance or not instance.computes:
            raise GpuCallFailed(f"GPU {device.index} made it, but does not list it")
        if not instance.partition.uuid:
            raise GpuCallFailed("It is there already, divided into smaller compute instances")
        return instance.partition

    def destroy(self, device: Device, uuid: str, placement: Placement) -> None:
        if not (instance := self._at(device, uuid, placement)):
            return
        try:
            for compute in instance.computes:
                with suppress(Absent):
                    handle = device.call_on(
                        instance.handle, "nvmlGpuInstanceGetComputeInstanceById", compute.id
                    )
                    device.call_on(handle, "nvmlComputeInstanceDestroy")
            device.call_on(instance.handle, "nvmlGpuInstanceDestroy")
        except InUse as error:
            raise PartitionInUse(device.index, placement) from error

    def _create_instance(self, device: Device, uuid: str, placement: Placement) -> Handle:
        """An ID means another profile on another model, so the card's own is found by name."""
        offered = self._profiles_of(device, uuid, mig_enabled(device))
        if not (profile := next((p for p in offered if p.name == placement.profile.name), None)):
            raise NotSupported(f"GPU {device.index} has no such profile")
        slices = {"start": placement.start, "size": profile.memory_slices}
        handle: Handle = device.call("nvmlDeviceCreateGpuInstanceWithPlacement", profile.id, slices)
        return handle

    def _at(self, device: Device, uuid: str, placement: Placement) -> Instance | None:
        return next(
            (found for found in self._instances(device, uuid) if found.placement.is_same(placement)), None
        )

    def _instances(self, device: Device, uuid: str) -> list[Instance]:
        return read_instances(device, self._profiles_of(device, uuid, True)) if mig_enabled(device) else []

    def _profiles_of(self, device: Device, uuid: str, enabled: bool) -> tuple[Profile, ...]:
        if not (profiles := self._profiles.get((uuid, enabled))):
            profiles = self._profiles[uuid, enabled] = read_profiles(device)
        return profiles


def _ask_to_switch(device: Device, enabled: bool) -> int:
    """The status of the activation, which can fail although the call succeeds."""
    try:
        return int(device.call("nvmlDeviceSetMigMode", int(enabled)))
    except InUse:
        return IN_USE


def _fill(device: Device, instance: Handle, slices: int) -> None:
    """Several compute profiles can be of one size, and a card may list one that it cannot make."""
    candidates = [info for info in _compute_profiles(device, instance) if info["sliceCount"] == slices]
    refusal: Exception = NotSupported(f"GPU {device.index} lists no compute profile of {slices} slices")
    for info in sorted(candidates, key=lambda info: -info["multiprocessorCount"]):
        try:
            device.call_on(instance, "nvmlGpuInstanceCreateComputeInstance", info["id"])
            return
        except (NotSupported, Invalid, NoRoom) as error:
            refusal = error
    raise refusal


def _compute_profiles(device: Device, instance: Handle) -> Iterator[dict[str, int]]:
    for index in _COMPUTE_PROFILE_INDEXES:
        with suppress(NotSupported, Invalid):
            yield device.call_on(
                instance, "nvmlGpuInstanceGetComputeInstanceProfileInfo", index, _SHARED_ENGINES, 1
            )
