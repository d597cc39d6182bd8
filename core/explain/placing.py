"""What keeps a pod off a node whatever its cards: labels, taints, and claims that are allocated elsewhere."""

from core.devices import Taint
from core.explain.wants import NODE_NAME, Obstacle, Requirement, Site, Terms, Wants, named_nodes
from core.problems import Code, Problem

CORDON = Taint("node.kubernetes.io/unschedulable")

_NOT_READY = "It is not Ready", "Look at its conditions with `kubectl describe node`"
_STATES = {
    CORDON.key: ("It is cordoned", "Run `kubectl uncordon` on it"),
    "node.kubernetes.io/not-ready": _NOT_READY,
    "node.kubernetes.io/unreachable": _NOT_READY,
}


def not_chosen(wants: Wants, site: Site) -> Obstacle | None:
    """The pod itself asks to be somewhere else."""
    for label, value in wants.node_selector:
        if site.labels.get(label) != value:
            cause = f"It lacks the label {label}={value}"
            return _obstacle(cause, "Change the nodeSelector, or label a node", _found(label, site))
    if wants.affinity is not None and (unmet := _unmet(wants.affinity, site)) is not None:
        cause = f"It does not meet the node affinity {' or '.join(map(str, unmet)) or 'with no terms'}"
        facts = dict.fromkeys(_found(each.key, site) for each in unmet if each.key != NODE_NAME)
        return _obstacle(cause, "Change the affinity, or label a node", *facts)
    for claim, terms in wants.homes:
        if _unmet(terms, site) is not None:
            cause = f"Claim {claim} is allocated on {', '.join(named_nodes(terms)) or 'other nodes'}"
            return _obstacle(cause, "Make room there, or use another claim")
    return None


def repelled(wants: Wants, site: Site) -> Obstacle | None:
    for taint in site.taints:
        if taint.repels and not any(toleration.covers(taint) for toleration in wants.tolerations):
            untolerated = f"It has the taint {taint}", "Add a toleration to the pod, or remove the taint"
            return _obstacle(*_STATES.get(taint.key, untolerated))
    return None


def _unmet(terms: Terms, site: Site) -> list[Requirement] | None:
    """The first requirement of each term that the node fails, or None if it meets a term."""
    unmet = []
    for term in filter(None, terms):
        failed = next((each for each in term if not each.admits(site.value_of(each.key))), None)
        if failed is None:
            return None
        unmet.append(failed)
    return unmet


def _found(label: str, site: Site) -> str:
    return f"{label} is {site.labels[label]!r}" if label in site.labels else f"{label} is not set"


def _obstacle(cause: str, remedy: str, *facts: str) -> Obstacle:
    return Obstacle(Problem(Code.NO_NODE_FITS, cause, remedy), facts)
