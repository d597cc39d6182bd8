"""Describes a prepared device as it is now, for its claim's status."""

from dataclasses import replace

from core.agent.herald import fault_of_device
from core.cards import ComputeMode, TimeSlice
from core.config import Sharing
from core.device_status import DeviceStatus
from core.node.inventory import Gpu, Inventory
from core.ports.gpus import Gpus
from core.problems import Code, GpudraError, NotSupported, Problem
from core.records import Hold, Limits


def describe(hold: Hold, inventory: Inventory, gpus: Gpus) -> DeviceStatus:
    """Ask the card only for a partition made on demand or a time slice, and never if it must stay closed."""
    wanted = next((it.wanted for it in hold.changes if isinstance(it.wanted, TimeSlice)), None)
    try:
        gpu = inventory.find(hold.device)
    except GpudraError:
        gpu = None
    status = DeviceStatus(
        hold.device,
        hold.uuid,
        is_partition=hold.slices is not None,
        partition_uuid=gpu.uuid if gpu and gpu.placement else None,
        product_name=gpu.card.product_name if gpu else None,
        profile=gpu.placement.profile.name if gpu and gpu.placement else None,
        memory_bytes=gpu.memory_bytes if gpu else None,
        sharing=_sharing(hold),
        mps_limits=_mps_limits(hold),
        has_time_slice=_asks_for_time_slicing(hold),
        fault=fault_of_device(hold.device, inventory),
    )
    if gpu and status.has_time_slice and (not wanted or gpu.time_slice_configurable is False):
        return replace(status, time_slice=TimeSlice.DEFAULT)  # The card has no other.
    if gpu is None or inventory.must_be_closed(gpu):
        return status
    try:
        if gpu.placement and not status.partition_uuid:
            return _with_partition(status, gpu, gpus)
        return _with_time_slice(status, gpu, wanted, gpus) if wanted else status
    except GpudraError as error:
        return replace(status, unmet=error.problem)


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


def _with_partition(status: DeviceStatus, gpu: Gpu, gpus: Gpus) -> DeviceStatus:
    for partition in gpus.partitions(gpu.card.uuid):
        if partition.uuid and gpu.placement and partition.placement.is_same(gpu.placement):
            return replace(status, partition_uuid=partition.uuid)
    remedy = "Read the Node's Events, and delete the pod if the partition does not return"
    return replace(status, unmet=Problem(Code.PARTITION_FAILED, f"{gpu} does not exist", remedy))


def _with_time_slice(status: DeviceStatus, gpu: Gpu, wanted: TimeSlice, gpus: Gpus) -> DeviceStatus:
    try:
        actual = gpus.time_slice(gpu.card.uuid)
    except NotSupported:
        actual = wanted  # Some cards take a time slice that they cannot report.
    if actual is wanted:
        return replace(status, time_slice=actual)
    cause = f"The time slice of {gpu.card} is {actual.value} rather than {wanted.value}"
    unmet = Problem(Code.TUNING_FAILED, cause, "Read the Events of the pod and the Node")
    return replace(status, time_slice=actual, unmet=unmet)
