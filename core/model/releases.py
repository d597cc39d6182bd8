"""Describes Kubernetes releases: the DRA features that each has on by default, and its scheduler's bugs."""

import re
from dataclasses import dataclass

from core.model.resource_slice import Feature

Release = tuple[int, ...]
"""A release is a version's numbers, such as (1, 34, 1). It is empty if the version is not known."""

NEWEST: Release = (1, 37, 0)
FIRST_WITH_DRA: Release = (1, 32)
"""Earlier releases have DRA only in API versions that gpudra does not support."""

SAFE_DEVICES_PER_SLICE = 64
"""Any ResourceSlice can hold this many devices. From 1.35, one with taints or counters holds no more."""


def release(version: str) -> Release:
    """Return (1, 34, 1) for v1.34.1-gke.100, and nothing for text that has no such numbers."""
    match = re.match(r"v?([0-9]{1,6})\.([0-9]{1,6})(?:\.([0-9]{1,6}))?", version)
    return tuple(int(number or 0) for number in match.groups()) if match else ()


@dataclass(frozen=True)
class FeatureGate:
    name: str
    since: Release
    """This release introduced the gate."""
    on_from: Release
    """This is the first release that has it on by default."""


GATES = {
    Feature.CONSUMABLE_CAPACITY: FeatureGate("DRAConsumableCapacity", (1, 34), (1, 36)),
    Feature.PARTITIONABLE_DEVICES: FeatureGate("DRAPartitionableDevices", (1, 33), (1, 36)),
    Feature.DEVICE_TAINTS: FeatureGate("DRADeviceTaints", (1, 33), (1, 36)),
    Feature.ADMIN_ACCESS: FeatureGate("DRAAdminAccess", (1, 32), (1, 34)),
    Feature.PRIORITIZED_LISTS: FeatureGate("DRAPrioritizedList", (1, 33), (1, 34)),
    Feature.EXTENDED_RESOURCES: FeatureGate("DRAExtendedResource", (1, 34), (1, 36)),
    Feature.TAINT_RULES: FeatureGate("DRADeviceTaintRules", (1, 35), (1, 37)),
}


def default_features(of: Release) -> frozenset[Feature]:
    return frozenset(feature for feature, gate in GATES.items() if of >= gate.on_from)


@dataclass(frozen=True)
class KnownSchedulerBug:
    """A scheduler fault is a known bug of kube-scheduler's DRA plugin."""

    what: str
    """These words follow "The scheduler"."""
    needs: Feature | None
    """The fault shows only where this is on."""
    affects: tuple[tuple[Release, Release], ...]
    """Each pair is the first release that has the fault, and the first after it that does not."""

    def fixed_in(self, version: Release) -> Release | None:
        """Return the next release without the fault, or None if this one does not have it."""
        return next((fixed for first, fixed in self.affects if first <= version < fixed), None)


WRONG_DEVICE_CHECKED = KnownSchedulerBug(
    "checks a request against the capacity of the wrong device, and can crash (kubernetes#133705)",
    Feature.CONSUMABLE_CAPACITY,
    (((1, 34), (1, 35, 0)),),
)
DEVICE_GIVEN_TWICE = KnownSchedulerBug(
    "can give one device to two claims when pods come fast (kubernetes#136269)",
    None,
    (((1, 32), (1, 32, 12)), ((1, 33), (1, 33, 8)), ((1, 34), (1, 34, 4)), ((1, 35), (1, 35, 1))),
)
CRASH_ON_ALL = KnownSchedulerBug(
    "crashes on a claim for all devices, where some of them draw on counters (kubernetes#138988)",
    Feature.PARTITIONABLE_DEVICES,
    (((1, 35), (1, 35, 6)), ((1, 36), (1, 36, 2))),
)
# 1.33 adds the counters up afresh for each device, and so has nothing to leak.
COUNTERS_STAY_CHARGED = KnownSchedulerBug(
    "keeps charging the counters of a device that it tried and rejected, and so refuses claims that fit "
    "(kubernetes#140431)",
    Feature.PARTITIONABLE_DEVICES,
    (((1, 34), (1, 36, 3)),),
)
CRASH_ON_TAINT_RULES = KnownSchedulerBug(
    "misses changes to DeviceTaintRules, and crashes if a slice changes while one exists (kubernetes#139681)",
    Feature.TAINT_RULES,
    (((1, 36), (1, 36, 3)),),
)
TOLERATIONS_DROPPED = KnownSchedulerBug(
    "leaves a claim's tolerations out of its allocation, so a pod that tolerates NoExecute is evicted anyway",
    Feature.DEVICE_TAINTS,
    (((1, 33), (1, 35, 0)),),
)
DISTINCT_IGNORED = KnownSchedulerBug(
    "takes any two devices for distinct, whatever the values of a claim's distinctAttribute",
    Feature.CONSUMABLE_CAPACITY,
    (((1, 34), (1, 35, 0)),),
)
DISTINCT_FORGETS = KnownSchedulerBug(
    "checks distinctAttribute against only the last device of each request (kubernetes#140600)",
    Feature.CONSUMABLE_CAPACITY,
    (((1, 35), (1, 37, 0)),),
)
EMPTY_RESOURCE_HIDES_DRA = KnownSchedulerBug(
    "does not serve an extended resource through DRA on a node that has 0 of it (kubernetes#133784)",
    Feature.EXTENDED_RESOURCES,
    (((1, 34), (1, 35, 0)),),
)
SIXTEEN_DEVICES_AT_MOST = KnownSchedulerBug(
    "refuses a request for more than 16 devices (kubernetes#131662)",
    None,
    (((1, 33), (1, 33, 1)),),
)
SCHEDULER_FAULTS = (
    WRONG_DEVICE_CHECKED,
    DEVICE_GIVEN_TWICE,
    CRASH_ON_ALL,
    COUNTERS_STAY_CHARGED,
    CRASH_ON_TAINT_RULES,
    TOLERATIONS_DROPPED,
    DISTINCT_IGNORED,
    DISTINCT_FORGETS,
    EMPTY_RESOURCE_HIDES_DRA,
    SIXTEEN_DEVICES_AT_MOST,
)


@dataclass(frozen=True)
class SliceSupport:
    """This is what a cluster lets a node's ResourceSlices express."""

    features: frozenset[Feature]
    """The API server keeps the fields of these features."""
    release: Release = NEWEST
    """The API server's release stands for the scheduler's, which cannot be asked."""

    @property
    def counters_safe_in(self) -> Release | None:
        """Return the release to upgrade to, if any claim could crash this one's scheduler with counters."""
        return CRASH_ON_ALL.fixed_in(self.release) if CRASH_ON_ALL.needs in self.features else None

    @property
    def usable(self) -> frozenset[Feature]:
        """Return the features, without partitionable devices if counters could crash the scheduler."""
        return self.features - {Feature.PARTITIONABLE_DEVICES} if self.counters_safe_in else self.features
