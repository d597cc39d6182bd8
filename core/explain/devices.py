"""Adds to the allocator's misfit what was found on the node: actual values, holders and absent cards."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from core.allocation.misfit import BrokenConstraint, Misfit, Reason, Shortage
from core.allocation.requests import LIMITS_CLAIM
from core.allocation.usage import Usage
from core.allocation.wording import devices
from core.devices import Attribute
from core.explain import agents
from core.explain.holders import HolderOf, holders
from core.explain.limits import LimitsClaim
from core.explain.partitions import with_partitions
from core.explain.wants import Obstacle, Site
from core.explain.wording import first_few
from core.problems import Code, Problem
from core.report import Door

_MOST_NAMED = 3
# Room for all of a card's MIG profiles, but not for its neighbours' UUIDs.
_LONGEST_FULL_LIST = 100


def no_devices(
    misfit: Misfit, site: Site, usage: Usage, holder_of: HolderOf, limits: LimitsClaim | None = None
) -> Obstacle:
    if not agents.has_dra_cards(site) and (offered := agents.gpu_resources(site)):
        return _on_the_other_api(offered, site)
    if not any(pool.devices for pool in site.pools):
        return agents.nothing_offered(site, "It publishes no devices", Door.DRA)
    facts = (
        fact
        for each in misfit.reasons
        for fact in (*_values(each, site), *_rules(each, site), *holders(each, usage, holder_of))
    )
    problem = _in_terms_of_limits(misfit, limits) if limits else misfit.problem
    obstacle = with_partitions(Obstacle(problem, tuple(dict.fromkeys(facts))), misfit, site)
    return agents.with_absent_cards(obstacle, site, Door.DRA)


def _in_terms_of_limits(misfit: Misfit, limits: LimitsClaim) -> Problem:
    """The user wrote no request, so there is none to name, and no selector or toleration to change."""
    aliases: dict[tuple[str, str], str] = {}
    for each in limits.mappings:  # Of the containers that share a request, the first is named.
        limit = f"the limit {each.resource} of container {each.container}"
        aliases.setdefault((LIMITS_CLAIM, each.request), limit)
    problem, first = misfit.problem_with(aliases), misfit.reasons[0]
    if isinstance(first, Shortage) and first.claim == LIMITS_CLAIM:
        if not first.matched:
            remedy = f"Ask for another resource, or add a node with such devices{first.or_configure}"
            return replace(problem, remedy=remedy)
        if first.matched - len(first.tainted) < (first.wanted or 1) <= first.matched:
            remedy = "Remove the cause of the taint, which only a ResourceClaim can tolerate"
            return replace(problem, remedy=remedy)
    return problem


def _rules(reason: Reason, site: Site) -> Iterator[str]:
    """A rule's taint shows in no slice, so the user could not find where it comes from."""
    tainted = reason.tainted if isinstance(reason, Shortage) else ()
    for rule in (rule for rule in site.rules if not rule.unsupported):
        if names := [device[2] for device, taint in tainted if taint == rule.taint and rule.selects(device)]:
            yield f"DeviceTaintRule {rule.name} taints {first_few(names, _MOST_NAMED)} with {rule.taint}"


def _on_the_other_api(offered: list[str], site: Site) -> Obstacle:
    resources = " and ".join(offered)
    cause = f"Its cards are all on the device-plugin API, as {resources}, where no claim gets them"
    remedy = f"Ask for {offered[0]} under limits, or {agents.setting_for(Door.DRA)}"
    return Obstacle(Problem(Code.NO_NODE_FITS, cause, remedy), agents.why_this_api(site))


def _spelt(value: Attribute) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)


def _values(reason: Reason, site: Site) -> Iterator[str]:
    """Those that the misfit's own words leave out."""
    if isinstance(reason, Shortage) and reason.matched < (reason.wanted or 1):
        for name, values in (actual for each in reason.ruled_out for actual in each.actual):
            if len(values) > _MOST_NAMED:
                short = sum(map(len, values)) <= _LONGEST_FULL_LIST
                yield f"{name} is {first_few(values, len(values) if short else _MOST_NAMED)}"
    if isinstance(reason, BrokenConstraint):
        domain, _, name = (attribute := reason.constraint.attribute).partition("/")
        found = Counter(
            device.attributes.get(attribute, device.attributes.get(name) if pool.driver == domain else None)
            for pool in site.pools
            for device in pool.devices
        )
        if told := [
            f"{_spelt(value)} on {devices(count)}" for value, count in found.items() if value is not None
        ]:
            yield f"{name} is {first_few(told, _MOST_NAMED)}"
