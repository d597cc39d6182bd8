"""Reads the snapshot for `status` and `doctor`: one list of each kind, and of pods only a few by label."""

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
    Api,
    Json,
    Kind,
    Labels,
    NotFound,
    dig,
    ref_of,
)
from adapters.k8s.claims import pods_of
from adapters.k8s.devices import decode_device
from adapters.k8s.reports import read_report
from adapters.k8s.requests import decode_class
from core.devices import DRIVER_NAME, Device
from core.fleet.checks.operator import OPERATOR_APPS, has_operator
from core.fleet.snapshot import AgentPod, Fleet, Holding, Node, Source
from core.problems import BadInput, Code, Problem, Refusal, Unreachable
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
        )
    nodes, agents, slices, claims = (each.result() for each in reading)
    pods, published, holdings = pods_by_node(agents), _published(slices), _holdings(claims)
    decoded = tuple(_node(body, pods, published, holdings) for body in sorted(nodes, key=_name))
    # The server reads every pod to answer, so a cluster without the Operator is spared this.
    asks = any(map(has_operator, decoded))
    operators = lists.find(Source.OPERATOR_PODS, POD, on_node, {"app": OPERATOR_APPS}) if asks else []
    return Fleet(
        lists.dra_version,
        decoded,
        decode_daemon_sets(lists.find(Source.DAEMON_SETS, DAEMON_SET, labels=APP_LABEL)),
        tuple(map(decode_class, lists.find(Source.CLASSES, DEVICE_CLASS))),
        _sample_devices(slices),
        {source: lists.forbidden[source] for source in Source if source in lists.forbidden},
        _apps_by_node(operators),
    )


class _Lists:
    """Reads the lists that a snapshot can do without, and remembers which were forbidden."""

    def __init__(self, api: Api, wanted: Collection[Source]) -> None:
        self._api = api
        self._wanted = wanted
        self.dra_version = _dra_version(api)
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


def _dra_version(api: Api) -> str | None:
    try:
        return api.version_of(SLICE)
    except Refusal as error:
        if error.problem.code is not Code.DRA_NOT_SERVED:
            raise
        return None


def _get_node(api: Api, name: str) -> Json:
    try:
        return api.get(NODE, name)
    except NotFound as error:
        cause = f"The cluster has no node named {name}"
        raise BadInput(Code.NODE_NOT_FOUND, cause, "Give a name from `kubectl get nodes`") from error


def _node(
    body: Json,
    pods: Mapping[str, AgentPod],
    published: Mapping[str, int],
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
        published=published.get(name, 0),
        holdings=tuple(holdings.get(name, ())),
    )


def _apps_by_node(pods: list[Json]) -> dict[str, frozenset[str]]:
    apps = defaultdict[str, frozenset[str]](frozenset)
    for pod in pods:
        if dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
            apps[dig(pod, "spec", "nodeName") or ""] |= {pod["metadata"]["labels"]["app"]}
    return dict(apps)


def _published(slices: list[Json]) -> dict[str, int]:
    counts = defaultdict[str, int](int)
    for body in slices:
        counts[body["spec"].get("nodeName", "")] += len(body["spec"].get("devices") or ())
    return counts


def _sample_devices(slices: list[Json]) -> tuple[Device, ...]:
    """One slice for each mix of products: decoding all of them would take longer than fetching them."""
    listed = (body["spec"].get("devices") or () for body in slices)
    distinct = {frozenset(map(_product, entries)): entries for entries in listed}
    return tuple(decode_device(entry) for entries in distinct.values() for entry in entries)


def _product(entry: Json) -> object:
    return dig(entry.get("basic") or entry, "attributes", "productName", "string")


def _holdings(claims: list[Json]) -> dict[str, list[Holding]]:
    """By pool, which is named after its node."""
    holdings = defaultdict[str, list[Holding]](list)
    for claim in claims:
        name, pods = str(ref_of(claim)), tuple(map(str, pods_of(claim)))
        for result in dig(claim, "status", "allocation", "devices", "results") or ():
            if result["driver"] == DRIVER_NAME:
                shares, admin = (
                    _count(dig(result, "consumedCapacity", "shares") or 1),
                    result.get("adminAccess"),
                )
                memory = _count(dig(result, "consumedCapacity", "memory") or 0)
                holdings[result["pool"]].append(
                    Holding(result["device"], name, pods, shares, bool(admin), memory)
                )
    return holdings


def _count(quantity: str | int) -> int:
    return int(parse_quantity(str(quantity)))


def _name(body: Json) -> str:
    return ref_of(body).name
