"""Reads pods, claims, nodes and the cluster-wide lists that `explain` and `simulate` ask for."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    EVENT,
    NODE,
    POD,
    SLICE,
    TAINT_RULE,
    Api,
    Json,
    Kind,
    NotFound,
    dig,
    ref_of,
)
from adapters.k8s.codecs.claim_specs import allocated_node, decode_claim_spec, decode_class
from adapters.k8s.codecs.claims import allocated_devices, claim_names, extended_claim_name, pods_of
from adapters.k8s.codecs.pods import (
    claims_of,
    decode_holder,
    decode_node_info,
    decode_requirements,
    decode_resource_use,
    is_allocated,
    occupied_node,
    pod_extended_resources,
)
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from core.diagnostics.explain import (
    ClusterLists,
    ClusterMessage,
    ExplainedClaim,
    ExplainedPod,
    ExplainListKind,
)
from core.errors import Code, GpudraError, Problem, Refusal
from core.model.claim import AllocatedDevice, ObjectRef
from core.model.claim_spec import ClaimSpec, DeviceClass
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from core.model.releases import NEWEST, Release, release
from core.model.resource_slice import TaintRule
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.device_reasons import HolderOf
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, PodResourceUse

_RULES_FORBIDDEN = Problem(
    Code.API_FORBIDDEN,
    "DeviceTaintRules were not checked, because listing them is forbidden",
    f"Grant `list` on {TAINT_RULE.plural}.{TAINT_RULE.group}",
)
_KINDS = {
    ExplainListKind.NODES: NODE,
    ExplainListKind.SLICES: SLICE,
    ExplainListKind.CLAIMS: CLAIM,
    ExplainListKind.CLASSES: DEVICE_CLASS,
    ExplainListKind.PODS: POD,
}
_MAX_MESSAGES = 5


class ApiClusterReader:
    """Gets single objects for `explain`. Each method returns None for an object that does not exist."""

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

    def node(self, name: str) -> NodeInfo | None:
        body = _lookup(self._api, NODE, name, "")
        return decode_node_info(body, (), {}) if body else None

    def release(self) -> Release:
        return release(self._api.server_version()) or NEWEST

    def lists(self) -> ClusterLists:
        return _ApiClusterLists(self._api)


class _Object:
    def __init__(self, api: Api, body: Json) -> None:
        self._api = api
        self._body = body
        self.ref = ref_of(body)

    def cluster_messages(self) -> tuple[ClusterMessage, ...]:
        warnings = {"involvedObject.uid": self.ref.uid, "type": "Warning"}
        return _cluster_messages(self._body, self._api.find(EVENT, self.ref.namespace, warnings))


class _Pod(_Object):
    def __init__(self, api: Api, body: Json) -> None:
        super().__init__(api, body)
        self.node: str | None = body["spec"].get("nodeName")
        self.phase: str = dig(body, "status", "phase") or "Pending"
        self.is_ready = _condition(body, "Ready").get("status") == "True"
        self.scheduling_gates: Sequence[str] = [
            it["name"] for it in body["spec"].get("schedulingGates") or ()
        ]
        self.scheduler_message: str = _condition(body, "PodScheduled").get("message") or ""
        self.waiting_reasons: Sequence[str] = [state["reason"] for state in _waiting_states(body)]

    def requirements(self) -> PodRequirements:
        return decode_requirements(self._body, claims_of(self._body, partial(_lookup, self._api)))

    def resource_use(self) -> PodResourceUse:
        return decode_resource_use(self._body)

    def asks_for_resources(self) -> bool:
        return bool(pod_extended_resources(self._body))

    def claims(self) -> Sequence[ExplainedClaim]:
        names = filter(None, (*claim_names(self._body).values(), extended_claim_name(self._body)))
        bodies = (_lookup(self._api, CLAIM, name, self.ref.namespace) for name in names)
        return [_Claim(self._api, body) for body in bodies if body]


class _Claim(_Object):
    def __init__(self, api: Api, body: Json) -> None:
        super().__init__(api, body)
        self.is_allocated = is_allocated(body)
        self.is_immediate: bool = dig(body, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE

    def claim_spec(self) -> ClaimSpec:
        return decode_claim_spec(self._body)

    def devices(self) -> Sequence[AllocatedDevice]:
        return allocated_devices(self._body)

    def node(self) -> str | None:
        return allocated_node(self._body)

    def pods(self) -> Sequence[ObjectRef]:
        return pods_of(self._body)


class _ApiClusterLists:
    """Implements `ClusterLists`. It keeps the objects that `read` lists, and decodes them on demand."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._bodies = defaultdict[Kind, dict[str, Json]](dict)
        """Each object is under the text of its `ObjectRef`."""

    def read(self, kinds: Collection[ExplainListKind]) -> None:
        for kind, bodies in read_lists(self._api, [_KINDS[each] for each in kinds]).items():
            self._bodies[kind] = {str(ref_of(body)): body for body in bodies}

    def read_taint_rules(self) -> tuple[Sequence[TaintRule], Problem | None]:
        bodies, why_unread = read_taint_rules(self._api)
        return decode_taint_rules(bodies), why_unread

    def has_slices(self) -> bool:
        return bool(self._bodies[SLICE])

    def classes(self) -> Mapping[str, DeviceClass]:
        return {ref_of(body).name: decode_class(body) for body in self._bodies[DEVICE_CLASS].values()}

    def usage(self) -> AllocatedState:
        usage = AllocatedState()
        for name, claim in self._bodies[CLAIM].items():
            usage.add(name, allocated_devices(claim))
        return usage

    def holders(self) -> HolderOf:
        claims, pods = self._bodies[CLAIM], self._bodies[POD]
        return lambda name: decode_holder(claims[name], lambda pod: pods.get(str(pod)))

    def node_infos(self, rules: Sequence[TaintRule]) -> Mapping[str, NodeInfo]:
        pods_by_node = defaultdict[str | None, dict[str, PodResourceUse]](dict)
        for name, pod in self._bodies[POD].items():
            pods_by_node[occupied_node(pod)][name] = decode_resource_use(pod)
        pools = pools_by_node(list(self._bodies[SLICE].values()))
        nodes = {ref_of(node).name: node for node in self._bodies[NODE].values()}
        return {
            name: decode_node_info(node, pools.get(name, ()), pods_by_node[name], rules)
            for name, node in nodes.items()
        }


