"""Why a node's DRA cards do not serve a pod's limits, and what to set so that they would."""

from core.devices import Feature
from core.explain import agents
from core.explain.limits import CLASS_PREFIX, REVISED_IN, ResourceClasses
from core.explain.wants import Obstacle, Site
from core.explain.wording import first_few, release_name
from core.problems import Code, Problem
from core.releases import EMPTY_RESOURCE_HIDES_DRA, GATES, Release
from core.report import Door

_GATE = GATES[Feature.EXTENDED_RESOURCES]
_COMPONENTS = "the API server, the scheduler, the controller manager and the kubelets"
_MIG_PREFIX = f"{agents.NVIDIA}mig-"
_MOST_NAMED = 5

SWITCH_ON = f"Switch on the feature gate {_GATE.name} in {_COMPONENTS}"


def not_served(resource: str, site: Site, classes: ResourceClasses, release: Release) -> Obstacle:
    """Explain a node that has DRA cards, and none of the resource."""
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
    cause = f"It has no {resource}, because it offers its cards through DRA, and {why}"
    remedy += f"; or ask for GPUs with a ResourceClaim, or {agents.setting_for(Door.DEVICE_PLUGIN)}"
    return Obstacle(Problem(code, cause, remedy), agents.why_this_api(site))


def no_such_class(resource: str, classes: ResourceClasses, release: Release) -> Obstacle:
    """Explain a resource under CLASS_PREFIX that stands for no class."""
    name = resource.removeprefix(CLASS_PREFIX)
    if classes.enabled:
        cause = f"{resource} names the DeviceClass {name}, which does not exist"
        return Obstacle(Problem(Code.DEVICE_CLASS_NOT_FOUND, cause, "See `kubectl get deviceclasses`"))
    cause = f"It has no {resource}, which takes the feature gate {_GATE.name}"
    remedy = SWITCH_ON if release >= REVISED_IN else f"Upgrade Kubernetes to {release_name(_GATE.on_from)}"
    return Obstacle(Problem(Code.RESOURCE_NOT_SERVED, cause, f"{remedy}; or claim a device of class {name}"))


def _feature_off(release: Release) -> tuple[str, str]:
    upgrade = "then run `helm upgrade` on gpudra's release"
    name = f"Kubernetes {release_name(release[:2])}"
    if release < _GATE.since:
        return f"{name} gives limits none of those", f"Upgrade to {release_name(_GATE.on_from)}, {upgrade}"
    why = f"{name} gives limits those only with the feature gate {_GATE.name} and a DeviceClass that names it"
    return why, f"{SWITCH_ON}, {upgrade}"


def _add_class(resource: str, classes: ResourceClasses) -> str:
    if known := [name for name in classes.named_resources() if name.startswith(agents.NVIDIA)]:
        alike = sorted(known, key=lambda name: -_common_start(name, resource))
        how = " (`deviceClasses.extraMigProfiles` in the chart)" if resource.startswith(_MIG_PREFIX) else ""
        return f"Ask for one of {first_few(alike, _MOST_NAMED)}, or add a DeviceClass with that field{how}"
    return (
        "Run `helm upgrade` on gpudra's release, with `deviceClasses.extendedResources` on, to add that "
        f"field, which the API server keeps only with the feature gate {_GATE.name} on"
    )


def _common_start(one: str, other: str) -> int:
    return next((n for n, pair in enumerate(zip(one, other, strict=False)) if len(set(pair)) > 1), len(one))
