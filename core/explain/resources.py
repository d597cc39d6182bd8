"""Why a node cannot give a pod its extended resources, such as nvidia.com/gpu."""

from core.explain import agents
from core.explain.wants import Obstacle, Site, Wants
from core.problems import Code, Problem
from core.report import Door


def too_little(wants: Wants, site: Site) -> Obstacle | None:
    for resource, count in wants.resources:
        if count <= site.allocatable.get(resource, 0) - site.used(resource):
            continue
        if not site.capacity.get(resource):
            return _lacks(resource, site)
        shortage = Obstacle(_shortage(resource, count, site), _holders(resource, site))
        ours = resource.startswith(agents.NVIDIA)
        return agents.with_absent_cards(shortage, site, Door.DEVICE_PLUGIN) if ours else shortage
    return None


def _lacks(resource: str, site: Site) -> Obstacle:
    lack = f"It has no {resource}"
    if not resource.startswith(agents.NVIDIA):
        return Obstacle(Problem(Code.NO_NODE_FITS, lack, f"Add a node that has {resource}"))
    if offered := agents.gpu_resources(site):
        cause = f"{lack}, only " + " and ".join(f"{site.capacity[name]} {name}" for name in offered)
        remedy = f"Ask for {' or '.join(offered)}, or change the node's config"
        renamed = Obstacle(Problem(Code.NO_NODE_FITS, cause, remedy))
        return agents.with_absent_cards(renamed, site, Door.DEVICE_PLUGIN)
    if agents.has_dra_cards(site):
        cause = f"{lack}, because it offers its cards through DRA"
        remedy = f"Ask for GPUs with a ResourceClaim, or {agents.setting_for(Door.DEVICE_PLUGIN)}"
        return Obstacle(Problem(Code.NO_NODE_FITS, cause, remedy), agents.why_this_api(site))
    return agents.nothing_offered(site, lack, Door.DEVICE_PLUGIN)


def _shortage(resource: str, count: int, site: Site) -> Problem:
    capacity, healthy = site.capacity[resource], site.allocatable.get(resource, 0)
    states = {"in use": site.used(resource), "unhealthy": capacity - healthy}
    detail = " and ".join(f"{number} {state}" for state, number in states.items() if number)
    cause = f"The pod asks for {count} {resource}, and it has {capacity}" + (detail and f", with {detail}")
    if count > capacity:
        return Problem(Code.NO_DEVICES_FIT, cause, f"Ask for at most {capacity}, or add a larger node")
    if count > healthy:
        return Problem(Code.NO_DEVICES_FIT, cause, "Check the node's cards, and that its agent runs")
    return Problem(Code.NO_DEVICES_FIT, cause, "Wait for a pod to end, or add cards or replicas")


def _holders(resource: str, site: Site) -> tuple[str, ...]:
    holders = ((pod, taken[resource]) for pod, taken in site.tenants.items() if taken.get(resource))
    return tuple(f"pod {pod} holds {count} {resource}" for pod, count in holders)
