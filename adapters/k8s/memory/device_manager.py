"""The kubelet's side of the device-plugin API, for one node."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from adapters.k8s.api import NODE, Json, dig, ref_of
from adapters.k8s.claims import extended_requests
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.resources import asked_by_container, in_starting_order
from core.claims import Ref
from core.device_plugin.preference import FreeUnits
from core.ports.kubelet import UnitService
from core.problems import Code, GpudraError, Refusal
from core.units import Assignment, Grant, Unit


@dataclass(frozen=True)
class _Allotment:
    container: str
    lasts: bool
    resource: str
    units: tuple[str, ...]
    grant: Grant


class DeviceManager:
    def __init__(self, store: MemoryApi, node_name: str, service: UnitService) -> None:
        self._store = store
        self._node_name = node_name
        self._service = service
        self._units: dict[str, tuple[Unit, ...]] = {}
        self._allotted: dict[Ref, list[_Allotment]] = {}
        """Like a real kubelet's checkpoint, it outlasts a reboot, and its grants are used again unasked."""
        self._known_free: dict[str, FreeUnits] = {}
        """By resource. It is dropped whenever a unit may have come free."""

    def advertise(self, resources: Mapping[str, Sequence[Unit]]) -> None:
        """A resource that is dropped stays on the Node, at 0."""
        units = {resource: tuple(resources.get(resource, ())) for resource in (*self._units, *resources)}
        if units != self._units:
            self._units = units
            self._known_free.clear()
            self._update_node()

    def stop(self) -> None:
        """The plugin has gone away: its units are unhealthy until it advertises again."""
        self.advertise(
            {name: [replace(unit, healthy=False) for unit in units] for name, units in self._units.items()}
        )

    def assignments(self) -> Sequence[Assignment]:
        return [
            Assignment(pod.namespace, pod.name, allotment.resource, unit)
            for pod, allotments in self._allotted.items()
            for allotment in allotments
            if allotment.lasts
            for unit in allotment.units
        ]

    def admit(self, pod: Json) -> None:
        """Give each container its units, once. Raises GpudraError, and the pod then holds nothing."""
        if ref_of(pod) in self._allotted:
            return
        made: list[_Allotment] = []
        try:
            self._allot(pod, made)
        except GpudraError:
            if made:
                self._known_free.clear()
            raise
        self._allotted[ref_of(pod)] = made

    def grants(self, pod: Ref, container: str) -> list[Grant]:
        return [allotment.grant for allotment in self._allotted[pod] if allotment.container == container]

    def keep_only(self, pods: set[Ref]) -> None:
        """There is no release call: a plugin is never told."""
        for pod in self._allotted.keys() - pods:
            del self._allotted[pod]
            self._known_free.clear()

    def _allot(self, pod: Json, made: list[_Allotment]) -> None:
        by_dra = {resource for _, resource, _ in extended_requests(pod)}
        for container, lasts in in_starting_order(pod):
            for resource, count in asked_by_container(container).items():
                # A real kubelet, too, passes over a resource that no plugin has ever registered.
                if resource in self._units and resource not in by_dra:
                    units = self._pick(resource, count, made)
                    grant = self._service.allocate(resource, units)
                    made.append(_Allotment(container["name"], lasts, resource, tuple(units), grant))
                    if lasts:
                        self._take(made[-1])
        for allotment in made:
            self._take(allotment)

    def _take(self, allotment: _Allotment) -> None:
        for unit in allotment.units:
            self._free(allotment.resource).discard(unit)

    def _pick(self, resource: str, count: int, made: Sequence[_Allotment]) -> list[str]:
        reused = _reusable(resource, made)[:count]
        if len(reused) == count:
            return reused
        free = self._free(resource)
        if len(free) < count:
            cause = f"A container asks for {count} {resource}, and {len(free)} can be had"
            raise Refusal(Code.NO_DEVICES_FIT, cause, "Create the pod again once enough are free and healthy")
        preferred: Sequence[str] = ()
        with suppress(GpudraError):
            preferred = self._service.prefer(resource, free, reused, count)
        advised = (unit for unit in preferred if unit in free)
        return list(dict.fromkeys((*reused, *advised, *islice(free, count))))[:count]

    def _free(self, resource: str) -> FreeUnits:
        """Those of an init container stay among them until its pod is admitted, for its other containers."""
        if resource not in self._known_free:
            allotments = (each for some in self._allotted.values() for each in some)
            taken = {unit for each in allotments if each.resource == resource for unit in each.units}
            free = (unit.id for unit in self._units[resource] if unit.healthy and unit.id not in taken)
            self._known_free[resource] = FreeUnits(free)
        return self._known_free[resource]

    def _update_node(self) -> None:
        lists = self._units.items()
        status = {
            "capacity": {name: str(len(units)) for name, units in lists},
            "allocatable": {name: str(sum(unit.healthy for unit in units)) for name, units in lists},
        }
        node = self._store.get(NODE, self._node_name)
        if any(dig(node, "status", field) != amounts for field, amounts in status.items()):
            self._store.patch(NODE, self._node_name, "", {"status": status})


def _reusable(resource: str, made: Sequence[_Allotment]) -> list[str]:
    """What the pod's init containers will have finished with, and no lasting container has taken."""
    kept = {unit: each.lasts for each in made if each.resource == resource for unit in each.units}
    return [unit for unit, lasts in kept.items() if not lasts]
