"""The agents' pods and DaemonSets, which are known by the chart's labels."""

from adapters.k8s.api import Json, dig, ref_of
from core.fleet.snapshot import AgentPod, DaemonSet

APP_LABEL = {"app.kubernetes.io/name": "gpudra"}
AGENT_LABELS = {**APP_LABEL, "app.kubernetes.io/component": "agent"}


def decode_daemon_sets(bodies: list[Json]) -> tuple[DaemonSet, ...]:
    return tuple(
        DaemonSet(
            ref_of(body).namespace,
            ref_of(body).name,
            wanted=dig(body, "status", "desiredNumberScheduled") or 0,
            scheduled=dig(body, "status", "currentNumberScheduled") or 0,
            ready=dig(body, "status", "numberReady") or 0,
        )
        for body in bodies
        if AGENT_LABELS.items() <= (dig(body, "spec", "template", "metadata", "labels") or {}).items()
    )


def pods_by_node(bodies: list[Json]) -> dict[str, AgentPod]:
    """During an upgrade a node has two. The one that is better off speaks for it."""
    pods = [(_node_of(body), _decode_pod(body)) for body in bodies]
    return dict(sorted(pods, key=lambda placed: (placed[1].stopped_by is None, placed[1].ready)))


def _decode_pod(body: Json) -> AgentPod:
    status, ref = body.get("status") or {}, ref_of(body)
    ready = any(
        each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions") or ()
    )
    return AgentPod(ref.namespace, ref.name, ready, _stopped_by(status))


def _stopped_by(status: Json) -> str | None:
    states = [container.get("state") or {} for container in status.get("containerStatuses") or ()]
    reasons = (dig(state, "waiting", "reason") or dig(state, "terminated", "reason") for state in states)
    phase = status.get("phase", "Pending")
    reason: str | None = status.get("reason") or next(filter(None, reasons), None)
    return reason or (None if phase == "Running" else phase)


def _node_of(pod: Json) -> str:
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    required = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    terms = dig(required, "nodeSelectorTerms") or ()
    names = (name for term in terms for match in term.get("matchFields") or () for name in match["values"])
    return dig(pod, "spec", "nodeName") or next(names, "")
