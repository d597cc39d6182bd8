"""Reads and decodes the cluster-wide lists that `explain` and `simulate` ask for."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, TAINT_RULE, Api, Json, Kind, ref_of
from adapters.k8s.claims import allocated_devices
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class
from adapters.k8s.resources import decode_tenant
from adapters.k8s.taint_rules import decode_taint_rules
from adapters.k8s.wants import decode_holder, decode_site, home_of
from core.allocation.requests import DeviceClass
from core.allocation.usage import Usage
from core.devices import TaintRule
from core.explain.explainer import ListKind
from core.explain.holders import HolderOf
from core.explain.wants import Site, Tenant
from core.problems import Code, GpudraError, Problem, Refusal

_RULES_FORBIDDEN = Problem(
    Code.API_FORBIDDEN,
    "DeviceTaintRules were not checked, because listing them is forbidden",
    f"Grant `list` on {TAINT_RULE.plural}.{TAINT_RULE.group}",
)
_KINDS = {
    ListKind.NODES: NODE,
    ListKind.SLICES: SLICE,
    ListKind.CLAIMS: CLAIM,
    ListKind.CLASSES: DEVICE_CLASS,
    ListKind.PODS: POD,
}


class ApiClusterLists:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._bodies = defaultdict[Kind, dict[str, Json]](dict)
        """Each object is under the text of its `Ref`."""

    def read(self, kinds: Collection[ListKind]) -> None:
        for kind, bodies in read_lists(self._api, [_KINDS[each] for each in kinds]).items():
            self._bodies[kind] = {str(ref_of(body)): body for body in bodies}

    def read_taint_rules(self) -> tuple[Sequence[TaintRule], Problem | None]:
        bodies, why_unread = read_taint_rules(self._api)
        return decode_taint_rules(bodies), why_unread

    def has_slices(self) -> bool:
        return bool(self._bodies[SLICE])

    def classes(self) -> Mapping[str, DeviceClass]:
        return {ref_of(body).name: decode_class(body) for body in self._bodies[DEVICE_CLASS].values()}

    def usage(self) -> Usage:
        usage = Usage()
        for name, claim in self._bodies[CLAIM].items():
            usage.add(name, allocated_devices(claim))
        return usage

    def holders(self) -> HolderOf:
        claims, pods = self._bodies[CLAIM], self._bodies[POD]
        return lambda name: decode_holder(claims[name], lambda pod: pods.get(str(pod)))

    def sites(self, rules: Sequence[TaintRule]) -> Mapping[str, Site]:
        tenants = defaultdict[str | None, dict[str, Tenant]](dict)
        for name, pod in self._bodies[POD].items():
            tenants[home_of(pod)][name] = decode_tenant(pod)
        pools = pools_by_node(list(self._bodies[SLICE].values()))
        nodes = {ref_of(node).name: node for node in self._bodies[NODE].values()}
        return {
            name: decode_site(node, pools.get(name, ()), tenants[name], rules) for name, node in nodes.items()
        }


def read_taint_rules(api: Api) -> tuple[list[Json], Problem | None]:
    """Return the rules, or none and the reason. A role that was made before they came does not cover them."""
    try:
        return read_lists(api, [TAINT_RULE])[TAINT_RULE], None
    except GpudraError as error:
        if error.problem.code is not Code.API_FORBIDDEN:
            raise
        return [], _RULES_FORBIDDEN


def read_lists(api: Api, kinds: Sequence[Kind]) -> dict[Kind, list[Json]]:
    """Side by side, so that the server writes one while another is read. Without DRA, its lists are empty."""

    def read(kind: Kind) -> list[Json]:
        try:
            return api.find(kind)
        except Refusal as error:
            if error.problem.code is not Code.DRA_NOT_SERVED:
                raise
            return []

    with ThreadPoolExecutor(len(kinds)) as threads:
        return dict(zip(kinds, threads.map(read, kinds), strict=True))
