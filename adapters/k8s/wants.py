"""What pods want of a node, and what Nodes have, for the core to judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, Json, Kind, dig, ref_of
from adapters.k8s.claims import claim_names, extended_requests, pods_of
from adapters.k8s.devices import decode_tolerations
from adapters.k8s.reports import read_report
from adapters.k8s.requests import decode_demand
from adapters.k8s.resources import asked_by_pod, container_limits, extended
from core.allocation.requests import Demand
from core.claims import MOST_CONSUMERS
from core.devices import Pool, Taint, TaintRule
from core.explain.placing import CORDON
from core.explain.wants import Requirement, Site, Tenant, Terms, Wants
from core.holders import Holder, NamespacedName
from core.problems import Code, Refusal

Lookup = Callable[[Kind, str, str], Json | None]
"""By kind, name and namespace."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
FOR_LIMITS = "resource.kubernetes.io/extended-resource-claim"
"""Annotates the claim that the scheduler has made for a pod's limits."""


def claims_of(pod: Json, lookup: Lookup) -> list[Json]:
    """Each once. Raises Refusal for one that the pod cannot have."""
    ref, names, claims = ref_of(pod), claim_names(pod), {}
    for entry in pod["spec"].get("resourceClaims") or ():
        if not (name := names.get(entry["name"])):
            raise _not_made(entry["resourceClaimTemplateName"], ref.namespace, lookup)
        claim = lookup(CLAIM, name, ref.namespace)
        if claim is None or "deletionTimestamp" in claim["metadata"]:
            raise _no_claim(name, ref.namespace, lookup)
        if len(pods_of(claim)) >= MOST_CONSUMERS:
            cause = f"Claim {ref_of(claim)} is in use by {MOST_CONSUMERS} pods, the most that one can be"
            raise Refusal(Code.NO_NODE_FITS, cause, "Spread the pods over more claims")
        claims[name] = claim
    return list(claims.values())


def is_allocated(claim: Json) -> bool:
    return dig(claim, "status", "allocation") is not None


def decode_wants(pod: Json, claims: Sequence[Json] = ()) -> Wants:
    """Its demands are those of `claims` that are not allocated, in order."""
    spec, names = pod["spec"], claim_names(pod)
    entries = spec.get("resourceClaims") or ()
    templates = {names.get(entry["name"]): entry.get("resourceClaimTemplateName") for entry in entries}
    homes = ((claim, dig(claim, "status", "allocation", "nodeSelector")) for claim in claims)
    required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
    resources = tuple(asked_by_pod(pod).items())
    return Wants(
        tuple(
            _demand(claim, templates.get(ref_of(claim).name)) for claim in claims if not is_allocated(claim)
        ),
        resources,
        tuple((spec.get("nodeSelector") or {}).items()),
        None if required is None else _terms(required),
        decode_tolerations(spec),
        tuple((str(ref_of(claim)), _terms(selector)) for claim, selector in homes if selector),
        tuple(container_limits(pod)) if resources else (),
    )


def decode_site(
    node: Json,
    pools: Sequence[Pool],
    tenants: Mapping[str, Tenant],
    rules: Sequence[TaintRule] = (),
) -> Site:
    listed = dig(node, "spec", "taints") or ()
    taints = [Taint(each["key"], each.get("value") or "", each["effect"]) for each in listed]
    return Site(
        node["metadata"]["name"],
        node["metadata"].get("labels") or {},
        (CORDON, *taints) if dig(node, "spec", "unschedulable") else tuple(taints),
        _counts(dig(node, "status", "capacity")),
        _counts(dig(node, "status", "allocatable")),
        tenants,
        [pool.under(rules) for pool in pools],
        read_report(node),
        rules,
    )


def home_of(pod: Json) -> str | None:
    """The node on which it takes up room."""
    return None if dig(pod, "status", "phase") in ("Failed", "Succeeded") else pod["spec"].get("nodeName")


def decode_holder(claim: Json, find_pod: Callable[[NamespacedName], Json | None]) -> Holder:
    """Return who is behind the claim. `find_pod` gives None for a pod that has not been read."""
    name, pods = NamespacedName.of(ref_of(claim)), tuple(map(NamespacedName.of, pods_of(claim)))
    if not pods or dig(claim, "metadata", "annotations", FOR_LIMITS) != "true":
        return Holder(name, pods)
    resources = {resource for _, resource, _ in extended_requests(find_pod(pods[0]) or {})}
    return Holder(name, pods, for_limits=True, resources=tuple(sorted(resources)))


def _demand(claim: Json, template: str | None) -> Demand:
    """Named for its template, which is what the user wrote and what replicas have in common."""
    demand = decode_demand(claim)
    return replace(demand, claim=f"from template {template}") if template else demand


def _terms(selector: Json) -> Terms:
    return tuple(
        tuple(
            Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
            for each in (*(term.get("matchFields") or ()), *(term.get("matchExpressions") or ()))
        )
        for term in selector.get("nodeSelectorTerms") or ()
    )


def _counts(amounts: Json | None) -> dict[str, int]:
    return {resource: int(amount) for resource, amount in extended(amounts).items()}


def _no_claim(name: str, namespace: str, lookup: Lookup) -> Refusal:
    remedy = "Create it there"
    if lookup(CLAIM_TEMPLATE, name, namespace):
        remedy = "A template has that name: change resourceClaimName to resourceClaimTemplateName"
    return Refusal(Code.CLAIM_NOT_FOUND, f"Namespace {namespace} has no ResourceClaim {name}", remedy)


def _not_made(template: str, namespace: str, lookup: Lookup) -> Refusal:
    if lookup(CLAIM_TEMPLATE, template, namespace):
        cause = f"No claim has been made for it from the template {template}"
        return Refusal(Code.CLAIM_NOT_FOUND, cause, "If this lasts, look for a quota refusal in its Events")
    cause = f"Namespace {namespace} has no ResourceClaimTemplate {template}"
    return Refusal(Code.CLAIM_NOT_FOUND, cause, "Create it there")
