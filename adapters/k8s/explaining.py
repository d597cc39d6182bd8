"""Finds where a pod or a claim stands, for `explain`. Only what is still to be placed needs long lists."""

from dataclasses import dataclass

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    EVENT,
    NODE,
    POD,
    Api,
    Json,
    Kind,
    NotFound,
    dig,
    ref_of,
)
from adapters.k8s.claims import allocated_devices, claim_names, extended_claim_name, pods_of
from adapters.k8s.remarks import condition, remarks_on, waiting_states
from adapters.k8s.requests import allocated_node, decode_demand
from adapters.k8s.resources import asked_by_pod, decode_tenant
from adapters.k8s.surveying import survey
from adapters.k8s.wants import claims_of, decode_site, decode_wants, is_allocated
from core.allocation.allocator import Allocator
from core.devices import Toleration
from core.explain import verdicts
from core.explain.judge import Survey
from core.explain.limits import CLASS_PREFIX
from core.explain.verdicts import Remark, Verdict
from core.explain.wants import Wants
from core.immediate.claims import IMMEDIATE, MODE_ANNOTATION
from core.problems import BadInput, Code


@dataclass(frozen=True)
class Explanation:
    subject: str
    verdict: Verdict
    remarks: tuple[Remark, ...] = ()


class Explainer:
    def __init__(self, api: Api, allocator: Allocator) -> None:
        self._api = api
        self._allocator = allocator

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
            said = condition(pod, "PodScheduled").get("message") or ""
            return verdicts.unscheduled_pod(
                lambda: self._survey(decode_wants(pod, claims_of(pod, self._lookup))), gates, said
            )
        phase = dig(pod, "status", "phase") or "Pending"
        if phase == "Succeeded" or condition(pod, "Ready").get("status") == "True":
            unserved = [name for name in decode_tenant(pod).from_node if name.startswith(CLASS_PREFIX)]
            return verdicts.started_pod(phase, node, unserved)
        reasons = (waiting["reason"] for waiting in waiting_states(pod) if phase != "Failed")
        return self._unstarted(pod, next(reasons, "not ready" if phase == "Running" else phase), node)

    def _unstarted(self, pod: Json, state: str, node: str) -> Verdict:
        body = self._lookup(NODE, node, "")
        names = filter(None, (*claim_names(pod).values(), extended_claim_name(pod)))
        claims = [claim for name in names if (claim := self._lookup(CLAIM, name, ref_of(pod).namespace))]
        uses_devices = bool(claims or asked_by_pod(pod))
        unallocated = [ref_of(claim).name for claim in claims if not is_allocated(claim)]
        site = decode_site(body, (), {}) if body else None
        return verdicts.unstarted_pod(state, node, site, unallocated, uses_devices)

    def _claim_verdict(self, claim: Json) -> Verdict:
        if is_allocated(claim):
            devices = [device.device for device in allocated_devices(claim)]
            return verdicts.allocated_claim(devices, allocated_node(claim), list(map(str, pods_of(claim))))
        # Whether a node's taints matter is up to the pod that comes.
        wants = Wants((decode_demand(claim),), tolerations=(Toleration(),))
        immediate = dig(claim, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE
        return verdicts.unallocated_claim(lambda: self._survey(wants), immediate)

    def _survey(self, wants: Wants) -> Survey:
        return survey(wants, self._api, self._allocator)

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
