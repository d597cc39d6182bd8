"""What a cluster lets a node's ResourceSlices express."""

from dataclasses import dataclass

from core.devices import Feature
from core.releases import CRASH_ON_ALL, NEWEST, Release

ALWAYS_FIT_ONE_SLICE = 64
"""From 1.35 this is the limit for a slice in which any device has taints or counters."""


@dataclass(frozen=True)
class SliceSupport:
    features: frozenset[Feature]
    """The API server keeps the fields of these."""
    release: Release = NEWEST
    """The API server's release stands for the scheduler's, which cannot be asked."""

    @property
    def counters_safe_in(self) -> Release | None:
        """Return the release to upgrade to, if any claim could crash this one's scheduler with counters."""
        return CRASH_ON_ALL.mended_in(self.release) if CRASH_ON_ALL.needs in self.features else None

    @property
    def usable(self) -> frozenset[Feature]:
        return self.features - {Feature.PARTITIONABLE_DEVICES} if self.counters_safe_in else self.features
