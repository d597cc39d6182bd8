"""Takes pods off their nodes, frees their claims, and creates the pods again as a controller would."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from adapters.k8s.api import CLAIM, POD, Json, dig, ref_of
from adapters.k8s.codecs.claim_specs import allocated_node
from adapters.k8s.codecs.claims import allocated_devices, claims_used, extended_claim_name, pods_of
from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY
from adapters.k8s.codecs.pod_specs import MIRROR_ANNOTATION
from adapters.k8s.codecs.pods import occupied_node
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.workloads import is_terminating, owned_by, owner_uid
from core.model.claim import ObjectRef
from core.scheduling.filter.requirements import NODE_NAME

_SET_BY_SERVER = dict.fromkeys(("uid", "resourceVersion", "finalizers", "deletionTimestamp"))


@dataclass(frozen=True)
class StoppedPod:
    body: Json
    node: str
    own_claims: Collection[Json]
    """These were made for it from templates, and have been deleted with it."""

    @property
    def has_controller(self) -> bool:
        return bool(self.body["metadata"].get("ownerReferences"))

    @property
    def is_tied_to_node(self) -> bool:
        """A DaemonSet's pod and a static pod are never made on another node."""
        kinds = {owner["kind"] for owner in self.body["metadata"].get("ownerReferences") or ()}
        is_static = "Node" in kinds or dig(self.body, "metadata", "annotations", MIRROR_ANNOTATION)
        return bool(is_static or "DaemonSet" in kinds)


