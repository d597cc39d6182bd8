"""Reads the cluster-wide lists with which a pod or a claim is tried on the nodes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial

from adapters.k8s.api import (
    CLAIM,
    DEVICE_CLASS,
    NAMESPACE,
    NODE,
    POD,
    SLICE,
    TAINT_RULE,
    Api,
    Json,
    Kind,
    ref_of,
)
from adapters.k8s.codecs.claim_specs import decode_class
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.codecs.movable_pods import decode_movable_pod
from adapters.k8s.codecs.pods import decode_holder, decode_node_info, decode_resource_use, occupied_node
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from adapters.k8s.readers.explain.access import NamespaceAccess, find_if_served, unless_forbidden
from core.diagnostics.explain import ExplainListKind
from core.diagnostics.explain.rights import Readable
from core.diagnostics.nodes import plugin_devices
from core.errors import Code, Problem
from core.model.claim_spec import DeviceClass
from core.model.node_status import Holder, NamespacedName
from core.model.resource_slice import TaintRule
from core.planning.moves import MovablePod
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.device_reasons import HolderOf
from core.scheduling.filter.requirements import NodeInfo, PodResourceUse
from core.scheduling.filter.topology import PodTopology

_RULES_FORBIDDEN = Problem(
    Code.API_FORBIDDEN,
    "DeviceTaintRules were not checked, because listing them is forbidden",
    f"Grant `list` on {TAINT_RULE.plural}.{TAINT_RULE.group}",
)
_NAMESPACES_FORBIDDEN = Problem(
    Code.API_FORBIDDEN,
    "A rule's namespaceSelector was not checked, because listing Namespaces is forbidden",
    f"Grant `list` on {NAMESPACE.plural}",
)
_KINDS = {
    ExplainListKind.NODES: NODE,
    ExplainListKind.SLICES: SLICE,
    ExplainListKind.CLAIMS: CLAIM,
    ExplainListKind.CLASSES: DEVICE_CLASS,
    ExplainListKind.PODS: POD,
}


class ApiClusterLists:
    """Implements `ClusterLists`. It keeps the objects that it lists, and decodes them on demand."""

    def __init__(self, access: NamespaceAccess, has_every_pod: bool = True) -> None:
        self._access = access
        self.has_every_pod = has_every_pod
        self.namespaces_unread: Problem | None = None
        self._topology: PodTopology | None = None
        self._bodies = defaultdict[Kind, dict[str, Json]](dict)
        """Each object is under the text of its `ObjectRef`."""
        self._tried: set[ExplainListKind] = set()
        self._forbidden: set[ExplainListKind] = set()
        self._rules: tuple[Sequence[TaintRule], Problem | None] | None = None
        self._decoded_nodes: dict[tuple[TaintRule, ...], Mapping[str, NodeInfo]] = {}

    def read(self, kinds: Collection[ExplainListKind]) -> None:
        for kind, bodies in read_lists(self._access.api, [_KINDS[each] for each in kinds]).items():
            self._keep(kind, bodies)

    def read_allowed(self, kinds: Collection[ExplainListKind]) -> set[ExplainListKind]:
        def read(kind: ExplainListKind) -> list[Json] | None:
            return unless_forbidden(partial(find_if_served, self._access.api, _KINDS[kind]))

        untried = [kind for kind in kinds if kind not in self._tried]
        with ThreadPoolExecutor(len(_KINDS)) as threads:
            for kind, bodies in zip(untried, threads.map(read, untried), strict=True):
                self._tried.add(kind)
                if bodies is None:
                    self._forbidden.add(kind)
                    bodies = list(self._access.own_claims.values()) if kind is ExplainListKind.CLAIMS else []
                self._keep(_KINDS[kind], bodies)
        return self._forbidden.intersection(kinds)

    def read_taint_rules(self) -> tuple[Sequence[TaintRule], Problem | None]:
        if self._rules is None:
            bodies, why_unread = read_taint_rules(self._access.api)
            self._rules = decode_taint_rules(bodies), why_unread
        return self._rules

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

        def holder_of(name: str) -> Holder | None:
            holder = decode_holder(claims[name], lambda pod: pods.get(str(pod)))
            return holder if self._access.rights.may_name_holder(holder) else None

        return holder_of

    def node_infos(self, rules: Sequence[TaintRule]) -> Mapping[str, NodeInfo]:
        if (key := tuple(rules)) not in self._decoded_nodes:
            self._decoded_nodes[key] = self._decode_nodes(rules)
        return self._decoded_nodes[key]

    def topology(self) -> PodTopology:
        if self._topology is None:
            # Taint rules bear only on devices, so nodes that were decoded under any rules will do.
            nodes = next(iter(self._decoded_nodes.values()), None) or self.node_infos(())
            self._topology = PodTopology(nodes.values(), lambda name: self._namespace_labels.get(name, {}))
        return self._topology

    @cached_property
    def _namespace_labels(self) -> dict[str, Mapping[str, str]]:
        bodies = self._access.allowed(Readable.NAMESPACES, partial(self._access.api.find, NAMESPACE))
        if bodies is None:
            self.namespaces_unread = _NAMESPACES_FORBIDDEN
        return {ref_of(body).name: body["metadata"].get("labels") or {} for body in bodies or ()}

    def movable_pods(self, node_info: NodeInfo) -> Sequence[MovablePod]:
        def lookup(kind: Kind, name: str, namespace: str) -> Json | None:
            return self._bodies[kind].get(f"{namespace}/{name}")

        pods = (decode_movable_pod(self._bodies[POD][key], key, lookup) for key in node_info.pod_resources)
        return list(filter(None, pods))

    def _keep(self, kind: Kind, bodies: Iterable[Json]) -> None:
        self._bodies[kind] = {str(ref_of(body)): body for body in bodies}
        self._decoded_nodes.clear()
        self._topology = None

    def _decode_nodes(self, rules: Sequence[TaintRule]) -> dict[str, NodeInfo]:
        pods_by_node = defaultdict[str | None, dict[str, PodResourceUse]](dict)
        for name, pod in self._bodies[POD].items():
            pods_by_node[occupied_node(pod)][name] = decode_resource_use(pod)
        pools = pools_by_node(list(self._bodies[SLICE].values()))
        nodes = {ref_of(node).name: node for node in self._bodies[NODE].values()}
        return {
            name: self._as_allowed(decode_node_info(node, pools.get(name, ()), pods_by_node[name], rules))
            for name, node in nodes.items()
        }

    def _as_allowed(self, node: NodeInfo) -> NodeInfo:
        """Redact the node's report and, if pods may not be listed, take them from that report."""
        rights = self._access.rights
        node = replace(node, report=rights.redacted_report(node.report))
        if ExplainListKind.PODS not in self._forbidden or not node.report:
            return node
        held = defaultdict[NamespacedName, Counter[str]](Counter)
        for _, device in plugin_devices(node.report):
            for pod in device.pods:
                held[pod].update(filter(None, [device.resource]))
        pod_resources = {
            str(pod): PodResourceUse(counts, {}, is_hidden=not rights.may_name(pod.namespace))
            for pod, counts in held.items()
        }
        return replace(node, pod_resources=pod_resources)


def read_taint_rules(api: Api) -> tuple[list[Json], Problem | None]:
    """Return the DeviceTaintRules, or none and the reason. An older RBAC role may not cover them."""
    bodies = unless_forbidden(partial(find_if_served, api, TAINT_RULE))
    return ([], _RULES_FORBIDDEN) if bodies is None else (bodies, None)


def read_lists(api: Api, kinds: Sequence[Kind]) -> dict[Kind, list[Json]]:
    """List the kinds concurrently, so that the server writes one list while another is read.

    The lists of DRA's kinds are empty on a cluster that does not serve them.
    """
    with ThreadPoolExecutor(len(kinds)) as threads:
        return dict(zip(kinds, threads.map(partial(find_if_served, api), kinds), strict=True))
