"""The kinds that make pods, and how many each has running at once. A simulated pod never completes."""

from collections.abc import Iterable

from adapters.k8s.api import DAEMON_SET, DEPLOYMENT, JOB, NODE, Json, Kind, dig
from adapters.k8s.memory.store import MemoryApi, merge
from adapters.k8s.wants import REQUIRED, decode_site, decode_wants
from core.documents import FieldPath
from core.explain.placing import not_chosen, repelled
from core.explain.wants import NODE_NAME, Site

CRON_JOB = Kind("CronJob", "batch", "cronjobs")
WORKLOADS = (
    DEPLOYMENT,
    Kind("ReplicaSet", "apps", "replicasets"),
    Kind("ReplicationController", "", "replicationcontrollers"),
    Kind("StatefulSet", "apps", "statefulsets"),
    DAEMON_SET,
    JOB,
    CRON_JOB,
)
MOST_PODS = 150_000
"""The most that Kubernetes supports in one cluster."""

_DAEMONS_TOLERATE = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists"}
    for state in ("unschedulable", "disk-pressure", "memory-pressure", "pid-pressure")
]


def spec_path(workload: Json) -> FieldPath:
    """Of the spec that holds the pod template. A CronJob stands for one of its Jobs."""
    return ("spec", "jobTemplate", "spec") if workload["kind"] == CRON_JOB.name else ("spec",)


def spec_of(workload: Json) -> Json:
    spec = dig(workload, *map(str, spec_path(workload))) or {}
    return {name: value for name, value in spec.items() if value is not None}


def is_batch(workload: Json) -> bool:
    return workload["kind"] in (JOB.name, CRON_JOB.name)


def wanted_pods(workload: Json) -> int:
    spec = spec_of(workload)
    if not is_batch(workload):
        return int(spec.get("replicas", 1))
    if spec.get("suspend") or dig(workload, "spec", "suspend"):
        return 0
    return int(min(spec.get("parallelism", 1), spec.get("completions", MOST_PODS + 1)))


def daemon_templates(daemon_set: Json, sites: Iterable[Site]) -> dict[str, Json]:
    """By node that should run one. As in a real cluster, the pod is pinned there by its affinity."""
    template = _daemon_template(daemon_set)
    return {name: _pinned(template, name) for name in daemon_nodes(daemon_set, sites)}


def daemon_nodes(daemon_set: Json, sites: Iterable[Site]) -> list[str]:
    wants = decode_wants(_daemon_template(daemon_set))
    return [site.name for site in sites if not (not_chosen(wants, site) or repelled(wants, site))]


def bare_sites(store: MemoryApi) -> list[Site]:
    """Return the nodes with what a DaemonSet goes by, or none if there is no DaemonSet."""
    return [decode_site(node, (), {}) for node in store.find(NODE)] if store.find(DAEMON_SET) else []


def _daemon_template(daemon_set: Json) -> Json:
    template = spec_of(daemon_set)["template"]
    tolerations = [*(template["spec"].get("tolerations") or ()), *_DAEMONS_TOLERATE]
    tolerant: Json = merge(template, {"spec": {"tolerations": tolerations}})
    return tolerant


def _pinned(template: Json, node: str) -> Json:
    terms = [{"matchFields": [{"key": NODE_NAME, "operator": "In", "values": [node]}]}]
    pinned: Json = merge(
        template, {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}}
    )
    return pinned
