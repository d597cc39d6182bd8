"""Binds pods to nodes. The core's node filter and allocator choose their devices."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NAMESPACE, NODE, POD, SLICE, TAINT_RULE, Json, dig, ref_of
from adapters.k8s.codecs.claim_specs import decode_class, encode_allocation
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.codecs.movable_pods import decode_movable_pod
from adapters.k8s.codecs.pods import (
    EXTENDED_CLAIM_ANNOTATION,
    claims_of,
    decode_holder,
    decode_node_info,
    decode_resource_use,
    is_allocated,
    occupied_node,
)
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from adapters.k8s.memory.api_server import MemoryApi, merge
from adapters.k8s.memory.blocked_pods import BlockedPods
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.gang_scheduling import Binding, GangScheduler
from adapters.k8s.memory.quotas import Quotas
from adapters.k8s.memory.replicas import ReplicaDecoder
from adapters.k8s.memory.scheduling_cycle import UNEXPLAINED, SchedulingCycle
from adapters.k8s.memory.workloads import is_terminating, owned_by, set_status
from core.diagnostics.utilization import ResourceUtilization, fleet_utilization
from core.errors import Code, Problem, Refusal
from core.model.claim_spec import ClaimSpec
from core.model.node_status import Holder, NamespacedName
from core.model.resource_slice import Feature
from core.planning.moves import MovablePod
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.extended_resources import ExtendedResourceClaim
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.node_totals import CountedNodeInfo, CountedPods
from core.scheduling.filter.requirements import NodeInfo, PodRequirements
from core.scheduling.filter.topology import PodTopology

_LONGEST_NAME_PREFIX = 220
EXISTING = " (existing)"

_NOW = "1970-01-01T00:00:00Z"


class Scheduler:
    """This scheduler watches the API server, and binds each pending pod and allocates its claims."""

    def __init__(self, store: MemoryApi, allocator: Allocator, quotas: Quotas) -> None:
        self._store = store
        self._allocator = allocator
        self._quotas = quotas
        self._cycle: SchedulingCycle | None = None
        self._has_bound = False
        self._settled_at: int | None = None
        """A run that bound no pod ended at this revision, so another would change nothing."""
        self._named: dict[tuple[int, int], tuple[Problem, object]] = {}
        self._decoder = ReplicaDecoder()
        self._allocated = AllocatedState()
        self._pods_by_node: defaultdict[str, CountedPods] = defaultdict(CountedPods)
        self._node_infos: dict[str, NodeInfo] = {}
        self._topology = PodTopology(namespace_labels=self._namespace_labels)
        self._stale: dict[str, None] = {}
        self._seen_requirements: dict[Hashable, PodRequirements] = {}
        """Equal requirements are kept apart by their pods' labels, which other pods' rules may select."""
        self._recorded_pods: dict[str, Json] = {}
        self.own_specs: dict[str, Json] = {}
        """By UID, this is the spec with which a pod that names its node, or was kept on it, is made again."""
        self._classes: dict[str, Json] = {}
        store.observe(NODE, lambda old, new: self._mark_stale(dig(old or new, "metadata", "name")))
        store.observe(SLICE, lambda old, new: self._mark_stale(dig(old or new, "spec", "nodeName")))
        store.observe(TAINT_RULE, lambda old, new: self._stale.update(dict.fromkeys(self._node_infos)))
        store.observe(NAMESPACE, lambda old, new: self._topology.forget_counts())
        store.observe(DEVICE_CLASS, self._on_class)
        store.observe(CLAIM, self._on_claim)
        store.observe(POD, self._on_pod)

    def run(self) -> None:
        if self._store.revision == self._settled_at:
            return
        self._has_bound, self._named = False, {}
        self._cycle, gangs = None, GangScheduler(self._store, self, self._quotas)
        blocked = BlockedPods()
        for pod in self._store.find(POD):
            if (node := pod["spec"].get("nodeName")) and not self._store.lookup(NODE, node):
                problem = Problem(Code.NO_NODE_FITS, f"There is no node {node}", "Change the pod's nodeName")
                set_status(self._store, pod, "Pending", problem)
            elif not (node or is_terminating(pod) or self._quotas.holds(pod) or gangs.takes(pod)):
                self._try(pod, blocked)
        blocked.retry(self._try)
        self._settled_at = None if self._has_bound else self._store.revision

    def utilization(self) -> list[ResourceUtilization]:
        pods = self._seen_requirements.values()
        return fleet_utilization(self.node_infos().values(), pods, self.node_filter())

    def add_recorded_pod(self, pod: Json) -> None:
        """Count a recorded pod's resources against its node, without adding the pod to the cluster."""
        if node := occupied_node(pod):
            self._pods_by_node[node][f"{ref_of(pod)}{EXISTING}"] = decode_resource_use(pod)
            self._recorded_pods[str(ref_of(pod))] = pod
            self._settled_at = None

    def recorded_pods(self) -> list[Json]:
        return list(self._recorded_pods.values())

    def remove_recorded_pod(self, pod: Json) -> None:
        del self._pods_by_node[pod["spec"]["nodeName"]][f"{ref_of(pod)}{EXISTING}"]
        del self._recorded_pods[str(ref_of(pod))]
        self._settled_at = None

    def movable_pods(self, node: str) -> list[MovablePod]:
        """Return those of the node's pods that could be moved, recorded ones included."""

        def decode(key: str) -> MovablePod | None:
            name = NamespacedName.parse(key.removesuffix(EXISTING))
            if key.endswith(EXISTING):
                return decode_movable_pod(self._recorded_pods[str(name)], key, self._store.lookup)
            pod = self._store.get(POD, name.name, name.namespace)
            if "nodeName" in (spec := self.own_specs.get(ref_of(pod).uid, {})):
                return None
            own = {**pod, "spec": {**spec, "nodeName": node}} if spec else pod
            return decode_movable_pod(own, key, self._store.lookup)

        return list(filter(None, map(decode, self._pods_by_node[node])))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        before, after = old and occupied_node(old), new and occupied_node(new)
        if new and after and not old:
            self.own_specs[ref_of(new).uid] = new["spec"]
        if old and before and before != after:
            del self._pods_by_node[before][str(ref_of(old))]
        if new and after and before != after:
            self._pods_by_node[after][str(ref_of(new))] = self._decoder.resource_use(new)

    def _try(self, pod: Json, blocked: BlockedPods | None = None) -> bool:
        """Return whether the pod was bound. One that later pods may yet let in is added to `blocked`."""
        try:
            return self._schedule(pod, blocked)
        except Refusal as refusal:
            set_status(self._store, pod, "Pending", refusal.problem)
            return False

    def _schedule(self, pod: Json, blocked: BlockedPods | None) -> bool:
        claims = claims_of(pod, self._store.lookup)
        requirements = self.requirements_of(pod, claims)
        # After a binding there will be another run, whose reasons would replace this one's.
        outcome = self.choose(pod, requirements, explain=not self._has_bound)
        if isinstance(outcome, Binding):
            if is_ready := not self.must_wait_for_agent(outcome):
                self.bind(outcome, claims)
            return is_ready
        if blocked and (rules := requirements.pod_rules) and (rules.affinity or rules.spread):
            blocked.add((requirements.nameless(), self.topology_checks(requirements)), pod)
        if outcome is not UNEXPLAINED:
            if (key := (id(requirements), id(outcome))) not in self._named:
                self._named[key] = requirements.named(outcome), (requirements, outcome)
            set_status(self._store, pod, "Pending", self._named[key][0])
        return False

    def requirements_of(self, pod: Json, claims: Sequence[Json]) -> PodRequirements:
        return self._decoder.requirements(pod, claims)

    def topology_checks(self, requirements: PodRequirements) -> Hashable:
        return self._current_cycle().node_filter.topology.checks(requirements)

    def choose(self, pod: Json, requirements: PodRequirements, explain: bool = True) -> Binding | Problem:
        cycle, shape = self._current_cycle(), requirements.nameless()
        self._seen_requirements[shape, shape.identity] = shape
        outcome = cycle.place(shape, explain)
        if isinstance(outcome, Problem):
            return outcome
        node, allocation = outcome
        limits = cycle.node_filter.resource_classes.claim_for(requirements, self._node_infos[node])
        return Binding(pod, node, allocation, limits)

    def must_wait_for_agent(self, binding: Binding) -> bool:
        return self._current_cycle().must_wait_for_agent(binding.node, binding.allocation)

    def restart_cycle(self) -> None:
        self._cycle = self._current_cycle().restarted()

    def _current_cycle(self) -> SchedulingCycle:
        self._cycle = self._cycle or SchedulingCycle(self.node_filter(), self.node_infos())
        return self._cycle

    def bind(self, binding: Binding, claims: Sequence[Json]) -> None:
        """Write the binding. Raise Refusal if a quota refuses the claim for the pod's limits."""
        ref = ref_of(binding.pod)
        self._quotas.charge_limits(binding.pod, binding.limits)
        made = [self._store.create(CLAIM, it) for it in self._claims_for_limits(binding)]
        for claim, patch in self._claim_patches(binding, [*claims, *made]):
            self._store.patch(CLAIM, claim["metadata"]["name"], ref.namespace, patch)
        self._store.patch(POD, ref.name, ref.namespace, _pod_patch(binding, made))
        self._has_bound = True

    @contextmanager
    def assuming(self, binding: Binding, claims: Sequence[Json]) -> Iterator[list[Json]]:
        """Count the pod as bound while in the context, as if `bind` had written it."""
        with self._quotas.charging_limits(binding.pod, binding.limits):
            made = self._claims_for_limits(binding)
            patches = self._claim_patches(binding, [*claims, *made])
            changes = [(claim, merge(claim, patch)) for claim, patch in patches]
            bound = merge(binding.pod, _pod_patch(binding, made))
            for old, new in changes:
                self._on_claim(old, new)
            self._on_pod(binding.pod, bound)
            try:
                yield [new for _, new in changes]
            finally:
                self._on_pod(bound, binding.pod)
                for old, new in changes:
                    self._on_claim(new, old)

    def _claims_for_limits(self, binding: Binding) -> list[Json]:
        return [_extended_claim(binding.limits, binding.pod, self._store)] if binding.limits else []

    def _claim_patches(self, binding: Binding, claims: Sequence[Json]) -> Iterator[tuple[Json, Json]]:
        """Yield each claim, with the patch that reserves it for the pod and allocates it if need be."""
        ref, chosen = ref_of(binding.pod), iter(binding.allocation.devices)
        for claim in claims:
            consumer = {"resource": "pods", "name": ref.name, "uid": ref.uid}
            status: Json = {"reservedFor": [*(dig(claim, "status", "reservedFor") or ()), consumer]}
            if not is_allocated(claim):
                encoded = encode_allocation(claim, next(chosen), self._classes, binding.node)
                status["allocation"] = {**encoded, "allocationTimestamp": _NOW}
            yield claim, {"status": status}

    def node_filter(self) -> NodeFilter:
        classes = {name: decode_class(body) for name, body in self._classes.items()}
        serves_limits = Feature.EXTENDED_RESOURCES in self._store.features
        release = self._store.release
        return NodeFilter(
            self._allocator, classes, self._allocated, self._holder, release, serves_limits, self._topology
        )

    def _namespace_labels(self, name: str) -> Mapping[str, str]:
        return dig(self._store.lookup(NAMESPACE, name), "metadata", "labels") or {}

    def _holder(self, claim: str) -> Holder:
        def find_pod(pod: NamespacedName) -> Json | None:
            return self._recorded_pods.get(str(pod)) or self._store.lookup(POD, pod.name, pod.namespace)

        name = NamespacedName.parse(claim)
        body = self._store.lookup(CLAIM, name.name, name.namespace)
        return decode_holder(body, find_pod) if body else Holder(name)

    def node_infos(self) -> Mapping[str, NodeInfo]:
        rules = decode_taint_rules(stored(self._store, TAINT_RULE))
        for name in self._stale:
            if node := self._store.lookup(NODE, name):
                pools = pools_by_node(stored(self._store, SLICE, name))
                node_info = decode_node_info(node, pools.get(name, ()), self._pods_by_node[name], rules)
                self._node_infos[name] = CountedNodeInfo(**vars(node_info))
                self._topology.add_node(self._node_infos[name])
            else:
                self._node_infos.pop(name, None)
                self._topology.remove_node(name)
        self._stale.clear()
        return self._node_infos

    def _on_class(self, old: Json | None, new: Json | None) -> None:
        if new:
            self._classes[ref_of(new).name] = new
        elif old:
            del self._classes[ref_of(old).name]

    def _mark_stale(self, node: str) -> None:
        self._stale[node] = None

    def _on_claim(self, old: Json | None, new: Json | None) -> None:
        if new and is_allocated(new):
            self._allocated.add(str(ref_of(new)), allocated_devices(new))
        elif old and is_allocated(old):
            self._allocated.remove(str(ref_of(old)))


