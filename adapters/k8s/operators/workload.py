"""Describes what a row of the table is given, and what it returns: the pods of one operator's object."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from adapters.k8s.api import Json
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.objects import ObjectIndex, group_of, namespace_of
from adapters.k8s.operators.templates import Template

_GANG_SCHEDULERS = ("volcano", "scheduler-plugins-scheduler")


@dataclass(frozen=True)
class Owner:
    """This is the user's object, with the manifests around it."""

    root: Field
    name: str
    index: ObjectIndex

    @property
    def spec(self) -> Field:
        return self.root["spec"].required()

    @property
    def labels(self) -> Field:
        return self.root["metadata"]["labels"]

    @property
    def annotations(self) -> Field:
        return self.root["metadata"]["annotations"]

    def neighbours(self, kind: str, namespace: str | None = None) -> dict[str, Field]:
        """Return by name the objects of this kind of the same operator that it may refer to."""
        body = self.root.document.data
        scope = None if kind.startswith("Cluster") else namespace or namespace_of(body)
        return {name: Field.root(it) for name, it in self.index.of_kind(group_of(body), kind, scope).items()}


@dataclass(frozen=True)
class Member:
    """A member has what sets one pod apart from the others of its template."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    gang: str | None = ""
    """This tells the object's gangs apart, if it is scheduled in gangs. With None, the pod is in none."""
    exclusive: Mapping[str, str] = field(default_factory=dict)
    """For each of these labels, the pods that share its value get a domain of this topology to themselves."""


@dataclass(frozen=True)
class PodSet:
    """A pod set gives its members one by one, so that they can be counted before any is made."""

    template: Template
    count: int
    member: Callable[[int], Member]
    is_unused: bool = False
    """An unused template is checked, but gives no pods however far its object is scaled."""

    @property
    def has_gang_scheduler(self) -> bool:
        return self.template.spec.get("schedulerName") in _GANG_SCHEDULERS


@dataclass(frozen=True)
class Workload:
    pod_sets: Sequence[PodSet]
    suspended: bool = False
    is_gang: bool = False
    gang_minimum: int | None = None
    """None stands for all the pods of a gang."""
    claim_templates: Sequence[tuple[Json, Field]] = ()
    """The operator makes each of these from that field."""
    references: Sequence[Field] = ()
    """These were read too: another object that went into the pods, or a part that is switched off."""
    notes: Sequence[str] = ()
    ignored: Sequence[str] = ()
    """These name what bears on placement but is not modelled. They and the notes follow the object's name."""


class UnknownPodsError(Exception):
    """The object may be valid, but the manifests do not say which GPUs its pods take."""

    def __init__(self, source: Field, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.source, self.reason, self.remedy = source, reason, remedy


def replicas(template: Template, count: int, name: str) -> PodSet:
    """Return the pods of a Deployment that an operator makes."""
    return PodSet(template, count, lambda index: Member(f"{name}-{index}", gang=None))


def unmodelled(parent: Field, *names: str) -> list[str]:
    """Name those of these fields that are given."""
    return [f"has `{name}`, which is not simulated" for name in names if parent[name].value]
