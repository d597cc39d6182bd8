"""A simulated node that stands in for its agent for as long as it knows what the agent would do."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.state import SimulatedGpu
from adapters.k8s.api import CLAIM, NODE, POD, SLICE, Json
from adapters.k8s.codecs.claims import decode_claim
from adapters.k8s.codecs.node_annotations import report_annotations
from adapters.k8s.codecs.pod_specs import decode_pod_spec
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.control_plane import stored
from core.errors import GpudraError
from core.model.claim import Claim, ObjectRef, PreparedDevice
from core.model.container_edits import Mount
from core.model.device_plugin import ContainerAllocation, PodDevice, gpu_of
from core.model.resource_slice import DRIVER_NAME
from core.node.container_audit import GrantedEdits, overrides
from core.node.status import pods_holding
from core.ports.cluster import ContainerSpec
from gpudra.node_agent.services import NodeServices
from gpudra.simulation.node import EmbeddedNode, InstalledGpu
from gpudra.simulation.original import UUID, OriginalNode, with_report

_NO_CDI_ID = ""
_UNKNOWN_VALUE = "\0"


@dataclass(frozen=True)
class _CopiedAllocation(ContainerAllocation):
    """This stands for the original's answer to Allocate. Only the GPUs that it shows are the copy's own."""

    gpus: Sequence[str] = ()


class CopyableNode(EmbeddedNode):
    """One of several identical nodes. It either runs an agent, or is a copy of the original's.

    A copy has its own Node, ResourceSlices and plugin devices, and repeats what was seen to leave no trace.
    For anything else it starts its agent, and gives it the calls that it has answered so far.
    """

    is_copy = False
    _original: OriginalNode
    _idle_gpus: Sequence[SimulatedGpu] | None = None
    """These are the GPUs as the agent found them, if it teaches the copies what leaves no trace."""
    _is_starting = False
    _wakeups = 0

    def become_original(self) -> OriginalNode:
        """Let others copy this node, whose agent has started and has had no call."""
        self._original, self._idle_gpus = OriginalNode(self, self._cluster), self.machine.state().gpus
        return self._original

    def become_copy(self, original: OriginalNode) -> None:
        """Publish what the agent would, in place of starting it."""
        self._original, self.is_copy, api = original, True, self._cluster.api
        self._claims: dict[str, ObjectRef] = {}
        self._allocations: list[tuple[str, Sequence[str]]] = []
        self._reported: Sequence[PodDevice] = ()
        self._audited = 0
        node = api.put(NODE, original.body_for(api.get(NODE, self.name), self._uuids))
        for body in original.slices_for(node, self._uuids):
            api.put(SLICE, body)
        self._cluster.device_manager(self.name).plugin_devices = original.plugin_devices(self._uuids)
        self._published = self._objects()

    @property
    def agent(self) -> NodeServices:
        self._stop_copying()
        return super().agent

    @property
    def machine(self) -> SimulatedMachine:
        self._stop_copying()
        return super().machine

    def kill_agent(self) -> None:
        self._stop_copying()
        super().kill_agent()

    def installed_gpus(self) -> list[InstalledGpu]:
        return self._original.installed_gpus(self._uuids) if self.is_copy else super().installed_gpus()

    def take_turn(self) -> bool:
        if self.is_copy and self._objects() == self._published and not self._may_warn_a_pod():
            self._report_pods()
            return False
        self._stop_copying()
        return super().take_turn()

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]:
        if not self.is_copy and self._idle_gpus is None:
            return super().prepare(ref)
        claim = decode_claim(self._cluster.api.get(CLAIM, ref.name, ref.namespace))
        if not _is_plain(claim, self.name):
            return super().prepare(ref)
        if self.is_copy and all(it.device in self._original.mounts for it in claim.devices):
            self._claims[ref.uid] = ref
            return [PreparedDevice(it.parent_request, it.pool, it.device, _NO_CDI_ID) for it in claim.devices]
        return self._prepare_and_learn(ref)

    def unprepare(self, uid: str) -> None:
        if self.is_copy:
            self._claims.pop(uid, None)
        else:
            super().unprepare(uid)

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]:
        if not self.is_copy:
            return super().prefer(resource, available, required, size)
        preferred = self._original.prefer(resource, self._theirs(available), self._theirs(required), size)
        return self._ours(preferred)

    def allocate(self, resource: str, device_ids: Sequence[str]) -> ContainerAllocation:
        if not self.is_copy:
            return super().allocate(resource, device_ids)
        self._wake()
        _, gpus = self._original.allocate(resource, self._theirs(device_ids))
        self._allocations.append((resource, device_ids))
        return _CopiedAllocation(gpus=self._ours(gpus))

    def granted_gpus(self, grant: ContainerAllocation) -> list[str]:
        return list(grant.gpus) if isinstance(grant, _CopiedAllocation) else super().granted_gpus(grant)

    def pod_devices(self) -> Sequence[PodDevice]:
        return () if self._is_starting else super().pod_devices()

    def _wake(self) -> None:
        self._wakeups += 1
        super()._wake()

    def _mounts(self, claim_uid: str, device: PreparedDevice) -> Iterable[Mount]:
        if device.cdi_id == _NO_CDI_ID:
            return self._original.mounts[device.device](self._uuids)
        return super()._mounts(claim_uid, device)

    def _stop_copying(self) -> None:
        """Start the agent as on an idle node, and bring it to where it would be had it run all along."""
        if not self.is_copy:
            return
        self.is_copy, was_due = False, self.name in self._cluster.changed_nodes
        self._is_starting = True
        self.start_agent_like(self._original.node)
        super().take_turn()
        self._is_starting, self._idle_gpus = False, self.machine.state().gpus
        for ref in self._claims.values():
            with suppress(GpudraError):  # The claim has been deleted.
                super().prepare(ref)
        for call in self._allocations:
            super().allocate(*call)
        if self._audited:
            super().take_turn()
        if not was_due:
            self._cluster.changed_nodes.discard(self.name)

    def _prepare_and_learn(self, ref: ObjectRef) -> list[PreparedDevice]:
        was_idle, wakeups = self.machine.state().gpus == self._idle_gpus, self._wakeups
        devices = super().prepare(ref)
        if was_idle and self.machine.state().gpus == self._idle_gpus and wakeups == self._wakeups:
            for device in devices:
                self._original.learn(device.device, self._mounts(ref.uid, device), self._uuids)
        return devices

    def _may_warn_a_pod(self) -> bool:
        """Return whether a container's own spec may override what the device plugin has given it."""
        if self._audited == len(self._allocations):
            return False
        grants = [(it[0], self._original.allocate(it[0], self._theirs(it[1]))[0]) for it in self._allocations]
        pods = self._cluster.api.find(POD, fields={"spec.nodeName": self.name})
        return any(_may_override(it, grants) for pod in pods for it in decode_pod_spec(pod).containers)

    def _report_pods(self) -> None:
        self._audited = len(self._allocations)
        held = self.pod_devices() if self._allocations else ()
        if held != self._reported and (report := self._original.report(self._uuids)):
            gpus = tuple(replace(gpu, pods=pods_holding(gpu.uuid, held)) for gpu in report.gpus)
            report, api = replace(report, gpus=gpus), self._cluster.api
            node = merge(api.get(NODE, self.name), {"metadata": {"annotations": report_annotations(report)}})
            api.put(NODE, with_report(node, report))
            self._reported, self._published = held, self._objects()

    def _objects(self) -> list[Json | None]:
        return [self._cluster.api.lookup(NODE, self.name), *stored(self._cluster.api, SLICE, self.name)]

    @cached_property
    def _uuids(self) -> list[str]:
        return self._original.uuids_of(self.name)

    def _theirs(self, device_ids: Iterable[str]) -> tuple[str, ...]:
        return _translated(device_ids, self._uuids, self._original.uuids)

    def _ours(self, device_ids: Iterable[str]) -> tuple[str, ...]:
        return _translated(device_ids, self._original.uuids, self._uuids)


