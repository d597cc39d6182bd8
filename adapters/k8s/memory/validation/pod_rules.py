"""Holds the API server's rules for a pod's required affinity to other pods, and for its topology spread."""

from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.pod_rules import DO_NOT_SCHEDULE, REQUIRED_AFFINITY
from adapters.k8s.memory.validation.fields import (
    LABEL_KEY,
    LABEL_VALUE,
    SHORT_NAME,
    Faults,
    Key,
    missing,
    one_of,
    repeats,
    requirement_faults,
)
from core.model.document import FieldError, FieldPath

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def pod_rule_faults(spec: Json, path: FieldPath) -> Faults:
    for field in "podAffinity", "podAntiAffinity":
        for index, term in enumerate(dig(spec, "affinity", field, REQUIRED_AFFINITY) or ()):
            yield from _term_faults(term, (*path, "affinity", field, REQUIRED_AFFINITY, index))
    constraints, here = spec.get("topologySpreadConstraints") or (), (*path, "topologySpreadConstraints")
    yield from repeats((f"{it['topologyKey']} with {it['whenUnsatisfiable']}" for it in constraints), *here)
    for index, constraint in enumerate(constraints):
        yield from _spread_faults(constraint, (*here, index))


def _term_faults(term: Json, path: FieldPath) -> Faults:
    yield from LABEL_KEY.faults(term["topologyKey"], *path, "topologyKey")
    yield from _pod_selector_faults(term, path)
    yield from _selector_faults(term.get("namespaceSelector") or {}, (*path, "namespaceSelector"))
    for index, name in enumerate(term.get("namespaces") or ()):
        yield from SHORT_NAME.faults(name, *path, "namespaces", index)
    for key in sorted(
        {*(term.get("matchLabelKeys") or ())}.intersection(term.get("mismatchLabelKeys") or ())
    ):
        yield FieldError(path, f"has {key} in both matchLabelKeys and mismatchLabelKeys", "Keep one")


def _spread_faults(constraint: Json, path: FieldPath) -> Faults:
    action = constraint["whenUnsatisfiable"]
    yield from missing(constraint, ["topologyKey"], *path)
    yield from one_of(action, (DO_NOT_SCHEDULE, "ScheduleAnyway"), *path, "whenUnsatisfiable")
    for field in "maxSkew", "minDomains":
        if (number := constraint.get(field)) is not None and number < 1:
            yield FieldError((*path, field), "must be 1 or more")
    if constraint.get("minDomains") and action != DO_NOT_SCHEDULE:
        yield FieldError((*path, "minDomains"), f"needs whenUnsatisfiable: {DO_NOT_SCHEDULE}", "Remove it")
    for field in "nodeAffinityPolicy", "nodeTaintsPolicy":
        if (policy := constraint.get(field)) is not None:
            yield from one_of(policy, ("Honor", "Ignore"), *path, field)
    yield from _pod_selector_faults(constraint, path)


def _pod_selector_faults(rule: Json, path: FieldPath) -> Faults:
    yield from _selector_faults(rule.get("labelSelector") or {}, (*path, "labelSelector"))
    for field in "matchLabelKeys", "mismatchLabelKeys":
        if rule.get(field) and rule.get("labelSelector") is None:
            yield FieldError((*path, field), "needs a labelSelector", "Add one")
        for index, key in enumerate(rule.get(field) or ()):
            yield from LABEL_KEY.faults(key, *path, field, index)


def _selector_faults(selector: Json, path: FieldPath) -> Faults:
    for key, value in (selector.get("matchLabels") or {}).items():
        yield from LABEL_KEY.faults(key, *path, "matchLabels", Key(key))
        yield from LABEL_VALUE.faults(value or "", *path, "matchLabels", Key(key))
    for index, requirement in enumerate(selector.get("matchExpressions") or ()):
        here = (*path, "matchExpressions", index)
        yield from one_of(requirement["operator"], _OPERATORS, *here, "operator")
        yield from requirement_faults(requirement, here)
        yield from LABEL_KEY.faults(requirement["key"], *here, "key")
        for position, value in enumerate(requirement.get("values") or ()):
            yield from LABEL_VALUE.faults(value, *here, "values", position)
