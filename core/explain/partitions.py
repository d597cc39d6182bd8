"""When no device matches because of how a node's cards are partitioned, or are not."""

from dataclasses import replace

from core.allocation.misfit import Misfit, Shortage
from core.allocation.shortage import RuledOut
from core.devices import DRIVER_NAME
from core.explain.wants import Obstacle, Site
from core.problems import Code
from core.report import NodeReport

_MIG_CLASS = "mig.nvidia.com"
_ON_DEMAND = (
    "have partitions made on demand with --mig dynamic "
    "(`mig: dynamic` in the chart's values, or in the card's config rule)"
)


def with_partitions(obstacle: Obstacle, misfit: Misfit, site: Site) -> Obstacle:
    scarce = (it for it in misfit.reasons if isinstance(it, Shortage) and it.matched < (it.wanted or 1))
    selectors = [selector for shortage in scarce for selector in shortage.ruled_out]
    if not (report := site.report):
        return obstacle
    if any(map(_wants_partition, selectors)):
        return _too_few_partitions(obstacle, site, report)
    if any(_is_of(selector, DRIVER_NAME) for selector in selectors):
        return Obstacle(obstacle.problem, (*obstacle.facts, *_splits(report)))
    return obstacle


def _too_few_partitions(obstacle: Obstacle, site: Site, report: NodeReport) -> Obstacle:
    """An agent that was asked for partitions on demand, and cannot make them, knows better what helps."""
    problem, splits = obstacle.problem, _splits(report)
    unmet = [f"its agent says: {it.message}" for it in report.problems if it.code is Code.CONFIG_UNMET]
    if not unmet and not any(card.on_demand for card in report.cards) and (splits or _has_mig_card(site)):
        problem = replace(problem, remedy=f"{problem.remedy}; or {_ON_DEMAND}")
    return Obstacle(problem, (*obstacle.facts, *splits, *unmet))


def _splits(report: NodeReport) -> list[str]:
    return [
        f"{card.name} is split into {', '.join(each.profile for each in card.partitions)}"
        for card in report.cards
        if card.partitions
    ]


def _wants_partition(selector: RuledOut) -> bool:
    return _is_of(selector, _MIG_CLASS) or any(name == "profile" for name, _ in selector.actual)


def _is_of(selector: RuledOut, device_class: str) -> bool:
    """The chart names each narrower class, such as one for a profile, under the general one."""
    return f".{selector.device_class}".endswith(f".{device_class}")


def _has_mig_card(site: Site) -> bool:
    return any(device.attributes.get("migCapable") for pool in site.pools for device in pool.devices)
