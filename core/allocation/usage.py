"""What the allocated claims of a cluster take."""

from collections.abc import Iterable, Sequence

from core.claims import AllocatedDevice
from core.devices import DeviceId

Use = tuple[str, AllocatedDevice]
"""A claim, and one result of its allocation."""


class Usage:
    """Indexed by device, so that no call costs more in a larger cluster. Admin access takes nothing."""

    def __init__(self) -> None:
        self._by_claim: dict[str, set[DeviceId]] = {}
        self._by_device: dict[DeviceId, tuple[Use, ...]] = {}

    def add(self, claim: str, devices: Iterable[AllocatedDevice]) -> None:
        """Replaces whatever the claim had before."""
        self.remove(claim)
        for device in devices:
            if not device.admin_access:
                self._by_claim.setdefault(claim, set()).add(device.id)
                self._by_device[device.id] = (*self.uses(device.id), (claim, device))

    def remove(self, claim: str) -> None:
        for device_id in self._by_claim.pop(claim, ()):
            if others := tuple(use for use in self._by_device.pop(device_id) if use[0] != claim):
                self._by_device[device_id] = others

    def holders(self, device_id: DeviceId) -> tuple[str, ...]:
        """Each claim once, the first to be added first."""
        return tuple(dict.fromkeys(claim for claim, _ in self.uses(device_id)))

    def results(self, claim: str) -> list[AllocatedDevice]:
        ids = sorted(self._by_claim.get(claim, ()))
        return [result for each in ids for holder, result in self.uses(each) if holder == claim]

    def uses(self, device_id: DeviceId) -> Sequence[Use]:
        return self._by_device.get(device_id, ())

    def among(self, ids: Sequence[DeviceId]) -> dict[int, Sequence[Use]]:
        """The uses of those devices that have any, by their place in `ids`."""
        known = self._by_device
        return {number: known[device_id] for number, device_id in enumerate(ids) if device_id in known}
