"""Binds pods to nodes, with the core's allocator choosing their devices."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, Json, dig, ref_of
from adapters.k8s.claims import allocated_devices, claim_names, pods_of
from adapters.k8s.memory.fit import closed_to_claims, no_node_fits, too_little, wrong_place
from adapters.k8s.memory.pods import has_failed, is_ending, set_status
from adapters.k8s.memory.resources import asked_by_pod
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class, decode_demand, encode_allocation
from core.allocation.allocator import Allocator, Placement
from core.allocation.usage import Usage
from core.devices import DRIVER_NAME, Pool
from core.problems import Code, Problem, Refusal

_MOST_CONSUMERS = 256


class Scheduler:
    def __init__(self, store: MemoryApi, allocator: Allocator) -> None:
        self._store = store
        self._allocator = allocator
        self._pools: dict[str, list[Pool]] = {}
        self._usage = Usage()
        self._load: Counter[str] = Counter()
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        store.observe(SLICE, self._on_slice)
        store.observe(CLAIM, self._on_claim)
        store.observe(POD, self._on_pod)

    def run(self) -> None:
        for pod in self._store.find(POD):
            if (node := pod["spec"].get("nodeName")) and not self._store.lookup(NODE, node):
                problem = Problem(Code.NO_NODE_FITS, f"There is no node {node}", "Change the pod's nodeName")
                set_status(self._store, pod, "Pending", problem)
            elif not node and not is_ending(pod):
                try:
                    self._schedule(pod)
                except Refusal as refusal:
                    set_status(self._store, pod, "Pending", refusal.problem)

    def _schedule(self, pod: Json) -> None:
        claims, asked = self._claims_of(pod), asked_by_pod(pod)
        waiting = [claim for claim in claims if dig(claim, "status", "allocation") is None]
        demands = list(map(decode_demand, waiting))
        classes = {ref_of(body).name: decode_class(body) for body in self._store.find(DEVICE_CLASS)}
        ruled_out: defaultdict[Problem, list[str]] = defaultdict(list)
        # Like the real scheduler, it prefers the emptiest node.
        for node in sorted(self._store.find(NODE), key=lambda node: self._load[node["metadata"]["name"]]):
            name = node["metadata"]["name"]
            if problem := wrong_place(pod, claims, node) or self._too_little(asked, node):
                ruled_out[problem].append(name)
                continue
            outcome = self._allocator.allocate(demands, classes, self._pools_of(name), self._usage)
            if isinstance(outcome, Placement):
                self._bind(pod, claims, waiting, outcome, name)
                return
            ruled_out[self._wrong_api(outcome.problem, node) or outcome.problem].append(name)
        raise no_node_fits(ruled_out)

    def _too_little(self, asked: Counter[str], node: Json) -> Problem | None:
        name = node["metadata"]["name"]
        return too_little(asked, self._used[name], node, self._has_dra_cards(name))

    def _wrong_api(self, misfit: Problem, node: Json) -> Problem | None:
        if misfit.code is Code.NO_DEVICES_FIT and not self._has_dra_cards(node["metadata"]["name"]):
            return closed_to_claims(node)
        return None

    def _has_dra_cards(self, node: str) -> bool:
        return any(pool.driver == DRIVER_NAME and pool.devices for pool in self._pools_of(node))

    def _claims_of(self, pod: Json) -> list[Json]:
        ref, names, claims = ref_of(pod), claim_names(pod), {}
        for entry in pod["spec"].get("resourceClaims") or ():
            name = names.get(entry["name"])
            claim = self._store.lookup(CLAIM, name, ref.namespace) if name else None
            if claim is None or is_ending(claim):
                what = (
                    f"ResourceClaim {name}"
                    if name
                    else f"ResourceClaimTemplate {entry['resourceClaimTemplateName']}"
                )
                raise Refusal(
                    Code.CLAIM_NOT_FOUND, f"Namespace {ref.namespace} has no {what}", "Create it there"
                )
            if len(pods_of(claim)) >= _MOST_CONSUMERS:
                cause = f"Claim {ref_of(claim)} is in use by {_MOST_CONSUMERS} pods, the most that one can be"
                raise Refusal(Code.NO_NODE_FITS, cause, "Spread the pods over more claims")
            claims[name] = claim
        return list(claims.values())

    def _bind(
        self, pod: Json, claims: Sequence[Json], waiting: Sequence[Json], fit: Placement, node: str
    ) -> None:
        ref = ref_of(pod)
        classes = {ref_of(body).name: body for body in self._store.find(DEVICE_CLASS)}
        for claim, devices in zip(waiting, fit.devices, strict=True):
            status = {"allocation": encode_allocation(claim, devices, classes, node)}
            self._store.patch(CLAIM, ref_of(claim).name, ref.namespace, {"status": status})
        for claim in claims:
            consumers = [
                *(dig(claim, "status", "reservedFor") or ()),
                {"resource": "pods", "name": ref.name, "uid": ref.uid},
            ]
            self._store.patch(
                CLAIM, ref_of(claim).name, ref.namespace, {"status": {"reservedFor": consumers}}
            )
        self._store.patch(POD, ref.name, ref.namespace, {"spec": {"nodeName": node}})

    def _pools_of(self, node: str) -> list[Pool]:
        if node not in self._pools:
            slices = self._store.find(SLICE, fields={"spec.nodeName": node})
            self._pools[node] = pools_by_node(slices).get(node, [])
        return self._pools[node]

    def _on_slice(self, old: Json | None, new: Json | None) -> None:
        self._pools.pop(dig(old or new, "spec", "nodeName"), None)

    def _on_claim(self, old: Json | None, new: Json | None) -> None:
        if old:
            self._usage.remove(str(ref_of(old)))
        if new:
            self._usage.add(str(ref_of(new)), allocated_devices(new))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if old and (node := _home(old)):
            self._load[node] -= 1
            self._used[node] -= asked_by_pod(old)
        if new and (node := _home(new)):
            self._load[node] += 1
            self._used[node] += asked_by_pod(new)


def _home(pod: Json) -> str | None:
    """The node on which it takes up room."""
    return None if has_failed(pod) else pod["spec"].get("nodeName")