def read_taint_rules(api: Api) -> tuple[list[Json], Problem | None]:
    """Return the DeviceTaintRules, or none and the reason. An older RBAC role may not cover them."""
    try:
        return read_lists(api, [TAINT_RULE])[TAINT_RULE], None
    except GpudraError as error:
        if error.problem.code is not Code.API_FORBIDDEN:
            raise
        return [], _RULES_FORBIDDEN


def read_lists(api: Api, kinds: Sequence[Kind]) -> dict[Kind, list[Json]]:
    """List the kinds concurrently, so that the server writes one list while another is read.

    The lists of DRA's kinds are empty on a cluster that does not serve them.
    """

    def read(kind: Kind) -> list[Json]:
        try:
            return api.find(kind)
        except Refusal as error:
            if error.problem.code is not Code.DRA_NOT_SERVED:
                raise
            return []

    with ThreadPoolExecutor(len(kinds)) as threads:
        return dict(zip(kinds, threads.map(read, kinds), strict=True))


def _lookup(api: Api, kind: Kind, name: str, namespace: str) -> Json | None:
    try:
        return api.get(kind, name, namespace)
    except NotFound:
        return None


def _cluster_messages(body: Json, events: Sequence[Json]) -> tuple[ClusterMessage, ...]:
    """Return the latest message of each reason in the status and the Events of a pod or a claim.

    The scheduler's Events are skipped, since they repeat the pod's condition or are stale.
    """
    newest_first = sorted(events, key=_event_time, reverse=True)
    statuses = (body.get("status") or {}, _condition(body, "PodScheduled"), *_waiting_states(body))
    latest: dict[str, ClusterMessage] = {}
    for source in (*statuses, *newest_first):
        reason, message = source.get("reason"), source.get("message")
        if reason and message and reason != "FailedScheduling":
            latest.setdefault(reason, ClusterMessage(reason, message))
    return tuple(latest.values())[:_MAX_MESSAGES]


def _event_time(event: Json) -> str:
    return (
        dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or ""
    )


def _condition(body: Json, name: str) -> Json:
    return next((each for each in dig(body, "status", "conditions") or () if each["type"] == name), {})


def _waiting_states(pod: Json) -> Iterator[Json]:
    for section in "initContainerStatuses", "containerStatuses":
        states = (dig(container, "state", "waiting") for container in dig(pod, "status", section) or ())
        yield from (state for state in states if dig(state, "reason"))