class PodRestarter:
    """Stops and starts the pods of a simulation, and those that were copied with a real fleet."""

    def __init__(self, cluster: MemoryCluster, reserved_names: Collection[str]) -> None:
        """No copied pod is given one of the reserved names, which are as `namespace/name`."""
        self._cluster, self._api, self._reserved_names = cluster, cluster.api, reserved_names
        self._own_specs = cluster.scheduler.own_specs

    def stop(self, nodes: Collection[str], which: Callable[[Json], object] = bool) -> list[StoppedPod]:
        """Remove these nodes' pods. Return those that had not ended, the highest priority first."""
        scheduler, pods = self._cluster.scheduler, []
        for pod in [it for it in scheduler.recorded_pods() if it["spec"]["nodeName"] in nodes and which(it)]:
            scheduler.remove_recorded_pod(pod)
            pods.append(pod)
        for node in nodes:
            pods += map(self._delete, filter(which, self._api.find(POD, fields={"spec.nodeName": node})))
        stopped = [self._stopped(pod, pod["spec"]["nodeName"]) for pod in pods]
        live = (it for it, pod in zip(stopped, pods, strict=True) if not _has_been_replaced(pod))
        return sorted(live, key=lambda it: -(it.body["spec"].get("priority") or 0))

    def withdraw(self, ref: ObjectRef, node: str) -> StoppedPod:
        """Remove a pod that has found no room on its own node."""
        return self._stopped(self._delete(self._api.get(POD, ref.name, ref.namespace)), node)

    def free_claims(self, nodes: Collection[str]) -> Iterator[tuple[ObjectRef, str]]:
        """Free the claims that are left on the nodes. Yield each pod that held one, with its node."""
        for claim in stored(self._api, CLAIM):
            places = (allocated_node(claim), *(device.pool for device in allocated_devices(claim)))
            if node := next((it for it in places if it in nodes), None):
                self._api.patch(CLAIM, ref_of(claim).name, ref_of(claim).namespace, {"status": None})
                yield from ((pod, node) for pod in pods_of(claim))

    def start(self, pod: StoppedPod, on_own_node: bool = False) -> ObjectRef:
        """Create the pod and its own claims anew, for the scheduler to place."""
        ref, spec = ref_of(pod.body), pod.body["spec"]
        own_spec = _restartable(spec) if is_recorded(pod.body) else spec
        name = ref.name
        while self._is_taken(name, pod):
            name += "-existing"
        known = {ref_of(claim).name for claim in pod.own_claims}
        statuses = dig(pod.body, "status", "resourceClaimStatuses") or ()
        body = {
            **merge(pod.body, {"metadata": {"name": name, **_SET_BY_SERVER}}),
            "spec": _kept_on(pod.node, own_spec) if on_own_node else own_spec,
            "status": {
                "resourceClaimStatuses": [it for it in statuses if it.get("resourceClaimName") in known]
            },
        }
        created = self._api.create(POD, body)
        self._own_specs[ref_of(created).uid] = own_spec
        self._cluster.quotas.hand_over(pod.body, created)
        for claim in pod.own_claims:
            metadata = {"ownerReferences": owned_by(created), **_SET_BY_SERVER}
            anew = self._api.create(CLAIM, merge(claim, {"metadata": metadata, "status": None}))
            self._cluster.quotas.hand_over(claim, anew)
        return ref_of(created)

    def _is_taken(self, name: str, pod: StoppedPod) -> bool:
        namespace = ref_of(pod.body).namespace
        is_reserved = is_recorded(pod.body) and f"{namespace}/{name}" in self._reserved_names
        return is_reserved or self._api.lookup(POD, name, namespace) is not None

    def _delete(self, pod: Json) -> Json:
        self._api.delete(POD, ref_of(pod).name, ref_of(pod).namespace)
        return pod

    def _stopped(self, pod: Json, node: str) -> StoppedPod:
        ref, own_claims = ref_of(pod), []
        made = {it.get("resourceClaimName") for it in dig(pod, "status", "resourceClaimStatuses") or ()}
        for name in sorted(claims_used(pod)):
            if not (claim := self._api.lookup(CLAIM, name, ref.namespace)):
                continue
            if name in made or name == extended_claim_name(pod):
                self._api.patch(CLAIM, name, ref.namespace, {"metadata": {"finalizers": None}})
                self._api.delete(CLAIM, name, ref.namespace)
                own_claims += [claim] if name in made else []
            else:
                self._leave(claim, ref)
        spec = self._own_specs.pop(ref.uid, None) or merge(pod["spec"], {"nodeName": None})
        return StoppedPod({**pod, "spec": spec}, node, own_claims)

    def _leave(self, claim: Json, pod: ObjectRef) -> None:
        """Take the pod off a named claim, which is freed if no other pod has it."""
        others = [it for it in dig(claim, "status", "reservedFor") or () if it["name"] != pod.name]
        status = {"reservedFor": others} if others else None
        self._api.patch(CLAIM, ref_of(claim).name, pod.namespace, {"status": status})


def _has_been_replaced(pod: Json) -> bool:
    return is_terminating(pod) or bool(owner_uid(pod) and not occupied_node(pod))


def _restartable(spec: Json) -> Json:
    """Drop what would be misread in a real pod: an init container's `sleep`, and the default scheduler."""
    bare = [merge(it, {"command": None, "args": None}) for it in spec.get("initContainers") or ()]
    is_default = spec.get("schedulerName") == "default-scheduler"
    changed: Json = merge(
        spec, {"initContainers": bare or None, **({"schedulerName": None} if is_default else {})}
    )
    return changed


def _kept_on(node: str, spec: Json) -> Json:
    """Confine the pod to its node. It is there already, so a cordon or a taint does not keep it out."""
    terms = dig(spec, "affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms") or [{}]
    by_name = {"key": NODE_NAME, "operator": "In", "values": [node]}
    confined = [{**term, "matchFields": [by_name, *(term.get("matchFields") or ())]} for term in terms]
    affinity = {"nodeAffinity": {REQUIRED_AFFINITY: {"nodeSelectorTerms": confined}}}
    changed: Json = merge(spec, {"affinity": affinity, "tolerations": [{"operator": "Exists"}]})
    return changed
