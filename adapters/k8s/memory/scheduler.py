"""Binds pods to nodes, with the core's judge and allocator choosing their devices."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, TAINT_RULE, Json, dig, ref_of
from adapters.k8s.claims import allocated_devices
from adapters.k8s.memory import limits_claims
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.pods import is_ending, set_status
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.memory.tenants import CountedSite, Tenants
from adapters.k8s.memory.turn import Turn
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class, encode_allocation
from adapters.k8s.resources import decode_tenant
from adapters.k8s.taint_rules import decode_taint_rules
from adapters.k8s.wants import claims_of, decode_holder, decode_site, decode_wants, home_of, is_allocated
from core.allocation.allocator import Allocator, Placement
from core.allocation.usage import Usage
from core.devices import Feature
from core.explain.judge import Judge
from core.explain.limits import LimitsClaim
from core.explain.use import Use, fleet_use
from core.explain.wants import Site, Wants
from core.holders import Holder, NamespacedName
from core.problems import Code, Problem, Refusal

_NOW = "1970-01-01T00:00:00Z"


class Scheduler:
    def __init__(self, store: MemoryApi, allocator: Allocator) -> None:
        self._store = store
        self._allocator = allocator
        self._usage = Usage()
        self._tenants: defaultdict[str, Tenants] = defaultdict(Tenants)
        self._sites: dict[str, Site] = {}
        self._stale: dict[str, None] = {}
        self._ever_wanted: set[Wants] = set()
        self._existing: dict[str, Json] = {}
        self._classes: dict[str, Json] = {}
        store.observe(NODE, lambda old, new: self._doubt(dig(old or new, "metadata", "name")))
        store.observe(SLICE, lambda old, new: self._doubt(dig(old or new, "spec", "nodeName")))
        store.observe(TAINT_RULE, lambda old, new: self._stale.update(dict.fromkeys(self._sites)))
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
                turn = turn or Turn(self._judge(), self._current_sites())
                try:
                    self._schedule(pod, turn)
                except Refusal as refusal:
                    set_status(self._store, pod, "Pending", refusal.problem)

    def use(self) -> list[Use]:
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

    def _schedule(self, pod: Json, turn: Turn) -> None:
        claims = claims_of(pod, self._store.lookup)
        wants = decode_wants(pod, claims)
        self._ever_wanted.add(shape := wants.nameless())
        outcome = turn.place(shape)
        if isinstance(outcome, Problem):
            set_status(self._store, pod, "Pending", wants.named(outcome))
        elif not turn.must_wait_for_agent(*outcome):
            node, fit = outcome
            self._bind(
                pod, claims, turn.judge.resource_classes.claim_for(wants, self._sites[node]), node, fit
            )

    def _bind(
        self, pod: Json, claims: Sequence[Json], limits: LimitsClaim | None, node: str, fit: Placement
    ) -> None:
        ref, chosen = ref_of(pod), iter(fit.devices)
        binding: Json = {"spec": {"nodeName": node}}
        if limits:
            made = self._store.create(CLAIM, limits_claims.encode_claim(limits, pod, self._store))
            claims, binding["status"] = (
                [*claims, made],
                limits_claims.encode_status(limits, ref_of(made).name),
            )
        for claim in claims:
            consumer = {"resource": "pods", "name": ref.name, "uid": ref.uid}
            status: Json = {"reservedFor": [*(dig(claim, "status", "reservedFor") or ()), consumer]}
            if not is_allocated(claim):
                allocation = encode_allocation(claim, next(chosen), self._classes, node)
                status["allocation"] = {**allocation, "allocationTimestamp": _NOW}
            self._store.patch(CLAIM, claim["metadata"]["name"], ref.namespace, {"status": status})
        self._store.patch(POD, ref.name, ref.namespace, binding)

    def _judge(self) -> Judge:
        classes = {name: decode_class(body) for name, body in self._classes.items()}
        serves_limits = Feature.EXTENDED_RESOURCES in self._store.features
        return Judge(self._allocator, classes, self._usage, self._holder, self._store.release, serves_limits)

    def _holder(self, claim: str) -> Holder:
        def find_pod(pod: NamespacedName) -> Json | None:
            return self._existing.get(str(pod)) or self._store.lookup(POD, pod.name, pod.namespace)

        name = NamespacedName.parse(claim)
        body = self._store.lookup(CLAIM, name.name, name.namespace)
        return decode_holder(body, find_pod) if body else Holder(name)

    def _current_sites(self) -> Mapping[str, Site]:
        rules = decode_taint_rules(stored(self._store, TAINT_RULE))
        for name in self._stale:
            if node := self._store.lookup(NODE, name):
                pools = pools_by_node(stored(self._store, SLICE, name))
                site = decode_site(node, pools.get(name, ()), self._tenants[name], rules)
                self._sites[name] = CountedSite(**vars(site))
            else:
                self._sites.pop(name, None)
        self._stale.clear()
        return self._sites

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