def _pod_patch(binding: Binding, claims_for_limits: Sequence[Json]) -> Json:
    patch: Json = {"spec": {"nodeName": binding.node}}
    if binding.limits:
        patch["status"] = _extended_claim_status(binding.limits, ref_of(claims_for_limits[0]).name)
    return patch


def _extended_claim(limits: ExtendedResourceClaim, pod: Json, store: MemoryApi) -> Json:
    """Return the ResourceClaim that the scheduler makes for the extended resources in a pod's limits.

    A real one's name ends in random letters. This one's is the same in every run.
    """
    ref = ref_of(pod)
    name = f"{ref.name[:_LONGEST_NAME_PREFIX]}-extended-resources"
    while store.lookup(CLAIM, name, ref.namespace):
        name += "x"
    metadata = {
        "name": name,
        "namespace": ref.namespace,
        "annotations": {EXTENDED_CLAIM_ANNOTATION: "true"},
        "ownerReferences": owned_by(pod),
    }
    spec = _extended_claim_spec(limits.claim_spec)
    return {"apiVersion": store.version_of(CLAIM), "kind": CLAIM.name, "metadata": metadata, "spec": spec}


@lru_cache(1024)
def _extended_claim_spec(claim_spec: ClaimSpec) -> Json:
    """Encode the spec once for all replicas, which lets the API server validate it once."""
    requests = [
        {
            "name": subrequest.name,
            "exactly": {
                "deviceClassName": subrequest.device_class,
                "allocationMode": "ExactCount",
                "count": subrequest.count,
            },
        }
        for request in claim_spec.requests
        for subrequest in request.alternatives
    ]
    return {"devices": {"requests": requests}}


def _extended_claim_status(limits: ExtendedResourceClaim, claim_name: str) -> Json:
    """Return the part of a pod's status that names its extended-resource claim."""
    mappings = [
        {"containerName": each.container, "resourceName": each.resource, "requestName": each.request}
        for each in limits.mappings
    ]
    return {"extendedResourceClaimStatus": {"resourceClaimName": claim_name, "requestMappings": mappings}}
