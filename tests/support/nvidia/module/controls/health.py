"""The controls for a GPU's error counts, and for hearing of its Xids."""

from adapters.fake_gpu.faults import Call

from ..headers import nv
from ..request import control, require

# The headers do not name the units.
_DEVICE_MEMORY = 2


@control("NV2080_CTRL_CMD_GPU_QUERY_ECC_STATUS", fault=Call.ECC_ERRORS)
def ecc_errors(request, params):
    """NVML reads no count from this before Turing, which is the oldest GPU of the open module."""
    require(request.model.ecc, nv.NV_ERR_NOT_SUPPORTED)
    memory = params.units[_DEVICE_MEMORY]
    memory.supported = memory.enabled = memory.scrubComplete = True
    memory.dbe.count = memory.dbeNonResettable.count = request.simulated.wear.uncorrected_errors


@control("NV2080_CTRL_CMD_ECC_GET_VOLATILE_COUNTS", fault=Call.ECC_ERRORS)
def ecc_errors_since_ampere(request, params):
    require(request.model.ecc, nv.NV_ERR_NOT_SUPPORTED)
    params.dramUncTot = request.simulated.wear.uncorrected_errors


@control("NV2080_CTRL_CMD_FB_GET_REMAPPED_ROWS", fault=Call.REMAPPED_ROWS)
def remapped_rows(request, params):
    require(request.model.ecc and request.model.compute_capability >= (8, 0), nv.NV_ERR_NOT_SUPPORTED)
    params.flags = nv.NV2080_CTRL_FB_GET_REMAPPED_ROWS_FLAGS_FAILURE.holding(request.simulated.worn_out)


@control("NV2080_CTRL_CMD_EVENT_SET_NOTIFICATION", fault=Call.EVENTS)
def set_notification(request, params):
    enabled = request.resource.enabled_notifiers
    if params.action == nv.NV2080_CTRL_EVENT_SET_NOTIFICATION_ACTION_DISABLE:
        enabled.discard(params.event)
    else:
        require(params.event not in enabled, nv.NV_ERR_INVALID_STATE)
        enabled.add(params.event)
