"""Tries a pod on a few nodes of each class, where a large fleet has thousands that would answer alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from core.model.node_status import GpuReport, NodeReport, PartitionReport
from core.scheduling.allocator.alike_nodes import AlikeNodesAllocator, may_read_uuid
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.allocator.budget import GIVEN_UP
from core.scheduling.filter.compute import short_resource
from core.scheduling.filter.node_filter import MAX_SHOWN, FilterResult, NodeFilter, NodeOutcome
from core.scheduling.filter.pod_rules import HOSTNAME_LABEL
from core.scheduling.filter.requirements import (
    NODE_NAME,
    NodeInfo,
    NodeRejection,
    PodRequirements,
)

# Were each of these to have a fact of its own, they would have more than a summary shows.
_SAMPLE = MAX_SHOWN + 1


class NodeClasses:
    """Sorts nodes into classes, whose members differ only in names and in the CPU and memory in use.

    Call `forget` for a node whose pods or claims change. Nothing else about the nodes may change.
    """

    def __init__(self, node_filter: NodeFilter, node_infos: Mapping[str, NodeInfo]) -> None:
        self._filter = node_filter
        self._node_infos = node_infos
        self._numbers: dict[Hashable, int] = {}
        self._fixed: dict[str, int] = {}
        self._classes: dict[str, int] = {}
        self._members: list[list[str]] | None = None
        self._refusing: dict[PodRequirements, set[int] | None] = {}
        """These classes have refused such a pod. None is for a pod that can tell their members apart."""

    def forget(self, node: str) -> None:
        self._classes.pop(node, None)
        self._members = None

    def relevant(self, requirements: PodRequirements) -> PodRequirements:
        """Return the requirements without the requests that no node checks, so that more pods are alike."""
        if all(resource in self._stated for resource, _ in requirements.compute):
            return requirements
        return replace(
            requirements, compute=tuple(it for it in requirements.compute if it[0] in self._stated)
        )

    def on_node(self, requirements: PodRequirements, name: str) -> Allocation | NodeRejection | None:
        """Try the pod on the node. Return None if it is plain, without words, that there is no room."""
        if short_resource(requirements, node_info := self._node_infos[name]):
            return None
        if (refusing := self._refusing_classes(requirements)) and self._class_of(name) in refusing:
            return None
        outcome = self._filter.on_node(requirements, node_info)
        is_refused = isinstance(outcome, NodeRejection) and outcome.problem.code not in GIVEN_UP
        if is_refused and refusing is not None and self._own_reason(requirements, name) is None:
            refusing.add(self._class_of(name))
        return outcome

    def filter_nodes(self, requirements: PodRequirements) -> FilterResult:
        """Return a result with the same `problem` as the filter's. It may lack facts that are not shown."""
        if self._refusing_classes(requirements) is None:
            return self._filter.filter_nodes(requirements, self._node_infos)
        return self._filter.result_of(requirements, self._node_infos, self._outcomes(requirements))

    def _outcomes(self, requirements: PodRequirements) -> Iterator[NodeOutcome]:
        may_differ = self._filter.topology.checks(requirements) or (requirements.compute and self._stated)
        for names in self._members_by_class():
            by_reason = defaultdict[Hashable, list[str]](list)
            for name in names if may_differ else ():
                by_reason[self._own_reason(requirements, name)].append(name)
            for alike in by_reason.values() or [names]:
                yield from self._of_class(requirements, alike)

    def _of_class(self, requirements: PodRequirements, names: Sequence[str]) -> Iterator[NodeOutcome]:
        """Try the first nodes. If they agree, give the rest their problem, and the facts true of them all."""
        sample, rest = [self._outcome(requirements, it) for it in names[:_SAMPLE]], names[_SAMPLE:]
        yield from sample
        rejections = [
            it for _, it in sample if isinstance(it, NodeRejection) and it.problem.code not in GIVEN_UP
        ]
        if rest and len(rejections) == _SAMPLE and len({it.problem for it in rejections}) == 1:
            common = (fact for fact in rejections[0].facts if all(fact in it.facts for it in rejections))
            yield rest, NodeRejection(rejections[0].problem, tuple(common))
        else:
            yield from (self._outcome(requirements, name) for name in rest)

    def _outcome(self, requirements: PodRequirements, name: str) -> NodeOutcome:
        return [name], self._filter.on_node(requirements, self._node_infos[name])

    def _own_reason(self, requirements: PodRequirements, name: str) -> Hashable | None:
        """Return what rules the node out but not its class. Nodes with equal values are refused alike."""
        node_info = self._node_infos[name]
        if resource := short_resource(requirements, node_info):
            return resource, node_info.compute[resource], node_info.compute_used(resource)
        return (
            None if all(it.admits(node_info) for it in self._filter.topology.checks(requirements)) else name
        )

    def _refusing_classes(self, requirements: PodRequirements) -> set[int] | None:
        try:
            return self._refusing[requirements]
        except KeyError:
            shared = replace(with_unnamed_containers(requirements), compute=(), pod_rules=None)
            known = self._refusing.setdefault(shared, None if self._tells_apart(shared) else set())
            return self._refusing.setdefault(requirements, known)

    def _tells_apart(self, requirements: PodRequirements) -> bool:
        """Return whether the pod may ask for a node's name or for a UUID."""
        keys = {key for key, _ in requirements.node_selector}
        keys |= {it.key for term in requirements.affinity or () for it in term}
        names = [it.device_class for it in requirements.subrequests]
        names += (self._filter.resource_classes.class_of(it) or "" for it, _ in requirements.resources)
        classes = filter(None, map(self._filter.classes.get, names))
        return (
            not isinstance(self._filter.allocator, AlikeNodesAllocator)
            or bool(requirements.allocated_claims or keys & {NODE_NAME, HOSTNAME_LABEL})
            or any(may_read_uuid(it.selectors) for it in requirements.subrequests)
            or any(may_read_uuid(it.selectors) for it in classes)
        )

    @cached_property
    def _stated(self) -> set[str]:
        return {resource for node_info in self._node_infos.values() for resource in node_info.compute}

    def _members_by_class(self) -> list[list[str]]:
        if self._members is None:
            members = defaultdict[int, list[str]](list)
            for name in sorted(self._node_infos):
                members[self._class_of(name)].append(name)
            self._members = list(members.values())
        return self._members

    def _class_of(self, name: str) -> int:
        if (number := self._classes.get(name)) is None:
            node_info = self._node_infos[name]
            if name not in self._fixed:
                self._fixed[name] = self._number(_fixed_part(node_info))
            in_use = [(node_info.used(it), node_info.room(it)) for it in node_info.capacity]
            number = self._classes[name] = self._number(
                (self._fixed[name], self._devices(node_info), *in_use)
            )
        return number

    def _devices(self, node_info: NodeInfo) -> Hashable:
        """Return the state of the node's devices, or its name if they cannot be compared."""
        allocator, pools = self._filter.allocator, node_info.pools
        assert isinstance(allocator, AlikeNodesAllocator), "with any other, every pod tells nodes apart"
        # A rule's name is in the reasons, and not in the taint.
        if node_info.rules and any(device.taints for pool in pools for device in pool.devices):
            return node_info.name
        return (allocator.state_of(pools, self._filter.usage) or node_info.name) if pools else None

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def with_unnamed_containers(requirements: PodRequirements) -> PodRequirements:
    """Return requirements that fit where these do. Only the words of a refusal have the containers' names."""
    return replace(requirements, containers=tuple(replace(it, name="") for it in requirements.containers))


def _fixed_part(node_info: NodeInfo) -> Hashable:
    labels = {**node_info.labels, HOSTNAME_LABEL: ""}
    amounts = (tuple(it.items()) for it in (labels, node_info.capacity, node_info.allocatable))
    return *amounts, node_info.taints, node_info.report and _without_names(node_info.report)


def _without_names(report: NodeReport | GpuReport | PartitionReport) -> Hashable:
    fields = dict(vars(report), uuid=None, pods=None)
    for name in fields.keys() & ("gpus", "partitions"):
        fields[name] = tuple(map(_without_names, getattr(report, name)))
    return tuple(fields.values())
