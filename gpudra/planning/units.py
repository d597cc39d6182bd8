"""Divides the pods that the manifests make into units, each of which needs one node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from adapters.k8s.api import CLAIM, DAEMON_SET, POD, Json, dig, ref_of
from adapters.k8s.codecs.claims import claim_names
from adapters.k8s.codecs.pods import claims_of, decode_requirements
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.workloads import owner_uid
from core.errors import Code, Problem, Refusal
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from core.planning.purchase.model import PodUnit
from core.scheduling.filter.requirements import PodRequirements

HOLDER_PREFIX = "holder-of-claim."
"""A pod of this name and a claim's stands for an immediate claim that no pod uses."""

_CODES = {code.value: code for code in Code}


@dataclass(frozen=True, eq=False)
class Unit:
    """A unit is one pod, or all the pods that share claims."""

    pods: Sequence[Json]
    requirements: PodUnit = ()
    problem: Problem | None = None
    """This keeps it from running on any node."""

    @property
    def workload(self) -> tuple[str, str, str]:
        """This is the kind, the namespace and the name of what the user wrote."""
        return workload_of(self.pods[0])


def workload_of(pod: Json) -> tuple[str, str, str]:
    ref = ref_of(pod)
    if is_holder(pod):
        return CLAIM.name, ref.namespace, ref.name.removeprefix(HOLDER_PREFIX)
    owner = next(iter(pod["metadata"].get("ownerReferences") or ()), {"kind": POD.name, "name": ref.name})
    return owner["kind"], ref.namespace, owner["name"]


def is_holder(pod: Json) -> bool:
    return ref_of(pod).name.startswith(HOLDER_PREFIX)


def is_daemon(pod: Json) -> bool:
    return workload_of(pod)[0] == DAEMON_SET.name


def is_immediate(claim: Json) -> bool:
    return dig(claim, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE and not owner_uid(claim)


def units_in(cluster: MemoryCluster) -> list[Unit]:
    """Return the units of a cluster that has created its pods and scheduled none. Daemons are left out."""
    pods = [pod for pod in cluster.api.find(POD) if not is_daemon(pod)]
    used = {key for pod in pods for key in _claim_keys(pod)}
    unused = (it for it in stored(cluster.api, CLAIM) if is_immediate(it) and str(ref_of(it)) not in used)
    held = [Unit([pod], problem=status_problem(pod)) for pod in pods if cluster.quotas.holds(pod)]
    held += (Unit([_holder(claim)], problem=why) for claim, why in cluster.quotas.refused_claims())
    admitted = [*filterfalse(cluster.quotas.holds, pods), *map(_holder, unused)]
    return [*(unit_of(sharing, cluster.api) for sharing in _sharing_claims(admitted)), *held]


def status_problem(pod: Json) -> Problem:
    """Return why a pod does not run. The message in its status includes the remedy."""
    code = _CODES.get(dig(pod, "status", "reason"), Code.NO_NODE_FITS)
    return Problem(code, dig(pod, "status", "message") or "It does not start", "")


def unit_of(pods: Sequence[Json], api: MemoryApi) -> Unit:
    if node := next(filter(None, (pod["spec"].get("nodeName") for pod in pods)), None):
        remedy = "Remove its nodeName, or replace that with a nodeSelector"
        return Unit(pods, problem=Problem(Code.NO_NODE_FITS, f"It must run on the node {node}", remedy))
    try:
        return Unit(pods, tuple(_requirements(pods, api)))
    except Refusal as refusal:
        return Unit(pods, problem=refusal.problem)


def _requirements(pods: Sequence[Json], api: MemoryApi) -> Iterator[PodRequirements]:
    seen = set[str]()
    for pod in pods:
        claims = [it for it in claims_of(pod, api.lookup) if ref_of(it).uid not in seen]
        seen.update(ref_of(it).uid for it in claims)
        yield decode_requirements(pod, claims)


def _sharing_claims(pods: Sequence[Json]) -> list[list[Json]]:
    """Group the pods that claims tie together, directly or through other pods."""
    groups: dict[int, list[int]] = {}
    group_of, first_user = list(range(len(pods))), dict[str, int]()
    for number, pod in enumerate(pods):
        groups[number] = [number]
        for key in _claim_keys(pod):
            kept, joined = sorted((group_of[first_user.setdefault(key, number)], group_of[number]))
            for member in groups.pop(joined) if kept != joined else ():
                groups[kept].append(member)
                group_of[member] = kept
    return [[pods[number] for number in sorted(members)] for members in groups.values()]


def _claim_keys(pod: Json) -> list[str]:
    return [f"{ref_of(pod).namespace}/{name}" for name in claim_names(pod).values()]


def _holder(claim: Json) -> Json:
    """Return a pod that holds the claim. Like the controller, it ignores the nodes' taints."""
    ref = ref_of(claim)
    spec = {
        "containers": [{"name": "holder", "image": "none", "resources": {"claims": [{"name": "held"}]}}],
        "resourceClaims": [{"name": "held", "resourceClaimName": ref.name}],
        "tolerations": [{"operator": "Exists"}],
    }
    metadata = {"name": HOLDER_PREFIX + ref.name, "namespace": ref.namespace}
    return {"apiVersion": "v1", "kind": POD.name, "metadata": metadata, "spec": spec}
