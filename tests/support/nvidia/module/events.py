"""Posts each new Xid to the files that wait for it, as gpuNotifySubDeviceEvent does."""

from adapters.fake_gpu.state import MachineState
from core.model.gpu import Xid

from .headers import nv
from .kernel import Kernel

# An Xid's place is one number, made of a GPU instance and a compute instance. These stand for none of either.
_NO_GPU_INSTANCE, _NO_COMPUTE_INSTANCE = 15, 8


def post_xids(kernel: Kernel, before: MachineState, after: MachineState) -> None:
    if new := after.xid_count - before.xid_count:
        for xid in after.xids[-new:]:
            _post(kernel, xid, after.driver_loads)


def _post(kernel: Kernel, xid: Xid, driver_load: int) -> None:
    instance = _NO_GPU_INSTANCE if xid.instance_id is None else xid.instance_id
    place, error = instance * _NO_GPU_INSTANCE + _NO_COMPUTE_INSTANCE, nv.NV2080_NOTIFIERS_RC_ERROR
    for event in kernel.live_resources():
        wanted = (event.gpu, event.notifier, event.file.driver_load) == (xid.uuid, error, driver_load)
        if wanted and error in event.parent.enabled_notifiers:
            event.wakes.post(nv.NvUnixEvent(event.handle, error, xid.number, place))
