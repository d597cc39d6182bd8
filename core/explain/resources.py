"""Why a node cannot give a pod its extended resources, such as nvidia.com/gpu."""

from collections.abc import Iterator
from dataclasses import replace

from core.explain import agents
from core.explain.limits import CLASS_PREFIX, ResourceClasses
from core.explain.unserved import no_such_class, not_served
from core.explain.wants import Obstacle, Site, Wants
from core.problems import Code, Problem
from core.releases import Release
from core.report import Door


def too_little(wants: Wants, site: Site, classes: ResourceClasses, release: Release) -> Obstacle | None:
    """What is left to DRA is for the allocator to judge, if the node has any devices."""
    for resource, count in wants.resources:
        if count <= site.room(resource):
            continue
        if classes.is_ignored(resource) or (
            classes.left_to_dra(resource, site) and _may_serve(resource, site)
        ):
            continue
        if not site.capacity.get(resource):
            return _lacks(resource, site, classes, release)
        shortage = Obstacle(_shortage(resource, count, site), tuple(_holders(resource, site)))
        if not resource.startswith(agents.NVIDIA):
            return shortage
        if classes.class_of(resource) and agents.has_dra_cards(site):
            return _plugin_wins(resource, shortage, site)
        return agents.with_absent_cards(shortage, site, Door.DEVICE_PLUGIN)
    return None


def _may_serve(resource: str, site: Site) -> bool:
    if resource.startswith(agents.NVIDIA):
        return agents.has_dra_cards(site)
    return resource.startswith(CLASS_PREFIX) or any(pool.devices for pool in site.pools)


def _plugin_wins(resource: str, shortage: Obstacle, site: Site) -> Obstacle:
    problem = shortage.problem
    cause = f"{problem.cause}. The device plugin wins on a node where it offers {resource}, so limits get "
    cause += "none of its DRA cards"
    remedy = f"{problem.remedy}; or, to make one pool of all its cards, {agents.setting_for(Door.DRA)}"
    facts = (*agents.absent_cards(site, Door.DEVICE_PLUGIN), *shortage.facts)
    return Obstacle(replace(problem, cause=cause, remedy=remedy), facts)


def _lacks(resource: str, site: Site, classes: ResourceClasses, release: Release) -> Obstacle:
    lack = f"It has no {resource}"
    if resource.startswith(CLASS_PREFIX):
        return no_such_class(resource, classes, release)
    if not resource.startswith(agents.NVIDIA):
        return Obstacle(Problem(Code.NO_NODE_FITS, lack, f"Add a node that has {resource}"))
    if offered := agents.gpu_resources(site):
        cause = f"{lack}, only " + " and ".join(f"{site.capacity[name]} {name}" for name in offered)
        remedy = f"Ask for {' or '.join(offered)}, or change the node's config"
        renamed = Obstacle(Problem(Code.NO_NODE_FITS, cause, remedy))
        return agents.with_absent_cards(renamed, site, Door.DEVICE_PLUGIN)
    if agents.has_dra_cards(site):
        return not_served(resource, site, classes, release)
    return agents.nothing_offered(site, lack, Door.DRA if classes.class_of(resource) else Door.DEVICE_PLUGIN)


def _shortage(resource: str, count: int, site: Site) -> Problem:
    capacity, healthy = site.capacity[resource], site.allocatable.get(resource, 0)
    states = {"in use": site.used(resource), "unhealthy": capacity - healthy}
    if healthy:
        states["charged to pods that DRA serves"] = healthy - site.used(resource) - site.room(resource)
    detail = " and ".join(f"{number} {state}" for state, number in states.items() if number)
    cause = f"The pod asks for {count} {resource}, and it has {capacity}" + (detail and f", with {detail}")
    if count > capacity:
        return Problem(Code.NO_DEVICES_FIT, cause, f"Ask for at most {capacity}, or add a larger node")
    if count > healthy:
        return Problem(Code.NO_DEVICES_FIT, cause, "Check the node's cards, and that its agent runs")
    return Problem(
        Code.NO_DEVICES_FIT, cause, "Wait for a pod to end, or add cards or replicas", transient=True
    )


def _holders(resource: str, site: Site) -> Iterator[str]:
    for pod, tenant in site.tenants.items():
        if count := tenant.from_node.get(resource):
            yield f"pod {pod} holds {count} {resource}"
        elif count := tenant.through_dra.get(resource):
            yield f"pod {pod} has {count} {resource} through DRA, which the scheduler charges here too"
