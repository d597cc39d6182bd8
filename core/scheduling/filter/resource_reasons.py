"""Words why a node cannot give a pod its extended resources, such as nvidia.com/gpu.

It also words what the node's agent reports about GPUs that are not on offer, which bears on claims too.
"""

from collections.abc import Iterator
from dataclasses import replace

from core.errors import Code, Problem
from core.model.config import ServingApi
from core.model.node_status import GpuReport, NodeReport, Readiness
from core.model.releases import EMPTY_RESOURCE_HIDES_DRA, GATES, Release
from core.model.resource_slice import DRIVER_NAME, Feature
from core.model.resources import is_gpu_resource
from core.scheduling.filter.extended_resources import CLASS_PREFIX, REVISED_IN, ExtendedResourceClasses
from core.scheduling.filter.requirements import NodeInfo, NodeRejection, PodRequirements
from core.text import counted, first_few, release_name

_NVIDIA_PREFIX = "nvidia.com/"
_API_NAMES = {ServingApi.DRA: "DRA", ServingApi.DEVICE_PLUGIN: "the device-plugin API"}

_ASK_DOCTOR = "Run `gpudra doctor`"
# A report stores only a problem's code and text, so the code must say whether it is transient.
_TRANSIENT_CODES = frozenset({Code.STARTING, Code.DEVICE_NOT_READY})
# A GPU that does not answer may be reported without its partitions.
_HIDES_PARTITIONS = frozenset({Code.GPU_LOST, Code.GPU_CALL_FAILED})

_GATE = GATES[Feature.EXTENDED_RESOURCES]
_COMPONENTS = "the API server, the scheduler, the controller manager and the kubelets"
_MIG_PREFIX = f"{_NVIDIA_PREFIX}mig-"
_MAX_NAMED = 5

SWITCH_ON = f"Switch on the feature gate {_GATE.name} in {_COMPONENTS}"


def resource_rejection(
    requirements: PodRequirements, node_info: NodeInfo, classes: ExtendedResourceClasses, release: Release
) -> NodeRejection | None:
    """Reject a node that has too little of one of the pod's extended resources.

    A resource that is left to DRA is for the allocator to decide, if the node has any devices.
    """
    for resource, count in requirements.resources:
        if count <= node_info.room(resource):
            continue
        if classes.is_ignored(resource):
            continue
        if classes.left_to_dra(resource, node_info) and _may_serve(resource, node_info):
            continue
        if not node_info.capacity.get(resource):
            return _lacks(resource, node_info, classes, release)
        facts = (*_holders(resource, node_info), *_partitions(resource, node_info))
        shortage = NodeRejection(_shortage(resource, count, node_info), facts)
        if not is_gpu_resource(resource):
            return shortage
        relevant = _with_gpus_for(resource, node_info)
        if classes.class_of(resource) and _dra_may_give(resource, node_info):
            return _plugin_wins(resource, shortage, relevant)
        return with_absent_gpus(shortage, relevant, ServingApi.DEVICE_PLUGIN)
    return None


def _dra_may_give(resource: str, node_info: NodeInfo) -> bool:
    """Return whether the node has a DRA GPU that could give the resource, had it a class for it."""
    if not (resource.startswith(_MIG_PREFIX) and node_info.report):
        return has_dra_gpus(node_info)
    on_dra = (gpu for gpu in node_info.report.gpus if gpu.api is ServingApi.DRA)
    return any(gpu.on_demand or _may_give(gpu, resource) for gpu in on_dra)


def _may_serve(resource: str, node_info: NodeInfo) -> bool:
    if is_gpu_resource(resource):
        return has_dra_gpus(node_info)
    return resource.startswith(CLASS_PREFIX) or any(pool.devices for pool in node_info.pools)


