"""Simulates PodDisruptionBudgets: what the disruption controller counts, and what an eviction may take.

A budget is counted when it is asked, so it has no status and is never out of date.
"""

import re
from collections.abc import Iterator

from adapters.k8s.api import BUDGET, POD, Api, Json, Kind, dig, ref_of
from adapters.k8s.codecs.evictions import blocked_by_budget, blocked_by_several_budgets
from adapters.k8s.codecs.pod_rules import decode_label_selector
from core.model.document import FieldError

_SCALED = {
    kind.name: kind
    for kind in (
        Kind("Deployment", "apps", "deployments"),
        Kind("ReplicaSet", "apps", "replicasets"),
        Kind("ReplicationController", "", "replicationcontrollers"),
        Kind("StatefulSet", "apps", "statefulsets"),
    )
}
_AMOUNTS = "minAvailable", "maxUnavailable"
_PERCENTAGE = re.compile(r"0*(100|[0-9]{1,2})%")
_POLICIES = "IfHealthyBudget", "AlwaysAllow"
_OPERATORS = "In", "NotIn", "Exists", "DoesNotExist"


def require_budget_allows(api: Api, pod: Json) -> None:
    """Raise EvictionBlocked if a real server would refuse to evict the pod."""
    if dig(pod, "status", "phase") != "Running" or "deletionTimestamp" in pod["metadata"]:
        return
    namespace = ref_of(pod).namespace
    budgets = [budget for budget in api.find(BUDGET, namespace) if _selects(budget, pod)]
    if len(budgets) > 1:
        raise blocked_by_several_budgets()
    for budget in budgets:
        if why := _why_refused(api, budget, pod):
            raise blocked_by_budget(f"The disruption budget {ref_of(budget).name} {why}")


def _why_refused(api: Api, budget: Json, pod: Json) -> str | None:
    if not _is_healthy(pod) and budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
        return None
    pods = [it for it in api.find(POD, ref_of(pod).namespace) if _selects(budget, it)]
    expected, desired = _expected_and_desired(api, budget["spec"], pods)
    healthy = sum(map(_is_healthy, pods))
    takes_nothing = not _is_healthy(pod) and healthy >= desired > 0
    if takes_nothing or (expected > 0 and healthy > desired):
        return None
    return f"needs {desired} healthy pods and has {healthy} currently"


def _expected_and_desired(api: Api, spec: Json, pods: list[Json]) -> tuple[int, int]:
    """Return how many pods there should be, and how many of them must be healthy."""
    least, most = map(spec.get, _AMOUNTS)
    if isinstance(least, int):
        return len(pods), least
    expected = _replicas_of_owners(api, pods)
    if most is not None:
        return expected, max(expected - _scaled(most, expected), 0)
    return (0, 0) if least is None else (expected, _scaled(least, expected))


def _replicas_of_owners(api: Api, pods: list[Json]) -> int:
    """Add up the replicas of the pods' owners. One without any, such as a Job, fails the count: 0."""
    owners = {
        (owner["kind"], owner["uid"])
        for pod in pods
        for owner in pod["metadata"].get("ownerReferences") or ()
        if owner.get("controller")
    }
    replicas = {
        (kind, ref_of(workload).uid): dig(workload, "spec", "replicas")
        for kind in {kind for kind, _ in owners} & _SCALED.keys()
        for workload in api.find(_SCALED[kind])
    }
    if not owners <= replicas.keys():
        return 0
    return sum(1 if replicas[owner] is None else replicas[owner] for owner in owners)


def _scaled(amount: int | str, total: int) -> int:
    """Return a count as it is, and a percentage rounded up."""
    return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * total // 100)


def _is_healthy(pod: Json) -> bool:
    conditions = dig(pod, "status", "conditions") or ()
    is_ready = any(it["type"] == "Ready" and it["status"] == "True" for it in conditions)
    return is_ready and "deletionTimestamp" not in pod["metadata"]


def _selects(budget: Json, pod: Json) -> bool:
    """Return whether the budget covers the pod. An empty selector covers all, and a missing one none."""
    selector = decode_label_selector(dig(budget, "spec", "selector"))
    labels = pod["metadata"].get("labels") or {}
    return selector is not None and all(it.admits(labels.get(it.key)) for it in selector)


def budget_faults(budget: Json) -> Iterator[FieldError]:
    """Yield each error that the API server would find in a budget whose fields have the right types."""
    spec = budget.get("spec") or {}
    amounts = {name: spec[name] for name in _AMOUNTS if spec.get(name) is not None}
    if len(amounts) > 1:
        yield FieldError(("spec",), "has both minAvailable and maxUnavailable", "Remove one")
    for name, amount in amounts.items():
        if not (amount >= 0 if type(amount) is int else _PERCENTAGE.fullmatch(str(amount))):
            yield FieldError(("spec", name), "must be a whole number, or a percentage from 0% to 100%")
    if spec.get("unhealthyPodEvictionPolicy") not in (None, *_POLICIES):
        yield FieldError(("spec", "unhealthyPodEvictionPolicy"), f"must be {' or '.join(_POLICIES)}")
    for index, expression in enumerate(dig(spec, "selector", "matchExpressions") or ()):
        if expression["operator"] not in _OPERATORS:
            path = ("spec", "selector", "matchExpressions", index, "operator")
            yield FieldError(path, f"must be one of {', '.join(_OPERATORS)}")
