"""How a config divides a node's cards: through which API, into which devices, and under which names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import assert_never

from core.cards import Card, Driver, dotted
from core.config import GPU_RESOURCE, Config, MigLayout, MigStrategy, Sharing
from core.devices import Feature
from core.driver_versions import MULTI_USER_MPS, PROFILES_WITH_MIG_OFF, is_older
from core.mig import Partition
from core.node.inventory import NodeDevice
from core.node.policy import Policy, matches
from core.offering.architectures import abilities, most_mps_clients
from core.offering.compute_modes import fit_compute_modes
from core.offering.offers import Offer, mig_resource
from core.offering.partitioning import disjoint_placements, free_placements
from core.offering.replication import replicate
from core.problems import Code, Problem
from core.records import DeviceKind
from core.releases import CRASH_ON_ALL
from core.report import Door

_Outcome = Iterator[Offer | Problem]
"""Offers, and each thing that the config says and this node cannot do."""


def divide(
    devices: Sequence[NodeDevice], policy: Policy, driver: Driver | None
) -> tuple[list[Offer], list[Problem]]:
    version = driver.version if driver else None
    outcome = [each for device in devices for each in _divide_card(device, policy, version)]
    offers, unmet = replicate([each for each in outcome if isinstance(each, Offer)], policy.config)
    offers, conflicts = fit_compute_modes(offers)
    faults = dict.fromkeys(offer.fault for offer in offers if offer.fault)
    return offers, [
        *(each for each in outcome if isinstance(each, Problem)),
        *faults,
        *conflicts,
        *unmet,
        *_doubts(offers, policy),
        *_one_user_at_a_time(offers, version),
    ]


def _divide_card(device: NodeDevice, policy: Policy, version: str | None) -> _Outcome:
    card, rule, door = device.card, policy.rule_for(device.card), policy.door_of(device.card)
    if door is Door.NONE:
        yield Offer(device, door)
        return
    if (rule.mig or (not rule.by_memory and policy.mig)) is MigLayout.DYNAMIC:
        obstacle = _why_not_on_demand(card, door, version)
        if not obstacle:
            yield from _on_demand(device, policy, version)
            return
        # The node's own choice is meant only for the cards that have MIG.
        if rule.mig or card.mig_capable:
            yield obstacle
    for each in _as_it_is(device, door, policy.config):
        yield from _by_memory(each, policy) if rule.by_memory and isinstance(each, Offer) else [each]


def _as_it_is(device: NodeDevice, door: Door, config: Config) -> _Outcome:
    card = device.card
    if not card.mig_enabled:
        yield Offer(device, door, _resource_of(device, config))
    elif fault := _why_no_partitions(card, door, config):
        yield Offer(device, Door.NONE, fault=fault)
        if any(partition.uuid for partition in card.partitions):  # Otherwise the fault names them.
            yield from _unusable(device)
    else:
        yield from _hand_made(device, door, config)


def _hand_made(device: NodeDevice, door: Door, config: Config) -> _Outcome:
    for part in (device.part(partition.placement) for partition in device.card.partitions if partition.uuid):
        yield Offer(part, door, _resource_of(part, config))
    yield from _unusable(device)


def _unusable(device: NodeDevice) -> Iterator[Problem]:
    for partition in (partition for partition in device.card.partitions if not partition.uuid):
        cause = f"{device.part(partition.placement)} is not offered, since it {partition.why_unusable}"
        yield Problem(Code.GPU_IN_MIG_MODE, cause, _how_to_fill(device.card, [partition]))


def _how_to_fill(card: Card, partitions: Sequence[Partition]) -> str:
    command = f"nvidia-smi mig -i {card.index} -gi {','.join(str(it.instance_id) for it in partitions)}"
    if any(partition.compute_sizes for partition in partitions):
        return f"One compute instance must fill a partition: run `{command} -dci`, then the same with -cci"
    return f"One compute instance must fill a partition: run `{command} -cci`, or destroy it"


def _on_demand(device: NodeDevice, policy: Policy, version: str | None) -> _Outcome:
    card, counted = device.card, policy.has(Feature.PARTITIONABLE_DEVICES)
    yield from _hand_made(device, Door.DRA, policy.config)
    for placement in free_placements(card) if counted else disjoint_placements(card):
        yield Offer(device.part(placement), Door.DRA, on_demand=True)
    if not counted:
        yield _why_no_counters(card, policy)
    elif _can_be_had_whole(card, version):
        yield Offer(device, Door.DRA, on_demand=True)
    if policy.rule_for(card).by_memory:
        yield _unmet(
            f"{card} is partitioned on demand, so it is not shared by memory", "Choose one in its rule"
        )


def _why_no_counters(card: Card, policy: Policy) -> Problem:
    outcome = f"so {card} offers one fixed set of partitions"
    if policy.server and (mended := policy.server.counters_safe_in):
        cause = f"The scheduler of Kubernetes {dotted(policy.server.release)} {CRASH_ON_ALL.what}, {outcome}"
        return _unmet(cause, f"Upgrade the control plane to {dotted(mended)} or newer")
    cause = f"The cluster has no partitionable devices, {outcome}"
    return _unmet(cause, "Use Kubernetes 1.36 or newer, or turn on the feature gate DRAPartitionableDevices")


def _can_be_had_whole(card: Card, version: str | None) -> bool:
    """To switch MIG off under an old driver would take the card's profiles away until the claim ended."""
    would_lose_profiles = card.mig_enabled and is_older(version, PROFILES_WITH_MIG_OFF)
    return abilities(card).switches_mig_live and not card.partitions and not would_lose_profiles


