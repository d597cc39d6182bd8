"""What to say when a pod would fit on a node, and the scheduler has not put it there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from core.errors import Code, Problem
from core.model import releases
from core.model.releases import Release, SchedulerFault
from core.scheduling.filter.extended_resources import ResourceClasses
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, not_chosen, repelled
from core.scheduling.filter.resource_reasons import SWITCH_ON
from core.text import release_name

_NO_DEVICES = "cannot allocate all claims"
_READ_THE_SCHEDULER = (
    "Read what the scheduler says of CPU, memory, volumes and other pods; if nothing, check that it runs"
)
_NOT_FOR_GPUS = Problem(
    Code.NOT_SCHEDULED, "Devices, node labels and taints are not what holds it up", _READ_THE_SCHEDULER
)
_PERHAPS_A_RULE = Problem(
    Code.NOT_SCHEDULED, "Nothing that was checked holds it up, but a DeviceTaintRule may", _READ_THE_SCHEDULER
)
_OUTDATED = Problem(
    Code.ALLOCATION_OUTDATED,
    "The API server does not let the scheduler change its claim's allocation, as when that is from before "
    "an upgrade of Kubernetes and has no allocationTimestamp",
    "For an immediate claim, check that `gpudra controller` runs; any other fixes when its last pod ends",
)
_UNEXPLAINED = Problem(
    Code.NOT_SCHEDULED,
    f"When it last tried, the scheduler said that it {_NO_DEVICES} where they fit now",
    "Wait for it to try again; if this lasts, read its log",
)


@dataclass(frozen=True)
class SchedulerEvidence:
    """What it takes to weigh the scheduler's own account, which counts the nodes for each reason."""

    release: Release = ()
    short_of_devices: int = 0
    """The most nodes that the scheduler could rightly turn down for want of devices."""
    short_of_resource: Mapping[str, int] = field(default_factory=dict)
    """The same for each extended resource that has a class: the nodes that do not leave it to DRA."""
    refusing: tuple[SchedulerFault, ...] = ()
    """The faults of any release that could turn this pod down where it fits."""
    crashing: tuple[SchedulerFault, ...] = ()


def gather(
    requirements: PodRequirements,
    fit: Sequence[NodeInfo],
    unfit: Sequence[NodeInfo],
    classes: ResourceClasses,
    release: Release,
) -> SchedulerEvidence:
    node_infos = *fit, *unfit
    return SchedulerEvidence(
        release,
        sum(
            not (not_chosen(requirements, node_info) or repelled(requirements, node_info))
            for node_info in unfit
        ),
        {
            resource: sum(not classes.left_to_dra(resource, node_info) for node_info in node_infos)
            for resource, _ in requirements.resources
            if classes.class_of(resource)
        },
        tuple(_refusing(requirements, fit)),
        tuple(_crashing(requirements, node_infos)),
    )


def despite_room(evidence: SchedulerEvidence, said: str, rules_checked: bool) -> Problem:
    """`said` is the message of the pod's PodScheduled condition."""
    if re.search("status.allocation: .* immutable", said):
        return _OUTDATED
    for resource, nodes in evidence.short_of_resource.items():
        if _count(f"Insufficient {resource}", said) > nodes:
            cause = f"A DeviceClass stands for {resource}, but the scheduler looks only for a device plugin's"
            return Problem(Code.RESOURCE_NOT_SERVED, cause, SWITCH_ON)
    if not rules_checked:
        return _PERHAPS_A_RULE
    # Nodes that lack devices by our reckoning too are no sign of a fault: the rest may be short of CPU.
    if _count(_NO_DEVICES, said) > evidence.short_of_devices:
        sign = f"says that it {_NO_DEVICES} where they fit"
        return _blame(sign, evidence.refusing, evidence.release) or _UNEXPLAINED
    crashes = () if said else evidence.crashing
    return _blame("has said nothing of it", crashes, evidence.release) or _NOT_FOR_GPUS


def _count(reason: str, said: str) -> int:
    found = re.search(rf"\b([0-9]{{1,9}}) {re.escape(reason)}(?:[,.](?:\s|$)|$)", said)
    return int(found[1]) if found else 0


def _blame(sign: str, faults: Sequence[SchedulerFault], release: Release) -> Problem | None:
    if not (fixes := {fault.what: fix for fault in faults if (fix := fault.mended_in(release))}):
        return None
    cause = f"The scheduler {sign}. That of Kubernetes {release_name(release)} {'; and it '.join(fixes)}"
    remedy = f"If this lasts, upgrade the control plane to {release_name(max(fixes.values()))} or newer"
    return Problem(Code.SCHEDULER_FAULT, cause, remedy)


def _refusing(requirements: PodRequirements, node_infos: Sequence[NodeInfo]) -> Iterator[SchedulerFault]:
    pools = [pool for node_info in node_infos for pool in node_info.pools]
    if any(subrequest.capacity for subrequest in requirements.asks) or any(
        it.shareable for pool in pools for it in pool.devices
    ):
        yield releases.WRONG_DEVICE_CHECKED
    if any(pool.counters for pool in pools):
        yield releases.COUNTERS_STAY_CHARGED
    if any((subrequest.count or 0) > 16 for subrequest in requirements.asks):
        yield releases.SIXTEEN_DEVICES_AT_MOST


def _crashing(requirements: PodRequirements, node_infos: Sequence[NodeInfo]) -> Iterator[SchedulerFault]:
    if any(subrequest.count is None for subrequest in requirements.asks) and any(
        it.counters for node_info in node_infos for it in node_info.pools
    ):
        yield releases.CRASH_ON_ALL
    if any(node_info.rules for node_info in node_infos):
        yield releases.CRASH_ON_TAINT_RULES