def _shortage(resource: str, count: int, node_info: NodeInfo) -> Problem:
    capacity, healthy = node_info.capacity[resource], node_info.allocatable.get(resource, 0)
    states = {"in use": node_info.used(resource), "unhealthy": capacity - healthy}
    if healthy:
        states["charged to pods that DRA serves"] = (
            healthy - node_info.used(resource) - node_info.room(resource)
        )
    detail = " and ".join(f"{number} {state}" for state, number in states.items() if number)
    cause = f"The pod asks for {count} {resource}, and it has {capacity}" + (detail and f", with {detail}")
    if count > capacity:
        return Problem(Code.NO_DEVICES_FIT, cause, f"Ask for at most {capacity}, or add a larger node")
    if not is_gpu_resource(resource):
        remedy = f"Wait for a pod to end, or add a node that has {resource}"
        return Problem(Code.NO_DEVICES_FIT, cause, remedy, transient=count <= healthy)
    if count > healthy:
        return Problem(Code.NO_DEVICES_FIT, cause, "Check the node's GPUs, and that its agent runs")
    return Problem(
        Code.NO_DEVICES_FIT, cause, "Wait for a pod to end, or add GPUs or replicas", transient=True
    )


def _holders(resource: str, node_info: NodeInfo) -> Iterator[str]:
    hidden = []
    for pod, resource_use in node_info.pod_resources.items():
        if (count := resource_use.from_node.get(resource)) and resource_use.is_hidden:
            hidden.append(count)
        elif count:
            yield f"pod {pod} holds {count} {resource}"
        elif count := resource_use.through_dra.get(resource):
            yield f"pod {pod} has {count} {resource} through DRA, which the scheduler charges here too"
    if hidden:
        verb = "holds" if len(hidden) == 1 else "hold"
        yield f"{counted(len(hidden), 'pod')} in other namespaces {verb} {sum(hidden)} {resource}"


def _with_gpus_for(resource: str, node_info: NodeInfo) -> NodeInfo:
    """Leave out of the node's report the GPUs that could never give a MIG resource, on either API."""
    if not (resource.startswith(_MIG_PREFIX) and node_info.report):
        return node_info
    gpus = tuple(gpu for gpu in node_info.report.gpus if _may_give(gpu, resource))
    return replace(node_info, report=replace(node_info.report, gpus=gpus))


def _may_give(gpu: GpuReport, resource: str) -> bool:
    """Return whether the GPU has a partition for the resource, or has failed and may have had one."""
    wanted = resource.removeprefix(_MIG_PREFIX).removesuffix(".shared")
    if gpu.problem and not gpu.partitions:
        return gpu.problem.code in _HIDES_PARTITIONS
    return any(it.resource == resource or it.profile.replace("+", ".") == wanted for it in gpu.partitions)


def _partitions(resource: str, node_info: NodeInfo) -> tuple[str, ...]:
    """Return how the node's GPUs are partitioned, if the resource is a MIG profile."""
    return (
        tuple(partition_facts(node_info.report))
        if resource.startswith(_MIG_PREFIX) and node_info.report
        else ()
    )


def partition_facts(report: NodeReport) -> list[str]:
    return [
        f"{gpu.name} is split into {', '.join(each.profile for each in gpu.partitions)}"
        for gpu in report.gpus
        if gpu.partitions
    ]


def _plugin_wins(resource: str, shortage: NodeRejection, node_info: NodeInfo) -> NodeRejection:
    problem = shortage.problem
    cause = f"{problem.cause}. The device plugin wins on a node where it offers {resource}, so limits get "
    cause += "none of its DRA GPUs"
    remedy = f"{problem.remedy}; or, to make one pool of all its GPUs, {setting_for(ServingApi.DRA)}"
    facts = (*_absent_gpus(node_info, ServingApi.DEVICE_PLUGIN), *shortage.facts)
    return NodeRejection(replace(problem, cause=cause, remedy=remedy), facts)


