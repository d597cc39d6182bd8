"""Decodes what pods require of a node, extended resources included, and what Nodes have to offer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, Json, Kind, dig, has_labels, ref_of
from adapters.k8s.codecs.claim_specs import decode_claim_spec
from adapters.k8s.codecs.claims import claim_names, decode_tolerations, extended_requests, pods_of
from adapters.k8s.codecs.closed_claims import CLOSED, decode_shared_claim
from adapters.k8s.codecs.compute import (
    in_starting_order,
    is_extended,
    node_compute,
    peak_amounts,
    pod_compute,
)
from adapters.k8s.codecs.node_annotations import read_report
from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY, decode_identity, decode_pod_rules, decode_terms
from adapters.k8s.codecs.resource_slices import decode_taint
from core.errors import Code, Refusal, refusal
from core.model.claim import MAX_CONSUMERS
from core.model.claim_spec import ClaimSpec
from core.model.document import FieldError, FieldPath
from core.model.node_status import Holder, NamespacedName
from core.model.quantity import parse_quantity
from core.model.resource_slice import Pool, TaintRule
from core.scheduling.filter.extended_resources import CLASS_PREFIX
from core.scheduling.filter.requirements import (
    CORDON,
    ContainerLimits,
    NodeInfo,
    NodeSelectorTerms,
    PodRequirements,
    PodResourceUse,
)
from core.scheduling.filter.selectors import NodeSelectorRequirement

Lookup = Callable[[Kind, str, str], Json | None]
"""A lookup returns the object of this kind, name and namespace, or None."""

EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
"""This annotation marks the claim that the scheduler has made for a pod's extended resources."""

_parse_cached = lru_cache(256)(parse_quantity)


def container_extended_resources(container: Json) -> dict[str, int]:
    """Return the container's extended resources, such as nvidia.com/gpu, that have a whole amount."""
    amounts = _amounts(container).items()
    return {resource: int(amount) for resource, amount in amounts if amount > 0 and amount.denominator == 1}


def fractional_resources(container: Json) -> list[str]:
    """Return the extended resources of which the container asks for a fraction.

    The API server accepts that for a DeviceClass's implicit resource, but the scheduler allocates no device.
    """
    return [resource for resource, amount in _amounts(container).items() if amount.denominator != 1]


def pod_extended_resources(pod: Json) -> dict[str, int]:
    """Return the most of each extended resource that the pod needs at any one time."""
    return peak_amounts(pod["spec"], container_extended_resources)


def decode_resource_use(pod: Json) -> PodResourceUse:
    """Return what the pod takes, with its extended resources divided between its node and DRA."""
    asked = pod_extended_resources(pod)
    through_dra = {name: asked.pop(name) for _, name, _ in extended_requests(pod) if name in asked}
    return PodResourceUse(
        asked,
        through_dra,
        compute=pod_compute(pod),
        identity=decode_identity(pod),
        anti_affinity=decode_terms(pod, "podAntiAffinity"),
    )


def _container_limits(pod: Json) -> Iterator[ContainerLimits]:
    for container, keeps_running in in_starting_order(pod):
        # The API server copies each limit to the requests, which are what the scheduler numbers.
        names = sorted(
            {name for part in ("limits", "requests") for name in dig(container, "resources", part) or ()}
        )
        asked = sorted(container_extended_resources(container).items())
        numbered = tuple((resource, count, names.index(resource)) for resource, count in asked)
        yield ContainerLimits(container["name"], keeps_running, numbered)


def resource_faults(container: Json, path: FieldPath) -> Iterator[FieldError]:
    """Yield each error that the API server would find in the container's extended resources."""
    limits, requests = _extended_in(container, "limits"), _extended_in(container, "requests")
    for resource, amount in limits.items():
        # To the API server a DeviceClass's implicit resource is native, so like CPU it may be a fraction.
        if amount < 0 or (amount.denominator != 1 and not resource.startswith(CLASS_PREFIX)):
            remedy = "Ask for 1; to share a GPU, configure replicas" if 0 < amount < 1 else "Correct it"
            yield FieldError(
                (*path, "resources", "limits", resource), "must be a whole number, 0 or more", remedy
            )
    for resource, amount in requests.items():
        where = (*path, "resources", "requests", resource)
        if resource.startswith(CLASS_PREFIX):
            if not 0 <= amount <= limits.get(resource, amount):
                yield FieldError(
                    where, "must be 0 or more, and at most its limit", "Give it under limits alone"
                )
        elif amount != limits.get(resource):
            complaint = "must equal its limit" if resource in limits else "has no limit"
            yield FieldError(where, complaint, "Give it under limits alone")


def _extended(amounts: Json | None) -> dict[str, Fraction]:
    return {
        resource: _parse_cached(str(amount or 0))
        for resource, amount in (amounts or {}).items()
        if is_extended(resource)
    }


def _extended_in(container: Json, section: str) -> dict[str, Fraction]:
    return _extended(dig(container, "resources", section))


def _amounts(container: Json) -> dict[str, Fraction]:
    return _extended_in(container, "limits") | _extended_in(container, "requests")


