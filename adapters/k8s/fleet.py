"""Reads the snapshot for `status` and `doctor`: one list of each kind, and of pods only a few."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from adapters.k8s.agent_pods import AGENT_LABELS, APP_LABEL, decode_daemon_sets, pods_by_node
from adapters.k8s.api import (
    CLAIM,
    DAEMON_SET,
    DEVICE_CLASS,
    DRA_GROUP,
    NODE,
    POD,
    SLICE,
    TAINT_RULE,
    Api,
    Json,
    Kind,
    Labels,
    NotFound,
    dig,
    ref_of,
)
from adapters.k8s.devices import decode_device
from adapters.k8s.discovery import served_version
from adapters.k8s.holdings import decode_holdings, is_for_limits
from adapters.k8s.reports import read_report
from adapters.k8s.requests import decode_class
from adapters.k8s.resources import asked_by_pod
from adapters.k8s.taint_rules import decode_taint_rules
from core.devices import DRIVER_NAME, PLACEHOLDER, Device, TaintRule
from core.fleet.checks.operator import OPERATOR_APPS, has_operator
from core.fleet.snapshot import AgentPod, Fleet, Holding, Node, Slices, Source
from core.problems import BadInput, Code, Problem, Unreachable
from core.quantity import parse_quantity


def read_fleet(api: Api, sources: Collection[Source], node_name: str | None = None) -> Fleet:
    """Lists that are not among `sources` are left empty. Raises Unreachable if nodes cannot be read."""
    lists, on_node = _Lists(api, sources), {"spec.nodeName": node_name} if node_name else {}
    # Side by side, so that the server writes one while another is read.
    with ThreadPoolExecutor() as threads:
        reading = (
            threads.submit(lambda: [_get_node(api, node_name)] if node_name else api.find(NODE)),
            threads.submit(lists.find, Source.PODS, POD, on_node, AGENT_LABELS),
            threads.submit(lists.find, Source.SLICES, SLICE, {"spec.driver": DRIVER_NAME, **on_node}),
            threads.submit(lists.find, Source.CLAIMS, CLAIM),
            threads.submit(lists.find, Source.PENDING_PODS, POD, {"status.phase": "Pending"}),
        )
        rules = threads.submit(lists.taint_rules)
    nodes, agents, slices, claims, pending = (each.result() for each in reading)
    # To say who holds what, classes are needed only for the names of the resources in pods' limits.
    needs_classes = Source.CLAIMS not in sources or any(map(is_for_limits, claims))
    classes = tuple(map(decode_class, lists.find(Source.CLASSES, DEVICE_CLASS) if needs_classes else ()))
    pods, published, holdings = pods_by_node(agents), _published(slices), decode_holdings(claims, classes)
    decoded = tuple(_node(body, pods, published, holdings) for body in sorted(nodes, key=_name))
    # The server reads every pod to answer, so a cluster without the Operator is spared this.
    asks = any(map(has_operator, decoded))
    operators = lists.find(Source.OPERATOR_PODS, POD, on_node, {"app": OPERATOR_APPS}) if asks else []
    return Fleet(
        lists.dra_version,
        decoded,
        decode_daemon_sets(lists.find(Source.DAEMON_SETS, DAEMON_SET, labels=APP_LABEL)),
        classes,
        _sample_devices(slices) if classes else (),
        {source: lists.forbidden[source] for source in Source if source in lists.forbidden},
        _apps_by_node(operators),
        _waiting_for_nodes(pending),
        rules.result(),
    )


class _Lists:
    """Reads the lists that a snapshot can do without, and remembers which were forbidden."""

    def __init__(self, api: Api, wanted: Collection[Source]) -> None:
        self._api = api
        self._wanted = wanted
        self.dra_version = served_version(api, SLICE)
        self.forbidden: dict[Source, Problem] = {}

    def find(
        self,
        source: Source,
        kind: Kind,
        fields: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> list[Json]:
        if source not in self._wanted or (kind.group == DRA_GROUP and not self.dra_version):
            return []
        try:
            return self._api.find(kind, "", fields, labels)
        except Unreachable as error:
            if error.problem.code is not Code.API_FORBIDDEN:
                raise
            self.forbidden[source] = error.problem
            return []

    def taint_rules(self) -> tuple[TaintRule, ...] | None:
        if not self.dra_version or not served_version(self._api, TAINT_RULE):
            return None
        return tuple(decode_taint_rules(self.find(Source.TAINT_RULES, TAINT_RULE)))


def _get_node(api: Api, name: str) -> Json:
    try:
        return api.get(NODE, name)
    except NotFound as error:
        cause = f"The cluster has no node named {name}"
        raise BadInput(Code.NODE_NOT_FOUND, cause, "Give a name from `kubectl get nodes`") from error


def _node(
    body: Json,
    pods: Mapping[str, AgentPod],
    published: Mapping[str, Slices],
    holdings: Mapping[str, list[Holding]],
) -> Node:
    name, status = _name(body), body.get("status") or {}
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or ()}
    resources = {**dict.fromkeys(status.get("capacity") or (), "0"), **(status.get("allocatable") or {})}
    return Node(
        name=name,
        ready=conditions.get("Ready", "True") == "True",
        kubelet_version=dig(status, "nodeInfo", "kubeletVersion") or "",
        runtime=dig(status, "nodeInfo", "containerRuntimeVersion") or "",
        labels=body["metadata"].get("labels") or {},
        resources={key: _count(value) for key, value in resources.items() if key.startswith("nvidia.com/")},
        report=read_report(body),
        pod=pods.get(name),
        slices=published.get(name, Slices()),
        holdings=tuple(holdings.get(name, ())),
    )


def _apps_by_node(pods: list[Json]) -> dict[str, frozenset[str]]:
    apps = defaultdict[str, frozenset[str]](frozenset)
    for pod in pods:
        if dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
            apps[dig(pod, "spec", "nodeName") or ""] |= {pod["metadata"]["labels"]["app"]}
    return dict(apps)


def _waiting_for_nodes(pods: list[Json]) -> dict[str, tuple[str, ...]]:
    unbound = (pod for pod in pods if not dig(pod, "spec", "nodeName"))
    return {str(ref_of(pod)): asked for pod in unbound if (asked := tuple(asked_by_pod(pod)))}


def _published(slices: list[Json]) -> dict[str, Slices]:
    entries = defaultdict[str, list[Json]](list)
    for body in slices:
        entries[body["spec"].get("nodeName", "")] += _real_devices(body)
    return {node: _summary(listed) for node, listed in entries.items()}


def _summary(entries: list[Json]) -> Slices:
    has_counters = any(_fields(entry).get("consumesCounters") for entry in entries)
    return Slices(tuple(entry["name"] for entry in entries), has_counters)


def _sample_devices(slices: list[Json]) -> tuple[Device, ...]:
    """One slice for each mix of devices: decoding all of them would take longer than fetching them."""
    distinct = {frozenset(map(_sort_of, entries)): entries for entries in map(_real_devices, slices)}
    return tuple(decode_device(entry) for entries in distinct.values() for entry in entries)


def _real_devices(body: Json) -> list[Json]:
    return [entry for entry in body["spec"].get("devices") or () if _text(entry, "type") != PLACEHOLDER]


def _sort_of(entry: Json) -> object:
    return _text(entry, "productName"), _text(entry, "profile"), _text(entry, "sharing")


def _text(entry: Json, attribute: str) -> object:
    return dig(_fields(entry), "attributes", attribute, "string")


def _fields(entry: Json) -> Json:
    return entry.get("basic") or entry


def _count(quantity: str | int) -> int:
    return int(parse_quantity(str(quantity)))


def _name(body: Json) -> str:
    return ref_of(body).name
