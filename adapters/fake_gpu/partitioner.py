"""A client's MIG operations on a simulated card, in the steps that NVML has, each of which can fail."""

from contextlib import suppress
from functools import partial

from adapters.fake_gpu import mig
from adapters.fake_gpu.faults import Call, Denied, Status
from adapters.fake_gpu.line import Line
from adapters.fake_gpu.state import MigInstance
from core.mig import MigModeStuck, Partition, PartitionInUse, Placement
from core.problems import GpuCallFailed, NotSupported


def mig_enabled(line: Line) -> bool:
    with suppress(NotSupported):
        line.call(Call.MIG_MODE)
        return line.card.mig_enabled
    return False


def set_mig_mode(line: Line, enabled: bool) -> None:
    if mig_enabled(line) == enabled:
        return
    try:
        line.change(Call.SET_MIG_MODE, partial(mig.set_mode, enabled=enabled))
    except Denied as error:
        if error.status is Status.IN_USE:
            raise MigModeStuck(line.index, enabled, in_use=True) from error
        raise
    if line.card.mig_switch_pending:
        line.change(Call.SET_MIG_MODE, partial(mig.set_mode, enabled=not enabled))
        raise MigModeStuck(line.index, enabled, in_use=False)


def partitions_of(line: Line) -> tuple[Partition, ...]:
    return tuple(instance.partition for instance in _instances(line))


def create_partition(line: Line, placement: Placement) -> Partition:
    if not _at(line, placement):
        line.change(Call.CREATE_GPU_INSTANCE, partial(mig.create_gpu_instance, placement=placement))
    instance = _just_made(line, placement)
    if not instance.computes:
        fill = partial(
            mig.create_compute_instance, instance_id=instance.id, slices=placement.profile.compute_slices
        )
        line.change(Call.CREATE_COMPUTE_INSTANCE, fill)
    partition = _just_made(line, placement).partition
    if not partition.uuid:
        raise GpuCallFailed("It is there already, divided into smaller compute instances")
    return partition


def destroy_partition(line: Line, placement: Placement) -> None:
    if not (instance := _at(line, placement)):
        return
    try:
        for compute in instance.computes:
            step = partial(mig.destroy_compute_instance, instance_id=instance.id, compute_id=compute.id)
            line.change(Call.DESTROY_COMPUTE_INSTANCE, step)
        line.change(Call.DESTROY_GPU_INSTANCE, partial(mig.destroy_gpu_instance, instance_id=instance.id))
    except Denied as error:
        if error.status is Status.IN_USE:
            raise PartitionInUse(line.index, placement) from error
        raise


def _instances(line: Line) -> list[MigInstance]:
    if line.card.mig_enabled:
        line.call(Call.PARTITIONS)
    return sorted(line.card.mig_instances, key=lambda instance: instance.placement.start)


def _at(line: Line, placement: Placement) -> MigInstance | None:
    return next((instance for instance in _instances(line) if instance.placement.is_same(placement)), None)


def _just_made(line: Line, placement: Placement) -> MigInstance:
    return next(instance for instance in line.card.mig_instances if instance.placement.is_same(placement))
