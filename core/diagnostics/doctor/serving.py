"""Checks which API serves the GPUs, and whether pods can get nvidia.com/gpu and the like."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from core.diagnostics.doctor.findings import (
    CheckFinding,
    CheckOutcome,
    CheckResult,
    result_of,
    skipped,
    warning,
)
from core.diagnostics.nodes import offered_resources, plugin_devices, serving_apis
from core.diagnostics.snapshot import ApiServerInfo, FleetSnapshot, NodeSnapshot, SnapshotListKind
from core.errors import BadInput, Code, Problem
from core.model.config import GPU_RESOURCE, ServingApi
from core.model.releases import GATES, NEWEST, release
from core.model.resource_slice import DRIVER_NAME, Feature
from core.model.resources import is_gpu_resource
from core.ports.selectors import Selectors
from core.scheduling.filter.extended_resources import CLASS_PREFIX, REVISED_IN, ExtendedResourceClasses
from core.text import NO_REPORTS, some_of

_GATE = GATES[Feature.EXTENDED_RESOURCES]
_SWITCH = "`--api {0}` (chart value `api`), or a rule with `api: {0}` under `gpus:` in the config file"
_USE_PLUGIN = _SWITCH.format(ServingApi.DEVICE_PLUGIN)
_GATE_ON = f"the feature gate {_GATE.name} on in the control plane and the kubelets"


def check_serving(fleet: FleetSnapshot, server: ApiServerInfo, selectors: Selectors) -> CheckResult:
    if not (apis := serving_apis(fleet)):
        return skipped(NO_REPORTS)
    if ServingApi.DRA in apis and SnapshotListKind.CLASSES in fleet.forbidden:
        return skipped(
            f"{_by_which_api(apis)}. Needs permission to list {SnapshotListKind.CLASSES} to tell more"
        )
    sources = _LimitSources(fleet, server, selectors)
    if ServingApi.DRA in apis:
        summary = f"{_by_which_api(apis)}. {sources.for_classic_pods(mixed=len(apis) > 1)}"
    else:
        need = (
            _SWITCH.format(ServingApi.DRA)
            if fleet.dra_version
            else "a cluster that serves DRA (1.32 or newer)"
        )
        summary = f"{_by_which_api(apis)}. Pods with claims need {need}"
    result = result_of(summary, sources.waiting_pods(), sources.taken_names(), sources.hidden_gpus())
    if result.outcome is CheckOutcome.PASS and SnapshotListKind.PENDING_PODS in fleet.forbidden:
        return skipped(
            f"{summary}. Needs permission to list {SnapshotListKind.PODS} to see whether any cannot be served"
        )
    return result


def _by_which_api(apis: set[ServingApi]) -> str:
    if len(apis) > 1:
        return "Some GPUs are served by DRA, and some by the device-plugin API"
    return f"Every GPU is served by {'DRA' if ServingApi.DRA in apis else 'the device-plugin API'}"


class _LimitSources:
    """Says where a pod's limits can be met: by a device plugin, or by the DeviceClass with their name."""

    def __init__(self, fleet: FleetSnapshot, server: ApiServerInfo, selectors: Selectors) -> None:
        self._fleet = fleet
        self._selectors = selectors
        self._release = release(server.version) or NEWEST
        self._is_on = server.has(Feature.EXTENDED_RESOURCES)
        self._classes = {it.name: it for it in fleet.classes}
        # A server stores a class's resource only while the feature is on.
        likely = self._release >= _GATE.on_from or any(it.extended_resource for it in fleet.classes)
        self._resource_classes = ExtendedResourceClasses(
            fleet.classes, self._release, likely if self._is_on is None else self._is_on
        )
        self._dra_nodes = [node for node in fleet.nodes if node.slices.names]

    def for_classic_pods(self, mixed: bool) -> str:
        """Say what happens to pods that ask for nvidia.com/gpu. `mixed` means that both APIs are in use."""
        pods = f"Pods that ask for {GPU_RESOURCE}"
        name = self._resource_classes.class_of(GPU_RESOURCE)
        if name and self._may_be_ours(name):
            return f"{pods} draw on DRA's pool{' as well' if mixed else ''}, through the class {name}"
        if name:
            return f"{pods} are sent to the class {name}, which selects none of our devices"
        if mixed:
            return f"{pods} get only the latter; to draw on DRA's pool they need {self._what_to_set()}"
        return f"{pods} need {self._what_to_set()}; or else {_USE_PLUGIN}"

    def waiting_pods(self) -> Iterator[CheckFinding]:
        """Warn of Pending pods that ask for a resource that no node can serve."""
        pods = defaultdict[str, list[str]](list)
        for pod, resources in sorted(self._fleet.pending.items()):
            for resource in filter(_is_ours, resources):
                pods[resource].append(pod)
        for resource, names in pods.items():
            if not self._by_plugin(resource) and (lack := self._why_not_by_dra(resource)):
                cause = f"No node can serve {resource}, so these pods stay Pending: {some_of(names)}"
                yield warning(Problem(Code.RESOURCE_NOT_SERVED, cause, lack))

    def taken_names(self) -> Iterator[CheckFinding]:
        """Warn of a DeviceClass that takes a GPU resource's name from another class or from gpudra."""
        for resource in filter(is_gpu_resource, self._resource_classes.named_resources()):
            winner = self._resource_classes.class_of(resource) or ""
            carriers = (it.name for it in self._fleet.classes if it.extended_resource == resource)
            if losers := sorted(name for name in carriers if name != winner):
                cause = f"DeviceClass {winner} has taken the name {resource} from {some_of(losers)}"
                yield warning(
                    Problem(Code.DEVICE_CLASS_WRONG, cause, "Leave extendedResourceName on one of them")
                )
            elif resource == GPU_RESOURCE and not self._may_be_ours(winner):
                cause = f"DeviceClass {winner} has taken the name {resource}, and selects none of our devices"
                remedy = "Remove its extendedResourceName, then run `helm upgrade`"
                yield warning(Problem(Code.DEVICE_CLASS_WRONG, cause, remedy))

    def hidden_gpus(self) -> Iterator[CheckFinding]:
        """Warn of DRA devices that limits cannot get, because the node's device plugin has the resource.

        Only our own device plugin counts here, since the check `plugins` fails for any other.
        """
        nodes = defaultdict[str, list[NodeSnapshot]](list)
        for node in self._dra_nodes:
            for resource in offered_resources(node.report) if node.report else ():
                nodes[resource].append(node)
        for resource, mixed in nodes.items():
            if (name := self._resource_classes.class_of(resource)) and self._selects_any(name):
                cause = (
                    f"The device plugin serves {resource} on the node, so pods that ask for it never get "
                    "the node's DRA devices"
                )
                remedy = "Serve all its GPUs through one API, unless those are meant for claims alone"
                yield warning(Problem(Code.RESOURCE_NOT_SERVED, cause, remedy), *(it.name for it in mixed))

    def _what_to_set(self) -> str:
        if self._resource_classes.enabled:
            return f"`helm upgrade`, which puts that name on the class {DRIVER_NAME}"
        if self._release < _GATE.since:
            return "Kubernetes 1.36 or newer, and then `helm upgrade`"
        return f"{_GATE_ON}, and then `helm upgrade`"

    def _by_plugin(self, resource: str) -> bool:
        """Return whether a device plugin serves it. A withdrawn GPU counts, since other checks report it."""

        def serves(node: NodeSnapshot) -> bool:
            devices = plugin_devices(node.report) if node.report else ()
            return bool(node.resources.get(resource)) or any(it.resource == resource for _, it in devices)

        return any(map(serves, self._fleet.nodes))

    def _why_not_by_dra(self, resource: str) -> str | None:
        """Return the remedy if DRA cannot serve it either."""
        if ServingApi.DRA not in serving_apis(self._fleet):
            offered = {it for node in self._fleet.nodes for it, count in node.resources.items() if count}
            names = some_of(sorted(filter(is_gpu_resource, offered))) or "a resource that a node has"
            return f"Ask for {names}, or change a node's config so that it offers {resource}"
        if resource.startswith(CLASS_PREFIX) and self._release < REVISED_IN:
            return "Ask for that class with a ResourceClaim, or upgrade to Kubernetes 1.36 or newer"
        if not (name := self._resource_classes.class_of(resource)):
            return self._without_class(resource)
        if self._fleet.sample_devices and not self._selects_any(name):
            return (
                f"Its class {name} selects no device that {DRIVER_NAME} publishes: ask for another resource, "
                "or add such a GPU or partition"
            )
        if (
            self._release < REVISED_IN
            and self._dra_nodes
            and all(resource in it.resources for it in self._dra_nodes)
        ):
            return "Upgrade to 1.35, or clear the 0 that a device plugin left, as the check `scheduler` says"
        return None

    def _without_class(self, resource: str) -> str:
        if resource.startswith(CLASS_PREFIX) and self._resource_classes.enabled:
            return "Name a class from `kubectl get deviceclasses`"
        if resource != GPU_RESOURCE and any(map(is_gpu_resource, self._resource_classes.named_resources())):
            return f"Correct the name, or add a DeviceClass with `extendedResourceName: {resource}`"
        return f"They need {self._what_to_set()}; or else {_USE_PLUGIN}"

    def _may_be_ours(self, class_name: str) -> bool:
        """Return whether the class may select our devices. The check `classes` tests the chart's own."""
        return class_name == DRIVER_NAME or not self._fleet.sample_devices or self._selects_any(class_name)

    def _selects_any(self, class_name: str) -> bool:
        texts = self._classes[class_name].selectors
        with suppress(BadInput):
            return any(
                all(self._selectors.matches(text, DRIVER_NAME, device) for text in texts)
                for device in self._fleet.sample_devices
            )
        return False


def _is_ours(resource: str) -> bool:
    classes = (DRIVER_NAME, "mig.nvidia.com")
    return is_gpu_resource(resource) or (resource.startswith(CLASS_PREFIX) and resource.endswith(classes))
