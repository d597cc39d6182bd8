"""The controls for compute instances, which the module calls execution partitions."""

from functools import partial

from adapters.fake_gpu import mig
from adapters.fake_gpu.faults import Call
from adapters.fake_gpu.state import MigInstance, uuid_for
from core.model.gpu import MigProfile

from ..headers import nv
from ..identity import uuid_in_form
from ..request import Request, control, fill, require
from .mig_instances import compute_size, describe_engines


@control("NV2080_CTRL_CMD_GPU_GET_COMPUTE_PROFILES")
def profiles(request, params):
    require(request.simulated.mig_enabled, nv.NV_ERR_INVALID_STATE)
    offered = _sizes(request)
    params.profileCount = len(offered)
    for entry, (size, profile) in zip(params.profiles, offered.items(), strict=False):
        entry.computeSize = size
        entry.gpcCount, entry.smCount = profile.compute_slices, profile.multiprocessors


@control("NVC637_CTRL_CMD_EXEC_PARTITIONS_GET_PROFILE_CAPACITY")
def capacity(request, params):
    instance, slices = _instance(request), _with_size(request, params.computeSize).compute_slices
    whole, used = instance.placement.profile.compute_slices, sum(it.slices for it in instance.computes)
    span = nv.NVC637_CTRL_EXEC_PARTITION_PARTITION_SPAN
    spans = [span(start, start + slices - 1) for start in range(0, whole - slices + 1, slices)]
    params.totalProfileCount = params.totalSpansCount = fill(params.totalSpans, spans)
    free = (span for span in spans if span.lo >= used)
    params.profileCount = params.availableSpansCount = fill(params.availableSpans, free)


@control("NVC637_CTRL_CMD_EXEC_PARTITIONS_CREATE", fault=Call.CREATE_COMPUTE_INSTANCE)
def create(request, params):
    request.require_mig_config()
    instance_id, simulated = _instance(request).id, request.simulated
    for number, entry in enumerate(params.execPartInfo[: params.execPartCount]):
        slices = _with_size(request, entry.computeSize).compute_slices
        step = partial(mig.create_compute_instance, instance_id=instance_id, slices=slices)
        simulated = step(simulated) if params.bQuery else request.change(step)
        params.execPartId[number] = simulated.instance(instance_id).computes[-1].id


@control("NVC637_CTRL_CMD_EXEC_PARTITIONS_DELETE", fault=Call.DESTROY_COMPUTE_INSTANCE)
def destroy(request, params):
    request.require_mig_config()
    instance_id = _instance(request).id
    for compute_id in params.execPartId[: params.execPartCount]:
        require(not request.is_subscribed_to(instance_id, compute_id), nv.NV_ERR_STATE_IN_USE)
        request.change(partial(mig.destroy_compute_instance, instance_id=instance_id, compute_id=compute_id))


@control("NVC637_CTRL_CMD_EXEC_PARTITIONS_GET")
def computes(request, params):
    instance, own = _instance(request), request.subscription(nv.AMPERE_SMC_EXEC_PARTITION_REF)
    require(own or request.may_configure_mig, nv.NV_ERR_INSUFFICIENT_PERMISSIONS)
    listed = [it for it in instance.computes if request.may_configure_mig or it.id == own.compute_id]
    params.execPartCount = fill(params.execPartId, (compute.id for compute in listed))
    for entry, compute in zip(params.execPartInfo, listed, strict=False):
        sizes = _sizes(request).items()
        entry.computeSize, like = [it for it in sizes if it[1].compute_slices == compute.slices][-1]
        describe_engines(entry, instance.placement.profile)
        entry.gpcCount, entry.smCount = compute.slices, like.multiprocessors
        entry.ofaCount = instance.placement.profile.ofa_engines


@control("NVC637_CTRL_EXEC_PARTITIONS_GET_ACTIVE_IDS")
def compute_ids(request, params):
    instance = _instance(request)
    params.execPartCount = fill(params.execPartId, (compute.id for compute in instance.computes))
    for entry, compute in zip(params.execPartUuid, instance.computes, strict=False):
        entry.str = _uuid(instance, compute.id).encode()


@control("NVC638_CTRL_CMD_GET_UUID")
def compute_uuid(request, params):
    uuid = _uuid(_instance(request), request.resource.compute_id)
    params.uuidStr = uuid.encode()
    fill(params.uuid, uuid_in_form(uuid, binary=True))


def _instance(request: Request) -> MigInstance:
    require(request.instance, nv.NV_ERR_INVALID_STATE)
    return request.instance


def _uuid(instance: MigInstance, compute_id: int) -> str:
    return instance.partition.uuid or uuid_for("MIG", f"{instance.uuid}/{compute_id}")


def _sizes(request: Request) -> dict[int, MigProfile]:
    """Return the sizes that fit in the caller's GPU instance, each with the GPU instance that is as large."""
    model, instance = request.model, request.instance
    most = (instance.placement.profile if instance else model.mig_profiles[-1]).multiprocessors
    return {compute_size(model, it): it for it in model.mig_profiles if it.multiprocessors <= most}


def _with_size(request: Request, size: int) -> MigProfile:
    require(size in _sizes(request), nv.NV_ERR_INVALID_ARGUMENT)
    return _sizes(request)[size]
