"""The controls on a client: the driver's version, and which GPUs there are."""

from adapters.fake_gpu.state import SimulatedGpu

from ..headers import nv
from ..identity import gpu_id, pci_address, uuid_in_form
from ..request import Refused, Request, control, fill, require


@control("NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION")
def build_version(request, params):
    version = f"{request.kernel.machine.state().driver_version}\0".encode()
    if not params.pDriverVersionBuffer:
        params.sizeOfStrings = len(version)
        return
    for buffer in params.pDriverVersionBuffer, params.pVersionBuffer, params.pTitleBuffer:
        request.caller.copy_out(buffer, version)


@control("NV0000_CTRL_CMD_CLIENT_GET_HANDLE_INFO")
def handle_info(request, params):
    found = request.kernel.resources.get((request.resource.handle, params.hObject))
    require(found, nv.NV_ERR_OBJECT_NOT_FOUND)
    wants_class = params.index == nv.NV0000_CTRL_CMD_CLIENT_GET_HANDLE_INFO_INDEX_CLASSID
    params.data.iResult = found.kind if wants_class else found.parent.handle if found.parent else 0


@control("NV0000_CTRL_CMD_GPU_GET_PROBED_IDS")
def probed_ids(request, params):
    fill(params.gpuIds, map(gpu_id, _probed(request)), rest=nv.NV0000_CTRL_GPU_INVALID_ID)
    fill(params.excludedGpuIds, (), rest=nv.NV0000_CTRL_GPU_INVALID_ID)


@control("NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS")
def attached_ids(request, params):
    """These are the GPUs that any process has started, not only the caller's."""
    fill(params.gpuIds, map(gpu_id, _started(request)), rest=nv.NV0000_CTRL_GPU_INVALID_ID)


@control("NV0000_CTRL_CMD_GPU_ATTACH_IDS")
@control("NV0000_CTRL_CMD_GPU_ASYNC_ATTACH_ID")
@control("NV0000_CTRL_CMD_GPU_WAIT_ATTACH_ID")
@control("NV0000_CTRL_CMD_GPU_DETACH_IDS")
def attach_or_detach(request, params):
    """The library does the work, by opening and closing the GPUs' nodes."""


@control("NV0000_CTRL_CMD_GPU_GET_ID_INFO")
@control("NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2")
def id_info(request, params):
    index = _with_id(_started(request), params.gpuId).hardware.index
    params.deviceInstance = params.gpuInstance = index
    params.subDeviceInstance, params.gpuFlags = 0, 0
    params.boardId, params.numaId = params.gpuId, nv.NV0000_CTRL_NO_NUMA_NODE


@control("NV0000_CTRL_CMD_GPU_GET_PCI_INFO")
def pci_info(request, params):
    simulated = _with_id(_probed(request), params.gpuId)
    params.domain, params.bus, params.slot = pci_address(simulated.hardware.pci_bus_id)


@control("NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID")
def uuid_from_id(request, params):
    form = nv.NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT.of(params.flags)
    binary = form == nv.NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY
    uuid = _with_id(_probed(request), params.gpuId).hardware.uuid
    params.uuidStrLen = fill(params.gpuUuid, uuid_in_form(uuid, binary))


@control("NV0000_CTRL_CMD_SYSTEM_GET_FABRIC_STATUS")
def fabric_manager(request, params):
    params.fabricStatus = nv.NV0000_CTRL_GET_SYSTEM_FABRIC_STATUS_SKIP


def _probed(request: Request) -> tuple[SimulatedGpu, ...]:
    return request.kernel.machine.state().gpus


def _started(request: Request) -> list[SimulatedGpu]:
    return list(filter(request.kernel.is_started, _probed(request)))


def _with_id(gpus, wanted: int) -> SimulatedGpu:
    for simulated in gpus:
        if gpu_id(simulated) == wanted:
            return simulated
    raise Refused(nv.NV_ERR_INVALID_ARGUMENT)


@control("NV0000_CTRL_CMD_GPU_QUERY_DRAIN_STATE")
def drain_state(request, params):
    params.drainState = nv.NV0000_CTRL_GPU_DRAIN_STATE_DISABLED