def _by_memory(offer: Offer, policy: Policy) -> _Outcome:
    device, able = offer.device, abilities(offer.device.card)
    if offer.door is Door.DEVICE_PLUGIN:
        why, remedy = "the device-plugin API cannot ask for memory", "Add `api: dra` to its rule"
    elif not (able.modern_mps and device.memory_bytes):
        why, remedy = "MPS cannot limit memory on it", "Share it with sharing.timeSlicing"
    elif not policy.has(Feature.CONSUMABLE_CAPACITY):
        why = "the cluster has no consumable capacity"
        remedy = "Use Kubernetes 1.36 or newer, or turn on the feature gate DRAConsumableCapacity"
    else:
        yield (
            offer
            if offer.fault
            else replace(offer, sharing=Sharing.MEMORY, replicas=most_mps_clients(device))
        )
        return
    yield offer
    yield _unmet(f"{device} stays whole instead of being shared by memory: {why}", remedy)


def _why_not_on_demand(card: Card, door: Door, version: str | None) -> Problem | None:
    if not card.mig_capable:
        why, remedy = "it has no MIG", "Narrow the rule that says `mig: dynamic`"
    elif door is not Door.DRA:
        why, remedy = "only DRA can ask for that", "Give it `api: dra`"
    elif not (card.mig_profiles or card.mig_enabled) and is_older(version, PROFILES_WITH_MIG_OFF):
        why = f"driver {version} lists no MIG profiles while MIG is off"
        remedy = f"Switch MIG on once with `nvidia-smi -i {card.index} -mig 1`"
        live = abilities(card).switches_mig_live
        remedy += f", or use driver {PROFILES_WITH_MIG_OFF} or later" if live else ", and reset the card"
    elif card.mig_fault or not card.mig_profiles:
        why, remedy = card.mig_fault or "it lists no MIG profiles", "Check `nvidia-smi mig -lgip` on the node"
    elif not (card.mig_enabled or abilities(card).switches_mig_live):
        why = "it needs a reset to switch MIG on"
        remedy = f"To partition it, drain it, run `nvidia-smi -i {card.index} -mig 1` and reset it"
    else:
        return None
    return _unmet(f"{card} is not partitioned on demand: {why}", remedy)


def _why_no_partitions(card: Card, door: Door, config: Config) -> Problem | None:
    if card.mig_fault:
        why, remedy = (
            f"its partitions cannot be listed: {card.mig_fault}",
            "Check that the agent is privileged",
        )
    elif not card.partitions:
        why, remedy = "it has no usable partition", "Make some, use `mig: dynamic`, or switch MIG off"
    elif not any(partition.uuid for partition in card.partitions):
        why = ", and ".join(f"its partition {it.placement} {it.why_unusable}" for it in card.partitions)
        remedy = _how_to_fill(card, card.partitions)
    elif door is Door.DEVICE_PLUGIN and config.options.mig_strategy is MigStrategy.NONE:
        why, remedy = "migStrategy is none", "Set flags.migStrategy to mixed or single"
    else:
        return None
    return Problem(Code.GPU_IN_MIG_MODE, f"{card} is in MIG mode and offers nothing, as {why}", remedy)


def _resource_of(device: NodeDevice, config: Config) -> str:
    match device.kind:
        case DeviceKind.GPU:
            name, patterns, usual = device.card.product_name or "", config.patterns, GPU_RESOURCE
        case DeviceKind.MIG:
            profile, single = device.mig_placement.profile, config.options.mig_strategy is MigStrategy.SINGLE
            name, patterns = profile.name, config.mig_patterns
            usual = GPU_RESOURCE if single else mig_resource(profile)
        case _:
            assert_never(device.kind)
    return next((entry.resource for entry in patterns if matches(entry.pattern, name)), usual)


def _doubts(offers: Sequence[Offer], policy: Policy) -> Iterator[Problem]:
    if not policy.dra_served and any(offer.door is Door.DRA for offer in offers):
        cause = "Cards are given to DRA, which this cluster does not serve, so no pod can have them"
        yield _unmet(cause, "Use --api auto, and `api: device-plugin` in the config's rules")
    plain = [o.device for o in offers if o.door is Door.DEVICE_PLUGIN and o.resource == GPU_RESOURCE]
    kinds = sorted(
        {device.placement.profile.name if device.placement else "a whole card" for device in plain}
    )
    if policy.config.options.mig_strategy is MigStrategy.SINGLE and len(kinds) > 1:
        cause = f"Under migStrategy single, one {GPU_RESOURCE} may be any of {', '.join(kinds)}"
        yield _unmet(cause, "Partition all cards alike, or use migStrategy mixed")


def _one_user_at_a_time(offers: Sequence[Offer], version: str | None) -> Iterator[Problem]:
    if is_older(version, MULTI_USER_MPS) and any(offer.mps for offer in offers):
        yield Problem(
            Code.DRIVER_TOO_OLD,
            f"MPS in driver {version} serves one user at a time, so pods of different users on a "
            "card take turns: each waits until the other's CUDA processes have ended",
            f"Use driver {MULTI_USER_MPS} or later, or give the pods that share a card one runAsUser",
        )


def _unmet(cause: str, remedy: str) -> Problem:
    return Problem(Code.CONFIG_UNMET, cause, remedy)
