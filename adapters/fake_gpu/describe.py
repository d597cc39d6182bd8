"""What a client learns by asking a simulated card. A query with a fault leaves its field empty."""

from dataclasses import replace

from adapters.fake_gpu.faults import Call, Denied
from adapters.fake_gpu.health import vitals_of
from adapters.fake_gpu.line import Line
from adapters.fake_gpu.partitioner import partitions_of
from adapters.fake_gpu.state import SimulatedCard
from core.cards import Card, Usage, Vitals
from core.problems import NotSupported

_MIB = 1024**2
_MEMORY_PER_PROCESS_BYTES = 300 * _MIB


def describe(line: Line, before: Card | None) -> Card:
    hardware, model = line.card.hardware, line.card.hardware.model
    if not answers(line):
        line.call(Call.ALL)  # Only a card that fails everything is faulty.
    bus_id = line.ask(Call.PCI, hardware.pci_bus_id)
    card = Card(
        uuid=hardware.uuid,
        index=hardware.index,
        minor=hardware.minor,
        product_name=line.ask(Call.NAME, model.product_name),
        brand=line.ask(Call.BRAND, model.brand),
        architecture=line.ask(Call.ARCHITECTURE, model.architecture),
        compute_capability=line.ask(Call.COMPUTE_CAPABILITY, model.compute_capability),
        memory_bytes=line.ask(Call.MEMORY, model.memory_mib and model.memory_mib * _MIB),
        addressing_mode=line.ask(Call.ADDRESSING_MODE, model.addressing_mode),
        pci_bus_id=bus_id,
        pci_path=hardware.pci_path if bus_id else (),
        numa_node=hardware.numa_node if bus_id else None,
        nvlinks=line.ask(Call.NVLINK, hardware.nvlinks) or (),
        fabric=line.ask(Call.FABRIC, line.card.fabric),
        compute_mode=line.ask(Call.COMPUTE_MODE, line.card.settings.compute_mode),
    )
    enabled = line.ask(Call.MIG_MODE, line.card.mig_enabled if model.mig_profiles else None)
    if enabled is None and before and before.mig_capable:
        enabled = before.mig_enabled  # One failed query does not make a partitioned card look whole.
    return card if enabled is None else _with_mig(replace(card, mig_capable=True, mig_enabled=enabled), line)


def during_change(last_seen: Card, before: SimulatedCard) -> Card:
    """Describe a card without asking it, with the MIG mode and partitions that it had before a change."""
    instances = sorted(before.mig_instances, key=lambda instance: instance.placement.start)
    partitions = () if last_seen.mig_fault else tuple(instance.partition for instance in instances)
    return replace(last_seen, mig_enabled=before.mig_enabled, partitions=partitions)


def answers(line: Line) -> bool:
    """The query by which a client checks on a card."""
    return bool(line.ask(Call.COMPUTE_MODE, True))


def usage(line: Line) -> Usage:
    card, processes = line.card, line.card.all_processes
    used = None if card.hardware.model.memory_mib is None else processes * _MEMORY_PER_PROCESS_BYTES
    busy = None if card.mig_enabled else 100 * bool(processes)
    return Usage(
        line.ask(Call.MEMORY, used), line.ask(Call.UTILIZATION, busy), line.ask(Call.PROCESSES, processes)
    )


def vitals(line: Line) -> Vitals:
    truth = vitals_of(line.card)
    return Vitals(
        needs_reset=line.ask(Call.RECOVERY_ACTION, truth.needs_reset),
        uncorrected_errors=line.ask(Call.ECC_ERRORS, truth.uncorrected_errors),
        remap_failed=line.ask(Call.REMAPPED_ROWS, truth.remap_failed),
        odometer=line.ask(Call.ENERGY, truth.odometer),
        persistent=line.ask(Call.PERSISTENCE_MODE, truth.persistent),
    )


def _with_mig(card: Card, line: Line) -> Card:
    try:
        line.call(Call.MIG_PROFILES)
        card = replace(card, mig_profiles=line.card.hardware.model.mig_profiles)
        return replace(card, partitions=partitions_of(line))
    except (Denied, NotSupported) as error:
        return replace(card, mig_fault=error.problem.cause if card.mig_enabled else None)
