"""What a pod or a claim wants of a node, and what a node has."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from core.allocation.requests import Ask, Demand
from core.allocation.wording import with_claim_names
from core.devices import Pool, Taint, TaintRule, Toleration
from core.problems import Problem
from core.report import NodeReport

NODE_NAME = "metadata.name"
"""The one field that a term can match. Every other key is a label's."""

_WHOLE_NUMBER = re.compile("[+-]?[0-9]{1,18}")


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.key} {self.operator}" + (f" [{', '.join(self.values)}]" if self.values else "")

    def admits(self, value: str | None) -> bool:
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        numbers = [int(each) for each in (value or "", *self.values) if _WHOLE_NUMBER.fullmatch(each)]
        if len(numbers) != 2 or len(self.values) != 1:
            return False
        return numbers[0] > numbers[1] if self.operator == "Gt" else numbers[0] < numbers[1]


Terms = tuple[tuple[Requirement, ...], ...]
"""A node must meet all of any one term. An empty term suits no node."""


@dataclass(frozen=True)
class ContainerLimits:
    name: str
    lasts: bool
    """False for an init container that ends before the next container starts."""
    resources: tuple[tuple[str, int, int], ...]
    """Each extended resource, its count, and its place among all the container's resources by name."""


@dataclass(frozen=True)
class Wants:
    """The replicas of a workload have equal ones, so one answer serves them all."""

    demands: tuple[Demand, ...] = ()
    """The claims that are still to be allocated."""
    resources: tuple[tuple[str, int], ...] = ()
    """Extended ones, such as nvidia.com/gpu."""
    node_selector: tuple[tuple[str, str], ...] = ()
    affinity: Terms | None = None
    tolerations: tuple[Toleration, ...] = ()
    homes: tuple[tuple[str, Terms], ...] = ()
    """Each claim that is allocated already, and where its devices are."""
    containers: tuple[ContainerLimits, ...] = ()
    """In starting order, if any of them asks for `resources`."""

    @property
    def asks(self) -> list[Ask]:
        return [ask for demand in self.demands for request in demand.requests for ask in request.alternatives]

    def nameless(self) -> "Wants":
        """Equal for pods that differ only in what their claims are called."""
        numbered = (replace(demand, claim=f"#{n}") for n, demand in enumerate(self.demands))
        return replace(self, demands=tuple(numbered))

    def named(self, problem: Problem) -> Problem:
        """Return the problem that was found for `nameless()`, with the names of these claims."""
        pairs = zip(self.nameless().demands, self.demands, strict=True)
        return with_claim_names(problem, {numbered.claim: own.claim for numbered, own in pairs})


@dataclass(frozen=True)
class Tenant:
    """The extended resources of a pod that has its node."""

    from_node: Mapping[str, int]
    through_dra: Mapping[str, int]


@dataclass(frozen=True)
class Site:
    """A node, as a scheduler sees it, with its agent's report."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    capacity: Mapping[str, int] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)
    tenants: Mapping[str, Tenant] = field(default_factory=dict)
    """By pod."""
    pools: Sequence[Pool] = ()
    """Their devices have the taints of `rules` too."""
    report: NodeReport | None = None
    rules: Sequence[TaintRule] = ()

    def value_of(self, key: str) -> str | None:
        return self.name if key == NODE_NAME else self.labels.get(key)

    def used(self, resource: str) -> int:
        return sum(tenant.from_node.get(resource, 0) for tenant in self.tenants.values())

    def room(self, resource: str) -> int:
        """The scheduler also charges what pods got through DRA before a device plugin offered it."""
        if not (allocatable := self.allocatable.get(resource, 0)):
            return 0
        tenants = self.tenants.values()
        return allocatable - sum(
            it.from_node.get(resource) or it.through_dra.get(resource, 0) for it in tenants
        )


@dataclass(frozen=True)
class Obstacle:
    """The first thing that rules a node out."""

    problem: Problem
    """In words that are true of every alike node."""
    facts: tuple[str, ...] = ()
    """What was found on this one: values, holders, withdrawn cards."""


def named_nodes(terms: Terms | None) -> list[str]:
    """The only nodes that could meet the terms, where each term names its own. Otherwise none."""
    named = [
        next((each.values for each in term if (each.key, each.operator) == (NODE_NAME, "In")), ())
        for term in terms or ()
    ]
    return [name for names in named for name in names] if all(named) else []
