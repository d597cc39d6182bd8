"""The API server's validation of taints, tolerations and node affinity."""

from collections.abc import Iterator, Sequence

from adapters.k8s.api import Json, dig
from adapters.k8s.wants import REQUIRED
from core.documents import Fault, FieldPath

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_VALUES_TAKEN = {
    **dict.fromkeys(("In", "NotIn"), ((1, 2), "at least one value")),
    **dict.fromkeys(("Exists", "DoesNotExist"), ((0,), "no values")),
    **dict.fromkeys(("Gt", "Lt"), ((1,), "just one value")),
}


def taint_faults(node: Json) -> Iterator[Fault]:
    for index, taint in enumerate(dig(node, "spec", "taints") or ()):
        yield from _one_of(taint["effect"], _EFFECTS, ("spec", "taints", index, "effect"))


def placing_faults(spec: Json, path: FieldPath) -> Iterator[Fault]:
    for index, toleration in enumerate(spec.get("tolerations") or ()):
        here, operator = (*path, "tolerations", index), toleration.get("operator") or "Equal"
        yield from _one_of(operator, ("Equal", "Exists", "Gt", "Lt"), (*here, "operator"))
        yield from _one_of(toleration.get("effect") or _EFFECTS[0], _EFFECTS, (*here, "effect"))
        if operator != "Exists" and not toleration.get("key"):
            yield Fault(here, "has no key, so its operator must be Exists")
    where = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
    for number, term in enumerate(dig(spec, *where) or ()):
        for section in "matchExpressions", "matchFields":
            for index, requirement in enumerate(term.get(section) or ()):
                yield from _requirement_faults(requirement, (*path, *where, number, section, index))


def _requirement_faults(requirement: Json, path: FieldPath) -> Iterator[Fault]:
    operator = requirement["operator"]
    yield from _one_of(operator, list(_VALUES_TAKEN), (*path, "operator"))
    if operator in _VALUES_TAKEN:
        counts, in_words = _VALUES_TAKEN[operator]
        if min(len(requirement.get("values") or ()), 2) not in counts:
            yield Fault(path, f"must have {in_words} with the operator {operator}")


def _one_of(value: str, known: Sequence[str], path: FieldPath) -> Iterator[Fault]:
    if value not in known:
        yield Fault(path, f"is {value!r}", f"Use one of {', '.join(known)}")