def _lacks(
    resource: str, node_info: NodeInfo, classes: ExtendedResourceClasses, release: Release
) -> NodeRejection:
    lack = f"It has no {resource}"
    if resource.startswith(CLASS_PREFIX):
        return _no_such_class(resource, classes, release)
    if not is_gpu_resource(resource):
        return NodeRejection(Problem(Code.NO_NODE_FITS, lack, f"Add a node that has {resource}"))
    if offered := gpu_resources(node_info):
        cause = f"{lack}, only " + " and ".join(f"{node_info.capacity[name]} {name}" for name in offered)
        remedy = f"Ask for {' or '.join(offered)}, or change the node's config"
        renamed = NodeRejection(Problem(Code.NO_NODE_FITS, cause, remedy), _partitions(resource, node_info))
        return with_absent_gpus(renamed, _with_gpus_for(resource, node_info), ServingApi.DEVICE_PLUGIN)
    if has_dra_gpus(node_info):
        return _not_served(resource, node_info, classes, release)
    return nothing_offered(
        node_info, lack, ServingApi.DRA if classes.class_of(resource) else ServingApi.DEVICE_PLUGIN
    )


def _not_served(
    resource: str, node_info: NodeInfo, classes: ExtendedResourceClasses, release: Release
) -> NodeRejection:
    """Reject a node that has DRA GPUs and none of the resource, and say what would let DRA serve it."""
    code = Code.RESOURCE_NOT_SERVED
    if classes.class_of(resource):
        code = Code.SCHEDULER_FAULT
        why = f"the scheduler of Kubernetes {release_name(release)} {EMPTY_RESOURCE_HIDES_DRA.what}"
        remedy = (
            f"Upgrade Kubernetes to {release_name(REVISED_IN)} or newer; or clear the 0 that a device plugin "
            "left, as docs/guides/migrating.md shows"
        )
    elif not classes.enabled:
        why, remedy = _feature_off(release)
    else:
        why, remedy = f"no DeviceClass has `extendedResourceName: {resource}`", _add_class(resource, classes)
    cause = f"It has no {resource}, because it offers its GPUs through DRA, and {why}"
    remedy += "; or ask for GPUs with a ResourceClaim"
    relevant = _with_gpus_for(resource, node_info).report
    if relevant is None or relevant.gpus or not resource.startswith(_MIG_PREFIX):
        remedy += f", or {setting_for(ServingApi.DEVICE_PLUGIN)}"
    facts = (*why_this_api(node_info), *_partitions(resource, node_info))
    return NodeRejection(Problem(code, cause, remedy), facts)


def _no_such_class(resource: str, classes: ExtendedResourceClasses, release: Release) -> NodeRejection:
    """Reject a node for a resource under CLASS_PREFIX that names no class."""
    name = resource.removeprefix(CLASS_PREFIX)
    if classes.enabled:
        cause = f"{resource} names the DeviceClass {name}, which does not exist"
        return NodeRejection(Problem(Code.DEVICE_CLASS_NOT_FOUND, cause, "See `kubectl get deviceclasses`"))
    cause = f"It has no {resource}, which needs the feature gate {_GATE.name}"
    remedy = SWITCH_ON if release >= REVISED_IN else f"Upgrade Kubernetes to {release_name(_GATE.on_from)}"
    return NodeRejection(
        Problem(Code.RESOURCE_NOT_SERVED, cause, f"{remedy}; or claim a device of class {name}")
    )


def _feature_off(release: Release) -> tuple[str, str]:
    upgrade = "then run `helm upgrade` on gpudra's release"
    name = f"Kubernetes {release_name(release[:2])}"
    if release < _GATE.since:
        why = f"{name} cannot serve limits through DRA"
        return why, f"Upgrade to {release_name(_GATE.on_from)}, {upgrade}"
    why = (
        f"{name} serves limits through DRA only with the feature gate {_GATE.name} "
        "and a DeviceClass that names the resource"
    )
    return why, f"{SWITCH_ON}, {upgrade}"


def _add_class(resource: str, classes: ExtendedResourceClasses) -> str:
    if known := [name for name in classes.named_resources() if name.startswith(_NVIDIA_PREFIX)]:
        alike = sorted(known, key=lambda name: -_common_prefix_length(name, resource))
        how = " (`deviceClasses.extraMigProfiles` in the chart)" if resource.startswith(_MIG_PREFIX) else ""
        return f"Ask for one of {first_few(alike, _MAX_NAMED)}, or add a DeviceClass with that field{how}"
    return (
        "Run `helm upgrade` on gpudra's release, with `deviceClasses.extendedResources` on, to add that "
        f"field, which the API server keeps only with the feature gate {_GATE.name} on"
    )


