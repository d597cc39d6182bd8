"""What a node's agent has to say about the cards that are not on offer."""

from collections.abc import Iterator
from dataclasses import replace

from core.devices import DRIVER_NAME
from core.explain.wants import Obstacle, Site
from core.problems import Code, Problem
from core.report import Door, Readiness

NVIDIA = "nvidia.com/"
API_NAMES = {Door.DRA: "DRA", Door.DEVICE_PLUGIN: "the device-plugin API"}

_ASK_DOCTOR = "Run `gpudra doctor`"
# A report stores only a problem's code and words, so the code must say whether it will pass.
_TRANSIENT_CODES = frozenset({Code.STARTING, Code.DEVICE_NOT_READY})


def setting_for(door: Door) -> str:
    return f"serve them with --api {door} (`api: {door}` in the chart's values, or in the card's config rule)"


def gpu_resources(site: Site) -> list[str]:
    return sorted(name for name, count in site.capacity.items() if name.startswith(NVIDIA) and count)


def has_dra_cards(site: Site) -> bool:
    return any(pool.driver == DRIVER_NAME and pool.devices for pool in site.pools)


def why_this_api(site: Site) -> tuple[str, ...]:
    reason = site.report.config.api_reason if site.report else ""
    return (f"its agent says: {reason}",) if reason else ()


def nothing_offered(site: Site, lack: str, door: Door) -> Obstacle:
    """For a node with no card on either API. `lack` is how that shows, as in "It publishes no devices"."""
    report, facts = site.report, tuple(absent_cards(site, door))
    reported: Problem | None = None
    if report is None:
        why, remedy = "no gpudra agent reports from it", "If it has GPUs, run `gpudra doctor`"
    elif report.readiness is Readiness.IDLE or not (report.cards or report.problems):
        why, remedy = "its agent found no GPU", "Add a node with GPUs"
    elif report.readiness is Readiness.NOT_READY and report.problems:
        reported = report.problems[0]
        why, remedy = f"its agent is not ready ({reported.code})", reported.remedy
        facts = (f"its agent says: {reported.cause}", *facts)
    elif any(card.api is not Door.NONE and not card.problem for card in report.cards):
        why, remedy = "its agent's last report offers cards, so the agent may have stopped", _ASK_DOCTOR
    else:
        reported = next((card.problem for card in report.cards if card.problem), None)
        why = "none of its cards is on offer"
        remedy = reported.remedy if reported else "Change the config's `api: none`"
    transient = reported is not None and reported.code in _TRANSIENT_CODES
    return Obstacle(Problem(Code.NO_DEVICES_FIT, f"{lack}, and {why}", remedy, transient=transient), facts)


def with_absent_cards(obstacle: Obstacle, site: Site, door: Door) -> Obstacle:
    """A shortage may be due to cards that the scheduler cannot see through this API."""
    problem, cards = obstacle.problem, site.report.cards if site.report else ()
    remedy = problem.remedy
    if any(card.problem for card in cards):
        remedy += "; or mend the withdrawn cards"
    if any(card.api not in (door, Door.NONE) for card in cards):
        remedy += f"; or, for the cards on the other API, {setting_for(door)}"
    return Obstacle(replace(problem, remedy=remedy), (*absent_cards(site, door), *obstacle.facts))


def absent_cards(site: Site, door: Door) -> Iterator[str]:
    for card in site.report.cards if site.report else ():
        if problem := card.problem:
            yield f"{card.name} is withdrawn ({problem.code}): {problem.cause}. {problem.remedy}"
        elif card.api is Door.NONE:
            yield f"{card.name} is set aside by `api: none` in the config"
        elif card.api is not door:
            yield f"{card.name} is served through {API_NAMES[card.api]}"
