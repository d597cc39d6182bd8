"""Reads what `explain` needs of a cluster: the long lists only for what is still to be placed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    EVENT,
    NODE,
    POD,
    SLICE,
    Api,
    Json,
    Kind,
    NotFound,
    dig,
    ref_of,
)
from adapters.k8s.claims import allocated_devices, claim_names, pods_of
from adapters.k8s.pools import pools_by_node
from adapters.k8s.remarks import condition, remarks_on, waiting_states
from adapters.k8s.requests import allocated_node, decode_class, decode_demand
from adapters.k8s.resources import asked_by_pod
from adapters.k8s.wants import claims_of, decode_site, decode_wants, home_of, is_allocated
from core.allocation.allocator import Allocator
from core.allocation.usage import Usage
from core.devices import Toleration
from core.explain import verdicts
from core.explain.judge import Judge, Survey
from core.explain.verdicts import Remark, Verdict
from core.explain.wants import Wants
from core.immediate.claims import IMMEDIATE, MODE_ANNOTATION
from core.problems import BadInput, Code, Refusal


@dataclass(frozen=True)
class Explanation:
    subject: str
    verdict: Verdict
    remarks: tuple[Remark, ...] = ()


class Explainer:
    def __init__(
        self, api: Api, allocator: Allocator, progress: Callable[[str], None] = lambda _: None
    ) -> None:
        self._api = api
        self._allocator = allocator
        self._progress = progress

    def pod(self, name: str, namespace: str) -> Explanation:
        if not (pod := self._lookup(POD, name, namespace)):
            cause = f"Namespace {namespace} has no pod {name}"
            raise BadInput(Code.POD_NOT_FOUND, cause, "Check the name, and give its namespace with -n")
        return self._explanation(POD, pod, self._pod_verdict(pod))

    def claim(self, name: str, namespace: str) -> Explanation:
        if not (claim := self._lookup(CLAIM, name, namespace)):
            remedy = "Check the name, and give its namespace with -n"
            if self._lookup(CLAIM_TEMPLATE, name, namespace):
                remedy = "That is a template, which makes claims only for pods; create a ResourceClaim"
            raise BadInput(Code.CLAIM_NOT_FOUND, f"Namespace {namespace} has no ResourceClaim {name}", remedy)
        return self._explanation(CLAIM, claim, self._claim_verdict(claim))

    def _pod_verdict(self, pod: Json) -> Verdict:
        if not (node := pod["spec"].get("nodeName")):
            gates = [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]
            return verdicts.unscheduled_pod(
                lambda: self._survey(decode_wants(pod, claims_of(pod, self._lookup))), gates
            )
        phase = dig(pod, "status", "phase") or "Pending"
        if phase == "Succeeded" or condition(pod, "Ready").get("status") == "True":
            return Verdict(f"is {phase} on {node}", waits=False)
        body = self._lookup(NODE, node, "")
        state = next(
            (waiting["reason"] for waiting in waiting_states(pod)),
            "not ready" if phase == "Running" else phase,
        )
        site = decode_site(body, (), {}) if body else None
        return verdicts.unstarted_pod(
            phase if phase == "Failed" else state, node, site, self._unreserved(pod)
        )

    def _claim_verdict(self, claim: Json) -> Verdict:
        if is_allocated(claim):
            devices = [device.device for device in allocated_devices(claim)]
            return verdicts.allocated_claim(devices, allocated_node(claim), list(map(str, pods_of(claim))))
        # Whether a node's taints matter is up to the pod that comes.
        wants = Wants((decode_demand(claim),), tolerations=(Toleration(),))
        immediate = dig(claim, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE
        return verdicts.unallocated_claim(lambda: self._survey(wants), immediate)

    def _survey(self, wants: Wants) -> Survey:
        needed = {
            NODE: True,
            SLICE: True,
            POD: wants.resources,
            CLAIM: wants.demands,
            DEVICE_CLASS: wants.demands,
        }
        lists = self._lists([kind for kind, need in needed.items() if need])
        self._progress(f"Trying {len(lists[NODE]):,} nodes")
        claims = {str(ref_of(claim)): claim for claim in lists[CLAIM]}
        usage = Usage()
        for name, claim in claims.items():
            usage.add(name, allocated_devices(claim))
        tenants = defaultdict[str | None, dict[str, dict[str, int]]](dict)
        for pod in lists[POD]:
            tenants[home_of(pod)][str(ref_of(pod))] = asked_by_pod(pod)
        pools, nodes = pools_by_node(lists[SLICE]), {ref_of(node).name: node for node in lists[NODE]}
        sites = {name: decode_site(node, pools.get(name, ()), tenants[name]) for name, node in nodes.items()}
        classes = {ref_of(body).name: decode_class(body) for body in lists[DEVICE_CLASS]}
        judge = Judge(self._allocator, classes, usage, lambda name: list(map(str, pods_of(claims[name]))))
        return judge.survey(wants, sites)

    def _lists(self, kinds: Sequence[Kind]) -> defaultdict[Kind, list[Json]]:
        """Side by side, so that the server writes one list while another is read."""
        self._progress(f"Reading {', '.join(kind.plural for kind in kinds)}")
        with ThreadPoolExecutor(len(kinds)) as threads:
            return defaultdict(list, zip(kinds, threads.map(self._list, kinds), strict=True))

    def _list(self, kind: Kind) -> list[Json]:
        try:
            return self._api.find(kind)
        except Refusal as error:
            if error.problem.code is not Code.DRA_NOT_SERVED:
                raise
            return []

    def _unreserved(self, pod: Json) -> list[str]:
        ref = ref_of(pod)
        claims = {name: self._lookup(CLAIM, name, ref.namespace) for name in claim_names(pod).values()}
        return [name for name, claim in claims.items() if claim and not is_allocated(claim)]

    def _explanation(self, kind: Kind, body: Json, verdict: Verdict) -> Explanation:
        ref = ref_of(body)
        subject = f"{'Pod' if kind is POD else 'Claim'} {ref}"
        if not verdict.waits:
            return Explanation(subject, verdict)
        events = self._api.find(EVENT, ref.namespace, {"involvedObject.uid": ref.uid, "type": "Warning"})
        return Explanation(subject, verdict, remarks_on(body, events))

    def _lookup(self, kind: Kind, name: str, namespace: str) -> Json | None:
        try:
            return self._api.get(kind, name, namespace)
        except NotFound:
            return None
