"""Binds pods to nodes, with the core's judge and allocator choosing their devices."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, TAINT_RULE, Json, dig, ref_of
from adapters.k8s.codecs.claim_specs import decode_class, encode_allocation
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.codecs.pods import (
    FOR_LIMITS,
    claims_of,
    decode_holder,
    decode_node_info,
    decode_requirements,
    decode_tenant,
    home_of,
    is_allocated,
)
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.scheduling_cycle import CountedNodeInfo, NodePods, SchedulingCycle
from adapters.k8s.memory.workloads import is_ending, owned_by, set_status
from core.diagnostics.utilization import ResourceUtilization, fleet_use
from core.errors import Code, Problem, Refusal
from core.model.node_status import Holder, NamespacedName
from core.model.resource_slice import Feature
from core.scheduling.allocator.allocator import Allocation, Allocator
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.extended_resources import LimitsClaim
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements

# MERGED: The ResourceClaim that the scheduler makes for a pod's limits, and the pod's status that names it.


_LONGEST_NAME_START = 220


def encode_claim(limits: LimitsClaim, pod: Json, store: MemoryApi) -> Json:
    """A real one's name ends in random letters. This one's is the same in every run."""
    ref = ref_of(pod)
    name = f"{ref.name[:_LONGEST_NAME_START]}-extended-resources"
    while store.lookup(CLAIM, name, ref.namespace):
        name += "x"
    metadata = {
        "name": name,
        "namespace": ref.namespace,
        "annotations": {FOR_LIMITS: "true"},
        "ownerReferences": [{**owner, "controller": True} for owner in owned_by(pod)],
    }
    requests = [
        {
            "name": ask.name,
            "exactly": {
                "deviceClassName": ask.device_class,
                "allocationMode": "ExactCount",
                "count": ask.count,
            },
        }
        for request in limits.claim_spec.requests
        for ask in request.alternatives
    ]
    spec = {"devices": {"requests": requests}}
    return {"apiVersion": store.version_of(CLAIM), "kind": CLAIM.name, "metadata": metadata, "spec": spec}


def encode_status(limits: LimitsClaim, claim_name: str) -> Json:
    mappings = [
        {"containerName": each.container, "resourceName": each.resource, "requestName": each.request}
        for each in limits.mappings
    ]
    return {"extendedResourceClaimStatus": {"resourceClaimName": claim_name, "requestMappings": mappings}}


# MERGED: Binds pods to nodes, with the core's judge and allocator choosing their devices.


_NOW = "1970-01-01T00:00:00Z"


class Scheduler:
    def __init__(self, store: MemoryApi, allocator: Allocator) -> None:
        self._store = store
        self._allocator = allocator
        self._usage = AllocatedState()
        self._tenants: defaultdict[str, NodePods] = defaultdict(NodePods)
        self._node_infos: dict[str, NodeInfo] = {}
        self._stale: dict[str, None] = {}
        self._ever_wanted: set[PodRequirements] = set()
        self._existing: dict[str, Json] = {}
        self._classes: dict[str, Json] = {}
        store.observe(NODE, lambda old, new: self._doubt(dig(old or new, "metadata", "name")))
        store.observe(SLICE, lambda old, new: self._doubt(dig(old or new, "spec", "nodeName")))
        store.observe(TAINT_RULE, lambda old, new: self._stale.update(dict.fromkeys(self._node_infos)))
        store.observe(DEVICE_CLASS, self._on_class)
        store.observe(CLAIM, self._on_claim)
        store.observe(POD, self._on_pod)

    def run(self) -> None:
        turn = None
        for pod in self._store.find(POD):
            if (node := pod["spec"].get("nodeName")) and not self._store.lookup(NODE, node):
                problem = Problem(Code.NO_NODE_FITS, f"There is no node {node}", "Change the pod's nodeName")
                set_status(self._store, pod, "Pending", problem)
            elif not node and not is_ending(pod):
                turn = turn or SchedulingCycle(self._judge(), self._current_sites())
                try:
                    self._schedule(pod, turn)
                except Refusal as refusal:
                    set_status(self._store, pod, "Pending", refusal.problem)

    def use(self) -> list[ResourceUtilization]:
        return fleet_use(self._current_sites().values(), self._ever_wanted, self._judge())

    def count_in(self, pod: Json) -> None:
        """A pod that takes up room, and is otherwise no part of this cluster."""
        if node := home_of(pod):
            self._tenants[node][f"{ref_of(pod)} (existing)"] = decode_tenant(pod)
            self._existing[str(ref_of(pod))] = pod

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        before, after = old and home_of(old), new and home_of(new)
        if old and before and before != after:
            del self._tenants[before][str(ref_of(old))]
        if new and after and before != after:
            self._tenants[after][str(ref_of(new))] = decode_tenant(new)

    def _schedule(self, pod: Json, turn: SchedulingCycle) -> None:
        claims = claims_of(pod, self._store.lookup)
        requirements = decode_requirements(pod, claims)
        self._ever_wanted.add(shape := requirements.nameless())
        outcome = turn.place(shape)
        if isinstance(outcome, Problem):
            set_status(self._store, pod, "Pending", requirements.named(outcome))
        elif not turn.must_wait_for_agent(*outcome):
            node, fit = outcome
            self._bind(
                pod,
                claims,
                turn.node_filter.resource_classes.claim_for(requirements, self._node_infos[node]),
                node,
                fit,
            )

    def _bind(
        self, pod: Json, claims: Sequence[Json], limits: LimitsClaim | None, node: str, fit: Allocation
    ) -> None:
        ref, chosen = ref_of(pod), iter(fit.devices)
        binding: Json = {"spec": {"nodeName": node}}
        if limits:
            made = self._store.create(CLAIM, encode_claim(limits, pod, self._store))
            claims, binding["status"] = (
                [*claims, made],
                encode_status(limits, ref_of(made).name),
            )
        for claim in claims:
            consumer = {"resource": "pods", "name": ref.name, "uid": ref.uid}
            status: Json = {"reservedFor": [*(dig(claim, "status", "reservedFor") or ()), consumer]}
            if not is_allocated(claim):
                allocation = encode_allocation(claim, next(chosen), self._classes, node)
                status["allocation"] = {**allocation, "allocationTimestamp": _NOW}
            self._store.patch(CLAIM, claim["metadata"]["name"], ref.namespace, {"status": status})
        self._store.patch(POD, ref.name, ref.namespace, binding)

    def _judge(self) -> NodeFilter:
        classes = {name: decode_class(body) for name, body in self._classes.items()}
        serves_limits = Feature.EXTENDED_RESOURCES in self._store.features
        return NodeFilter(
            self._allocator, classes, self._usage, self._holder, self._store.release, serves_limits
        )

    def _holder(self, claim: str) -> Holder:
        def find_pod(pod: NamespacedName) -> Json | None:
            return self._existing.get(str(pod)) or self._store.lookup(POD, pod.name, pod.namespace)

        name = NamespacedName.parse(claim)
        body = self._store.lookup(CLAIM, name.name, name.namespace)
        return decode_holder(body, find_pod) if body else Holder(name)

    def _current_sites(self) -> Mapping[str, NodeInfo]:
        rules = decode_taint_rules(stored(self._store, TAINT_RULE))
        for name in self._stale:
            if node := self._store.lookup(NODE, name):
                pools = pools_by_node(stored(self._store, SLICE, name))
                node_info = decode_node_info(node, pools.get(name, ()), self._tenants[name], rules)
                self._node_infos[name] = CountedNodeInfo(**vars(node_info))
            else:
                self._node_infos.pop(name, None)
        self._stale.clear()
        return self._node_infos

    def _on_class(self, old: Json | None, new: Json | None) -> None:
        if new:
            self._classes[ref_of(new).name] = new
        elif old:
            del self._classes[ref_of(old).name]

    def _doubt(self, node: str) -> None:
        self._stale[node] = None

    def _on_claim(self, old: Json | None, new: Json | None) -> None:
        if new:
            self._usage.add(str(ref_of(new)), allocated_devices(new))
        elif old:
            self._usage.remove(str(ref_of(old)))
