"""The controls that say who uses a GPU, and how much of its memory."""

from adapters.fake_gpu.faults import Call

from ..headers import nv
from ..identity import chip_of
from ..request import Request, control, fill, require

_MIB = 1024**2
_BYTES_PER_PROCESS = 300 * _MIB
# Above the highest PID that Linux gives, so a simulated process is never taken for a real one.
_FIRST_SIMULATED_PID = 2**22 + 1


@control("NV2080_CTRL_CMD_FB_GET_INFO_V2", fault=Call.MEMORY)
def memory(request, params):
    require(request.model.memory_mib, nv.NV_ERR_NOT_SUPPORTED)
    _require_view(request)
    total, instance = request.model.memory_mib * _MIB, request.instance
    if instance:
        total = instance.placement.profile.memory_bytes
    known = {
        nv.NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE: total,
        nv.NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE: total,
        nv.NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE: total - len(_simulated(request)) * _BYTES_PER_PROCESS,
    }
    for entry in params.fbInfoList[: params.fbInfoListSize]:
        require(entry.index in known, nv.NV_ERR_NOT_SUPPORTED)
        entry.data = known[entry.index] // 1024


@control("NV2080_CTRL_CMD_GPU_GET_PIDS", fault=Call.PROCESSES)
def pids(request, params):
    """As in gpuGetProcWithObject, a process outside the caller's PID namespace is left out in silence."""
    _require_view(request)
    compute_class = chip_of(request.model).compute_class
    found = []
    if params.id in (compute_class, nv.NV20_SUBDEVICE_0) and request.caller.sees(request.kernel.workload):
        found += _simulated(request)
    if params.id == nv.NV20_SUBDEVICE_0:
        users = {it.owner for it in request.kernel.live_resources() if it.gpu == request.gpu}
        found += filter(None, map(request.caller.pid_of, users))
    params.pidTblCount = fill(params.pidTbl, found)


@control("NV2080_CTRL_CMD_GPU_GET_PID_INFO")
def pid_details(request, params):
    simulated = _simulated(request)
    for entry in params.pidInfoList[: params.pidInfoListCount]:
        entry.result = nv.NV_OK
        entry.data.vidMemUsage.memPrivate = _BYTES_PER_PROCESS * (entry.pid in simulated)
        place, instance_id = entry.smcSubscription, simulated.get(entry.pid)
        place.gpuInstanceId = place.computeInstanceId = nv.NV2080_CTRL_GPU_PARTITION_ID_INVALID
        if instance_id is not None:
            place.gpuInstanceId, place.computeInstanceId = instance_id, 0


def _simulated(request: Request) -> dict[int, int | None]:
    """Return the GPU instance of each simulated process in view, by PID."""
    simulated, own = request.simulated, request.instance
    places = [None] * simulated.processes + [
        it.id for it in simulated.mig_instances for _ in range(it.processes)
    ]
    first = _FIRST_SIMULATED_PID + 1000 * simulated.hardware.index
    return {pid: place for pid, place in enumerate(places, first) if not own or own.id == place}


def _require_view(request: Request) -> None:
    """Even an administrator needs the monitor capability to see the whole of a partitioned GPU."""
    may = (
        not request.simulated.mig_instances
        or request.instance
        or request.holds(nv.AMPERE_SMC_MONITOR_SESSION)
    )
    require(may, nv.NV_ERR_INSUFFICIENT_PERMISSIONS)
