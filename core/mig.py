"""MIG partitions, as the hardware describes them."""

from dataclasses import dataclass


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
