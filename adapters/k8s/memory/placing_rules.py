"""The API server's validation of taints, tolerations and node selectors, for pods and for devices."""

from adapters.k8s.api import Json, dig
from adapters.k8s.memory.field_rules import LABEL_KEY, LABEL_VALUE, LONG_NAME, Faults, one_of
from adapters.k8s.wants import REQUIRED
from core.documents import Fault, FieldPath
from core.releases import Release

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_VALUES_TAKEN = {
    **dict.fromkeys(("In", "NotIn"), ((1, 2), "at least one value")),
    **dict.fromkeys(("Exists", "DoesNotExist"), ((0,), "no values")),
    **dict.fromkeys(("Gt", "Lt"), ((1,), "just one value")),
}


def taint_faults(node: Json) -> Faults:
    for index, taint in enumerate(dig(node, "spec", "taints") or ()):
        yield from one_of(taint["effect"], _EFFECTS, "spec", "taints", index, "effect")


def placing_faults(spec: Json, path: FieldPath) -> Faults:
    for index, toleration in enumerate(spec.get("tolerations") or ()):
        here, operator = (*path, "tolerations", index), toleration.get("operator") or "Equal"
        yield from one_of(operator, ("Equal", "Exists", "Gt", "Lt"), *here, "operator")
        yield from one_of(toleration.get("effect") or _EFFECTS[0], _EFFECTS, *here, "effect")
        if operator != "Exists" and not toleration.get("key"):
            yield Fault(here, "has no key, so its operator must be Exists")
    where = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
    for number, term in enumerate(dig(spec, *where) or ()):
        for section in "matchExpressions", "matchFields":
            for index, requirement in enumerate(term.get(section) or ()):
                yield from _requirement_faults(requirement, (*path, *where, number, section, index))


def device_taint_faults(taint: Json, path: FieldPath, release: Release) -> Faults:
    yield from LABEL_KEY.faults(taint.get("key"), *path, "key")
    yield from LABEL_VALUE.faults(taint.get("value") or "", *path, "value")
    yield from one_of(taint.get("effect"), _device_effects(release), *path, "effect")


def device_toleration_faults(holder: Json, path: FieldPath, release: Release) -> Faults:
    for index, toleration in enumerate(holder.get("tolerations") or ()):
        here, operator = (*path, "tolerations", index), toleration.get("operator") or "Equal"
        yield from LABEL_KEY.faults(toleration["key"], *here, "key") if toleration.get("key") else ()
        yield from one_of(operator, ("Equal", "Exists"), *here, "operator")
        if operator == "Exists" and toleration.get("value"):
            yield Fault((*here, "value"), "must be empty with the operator Exists", "Remove it")
        yield from LABEL_VALUE.faults(toleration.get("value") or "", *here, "value")
        if effect := toleration.get("effect"):
            yield from one_of(effect, _device_effects(release), *here, "effect")


def node_selector_faults(selector: Json, path: FieldPath, one_term: bool) -> Faults:
    terms, path = selector.get("nodeSelectorTerms") or (), (*path, "nodeSelectorTerms")
    if not terms or (one_term and len(terms) > 1):
        yield Fault(path, f"must have {'exactly' if one_term else 'at least'} one term")
    for number, term in enumerate(terms):
        for index, requirement in enumerate(term.get("matchExpressions") or ()):
            here = (*path, number, "matchExpressions", index)
            yield from _requirement_faults(requirement, here)
            yield from LABEL_KEY.faults(requirement.get("key"), *here, "key")
            for position, value in enumerate(requirement.get("values") or ()):
                yield from LABEL_VALUE.faults(value, *here, "values", position)
        for index, requirement in enumerate(term.get("matchFields") or ()):
            here, values = (*path, number, "matchFields", index), requirement.get("values") or []
            yield from one_of(requirement.get("key"), ("metadata.name",), *here, "key")
            yield from one_of(requirement.get("operator"), ("In", "NotIn"), *here, "operator")
            if len(values) != 1:
                yield Fault((*here, "values"), "must have just one value")
            else:
                yield from LONG_NAME.faults(values[0], *here, "values", 0)


def _device_effects(release: Release) -> tuple[str, ...]:
    return ("NoSchedule", "NoExecute", "None") if release >= (1, 35) else ("NoSchedule", "NoExecute")


def _requirement_faults(requirement: Json, path: FieldPath) -> Faults:
    operator = requirement.get("operator")
    yield from one_of(operator, list(_VALUES_TAKEN), *path, "operator")
    if operator in _VALUES_TAKEN:
        counts, in_words = _VALUES_TAKEN[operator]
        if min(len(requirement.get("values") or ()), 2) not in counts:
            yield Fault(path, f"must have {in_words} with the operator {operator}")
