"""Decodes a pod's required affinity and anti-affinity to other pods, and its hard topology spread."""

from collections.abc import Mapping

from adapters.k8s.api import Json, dig
from core.scheduling.filter.pod_rules import PodAffinityTerm, PodRules, SpreadConstraint
from core.scheduling.filter.selectors import LabelSelector, NodeSelectorRequirement, PodIdentity, PodSelector

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
DO_NOT_SCHEDULE = "DoNotSchedule"


def decode_identity(pod: Json) -> PodIdentity:
    metadata = pod.get("metadata") or {}
    labels = {key: str(value or "") for key, value in (metadata.get("labels") or {}).items()}
    return PodIdentity(metadata.get("namespace") or "default", labels, "deletionTimestamp" in metadata)


def decode_pod_rules(pod: Json) -> PodRules | None:
    spec = pod["spec"]
    if not (spec.get("affinity") or spec.get("topologySpreadConstraints")):
        return None
    identity, constraints = decode_identity(pod), spec.get("topologySpreadConstraints") or ()
    affinity, anti_affinity = decode_terms(pod, "podAffinity"), decode_terms(pod, "podAntiAffinity")
    spread = tuple(_spread(it, identity) for it in constraints if it["whenUnsatisfiable"] == DO_NOT_SCHEDULE)
    return PodRules(affinity, anti_affinity, spread) if affinity or anti_affinity or spread else None


def decode_terms(pod: Json, field: str) -> tuple[PodAffinityTerm, ...]:
    """Return the required terms of `podAffinity` or of `podAntiAffinity`."""
    terms = dig(pod["spec"].get("affinity"), field, REQUIRED_AFFINITY)
    return tuple(_term(term, decode_identity(pod)) for term in terms) if terms else ()


def decode_label_selector(selector: Json | None) -> LabelSelector | None:
    if selector is None:
        return None
    labels, expressions = selector.get("matchLabels") or {}, selector.get("matchExpressions") or ()
    return (
        *(NodeSelectorRequirement(key, "In", (value or "",)) for key, value in labels.items()),
        *(
            NodeSelectorRequirement(it["key"], it["operator"], tuple(it.get("values") or ()))
            for it in expressions
        ),
    )


def _term(term: Json, pod: PodIdentity) -> PodAffinityTerm:
    namespaces, selector = (
        tuple(term.get("namespaces") or ()),
        decode_label_selector(term.get("namespaceSelector")),
    )
    if not namespaces and selector is None:
        namespaces = (pod.namespace,)
    return PodAffinityTerm(
        term["topologyKey"], PodSelector(_pod_labels(term, pod.labels), namespaces, selector)
    )


def _spread(constraint: Json, pod: PodIdentity) -> SpreadConstraint:
    return SpreadConstraint(
        constraint["topologyKey"],
        PodSelector(_pod_labels(constraint, pod.labels), (pod.namespace,)),
        int(constraint["maxSkew"]),
        int(constraint.get("minDomains") or 1),
        honors_node_affinity=constraint.get("nodeAffinityPolicy") != "Ignore",
        honors_taints=constraint.get("nodeTaintsPolicy") == "Honor",
    )


def _pod_labels(rule: Json, own: Mapping[str, str]) -> LabelSelector | None:
    """Return the rule's selector with the pod's own values for its label keys. A key it lacks is ignored."""
    if (selector := decode_label_selector(rule.get("labelSelector"))) is None:
        return None
    from_keys = (
        NodeSelectorRequirement(key, operator, (own[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in rule.get(field) or ()
        if key in own
    )
    # A real API server has added these already.
    return tuple(dict.fromkeys((*selector, *from_keys)))
