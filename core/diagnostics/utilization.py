"""How much of a fleet is taken, and how much of the rest is of no use to the pods at hand."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from core.errors import Refusal
from core.model.config import ServingApi
from core.model.resource_slice import DRIVER_NAME, PLACEHOLDER, card_name_of
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.allocator.budget import GIVEN_UP
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, named_nodes
from core.scheduling.filter.resource_reasons import gpu_resources


@dataclass(frozen=True)
class ResourceUtilization:
    offer: str
    """Under DRA a product, counted in cards. Under the device-plugin API a resource, counted in its units."""
    api: ServingApi
    total: int
    used: int
    """A card that is shared or partitioned counts once any part of it is held."""
    stranded: int = 0
    """Free, on a node that could not take one more of any of the pods."""


def fleet_use(
    sites: Iterable[NodeInfo], pods: Iterable[PodRequirements], judge: NodeFilter
) -> list[ResourceUtilization]:
    shapes = {each for each in pods if (each.demands or each.resources) and not named_nodes(each.affinity)}
    sums: dict[tuple[ServingApi, str], ResourceUtilization] = {}
    for site in sites:
        for use in (*_cards(site, judge.usage), *_units(site)):
            free = max(use.total - use.used, 0)
            stranded = free if free and shapes and not _wanted(use, site, shapes, judge) else 0
            so_far = sums.get((use.api, use.offer)) or ResourceUtilization(use.offer, use.api, 0, 0)
            sums[use.api, use.offer] = ResourceUtilization(
                use.offer,
                use.api,
                so_far.total + use.total,
                so_far.used + use.used,
                so_far.stranded + stranded,
            )
    return [sums[key] for key in sorted(sums)]


def _cards(site: NodeInfo, usage: AllocatedState) -> Iterator[ResourceUtilization]:
    by_product: dict[str, dict[object, bool]] = {}
    for pool in (pool for pool in site.pools if pool.driver == DRIVER_NAME):
        for device in (it for it in pool.devices if it.attributes.get("type") != PLACEHOLDER):
            known, held = device.attributes, bool(usage.uses((pool.driver, pool.name, device.name)))
            if not held and any(taint.repels for taint in device.taints):
                continue
            cards = by_product.setdefault(str(known.get("productName", "unnamed")), {})
            card = known.get("parentUUID") or known.get("uuid") or card_name_of(device.name)
            cards[card] = cards.get(card, False) or held
    return (
        ResourceUtilization(name, ServingApi.DRA, len(cards), sum(cards.values()))
        for name, cards in by_product.items()
    )


def _units(site: NodeInfo) -> Iterator[ResourceUtilization]:
    for resource in gpu_resources(site):
        yield ResourceUtilization(
            resource, ServingApi.DEVICE_PLUGIN, site.allocatable.get(resource, 0), site.used(resource)
        )


def _wanted(
    use: ResourceUtilization, site: NodeInfo, shapes: Collection[PodRequirements], judge: NodeFilter
) -> bool:
    """A pod that was only given up may fit, so it strands nothing."""
    for wants in shapes:
        claims = wants.demands or judge.resource_classes.claim_for(wants, site)
        if claims if use.api is ServingApi.DRA else use.offer in dict(wants.resources):
            try:
                outcome = judge.on_node(wants, site)
                if isinstance(outcome, Allocation) or outcome.problem.code in GIVEN_UP:
                    return True
            except Refusal as refusal:
                if refusal.problem.code in GIVEN_UP:
                    return True
    return False
