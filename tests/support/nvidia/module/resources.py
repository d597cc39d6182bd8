"""The resource manager's three calls: allocate an object, send it a control, and free it."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from adapters.fake_gpu.faults import Denied, NvmlStatus
from core.errors import GpuLost, NotSupported

from . import controls  # noqa: F401 (Importing it fills CONTROLS.)
from .classes import classes
from .files import OpenFile
from .headers import nv
from .kernel import Kernel, Resource
from .process import Process
from .request import CONTROLS, Control, Refused, Request, require

_STATUS_OF_DENIAL = {
    NvmlStatus.IN_USE: "NV_ERR_STATE_IN_USE",
    NvmlStatus.INVALID_ARGUMENT: "NV_ERR_INVALID_ARGUMENT",
    NvmlStatus.INSUFFICIENT_RESOURCES: "NV_ERR_INSUFFICIENT_RESOURCES",
    NvmlStatus.NOT_FOUND: "NV_ERR_INVALID_ARGUMENT",
}


def allocate(kernel: Kernel, file: OpenFile, caller: Process, call: Any) -> None:
    call.status = _status_of(lambda: _allocate(kernel, file, caller, call))
    if kernel.trace:
        kernel.trace(f"allocate class {call.hClass:#x}: {nv.name_of(call.status, 'NV_(OK|ERR)')}")


def control(kernel: Kernel, file: OpenFile, caller: Process, call: Any) -> None:
    call.status = _status_of(lambda: _control(kernel, caller, call))
    if kernel.trace:
        known = known_controls().get(call.cmd)
        name = known.answer.__name__ if known else nv.name_of(call.cmd, r"NV\w{4}_CTRL_CMD_")
        status = nv.name_of(call.status, "NV_(OK|ERR)")
        kernel.trace(f"control {call.cmd:#x} {name} of {call.paramsSize} bytes: {status}")


def free(kernel: Kernel, file: OpenFile, caller: Process, call: Any) -> None:
    def free_it() -> None:
        doomed = _find(kernel, call.hRoot, call.hObjectOld)
        kernel.free(lambda resource: resource is doomed)

    call.status = _status_of(free_it)


def _allocate(kernel: Kernel, file: OpenFile, caller: Process, call: Any) -> None:
    call.hObjectNew = call.hObjectNew or next(kernel.new_handles)
    if call.hClass in (nv.NV01_ROOT, nv.NV01_ROOT_CLIENT):
        new = Resource(call.hClass, call.hObjectNew, None, file, caller)
    else:
        parent = _find(kernel, call.hRoot, call.hObjectParent)
        require((call.hRoot, call.hObjectNew) not in kernel.resources, nv.NV_ERR_INSERT_DUPLICATE_NAME)
        require(call.hClass in classes(), nv.NV_ERR_NOT_SUPPORTED)
        construct, layout = classes()[call.hClass]
        new = Resource(call.hClass, call.hObjectNew, parent, parent.file, caller, parent.gpu)
        params = caller.copy_in(call.pAllocParms, layout) if call.pAllocParms else layout()
        construct(Request(kernel, caller, new), params)
    kernel.resources[new.client.handle, new.handle] = new


def _control(kernel: Kernel, caller: Process, call: Any) -> None:
    request = Request(kernel, caller, _find(kernel, call.hClient, call.hObject))
    require(not (request.gpu and request.simulated.lost), nv.NV_ERR_GPU_IS_LOST)
    require(call.cmd in known_controls(), nv.NV_ERR_NOT_SUPPORTED)
    known = known_controls()[call.cmd]
    layout = known.structure
    assert call.paramsSize == ctypes.sizeof(layout), f"{known.command} came with {call.paramsSize} bytes"
    require(not known.privileged or caller.is_administrator, nv.NV_ERR_INSUFFICIENT_PERMISSIONS)
    if request.gpu:
        request.meet_fault(known.fault)
    params = caller.copy_in(call.params, layout)
    known.answer(request, params)
    caller.copy_out(call.params, params)


@cache
def known_controls() -> dict[int, Control]:
    return {known.number: known for known in CONTROLS}


def _find(kernel: Kernel, client: int, handle: int) -> Resource:
    require((client, client) in kernel.resources, nv.NV_ERR_INVALID_CLIENT)
    require(resource := kernel.resources.get((client, handle)), nv.NV_ERR_OBJECT_NOT_FOUND)
    return resource


def _status_of(call: Callable[[], None]) -> int:
    """Run a call, and turn what it or the simulated machine refuses into the module's status."""
    try:
        call()
    except Refused as refusal:
        return refusal.status
    except Denied as denial:
        return getattr(nv, _STATUS_OF_DENIAL[denial.status])
    except NotSupported:
        return nv.NV_ERR_NOT_SUPPORTED
    except GpuLost:
        return nv.NV_ERR_GPU_IS_LOST
    return nv.NV_OK
