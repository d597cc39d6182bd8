"""Reads single pods, claims and nodes for `explain`."""

from collections.abc import Sequence
from functools import partial

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, EVENT, NODE, POD, Api, Json, Kind, NotFound, dig, ref_of
from adapters.k8s.claims import allocated_devices, claim_names, extended_claim_name, pods_of
from adapters.k8s.remarks import condition, remarks_on, waiting_states
from adapters.k8s.requests import allocated_node, decode_demand
from adapters.k8s.resources import asked_by_pod, decode_tenant
from adapters.k8s.surveying import ApiClusterLists
from adapters.k8s.wants import claims_of, decode_site, decode_wants, is_allocated
from core.allocation.requests import Demand
from core.claims import AllocatedDevice, Ref
from core.explain.explainer import ClusterLists, ExplainedClaim, ExplainedPod
from core.explain.verdicts import Remark
from core.explain.wants import Site, Tenant, Wants
from core.immediate.claims import IMMEDIATE, MODE_ANNOTATION
from core.releases import NEWEST, Release, release


class ApiClusterReader:
    def __init__(self, api: Api) -> None:
        self._api = api

    def pod(self, name: str, namespace: str) -> ExplainedPod | None:
        body = _lookup(self._api, POD, name, namespace)
        return _Pod(self._api, body) if body else None

    def claim(self, name: str, namespace: str) -> ExplainedClaim | None:
        body = _lookup(self._api, CLAIM, name, namespace)
        return _Claim(self._api, body) if body else None

    def has_template(self, name: str, namespace: str) -> bool:
        return bool(_lookup(self._api, CLAIM_TEMPLATE, name, namespace))

    def node(self, name: str) -> Site | None:
        body = _lookup(self._api, NODE, name, "")
        return decode_site(body, (), {}) if body else None

    def release(self) -> Release:
        return release(self._api.server_version()) or NEWEST

    def lists(self) -> ClusterLists:
        return ApiClusterLists(self._api)


class _Object:
    def __init__(self, api: Api, body: Json) -> None:
        self._api = api
        self._body = body
        self.ref = ref_of(body)

    def remarks(self) -> tuple[Remark, ...]:
        warnings = {"involvedObject.uid": self.ref.uid, "type": "Warning"}
        return remarks_on(self._body, self._api.find(EVENT, self.ref.namespace, warnings))


class _Pod(_Object):
    def __init__(self, api: Api, body: Json) -> None:
        super().__init__(api, body)
        self.node: str | None = body["spec"].get("nodeName")
        self.phase: str = dig(body, "status", "phase") or "Pending"
        self.is_ready = condition(body, "Ready").get("status") == "True"
        self.scheduling_gates: Sequence[str] = [
            it["name"] for it in body["spec"].get("schedulingGates") or ()
        ]
        self.scheduler_message: str = condition(body, "PodScheduled").get("message") or ""
        self.waiting_reasons: Sequence[str] = [state["reason"] for state in waiting_states(body)]

    def wants(self) -> Wants:
        return decode_wants(self._body, claims_of(self._body, partial(_lookup, self._api)))

    def tenant(self) -> Tenant:
        return decode_tenant(self._body)

    def asks_for_resources(self) -> bool:
        return bool(asked_by_pod(self._body))

    def claims(self) -> Sequence[ExplainedClaim]:
        names = filter(None, (*claim_names(self._body).values(), extended_claim_name(self._body)))
        bodies = (_lookup(self._api, CLAIM, name, self.ref.namespace) for name in names)
        return [_Claim(self._api, body) for body in bodies if body]


class _Claim(_Object):
    def __init__(self, api: Api, body: Json) -> None:
        super().__init__(api, body)
        self.is_allocated = is_allocated(body)
        self.is_immediate: bool = dig(body, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE

    def demand(self) -> Demand:
        return decode_demand(self._body)

    def devices(self) -> Sequence[AllocatedDevice]:
        return allocated_devices(self._body)

    def node(self) -> str | None:
        return allocated_node(self._body)

    def pods(self) -> Sequence[Ref]:
        return pods_of(self._body)


def _lookup(api: Api, kind: Kind, name: str, namespace: str) -> Json | None:
    try:
        return api.get(kind, name, namespace)
    except NotFound:
        return None
