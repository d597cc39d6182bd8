"""Tries one pod or claim on every node of a cluster, reading only the lists that bear on it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, TAINT_RULE, Api, Json, Kind, ref_of
from adapters.k8s.claims import allocated_devices
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class
from adapters.k8s.resources import decode_tenant
from adapters.k8s.taint_rules import decode_taint_rules
from adapters.k8s.wants import decode_holder, decode_site, home_of
from core.allocation.allocator import Allocator
from core.allocation.usage import Usage
from core.devices import Feature, TaintRule
from core.explain.judge import Judge, Survey
from core.explain.limits import CLASS_PREFIX
from core.explain.wants import Site, Tenant, Wants
from core.problems import Code, GpudraError, Problem, Refusal
from core.releases import NEWEST, default_features, release

_RULES_FORBIDDEN = Problem(
    Code.API_FORBIDDEN,
    "DeviceTaintRules were not checked, because listing them is forbidden",
    f"Grant `list` on {TAINT_RULE.plural}.{TAINT_RULE.group}",
)


def survey(wants: Wants, api: Api, allocator: Allocator) -> Survey:
    kinds = [NODE, SLICE, *((CLAIM, DEVICE_CLASS) if wants.demands else ()), *[POD] * bool(wants.resources)]
    lists = defaultdict(list, read_lists(api, kinds))
    names_class = any(resource.startswith(CLASS_PREFIX) for resource, _ in wants.resources)
    limits_may_claim = names_class or bool(wants.resources and lists[SLICE])
    if limits_may_claim and not wants.demands:
        lists |= read_lists(api, (CLAIM, DEVICE_CLASS))
    rules, unread = read_taint_rules(api) if wants.demands or limits_may_claim else ([], None)
    claims, usage = {str(ref_of(claim)): claim for claim in lists[CLAIM]}, Usage()
    for name, claim in claims.items():
        usage.add(name, allocated_devices(claim))
    classes = {ref_of(body).name: decode_class(body) for body in lists[DEVICE_CLASS]}
    pods = {str(ref_of(pod)): pod for pod in lists[POD]}
    version = release(api.server_version()) or NEWEST
    # A server drops the field while the feature is off, so a class that has it shows that it is on.
    serves_limits = Feature.EXTENDED_RESOURCES in default_features(version) or any(
        each.extended_resource for each in classes.values()
    )
    judge = Judge(
        allocator,
        classes,
        usage,
        lambda name: decode_holder(claims[name], lambda pod: pods.get(str(pod))),
        version,
        serves_limits,
    )
    found = judge.survey(wants, _sites(lists[NODE], lists[SLICE], pods, decode_taint_rules(rules)))
    return replace(found, rules_unread=unread)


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


def _sites(
    nodes: list[Json], slices: list[Json], pods: Mapping[str, Json], rules: Sequence[TaintRule]
) -> dict[str, Site]:
    tenants = defaultdict[str | None, dict[str, Tenant]](dict)
    for name, pod in pods.items():
        tenants[home_of(pod)][name] = decode_tenant(pod)
    pools, named = pools_by_node(slices), {ref_of(node).name: node for node in nodes}
    return {
        name: decode_site(node, pools.get(name, ()), tenants[name], rules) for name, node in named.items()
    }
