"""Why a device is unavailable, and what that reason means to the scheduler, its holders and an operator.

| The reason                                           | `schedulable` | `healthy` | `needs_attention` |
|------------------------------------------------------|---------------|-----------|-------------------|
| None                                                 | yes           | yes       | no                |
| A cordon, or a wait for holders to end               | no            | yes       | no                |
| Another precaution: flapping, a pause of the driver  | no            | yes       | yes               |
| Any other                                            | no            | no        | yes               |

`device_availability` and `availability_by_name` judge only the hardware and its driver. What the config or
the host keeps from new pods does not harm a running one, so only `card_availability` counts that too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from core.devices import card_name_of
from core.node.inventory import Inventory, NodeDevice
from core.problems import PRECAUTIONS, Code, GpudraError, Problem

_REQUESTED = frozenset({Code.GPU_CORDONED, Code.GPU_AWAITS_HOLDERS})
"""These follow from what an operator has asked for."""


@dataclass(frozen=True)
class Availability:
    """Whether a device can be used, as each reader needs to know it."""

    reason: Problem | None = None
    """Why new pods cannot have the device."""

    @property
    def schedulable(self) -> bool:
        """Return whether the device may be offered to new pods."""
        return self.reason is None

    @property
    def healthy(self) -> bool:
        """Return whether the device works for its holders. Events, claims and the health stream say this."""
        return self.reason is None or self.reason.code in PRECAUTIONS

    @property
    def fault(self) -> Problem | None:
        """Return why the device is not healthy."""
        return None if self.healthy else self.reason

    @property
    def needs_attention(self) -> bool:
        """Return whether the device is out of service unasked. `gpudra_gpu_healthy` is then 0."""
        return self.reason is not None and self.reason.code not in _REQUESTED


def device_availability(device: NodeDevice, inventory: Inventory) -> Availability:
    """Judge a card or a partition, which may be known only from before it stopped answering."""
    if inventory.driver is None:
        return Availability(inventory.problems[0])
    if withdrawal := inventory.withdrawal_of(device):
        return Availability(withdrawal.problem)
    faulty = dict(inventory.faulty).get(card_name_of(device.name))
    return Availability(faulty.problem if faulty else None)


def availability_by_name(name: str, inventory: Inventory) -> Availability:
    """Judge the device that a claim names. If it cannot be found, that is the reason."""
    try:
        return device_availability(inventory.find(name), inventory)
    except GpudraError as error:
        return Availability(error.problem)


def card_availability(uuid: str, inventory: Inventory, withheld: Sequence[Problem | None]) -> Availability:
    """Judge a card as a whole. `withheld` says for each of its devices why it is not on offer, or None."""
    for withdrawal in inventory.withdrawals:
        if withdrawal.uuid == uuid and withdrawal.slices is None:
            return Availability(withdrawal.problem)
    return Availability(withheld[0] if withheld and all(withheld) else None)
