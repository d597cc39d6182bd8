"""What the allocated claims of a cluster take."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from core.claims import AllocatedDevice
from core.devices import DeviceId

Use = tuple[str, AllocatedDevice]
"""A claim, and one result of its allocation."""


class Usage:
    """Indexed by device, so that no call costs more in a larger cluster. Admin access takes nothing."""

    def __init__(self) -> None:
        self._by_device: dict[DeviceId, tuple[Use, ...]] = {}
        self._given: dict[str, list[AllocatedDevice]] = {}
        self._added: dict[tuple[str, str], list[AllocatedDevice]] = {}
        self.tallies = WeakKeyDictionary[Any, Any]()
        """By catalog, what `Occupancy` last worked out."""

    def add(self, claim: str, devices: Iterable[AllocatedDevice]) -> None:
        """Replaces whatever the claim had before."""
        given = [device for device in devices if not device.admin_access]
        if given == self._given.get(claim, []):
            return
        self.remove(claim)
        for device in given:
            self._given[claim] = given
            self._by_device[device.id] = (*self.uses(device.id), (claim, device))
            self.added_to(device.driver, device.pool).append(device)

    def remove(self, claim: str) -> None:
        for device_id in {device.id for device in self._given.pop(claim, ())}:
            self._added.pop(device_id[:2], None)
            if others := tuple(use for use in self._by_device.pop(device_id) if use[0] != claim):
                self._by_device[device_id] = others

    def added_to(self, driver: str, pool: str) -> list[AllocatedDevice]:
        """Return the pool's latest results. The list only grows, and a removal begins a new one."""
        return self._added.setdefault((driver, pool), [])

    def holders(self, device_id: DeviceId) -> tuple[str, ...]:
        """Each claim once, the first to be added first."""
        return tuple(dict.fromkeys(claim for claim, _ in self.uses(device_id)))

    def results(self, claim: str) -> list[AllocatedDevice]:
        ids = sorted({device.id for device in self._given.get(claim, ())})
        return [result for each in ids for holder, result in self.uses(each) if holder == claim]

    def uses(self, device_id: DeviceId) -> Sequence[Use]:
        return self._by_device.get(device_id, ())

    def among(self, ids: Sequence[DeviceId]) -> dict[int, Sequence[Use]]:
        """The uses of those devices that have any, by their place in `ids`."""
        known = self._by_device
        return {number: known[device_id] for number, device_id in enumerate(ids) if device_id in known}
