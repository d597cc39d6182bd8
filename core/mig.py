"""MIG partitions, as the hardware describes them."""

from dataclasses import dataclass

from core.problems import Code, Refusal, Unreachable


@dataclass(frozen=True)
class Profile:
    """One size of partition that a card offers."""

    name: str
    """As nvidia-smi spells it, such as 1g.10gb+me."""
    id: int
    compute_slices: int
    memory_slices: int
    starts: tuple[int, ...]
    """The memory slices at which one may begin."""
    most: int
    """How many one card can have at once."""
    memory_bytes: int
    multiprocessors: int
    copy_engines: int = 0
    decoders: int = 0
    encoders: int = 0
    jpeg_engines: int = 0
    ofa_engines: int = 0


@dataclass(frozen=True)
class Placement:
    profile: Profile
    start: int

    def __str__(self) -> str:
        return f"{self.profile.name} at slice {self.start}"

    @property
    def span(self) -> range:
        return range(self.start, self.start + self.profile.memory_slices)

    def is_same(self, other: "Placement") -> bool:
        """Unlike `==`, this outlasts a driver upgrade, which can shift a profile's figures."""
        return (self.profile.name, self.start) == (other.profile.name, other.start)

    def overlaps(self, other: "Placement") -> bool:
        return self.start < other.span.stop and other.start < self.span.stop


@dataclass(frozen=True)
class Partition:
    """A GPU instance that exists."""

    placement: Placement
    instance_id: int
    compute_id: int | None = None
    uuid: str | None = None
    """None, like `compute_id`, unless exactly one compute instance fills it. Only then can it be used."""
    compute_sizes: tuple[int, ...] = ()
    """The slices of each of its compute instances, smallest first."""

    @property
    def why_unusable(self) -> str | None:
        """Return the words that follow its name, such as "has no compute instance"."""
        sizes, whole = self.compute_sizes, self.placement.profile.compute_slices
        if self.uuid:
            return None
        if len(sizes) > 1:
            return f"is divided into {len(sizes)} compute instances"
        if sizes:
            return f"has one compute instance, of only {sizes[0]} of its {whole} slices"
        return "has no compute instance"


class MigModeStuck(Refusal):
    def __init__(self, index: int, enabled: bool, *, in_use: bool) -> None:
        why = "while it is in use" if in_use else "without a reset"
        by_hand = f"Drain it, run `nvidia-smi -i {index} -mig {enabled:d}`, and reset it or reboot"
        super().__init__(
            Code.MIG_MODE_STUCK,
            f"GPU {index} cannot switch MIG {'on' if enabled else 'off'} {why}",
            "End its processes, destroy its partitions and stop any monitor that holds it"
            if in_use
            else by_hand,
        )


class PartitionFailed(Unreachable):
    def __init__(self, placement: Placement, reason: str) -> None:
        super().__init__(
            Code.PARTITION_FAILED,
            f"The partition {placement} could not be made: {reason}",
            "Look at the card's partitions with `nvidia-smi mig -lgi` on its node",
        )


class PartitionInUse(Unreachable):
    def __init__(self, index: int, placement: Placement) -> None:
        super().__init__(
            Code.PARTITION_IN_USE,
            f"The partition {placement} of GPU {index} is in use, and cannot be destroyed",
            "End the process that holds it, which may be a monitor such as DCGM",
        )
