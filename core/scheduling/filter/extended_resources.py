"""Builds the claim that the scheduler makes for a pod's limits, when DRA serves its extended resources."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from core.model.claim_spec import LIMITS_CLAIM, ClaimSpec, DeviceClass, DeviceRequest, SubRequest
from core.model.releases import Release
from core.scheduling.filter.requirements import ContainerLimits, NodeInfo, PodRequirements

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
"""Any DeviceClass can be requested as an extended resource, by this prefix and its name."""

REVISED_IN: Release = (1, 35)
"""This release changed how DRA serves extended resources.

Before it, an allocatable count of 0 hides DRA, CLASS_PREFIX gives nothing, and init containers reuse no
devices.
"""


@dataclass(frozen=True)
class RequestMapping:
    """Says which request of the claim serves one resource of one container."""

    container: str
    resource: str
    request: str


@dataclass(frozen=True)
class ExtendedResourceClaim:
    """The claim that the scheduler makes for a pod's limits."""

    claim_spec: ClaimSpec
    mappings: tuple[RequestMapping, ...]


class ExtendedResourceClasses:
    """Knows which DeviceClass serves each extended resource."""

    def __init__(self, classes: Iterable[DeviceClass], release: Release, enabled: bool) -> None:
        self.enabled = enabled
        self.revised = release >= REVISED_IN
        self._names: dict[str, str] = {}
        # Of two classes with one resource the newer wins and, at equal age, the first by name.
        by_name = sorted(classes if enabled else (), key=lambda each: each.name, reverse=True)
        for each in sorted(by_name, key=lambda each: each.created):
            self._names[CLASS_PREFIX + each.name] = each.name
            if each.extended_resource:
                self._names[each.extended_resource] = each.name

    def class_of(self, resource: str) -> str | None:
        return self._names.get(resource)

    def named_resources(self) -> list[str]:
        return sorted(name for name in self._names if not name.startswith(CLASS_PREFIX))

    def left_to_dra(self, resource: str, node_info: NodeInfo) -> bool:
        """Return whether DRA serves the resource on this node, where a device plugin's offer comes first."""
        by_plugin = node_info.allocatable.get(resource) if self.revised else resource in node_info.allocatable
        return resource in self._names and not by_plugin

    def is_ignored(self, resource: str) -> bool:
        """Return whether a pod that asks for the resource is placed as if it did not."""
        return not self.revised and resource.startswith(CLASS_PREFIX) and resource in self._names

    def claim_for(self, requirements: PodRequirements, node_info: NodeInfo) -> ExtendedResourceClaim | None:
        served = tuple(
            (resource, self._names[resource])
            for resource, _ in sorted(requirements.resources)
            if self.left_to_dra(resource, node_info) and not self.is_ignored(resource)
        )
        return _claim(requirements.containers, served, self.revised) if served else None


@lru_cache(1024)
def _claim(
    containers: tuple[ContainerLimits, ...], served: tuple[tuple[str, str], ...], reusing: bool
) -> ExtendedResourceClaim:
    subrequests: list[SubRequest] = []
    mappings: list[RequestMapping] = []
    for resource, device_class in served:
        counts, uses = _requests(containers, resource, reusing)
        subrequests += (SubRequest(name, device_class, count=count) for name, count in counts.items())
        mappings += (RequestMapping(container, resource, request) for container, request in uses)
    requests = tuple(DeviceRequest(it.name, (it,)) for it in sorted(subrequests, key=lambda it: it.name))
    return ExtendedResourceClaim(ClaimSpec(LIMITS_CLAIM, requests), tuple(mappings))


def _requests(
    containers: Sequence[ContainerLimits], resource: str, reusing: bool
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Return the count of each request, and each pair of a container and a request that it uses.

    An init container borrows from the containers that start after it. What the init containers lack beyond
    that is one more request, which they share.
    """
    asking = list(_asking(containers, resource))
    counts = {request: count for each, request, count in asking if each.lasts or not reusing}
    uses = [(each.name, request) for each, request, _ in asking if request in counts]
    lacking: dict[str, int] = {}
    borrowers: list[tuple[str, str | None]] = []
    for position, (each, request, count) in enumerate(asking):
        if request not in counts:
            lent, lack = _borrow(count, (name for _, name, _ in asking[position:] if name in counts), counts)
            borrowers += ((each.name, name) for name in lent)
            if lack:
                borrowers.append((each.name, None))  # None stands for the shared request.
                lacking[request] = lack
    shared = max(lacking, key=lacking.__getitem__, default="")
    if lacking:
        counts[shared] = lacking[shared]
    return counts, uses + [(container, request or shared) for container, request in borrowers]


def _asking(
    containers: Sequence[ContainerLimits], resource: str
) -> Iterator[tuple[ContainerLimits, str, int]]:
    """Yield each container that asks for the resource, with the name and the count of its request."""
    for number, container in enumerate(containers):
        for name, count, position in container.resources:
            if name == resource:
                yield container, f"container-{number}-request-{position}", count


def _borrow(count: int, requests: Iterable[str], counts: Mapping[str, int]) -> tuple[list[str], int]:
    """Return the requests that an init container reuses, each whole, and how many devices it still lacks."""
    taken = []
    for request in requests:
        if count > 0:
            taken.append(request)
            count -= counts[request]
    return taken, max(count, 0)
