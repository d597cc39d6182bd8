"""Implements the port through which `explain` reads a cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, POD, SLICE, Api
from adapters.k8s.readers.explain.access import (
    MAX_SINGLE_READS,
    ClaimCheck,
    NamespaceAccess,
    find_if_served,
    lookup,
    unless_forbidden,
)
from adapters.k8s.readers.explain.lists import ApiClusterLists
from adapters.k8s.readers.explain.objects import ApiClaim, ApiPod, decode_allocations
from adapters.k8s.readers.explain.workloads import WORKLOAD_KINDS, ApiWorkload
from adapters.k8s.readers.fleet import read_fleet
from core.diagnostics.explain.cluster import (
    ClusterLists,
    ExplainedClaim,
    ExplainedPod,
    ExplainedWorkload,
    WorkloadKind,
)
from core.diagnostics.explain.rights import Readable
from core.diagnostics.snapshot import DeviceAllocation, FleetSnapshot, SnapshotListKind
from core.errors import BadInput, Code
from core.model.releases import NEWEST, Release, release

_SIGNS_OF_AN_AGENT = (SnapshotListKind.PODS, SnapshotListKind.SLICES)


class ApiClusterReader:
    """Implements `ClusterReader`. Each method returns None for an object that does not exist.

    Without `check_claim`, no claim has faults of its own.
    """

    def __init__(
        self, api: Api, check_claim: ClaimCheck | None = None, namespace: str = "", has_every_pod: bool = True
    ) -> None:
        self._api = api
        self._has_every_pod = has_every_pod
        self._access = NamespaceAccess(api, namespace, check_claim)
        self._nodes_read = 0
        self.rights = self._access.rights

    def for_namespace(self, namespace: str) -> "ApiClusterReader":
        return ApiClusterReader(self._api, self._access.check_claim, namespace, self._has_every_pod)

    def pod(self, name: str, namespace: str) -> ExplainedPod | None:
        body = lookup(self._api, POD, name, namespace)
        return ApiPod(self._access, body) if body else None

    def claim(self, name: str, namespace: str) -> ExplainedClaim | None:
        body = lookup(self._api, CLAIM, name, namespace)
        return ApiClaim(self._access, body) if body else None

    def workload(self, kind: WorkloadKind, name: str, namespace: str) -> ExplainedWorkload | None:
        body = lookup(self._api, WORKLOAD_KINDS[kind], name, namespace)
        return ApiWorkload(self._access, kind, body) if body else None

    def has_template(self, name: str, namespace: str) -> bool:
        return bool(unless_forbidden(partial(lookup, self._api, CLAIM_TEMPLATE, name, namespace)))

    def node_snapshot(self, name: str) -> FleetSnapshot | None:
        fleet = self._access.allowed(Readable.NODES, partial(self._fleet_with, name))
        if Readable.NODES in self.rights.denied:
            # This is tried only so that every refusal is named at once.
            read_slices = partial(find_if_served, self._api, SLICE, "", {"spec.nodeName": name})
            self._access.allowed(Readable.SLICES, read_slices)
        if not fleet or not (node := next((it for it in fleet.nodes if it.name == name), None)):
            return None
        return replace(fleet, nodes=(replace(node, report=self.rights.redacted_report(node.report)),))

    def allocations_on(self, node: str) -> Sequence[DeviceAllocation]:
        return self._allocations[node]

    def release(self) -> Release:
        return release(self._api.server_version()) or NEWEST

    def lists(self) -> ClusterLists:
        return ApiClusterLists(self._access, self._has_every_pod)

    def _fleet_with(self, node: str) -> FleetSnapshot | None:
        self._nodes_read += 1
        if self._nodes_read > MAX_SINGLE_READS and self._whole_fleet:
            return self._whole_fleet
        try:
            return read_fleet(self._api, _SIGNS_OF_AN_AGENT, node)
        except BadInput as error:
            if error.problem.code is not Code.NODE_NOT_FOUND:
                raise
            return None

    @cached_property
    def _whole_fleet(self) -> FleetSnapshot | None:
        return unless_forbidden(partial(read_fleet, self._api, _SIGNS_OF_AN_AGENT))

    @cached_property
    def _allocations(self) -> defaultdict[str, list[DeviceAllocation]]:
        claims = self._access.allowed(Readable.CLAIMS, partial(find_if_served, self._api, CLAIM))
        by_node = defaultdict(list)
        for claim in self._access.own_claims.values() if claims is None else claims:
            for node, allocation in decode_allocations(claim):
                by_node[node].append(allocation)
        return by_node
