"""Describes a prepared device as it is now, for its claim's status."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from core.cards import ComputeMode, TimeSlice
from core.config import Sharing
from core.device_status import DeviceStatus
from core.mig import Partition
from core.node.availability import availability_by_name
from core.node.inventory import Inventory, NodeDevice
from core.node.stock import Stock
from core.ports.gpus import Gpus
from core.problems import Code, GpudraError, NotSupported, Problem
from core.records import Hold, Limits
from core.triggers import Trigger, Triggers


@dataclass(eq=False)
class StatusQuery:
    """A request for the status of one held device, as of one inventory."""

    hold: Hold
    inventory: Inventory
    status: DeviceStatus
    is_answered: bool = False
    """Until it is, the status lacks what only the card can tell."""


class DeviceStatuses:
    """Describes held devices. One thread queries, and each card's own worker answers for that card."""

    def __init__(self, stock: Stock, gpus: Gpus, triggers: Triggers) -> None:
        self._stock = stock
        self._gpus = gpus
        self._triggers = triggers
        self._queries: dict[str, list[tuple[StatusQuery, NodeDevice]]] = {}
        """By card. Each list is replaced whole."""

    def query(self, hold: Hold, inventory: Inventory) -> StatusQuery:
        """Answer at once, unless the device is a partition made on demand or has a time slice set."""
        try:
            device = inventory.find(hold.device)
        except GpudraError:
            device = None
        query = StatusQuery(hold, inventory, _as_recorded(hold, device, inventory))
        needs_card = _lacks_partition(query) or _lacks_time_slice(query)
        if device and needs_card and not inventory.must_be_closed(device):
            self._queries[device.card.uuid] = [*self._unanswered(device.card.uuid), (query, device)]
            self._triggers.fire(Trigger.STATUS_QUERY, [device.card.uuid])
        else:
            query.is_answered = True
        return query

    def answer(self, uuid: str) -> None:
        """Answer the card's queries, asking it each thing once however many claims share it."""
        unanswered = self._unanswered(uuid)
        partitions, time_slice = cache(self._partitions), cache(self._time_slice)
        for query, device in unanswered:
            if _lacks_partition(query):
                query.status = _with_partition(query.status, device, partitions(uuid))
            elif wanted := _wanted_time_slice(query.hold):
                query.status = _with_time_slice(query.status, device, wanted, time_slice(uuid))
            query.is_answered = True
        if unanswered:
            self._triggers.fire(Trigger.CLAIMS)

    def _unanswered(self, uuid: str) -> list[tuple[StatusQuery, NodeDevice]]:
        # By a later inventory the card may have to stay closed, and its queries are made again anyway.
        inventory, queries = self._stock.inventory, self._queries.get(uuid, ())
        return [(it, device) for it, device in queries if not it.is_answered and it.inventory is inventory]

    def _partitions(self, uuid: str) -> Sequence[Partition] | Problem:
        try:
            return self._gpus.partitions(uuid)
        except GpudraError as error:
            return error.problem

    def _time_slice(self, uuid: str) -> TimeSlice | Problem | None:
        try:
            return self._gpus.time_slice(uuid)
        except NotSupported:
            return None
        except GpudraError as error:
            return error.problem


def _as_recorded(hold: Hold, device: NodeDevice | None, inventory: Inventory) -> DeviceStatus:
    has_time_slice = _asks_for_time_slicing(hold)
    has_only_default = device and (device.time_slice_configurable is False or not _wanted_time_slice(hold))
    return DeviceStatus(
        hold.device,
        hold.uuid,
        is_partition=hold.slices is not None,
        partition_uuid=device.uuid if device and device.placement else None,
        product_name=device.card.product_name if device else None,
        profile=device.placement.profile.name if device and device.placement else None,
        memory_bytes=device.memory_bytes if device else None,
        sharing=_sharing(hold),
        mps_limits=_mps_limits(hold),
        has_time_slice=has_time_slice,
        time_slice=TimeSlice.DEFAULT if has_time_slice and has_only_default else None,
        fault=availability_by_name(hold.device, inventory).fault,
    )


def _lacks_partition(query: StatusQuery) -> bool:
    return query.status.is_partition and not query.status.partition_uuid


def _lacks_time_slice(query: StatusQuery) -> bool:
    return _wanted_time_slice(query.hold) is not None and query.status.time_slice is None


def _wanted_time_slice(hold: Hold) -> TimeSlice | None:
    return next((it.wanted for it in hold.changes if isinstance(it.wanted, TimeSlice)), None)


def _sharing(hold: Hold) -> Sharing | None:
    if hold.mps:
        # Only the daemon of a card that is shared by memory leaves all limits to its clients.
        return Sharing.MEMORY if hold.shared and hold.mps.limits == Limits() else Sharing.MPS
    takes_turns = hold.shared or _asks_for_time_slicing(hold)
    return Sharing.TIME_SLICING if takes_turns and not hold.admin_access else None


def _asks_for_time_slicing(hold: Hold) -> bool:
    """Such a hold sets the compute mode even on a card whose time slice cannot be set."""
    return any(change.wanted is ComputeMode.DEFAULT for change in hold.changes)


def _mps_limits(hold: Hold) -> Limits:
    own, daemon = hold.own_limits, hold.mps.limits if hold.mps else Limits()
    return Limits(own.thread_percentage or daemon.thread_percentage, own.memory_bytes or daemon.memory_bytes)


def _with_partition(
    status: DeviceStatus, device: NodeDevice, found: Sequence[Partition] | Problem
) -> DeviceStatus:
    if isinstance(found, Problem):
        return replace(status, unmet=found)
    for partition in found:
        if partition.uuid and device.placement and partition.placement.is_same(device.placement):
            return replace(status, partition_uuid=partition.uuid)
    remedy = "Read the Node's Events, and delete the pod if the partition does not return"
    return replace(status, unmet=Problem(Code.PARTITION_FAILED, f"{device} does not exist", remedy))


def _with_time_slice(
    status: DeviceStatus, device: NodeDevice, wanted: TimeSlice, actual: TimeSlice | Problem | None
) -> DeviceStatus:
    if isinstance(actual, Problem):
        return replace(status, unmet=actual)
    # Some cards take a time slice that they cannot report.
    if actual is None or actual is wanted:
        return replace(status, time_slice=wanted)
    cause = f"The time slice of {device.card} is {actual.value} rather than {wanted.value}"
    unmet = Problem(Code.TUNING_FAILED, cause, "Read the Events of the pod and the Node")
    return replace(status, time_slice=actual, unmet=unmet)