def claims_of(pod: Json, lookup: Lookup) -> list[Json]:
    """Return each of the pod's claims once. Raise Refusal for one that the pod cannot have."""
    ref, names, claims = ref_of(pod), claim_names(pod), {}
    for entry in pod["spec"].get("resourceClaims") or ():
        if not (name := names.get(entry["name"])):
            raise _no_claim_from_template(entry["resourceClaimTemplateName"], ref.namespace, lookup)
        claim = lookup(CLAIM, name, ref.namespace)
        if claim is None or "deletionTimestamp" in claim["metadata"]:
            raise _no_claim(name, ref.namespace, lookup)
        if len(pods_of(claim)) >= MAX_CONSUMERS:
            cause = f"Claim {ref_of(claim)} is in use by {MAX_CONSUMERS} pods, the most that one can be"
            raise Refusal(Code.NO_NODE_FITS, cause, "Spread the pods over more claims")
        if has_labels(claim, CLOSED) and (closed := decode_shared_claim(claim).why_closed()):
            raise refusal(closed)
        claims[name] = claim
    return list(claims.values())


def is_allocated(claim: Json) -> bool:
    return dig(claim, "status", "allocation") is not None


def decode_requirements(pod: Json, claims: Sequence[Json] = ()) -> PodRequirements:
    """Return what the pod requires. Its claim specs are those of the unallocated `claims`, in order."""
    spec, names = pod["spec"], claim_names(pod)
    entries = spec.get("resourceClaims") or ()
    templates = {names.get(entry["name"]): entry.get("resourceClaimTemplateName") for entry in entries}
    claim_selectors = ((claim, dig(claim, "status", "allocation", "nodeSelector")) for claim in claims)
    required = dig(spec, "affinity", "nodeAffinity", REQUIRED_AFFINITY)
    resources = tuple(pod_extended_resources(pod).items())
    return PodRequirements(
        tuple(
            _claim_spec(claim, templates.get(ref_of(claim).name))
            for claim in claims
            if not is_allocated(claim)
        ),
        resources,
        tuple((spec.get("nodeSelector") or {}).items()),
        None if required is None else _terms(required),
        decode_tolerations(spec),
        tuple((str(ref_of(claim)), _terms(selector)) for claim, selector in claim_selectors if selector),
        tuple(_container_limits(pod)) if resources else (),
        tuple(pod_compute(pod).items()),
        decode_pod_rules(pod),
        decode_identity(pod),
    )


def decode_node_info(
    node: Json,
    pools: Sequence[Pool],
    pod_resources: Mapping[str, PodResourceUse],
    rules: Sequence[TaintRule] = (),
) -> NodeInfo:
    taints = tuple(map(decode_taint, dig(node, "spec", "taints") or ()))
    return NodeInfo(
        node["metadata"]["name"],
        node["metadata"].get("labels") or {},
        (CORDON, *taints) if dig(node, "spec", "unschedulable") else taints,
        _counts(dig(node, "status", "capacity")),
        _counts(dig(node, "status", "allocatable")),
        pod_resources,
        [pool.with_taint_rules(rules) for pool in pools],
        read_report(node),
        rules,
        node_compute(node),
    )


def occupied_node(pod: Json) -> str | None:
    """Return the node whose resources the pod uses, or None if it is unscheduled or has ended."""
    return None if dig(pod, "status", "phase") in ("Failed", "Succeeded") else pod["spec"].get("nodeName")


def decode_holder(claim: Json, find_pod: Callable[[NamespacedName], Json | None]) -> Holder:
    """Return who is behind the claim. `find_pod` gives None for a pod that has not been read."""
    name, pods = NamespacedName.of(ref_of(claim)), tuple(map(NamespacedName.of, pods_of(claim)))
    if not pods or dig(claim, "metadata", "annotations", EXTENDED_CLAIM_ANNOTATION) != "true":
        return Holder(name, pods)
    resources = {resource for _, resource, _ in extended_requests(find_pod(pods[0]) or {})}
    return Holder(name, pods, for_limits=True, resources=tuple(sorted(resources)))


def _claim_spec(claim: Json, template: str | None) -> ClaimSpec:
    """Decode a claim's spec, named after its template, which the user wrote and replicas have in common."""
    claim_spec = decode_claim_spec(claim)
    return replace(claim_spec, claim=f"from template {template}") if template else claim_spec


def _terms(selector: Json) -> NodeSelectorTerms:
    return tuple(
        tuple(
            NodeSelectorRequirement(each["key"], each["operator"], tuple(each.get("values") or ()))
            for each in (*(term.get("matchFields") or ()), *(term.get("matchExpressions") or ()))
        )
        for term in selector.get("nodeSelectorTerms") or ()
    )


def _counts(amounts: Json | None) -> dict[str, int]:
    return {resource: int(amount) for resource, amount in _extended(amounts).items()}


def _no_claim(name: str, namespace: str, lookup: Lookup) -> Refusal:
    remedy = "Create it there"
    if lookup(CLAIM_TEMPLATE, name, namespace):
        remedy = "A template has that name: change resourceClaimName to resourceClaimTemplateName"
    return Refusal(Code.CLAIM_NOT_FOUND, f"Namespace {namespace} has no ResourceClaim {name}", remedy)


def _no_claim_from_template(template: str, namespace: str, lookup: Lookup) -> Refusal:
    if lookup(CLAIM_TEMPLATE, template, namespace):
        cause = f"No claim has been made for it from the template {template}"
        return Refusal(Code.CLAIM_NOT_FOUND, cause, "If this lasts, look for a quota refusal in its Events")
    cause = f"Namespace {namespace} has no ResourceClaimTemplate {template}"
    return Refusal(Code.CLAIM_NOT_FOUND, cause, "Create it there")
