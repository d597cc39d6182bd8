"""What a claim's status says of each device that has been prepared for it."""

from dataclasses import dataclass, field

from core.cards import TimeSlice
from core.config import Sharing
from core.problems import Problem
from core.records import Limits


@dataclass(frozen=True)
class DeviceStatus:
    """A card that cannot be asked leaves some fields None. The status then keeps what it said of those."""

    device: str
    """The name of the card or partition, also for a replica of it."""
    card_uuid: str
    is_partition: bool = False
    partition_uuid: str | None = None
    product_name: str | None = None
    profile: str | None = None
    memory_bytes: int | None = None
    sharing: Sharing | None = None
    mps_limits: Limits = field(default_factory=Limits)
    has_time_slice: bool = False
    """Whether the claim's config asks for time-slicing."""
    time_slice: TimeSlice | None = None
    fault: Problem | None = None
    unmet: Problem | None = None
    """Why a device that works is not set up as the claim asks."""
