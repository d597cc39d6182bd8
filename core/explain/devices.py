"""Adds to the allocator's misfit what was found on the node: actual values, holders and absent cards."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from core.allocation.misfit import BrokenConstraint, Contention, Misfit, Overdraft, Reason, Shortage
from core.allocation.wording import devices
from core.explain import agents
from core.explain.wants import Obstacle, Site
from core.explain.wording import first_few
from core.problems import Code, Problem
from core.report import Door

PodsOf = Callable[[str], Sequence[str]]
"""The pods that a claim is reserved for. Each, like the claim, is `namespace/name`."""

_MOST_NAMED = 3
_MOST_DEVICES_NAMED = 8


def no_devices(misfit: Misfit, site: Site, pods_of: PodsOf) -> Obstacle:
    if not agents.has_dra_cards(site) and (offered := agents.gpu_resources(site)):
        return _on_the_other_api(offered, site)
    if not any(pool.devices for pool in site.pools):
        return agents.nothing_offered(site, "It publishes no devices", Door.DRA)
    facts = (fact for each in misfit.reasons for fact in (*_values(each, site), *_holders(each, pods_of)))
    return agents.with_absent_cards(Obstacle(misfit.problem, tuple(dict.fromkeys(facts))), site, Door.DRA)


def _on_the_other_api(offered: list[str], site: Site) -> Obstacle:
    resources = " and ".join(offered)
    cause = f"Its cards are all on the device-plugin API, as {resources}, where no claim gets them"
    remedy = f"Ask for {offered[0]} under limits, or {agents.setting_for(Door.DRA)}"
    return Obstacle(Problem(Code.NO_NODE_FITS, cause, remedy), agents.why_this_api(site))


def _values(reason: Reason, site: Site) -> Iterator[str]:
    """Those that the misfit's own words leave out."""
    if isinstance(reason, Shortage) and reason.matched < (reason.wanted or 1):
        for name, values in (actual for each in reason.ruled_out for actual in each.actual):
            if len(values) > _MOST_NAMED:
                yield f"{name} is {first_few(values, _MOST_NAMED)}"
    if isinstance(reason, BrokenConstraint):
        domain, _, name = (attribute := reason.constraint.attribute).partition("/")
        found = Counter(
            device.attributes.get(attribute, device.attributes.get(name) if pool.driver == domain else None)
            for pool in site.pools
            for device in pool.devices
        )
        if told := [f"{value} on {devices(count)}" for value, count in found.items() if value is not None]:
            yield f"{name} is {first_few(told, _MOST_NAMED)}"


def _holders(reason: Reason, pods_of: PodsOf) -> Iterator[str]:
    held: dict[str, dict[str, None]] = {}
    for (_, _, device), claim in reason.held if isinstance(reason, Shortage | Contention) else ():
        held.setdefault(claim, {})[device] = None
    for claim, names in held.items():
        are = "is" if len(names) == 1 else "are"
        yield f"{first_few(list(names), _MOST_DEVICES_NAMED)} {are} held by {_holder(claim, pods_of)}"
    for claim in reason.takers if isinstance(reason, Overdraft) else ():
        yield f"part is held by {_holder(claim, pods_of)}"


def _holder(claim: str, pods_of: PodsOf) -> str:
    pods = pods_of(claim)
    users = f"pod{'s' * (len(pods) > 1)} {first_few(pods, _MOST_NAMED)}" if pods else "no pod"
    return f"claim {claim}, for {users}"
