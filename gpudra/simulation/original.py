"""Records what an agent made of an idle node, so that identical nodes need not each run one."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from adapters.fake_gpu.container_edits import visible_gpus
from adapters.fake_gpu.spec import gpu_uuid
from adapters.fake_gpu.state import MigInstance
from adapters.k8s.api import NODE, SLICE, Json
from adapters.k8s.codecs.node_annotations import REPORT_ANNOTATION, DecodedReport, read_report
from adapters.k8s.codecs.resource_slices import DecodedDevice, decode_device
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.node.slice_layout import slice_name
from core.model.container_edits import Mount
from core.model.device_plugin import ContainerAllocation, gpu_of
from core.model.node_status import NodeReport
from core.model.resource_slice import Device
from core.node.device_plugin.allocate import DevicePluginService
from core.node.device_plugin.preferred_allocation import FreePluginDevices
from gpudra.backends import read_spec
from gpudra.simulation.node import EmbeddedNode
from gpudra.simulation.renaming import Renamer, renamer

UUID = re.compile("(GPU|MIG)-[0-9a-f]{8}-", re.IGNORECASE)

_ANSWERS_KEPT = 4096
# Each call of a copy takes longer with every replica, and an agent's does not.
_MOST_PLUGIN_DEVICES = 256


class OriginalNode:
    """Holds what one node's agent has published and answered, in a form that suits any identical node.

    A node's UUIDs are listed in one order, so that another node's can take their places.
    """

    def __init__(self, node: EmbeddedNode, cluster: MemoryCluster) -> None:
        self.node = node
        self._gpu_specs = read_spec(node.spec)
        self._idle_gpus = node.machine.state().gpus
        self._plugin = DevicePluginService()
        self._plugin.allocate_table = node.agent.plugin_service.allocate_table
        self.uuids = self.uuids_of(node.name)
        body = cluster.api.get(NODE, node.name)
        self._body = renamer(body, self.uuids)
        slices = stored(cluster.api, SLICE, node.name)
        self._slices = renamer(slices, self.uuids)
        devices = [list(map(decode_device, it["spec"].get("devices") or ())) for it in slices]
        self._devices = renamer(devices, self.uuids)
        self.report = renamer(read_report(body), self.uuids)
        self.installed_gpus = renamer(node.installed_gpus(), self.uuids)
        self.plugin_devices = renamer(cluster.device_manager(node.name).plugin_devices, self.uuids)
        self.mounts: dict[str, Renamer[list[Mount]]] = {}
        """These devices have been prepared without a trace. Each has the mounts that show its GPU."""
        self.prefer = lru_cache(_ANSWERS_KEPT)(self._prefer)
        self.allocate = lru_cache(_ANSWERS_KEPT)(self._allocate)

    def uuids_of(self, name: str) -> list[str]:
        """Return the UUIDs of a node's GPUs, each followed by those of its MIG partitions."""
        uuids = []
        for spec, gpu in zip(self._gpu_specs, self._idle_gpus, strict=True):
            uuids.append(uuid := gpu_uuid(spec, gpu.hardware.index, name))
            uuids += [MigInstance.empty(spec.model, uuid, it.placement).uuid for it in gpu.mig_instances]
        return uuids

    def body_for(self, new: Json, uuids: Sequence[str]) -> Json:
        """Return a new Node as its agent would leave it."""
        body = self._body(uuids)
        labels = body["metadata"]["labels"] | new["metadata"]["labels"]
        own = {"name": new["metadata"]["name"], "labels": labels}
        return with_report(body | {"metadata": body["metadata"] | own}, self.report(uuids))

    def slices_for(self, node: Json, uuids: Sequence[str]) -> Iterable[Json]:
        """Yield the ResourceSlices that the Node's agent would publish."""
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        for number, (body, devices) in enumerate(zip(self._slices(uuids), self._devices(uuids), strict=True)):
            owners = [owner | {"name": name, "uid": uid} for owner in body["metadata"]["ownerReferences"]]
            metadata = {"name": slice_name(name, number), "ownerReferences": owners}
            spec = body["spec"] | {"nodeName": name, "pool": body["spec"]["pool"] | {"name": name}}
            if devices:
                spec["devices"] = list(map(_with_device, spec["devices"], devices))
            yield body | {"metadata": metadata, "spec": spec}

    def learn(self, device: str, mounts: Iterable[Mount], uuids: Sequence[str]) -> None:
        """Note that a node with these UUIDs has prepared the device without a trace."""
        if device not in self.mounts:
            self.mounts[device] = renamer([it for it in mounts if visible_gpus([it])], uuids)

    # The device plugin answers from a table that no call changes, so the original can answer for all.

    def _prefer(
        self, resource: str, available: tuple[str, ...], required: tuple[str, ...], size: int
    ) -> Sequence[str]:
        return self._plugin.prefer(resource, FreePluginDevices(available), required, size)

    def _allocate(self, resource: str, device_ids: tuple[str, ...]) -> tuple[ContainerAllocation, list[str]]:
        """Return the answer, and the UUIDs that a container sees with it."""
        grant = self._plugin.allocate(resource, device_ids)
        return grant, self.node.granted_gpus(grant)


def can_be_copied(node: EmbeddedNode, cluster: MemoryCluster) -> bool:
    """Return whether the node's devices are offered in a way that a copy can stand in for."""
    if not (allocatable := node.agent.advertisement_reconciler.allocatable):
        return False
    gpus = {gpu.uuid for gpu in node.installed_gpus()}
    ids = [it.id for devices in cluster.device_manager(node.name).plugin_devices.values() for it in devices]
    return (
        not allocatable.has_shared_devices  # The agent publishes again after each prepare.
        and all(gpu_of(device_id) in gpus for device_id in ids)  # Partitions are preferred by their UUIDs.
        and not UUID.search(repr(allocatable.effective_config.config))  # It would tell the nodes apart.
        and len(ids) <= _MOST_PLUGIN_DEVICES
    )


def with_report(node: Json, report: NodeReport | None) -> Json:
    """Return the Node with its annotation's decoded report, which spares every reader the work."""
    if not report:
        return node
    text = DecodedReport(node["metadata"]["annotations"][REPORT_ANNOTATION])
    text.report = report
    decoded: Json = merge(node, {"metadata": {"annotations": {REPORT_ANNOTATION: text}}})
    return decoded


def _with_device(entry: Json, device: Device) -> Json:
    decoded = DecodedDevice(entry)
    decoded.device = device
    return decoded
