"""Matches the labels of nodes, pods and namespaces against selectors."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"

_WHOLE_NUMBER = re.compile("[+-]?[0-9]{1,18}")

NamespaceLabels = Callable[[str], Mapping[str, str]]
"""This returns the labels of the namespace that it is given."""


@dataclass(frozen=True)
class NodeSelectorRequirement:
    """One expression of a selector. Those for pods and namespaces have the same form."""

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


LabelSelector = tuple[NodeSelectorRequirement, ...]
"""Labels must meet every requirement, so an empty selector matches all."""


@dataclass(frozen=True)
class PodIdentity:
    """What other pods' rules can tell of a pod."""

    namespace: str
    labels: Mapping[str, str]
    is_terminating: bool = False

    def __hash__(self) -> int:
        return hash((self.namespace, frozenset(self.labels.items())))


@dataclass(frozen=True)
class PodSelector:
    """Selects pods by their labels, in the namespaces that it names or selects."""

    labels: LabelSelector | None
    """None selects no pod."""
    namespaces: tuple[str, ...]
    namespace_selector: LabelSelector | None = None

    def __str__(self) -> str:
        if self.labels is None:
            return "that a missing labelSelector matches"
        places = [f"namespace {name}" for name in self.namespaces]
        if (selector := self.namespace_selector) is not None:
            places.append(f"a namespace with {_in_words(selector)}" if selector else "any namespace")
        return (f"with {_in_words(self.labels)} " if self.labels else "") + f"in {' or '.join(places)}"

    def selects(self, pod: PodIdentity, namespace_labels: NamespaceLabels) -> bool:
        if self.labels is None or not all(it.admits(pod.labels.get(it.key)) for it in self.labels):
            return False
        if pod.namespace in self.namespaces:
            return True
        # A namespace's name is known without asking for its labels, which the user may not be allowed to.
        return self.namespace_selector is not None and all(
            it.admits(
                pod.namespace
                if it.key == NAMESPACE_NAME_LABEL
                else namespace_labels(pod.namespace).get(it.key)
            )
            for it in self.namespace_selector
        )

    def required_labels(self) -> list[tuple[str, str]]:
        """Return the labels that every selected pod has, by which such pods can be looked up."""
        return [(it.key, it.values[0]) for it in self.labels or () if _is_equality(it)]


def _is_equality(requirement: NodeSelectorRequirement) -> bool:
    return requirement.operator == "In" and len(requirement.values) == 1


def _in_words(selector: LabelSelector) -> str:
    return " and ".join(f"{it.key}={it.values[0]}" if _is_equality(it) else str(it) for it in selector)
