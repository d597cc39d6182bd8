"""Reaches one GPU through the API server, for `gpudra drain` and `gpudra reset`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from adapters.k8s.api import CLAIM, NODE, POD, Api, Json, NotFound, dig, ref_of
from adapters.k8s.client.live import served_version
from adapters.k8s.codecs.claims import allocated_devices, claims_used
from adapters.k8s.codecs.compute import in_starting_order
from adapters.k8s.codecs.evictions import decode_pod_facts
from adapters.k8s.codecs.health_overrides import cordon_key, read_health_overrides, reset_key
from adapters.k8s.codecs.node_annotations import read_report
from adapters.k8s.codecs.pods import container_extended_resources, decode_resource_use, occupied_node
from core.maintenance.cluster import GpuAddress, GpuOnNode, NodePod
from core.model.claim import ObjectRef
from core.model.resource_slice import DRIVER_NAME, gpu_name_of


class ApiGpu:
    """Implements `ClusterGpu`."""

    def __init__(self, api: Api, address: GpuAddress) -> None:
        self._api = api
        self.address = address
        self._serves_dra = bool(served_version(api, CLAIM))

    def read(self) -> GpuOnNode:
        node, device = self._api.get(NODE, self.address.node), self.address.device
        report = read_report(node)
        gpu = next((it for it in report.gpus if it.name == device), None) if report else None
        return GpuOnNode(
            report, gpu, read_health_overrides(dig(node, "metadata", "annotations") or {})[device]
        )

    def pods(self) -> Sequence[NodePod]:
        pods = filter(occupied_node, self._api.find(POD, fields={"spec.nodeName": self.address.node}))
        return [
            NodePod(decode_pod_facts(it), frozenset(claims_used(it)), _plugin_resources(it)) for it in pods
        ]

    def claims(self, among: Collection[ObjectRef] | None = None) -> Sequence[ObjectRef]:
        if not self._serves_dra:
            return ()
        claims = self._api.find(CLAIM) if among is None else self._existing(among)
        return [ref_of(claim) for claim in claims if self._is_held_by(claim)]

    def cordon(self, reason: str) -> None:
        self._annotate(cordon_key(self.address.device), reason)

    def set_reset_request(self, request: str | None) -> None:
        self._annotate(reset_key(self.address.device), request)

    def evict(self, pod: ObjectRef, dry_run: bool) -> None:
        self._api.evict(pod, dry_run)

    def _existing(self, claims: Collection[ObjectRef]) -> Iterator[Json]:
        for claim in claims:
            with suppress(NotFound):
                yield self._api.get(CLAIM, claim.name, claim.namespace)

    def _is_held_by(self, claim: Json) -> bool:
        ours = DRIVER_NAME, self.address.node, self.address.device
        held = (it for it in allocated_devices(claim) if not it.admin_access)
        return any((it.driver, it.pool, gpu_name_of(it.device)) == ours for it in held)

    def _annotate(self, key: str, value: str | None) -> None:
        self._api.patch(NODE, self.address.node, "", {"metadata": {"annotations": {key: value}}})


def _plugin_resources(pod: Json) -> frozenset[str]:
    is_starting = dig(pod, "status", "phase") != "Running"
    containers = (it for it, keeps_running in in_starting_order(pod) if keeps_running or is_starting)
    asked = {resource for container in containers for resource in container_extended_resources(container)}
    return frozenset(asked & decode_resource_use(pod).from_node.keys())
