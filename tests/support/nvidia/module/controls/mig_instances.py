"""The controls for MIG mode and GPU instances, whose rules are those of kernel_mig_manager.c."""

from functools import partial

from adapters.fake_gpu import mig
from adapters.fake_gpu.faults import Call
from adapters.fake_gpu.models import Model
from core.model.gpu import MigPlacement, MigProfile

from ..headers import nv
from ..request import Request, control, fill, require

_VEIDS_PER_SLICE = 9
# By the GPU's memory slices, and then the profile's compute and memory slices.
_COMPUTE_SIZES = {
    8: {(7, 8): "FULL", (4, 4): "HALF", (3, 4): "MINI_HALF", (2, 2): "QUARTER"}
    | {(1, 2): "MINI_QUARTER", (1, 1): "EIGHTH"},
    4: {(4, 4): "FULL", (2, 2): "HALF", (1, 1): "QUARTER"},
}
_MEMORY_SIZES = {1: "FULL", 2: "HALF", 4: "QUARTER", 8: "EIGHTH"}


@control("NV2080_CTRL_CMD_GPU_SET_PARTITIONING_MODE", fault=Call.SET_MIG_MODE)
def set_mode(request, params):
    request.require_mig_config()
    wish = nv.NV2080_CTRL_GPU_SET_PARTITIONING_MODE_REPARTITIONING.of(params.partitioningMode)
    enabled = wish != nv.NV2080_CTRL_GPU_SET_PARTITIONING_MODE_REPARTITIONING_LEGACY
    request.change(partial(mig.set_mode, enabled=enabled))


@control("NV2080_CTRL_CMD_GPU_DESCRIBE_PARTITIONS", fault=Call.MIG_PROFILES)
def profiles(request, params):
    require(profiles := request.model.mig_profiles, nv.NV_ERR_NOT_SUPPORTED)
    params.descCount = len(profiles)
    for entry, profile in zip(params.partitionDescs, profiles, strict=False):
        describe_engines(entry, profile)
        entry.partitionFlag, entry.memorySize = _flag(request.model, profile), profile.memory_bytes
        entry.grCount = entry.virtualGpcCount = profile.compute_slices
        entry.nvOfaCount = profile.ofa_engines


@control("NV2080_CTRL_CMD_GPU_GET_PARTITION_CAPACITY")
def capacity(request, params):
    profile = _with_flag(request.model, params.partitionFlag)
    everywhere = [MigPlacement(profile, start) for start in profile.starts]
    params.totalPartitionCount = profile.max_instances
    params.totalSpansCount = fill(params.totalSpans, map(_span, everywhere))
    if not params.bStaticInfo:
        request.require_mig_config()
        free = _free_placements(request, profile)
        params.partitionCount = min(profile.max_instances, len(free))
        params.availableSpansCount = fill(params.availableSpans, map(_span, free))


@control("NV2080_CTRL_CMD_GPU_GET_ACTIVE_PARTITION_IDS", fault=Call.PARTITIONS)
def instance_ids(request, params):
    require(request.simulated.mig_enabled, nv.NV_ERR_NOT_SUPPORTED)
    ids = sorted(instance.id for instance in request.simulated.mig_instances)
    params.partitionCount = fill(params.swizzId, [nv.NVC637_DEVICE_LEVEL_SWIZZID, *ids])


@control("NV2080_CTRL_CMD_GPU_GET_PARTITIONS", fault=Call.PARTITIONS)
def instances(request, params):
    require(request.model.mig_profiles, nv.NV_ERR_NOT_SUPPORTED)
    listed = [request.instance] if request.instance else []
    if params.bGetAllPartitionInfo and request.simulated.mig_instances:
        request.require_mig_config()
        listed = sorted(request.simulated.mig_instances, key=lambda instance: instance.id)
    params.validPartitionCount = len(listed)
    for entry, instance in zip(params.queryPartitionInfo, listed, strict=False):
        profile = instance.placement.profile
        describe_engines(entry, profile)
        entry.bValid, entry.swizzId, entry.span = True, instance.id, _span(instance.placement)
        entry.partitionFlag, entry.memSize = _flag(request.model, profile), profile.memory_bytes
        entry.grEngCount = entry.virtualGpcCount = profile.compute_slices
        entry.nvOfaCount = profile.ofa_engines