def _common_prefix_length(one: str, other: str) -> int:
    """Return the length of the prefix that the two names share."""
    return next((n for n, pair in enumerate(zip(one, other, strict=False)) if len(set(pair)) > 1), len(one))


def setting_for(serving_api: ServingApi) -> str:
    """Return the advice to serve some GPUs through this API."""
    return (
        f"serve them with --api {serving_api} "
        f"(`api: {serving_api}` in the chart's values, or in the GPU's config rule)"
    )


def gpu_resources(node_info: NodeInfo) -> list[str]:
    return sorted(name for name, count in node_info.capacity.items() if is_gpu_resource(name) and count)


def has_dra_gpus(node_info: NodeInfo) -> bool:
    return any(pool.driver == DRIVER_NAME and pool.devices for pool in node_info.pools)


def why_this_api(node_info: NodeInfo) -> tuple[str, ...]:
    """Return the agent's reason for its API as a fact, if it gives one."""
    reason = node_info.report.config.api_reason if node_info.report else ""
    return (f"its agent says: {reason}",) if reason else ()


def nothing_offered(node_info: NodeInfo, lack: str, serving_api: ServingApi) -> NodeRejection:
    """Reject a node with no GPU on either API. `lack` is the symptom, as in "It publishes no devices"."""
    report, facts = node_info.report, tuple(_absent_gpus(node_info, serving_api))
    reported: Problem | None = None
    if report is None:
        why, remedy = "no gpudra agent reports from it", "If it has GPUs, run `gpudra doctor`"
    elif report.readiness is Readiness.IDLE or not (report.gpus or report.problems):
        why, remedy = "its agent found no GPU", "Add a node with GPUs"
    elif report.readiness is Readiness.NOT_READY and report.problems:
        reported = report.problems[0]
        why, remedy = f"its agent is not ready ({reported.code})", reported.remedy
        facts = (f"its agent says: {reported.cause}", *facts)
    elif any(gpu.api is not ServingApi.NONE and not gpu.problem for gpu in report.gpus):
        why, remedy = "its agent's last report offers GPUs, so the agent may have stopped", _ASK_DOCTOR
    else:
        reported = next((gpu.problem for gpu in report.gpus if gpu.problem), None)
        why = "none of its GPUs is on offer"
        remedy = reported.remedy if reported else "Change the config's `api: none`"
    transient = reported is not None and reported.code in _TRANSIENT_CODES
    return NodeRejection(
        Problem(Code.NO_DEVICES_FIT, f"{lack}, and {why}", remedy, transient=transient), facts
    )


def with_absent_gpus(rejection: NodeRejection, node_info: NodeInfo, serving_api: ServingApi) -> NodeRejection:
    """Add to a rejection the GPUs that the scheduler cannot see through this API."""
    problem, gpus = rejection.problem, node_info.report.gpus if node_info.report else ()
    remedy = problem.remedy
    if any(gpu.problem for gpu in gpus):
        remedy += "; or fix the withdrawn GPUs"
    if any(gpu.api not in (serving_api, ServingApi.NONE) for gpu in gpus):
        remedy += f"; or, for the GPUs on the other API, {setting_for(serving_api)}"
    return NodeRejection(
        replace(problem, remedy=remedy), (*_absent_gpus(node_info, serving_api), *rejection.facts)
    )


def _absent_gpus(node_info: NodeInfo, serving_api: ServingApi) -> Iterator[str]:
    for gpu in node_info.report.gpus if node_info.report else ():
        if problem := gpu.problem:
            yield f"{gpu.name} is withdrawn ({problem.code}): {problem.cause}. {problem.remedy}"
        elif gpu.api is ServingApi.NONE:
            yield f"{gpu.name} is excluded by `api: none` in the config"
        elif gpu.api is not serving_api:
            yield f"{gpu.name} is served through {_API_NAMES[gpu.api]}"