def _is_plain(claim: Claim, node_name: str) -> bool:
    """Return whether the claim asks nothing of its devices but to have them whole."""
    if claim.configs or claim.config_fault or claim.requested_capacity:
        return False
    return all(
        (it.driver, it.pool) == (DRIVER_NAME, node_name) and not it.admin_access and not it.shared
        for it in claim.devices
    )


def _may_override(container: ContainerSpec, grants: Sequence[tuple[str, ContainerAllocation]]) -> bool:
    """Return whether the agent's audit could find a fault in a container that has one of these grants.

    They are the original's, so no variable's value is relied on, and any path with a UUID is suspect.
    """
    if not container.resources:
        return False
    if len(container.resources) + len(container.claims) > 1:
        return True
    given = (
        GrantedEdits(resource, dict.fromkeys(it.env, _UNKNOWN_VALUE), frozenset(m.path for m in it.mounts))
        for resource, it in (grants if container.env or container.mount_paths else ())
    )
    names_uuid = any(map(UUID.search, container.mount_paths))
    return names_uuid or any(any(overrides(container, [it])) for it in given)


def _translated(device_ids: Iterable[str], old: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    uuids = dict(zip(old, new, strict=True))
    return tuple([uuids.get(it) or it.replace(gpu_of(it), uuids[gpu_of(it)]) for it in device_ids])