@control("NV2080_CTRL_CMD_GPU_SET_PARTITIONS")
def create_or_destroy(request, params):
    request.require_mig_config()
    require(request.simulated.mig_enabled, nv.NV_ERR_NOT_SUPPORTED)
    for entry in params.partitionInfo[: params.partitionCount]:
        (_create if entry.bValid else _destroy)(request, entry)


def _create(request: Request, entry) -> None:
    request.meet_fault(Call.CREATE_GPU_INSTANCE)
    placed = nv.NV2080_CTRL_GPU_PARTITION_FLAG_PLACE_AT_SPAN
    profile = _with_flag(request.model, entry.partitionFlag & ~placed.holding(1))
    if placed.of(entry.partitionFlag):
        placement = MigPlacement(profile, entry.placement.lo)
    else:
        require(free := _free_placements(request, profile), nv.NV_ERR_INSUFFICIENT_RESOURCES)
        placement = free[-1]
    simulated = request.change(partial(mig.create_gpu_instance, placement=placement))
    entry.swizzId = simulated.mig_instances[-1].id


def _destroy(request: Request, entry) -> None:
    request.meet_fault(Call.DESTROY_GPU_INSTANCE)
    require(not request.is_subscribed_to(entry.swizzId), nv.NV_ERR_STATE_IN_USE)
    request.change(partial(mig.destroy_gpu_instance, instance_id=entry.swizzId))


def describe_engines(entry, profile: MigProfile) -> None:
    """Fill in the fields that every description of a partition has."""
    entry.gpcCount, entry.veidCount = profile.compute_slices, profile.compute_slices * _VEIDS_PER_SLICE
    entry.smCount, entry.ceCount = profile.multiprocessors, profile.copy_engines
    entry.nvEncCount, entry.nvDecCount = profile.encoders, profile.decoders
    entry.nvJpgCount = profile.jpeg_engines


def compute_size(model: Model, profile: MigProfile) -> int:
    name = _COMPUTE_SIZES[model.mig_profiles[-1].memory_slices][profile.compute_slices, profile.memory_slices]
    return getattr(nv, f"NV2080_CTRL_GPU_PARTITION_FLAG_COMPUTE_SIZE_{name}")


def _flag(model: Model, profile: MigProfile) -> int:
    """Return the number that says what a profile is. NVML works out the profile's ID from it."""
    share = _MEMORY_SIZES[model.mig_profiles[-1].memory_slices // profile.memory_slices]
    memory_size = getattr(nv, f"NV2080_CTRL_GPU_PARTITION_FLAG_MEMORY_SIZE_{share}")
    return (
        nv.NV2080_CTRL_GPU_PARTITION_FLAG_MEMORY_SIZE.holding(memory_size)
        | nv.NV2080_CTRL_GPU_PARTITION_FLAG_COMPUTE_SIZE.holding(compute_size(model, profile))
        | nv.NV2080_CTRL_GPU_PARTITION_FLAG_REQ_DEC_JPG_OFA.holding(profile.name.endswith("+me"))
    )


def _with_flag(model: Model, flag: int) -> MigProfile:
    found = [profile for profile in model.mig_profiles if _flag(model, profile) == flag]
    require(found, nv.NV_ERR_NOT_SUPPORTED)
    return found[0]


def _free_placements(request: Request, profile: MigProfile) -> list[MigPlacement]:
    taken = [instance.placement for instance in request.simulated.mig_instances]
    everywhere = (MigPlacement(profile, start) for start in profile.starts)
    return [placement for placement in everywhere if mig.has_room(request.model, taken, placement)]


def _span(placement: MigPlacement):
    return nv.NV2080_CTRL_GPU_PARTITION_SPAN(placement.span[0], placement.span[-1])
