"""Explains a pod that would fit on a node, but that the scheduler has not placed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from core.errors import Code, Problem
from core.model import releases
from core.model.releases import KnownSchedulerBug, Release
from core.scheduling.filter.extended_resources import ExtendedResourceClasses
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, affinity_rejection, taint_rejection
from core.scheduling.filter.resource_reasons import SWITCH_ON
from core.text import release_name

_NO_DEVICES = "cannot allocate all claims"
_READ_THE_SCHEDULER = (
    "Read the scheduler's message about CPU, memory, volumes and other pods; "
    "if there is none, check that the scheduler runs"
)
_NOT_FOR_GPUS = Problem(
    Code.NOT_SCHEDULED, "It is not blocked by devices, node labels or taints", _READ_THE_SCHEDULER
)
_PERHAPS_A_RULE = Problem(
    Code.NOT_SCHEDULED, "Nothing that was checked blocks it, but a DeviceTaintRule may", _READ_THE_SCHEDULER
)
_OUTDATED = Problem(
    Code.ALLOCATION_OUTDATED,
    "The API server does not let the scheduler change its claim's allocation, as when that is from before "
    "an upgrade of Kubernetes and has no allocationTimestamp",
    "For an immediate claim, check that `gpudra controller` runs; any other recovers when its last pod ends",
)
_UNEXPLAINED = Problem(
    Code.NOT_SCHEDULED,
    f"When it last tried, the scheduler said that it {_NO_DEVICES} where they fit now",
    "Wait for it to try again; if this lasts, read its log",
)


@dataclass(frozen=True)
class SchedulerEvidence:
    """The facts against which to check the scheduler's message, which counts the nodes for each reason."""

    release: Release = ()
    short_of_devices: int = 0
    """The scheduler could rightly reject at most this many nodes for lack of devices."""
    short_of_resource: Mapping[str, int] = field(default_factory=dict)
    """For each extended resource that has a class, this many nodes do not leave it to DRA."""
    refusing: tuple[KnownSchedulerBug, ...] = ()
    """These bugs, of any release, could make the scheduler reject this pod where it fits."""
    crashing: tuple[KnownSchedulerBug, ...] = ()
    """These bugs, of any release, could crash the scheduler on this pod."""


def gather_evidence(
    requirements: PodRequirements,
    fit: Sequence[NodeInfo],
    unfit: Sequence[NodeInfo],
    classes: ExtendedResourceClasses,
    release: Release,
) -> SchedulerEvidence:
    node_infos = *fit, *unfit
    return SchedulerEvidence(
        release=release,
        short_of_devices=sum(
            not (affinity_rejection(requirements, node_info) or taint_rejection(requirements, node_info))
            for node_info in unfit
        ),
        short_of_resource={
            resource: sum(not classes.left_to_dra(resource, node_info) for node_info in node_infos)
            for resource, _ in requirements.resources
            if classes.class_of(resource)
        },
        refusing=tuple(_refusing(requirements, fit)),
        crashing=tuple(_crashing(requirements, node_infos)),
    )


def why_not_scheduled(evidence: SchedulerEvidence, message: str, rules_checked: bool) -> Problem:
    """Return the likeliest reason, given the message of the pod's PodScheduled condition."""
    if re.search("status.allocation: .* immutable", message):
        return _OUTDATED
    for resource, nodes in evidence.short_of_resource.items():
        if _count(f"Insufficient {resource}", message) > nodes:
            cause = f"A DeviceClass stands for {resource}, but the scheduler looks only for a device plugin's"
            return Problem(Code.RESOURCE_NOT_SERVED, cause, SWITCH_ON)
    if not rules_checked:
        return _PERHAPS_A_RULE
    # Nodes on which we find no devices either are no sign of a bug: the rest may be short of CPU.
    if _count(_NO_DEVICES, message) > evidence.short_of_devices:
        symptom = f"says that it {_NO_DEVICES} where they fit"
        return _blame(symptom, evidence.refusing, evidence.release) or _UNEXPLAINED
    crashes = () if message else evidence.crashing
    return _blame("has reported nothing about it", crashes, evidence.release) or _NOT_FOR_GPUS


def blames_other_pods(message: str) -> bool:
    """Return whether the scheduler's message names something that can block a pod whatever its own spec."""
    return "Too many pods" in message or "existing pods anti-affinity" in message


def _count(reason: str, message: str) -> int:
    found = re.search(rf"\b([0-9]{{1,9}}) {re.escape(reason)}(?:[,.](?:\s|$)|$)", message)
    return int(found[1]) if found else 0


def _blame(symptom: str, faults: Sequence[KnownSchedulerBug], release: Release) -> Problem | None:
    """Return a problem that names those of the bugs that this release has, if it has any."""
    if not (fixes := {fault.what: fix for fault in faults if (fix := fault.fixed_in(release))}):
        return None
    bugs = "; and it ".join(fixes)
    cause = f"The scheduler {symptom}. The scheduler of Kubernetes {release_name(release)} {bugs}"
    remedy = f"If this lasts, upgrade the control plane to {release_name(max(fixes.values()))} or newer"
    return Problem(Code.SCHEDULER_FAULT, cause, remedy)


def _refusing(requirements: PodRequirements, node_infos: Sequence[NodeInfo]) -> Iterator[KnownSchedulerBug]:
    pools = [pool for node_info in node_infos for pool in node_info.pools]
    asks_for_capacity = any(subrequest.capacity for subrequest in requirements.subrequests)
    if asks_for_capacity or any(it.shareable for pool in pools for it in pool.devices):
        yield releases.WRONG_DEVICE_CHECKED
    if any(pool.counters for pool in pools):
        yield releases.COUNTERS_STAY_CHARGED
    if any((subrequest.count or 0) > 16 for subrequest in requirements.subrequests):
        yield releases.SIXTEEN_DEVICES_AT_MOST


def _crashing(requirements: PodRequirements, node_infos: Sequence[NodeInfo]) -> Iterator[KnownSchedulerBug]:
    asks_for_all = any(subrequest.count is None for subrequest in requirements.subrequests)
    if asks_for_all and any(it.counters for node_info in node_infos for it in node_info.pools):
        yield releases.CRASH_ON_ALL
    if any(node_info.rules for node_info in node_infos):
        yield releases.CRASH_ON_TAINT_RULES
