"""A real node whose agent, on NVML, has one GPU that can be hung and a GPU on offer through each API."""

import json
import shlex
import time
from contextlib import contextmanager
from pathlib import Path

from adapters.fake_gpu.mps import MpsFault
from adapters.fake_gpu.mps_program import SimulatedMps
from adapters.grpc.server import channel_to
from adapters.k8s.api import SLICE
from core.model.config import GPU_RESOURCE
from gpudra import backends
from gpudra.scenarios import manifests
from gpudra.scenarios.steps.config import write_config
from gpudra.settings import PLUGINS_DIRECTORY, POD_RESOURCES_SOCKET
from tests.support.cluster import wait_for
from tests.support.cluster.waiting import Hopeless
from tests.support.mps.back_ends import is_running
from tests.support.real_namespace import RealWorld

from .standin import Host
from .standin.roots import put

_DRA, _DEVICE_PLUGIN = "1", "2"
_FATAL_XID = 48


class Hang:
    """Something that hangs on GPU 0."""

    gpu = "h100"
    rule = {"api": "dra"}  # noqa: RUF012

    def __init__(self, node):
        self._node, self._host = node, node.host

    def begin(self):
        """Return once the agent is waiting for it."""
        raise NotImplementedError

    def in_progress(self):
        """The agent can give up on an NVML call only by ending the process that made it."""
        return is_running(self._caller)

    def end(self):
        self._host.machine.mend("0")

    def _hang(self, call):
        self._host.machine.fail("0", call, "hang")
        self._host.driver.calls.clear()

    def _await_call(self, name=None):
        def calls():
            return [it for it in self._host.driver.calls if it.gpu == 0 and name in (None, it.name)]

        self._caller = wait_for(calls, "the call to hang", interval=0.02)[0].pid


class MpsStart(Hang):
    """The config comes to share the GPU under MPS, through the device-plugin API."""

    rule = {"api": "none"}  # noqa: RUF012

    def begin(self):
        self._node.simulated_mps.set_fault(MpsFault.HANGS)
        shares = {"name": GPU_RESOURCE, "rename": "mps", "replicas": 2, "devices": [0]}
        self._node.configure({"api": "device-plugin"}, sharing={"mps": {"resources": [shares]}})
        control_dir = backends.control_dir(self._node.world.node.path(PLUGINS_DIRECTORY))
        (self._slot,) = wait_for(
            lambda: [it for it in control_dir.all_files() if it.is_supervised()], "a daemon", interval=0.02
        )
        self._request = self._slot.request()

    def in_progress(self):
        """The supervisor has not answered the agent's first request, which still stands."""
        return self._slot.request() == self._request and not self._slot.status()

    def end(self):
        self._node.simulated_mps.set_fault(MpsFault.NONE)


class MigStep(Hang):
    """A pod's claim for a partition switches the GPU into MIG mode."""

    rule = {"api": "dra", "mig": "dynamic"}  # noqa: RUF012

    def begin(self):
        self._hang("set-mig-mode")
        self._node.world.apply(manifests.pod_with_own_claim("part", manifests.partitions_spec(["1g.10gb"])))
        self._await_call("SetMigMode")


class CallAfterXid(Hang):
    """The GPU reports an Xid of one partition, and hangs when the agent asks it about that."""

    gpu = "h100@mig=3g.40gb"

    def begin(self):
        self._hang("all")
        self._host.machine.xid("0", _FATAL_XID, self._host.machine.gpu("0").mig_instances[0].id)
        self._await_call()


class RoutineCall(Hang):
    """The GPU hangs when the agent next looks at it."""

    def begin(self):
        self._hang("all")
        self._await_call()


class ThreeGpuNode:
    def __init__(self, world, host, directory):
        self.world, self.host = world, host
        self.simulated_mps = SimulatedMps(host.machine, directory / "machine")
        self._configs = directory / "configs"
        self._configs.mkdir()

    def configure(self, first_rule, **more):
        rules = first_rule, {"api": "dra"}, {"api": "device-plugin"}
        gpus = [{"match": {"index": index}, **rule} for index, rule in enumerate(rules)]
        write_config(self._configs, None, json.dumps({"version": "v1", "gpus": gpus, **more}))

    def start_agent(self):
        programs = self.host.root / self.host.layout.programs
        control = f'#!/bin/sh\nexec {shlex.join(self.simulated_mps.command(Path()))} "$@"\n'
        put(programs / "nvidia-cuda-mps-control", control.encode(), executable=True)
        put(programs / "nvidia-cuda-mps-server", b"#!/bin/sh\n", executable=True)
        # MPS starts only where the kernel module shows in /sys.
        with_module = "sh", "-c", 'mount --bind "$0"/module /sys/module && exec "$@"', str(self.host.sys)
        flags = *self.host.flags, f"--config={self._configs}"
        self.world.start_agent(*flags, wrapper=(*self.host.wrapper, *with_module))

    def in_slice(self):
        devices = [it for body in self.world.api.find(SLICE) for it in body["spec"].get("devices") or ()]
        return any(it["name"] == f"gpu-{_DRA}" and not it.get("taints") for it in devices)

    def allocatable(self):
        """The kubelet lists its healthy devices by ID here, seconds before the Node shows their count."""
        with channel_to(self.world.node.path(POD_RESOURCES_SOCKET)) as channel:
            answer = channel.unary_unary("/v1.PodResourcesLister/GetAllocatableResources")(b"", timeout=10)
        return self.host.machine.gpu(_DEVICE_PLUGIN).hardware.uuid.encode() in answer


@contextmanager
def hung_gpu(cluster, directory, kind):
    """Give the node, with both sound GPUs on offer, and a hang of this kind that is in progress."""
    with Host(directory, f"{kind.gpu},t4:2") as host, RealWorld(cluster) as world:
        node = ThreeGpuNode(world, host, directory)
        node.configure(kind.rule)
        node.start_agent()
        wait_for(lambda: node.in_slice() and node.allocatable(), "both GPUs to be on offer", interval=0.05)
        hang = kind(node)
        try:
            hang.begin()
            wait_for(
                lambda: node.in_slice() and node.allocatable(), "both to be still on offer", interval=0.05
            )
            yield node, hang
        finally:
            hang.end()


def withdraw_both(node, hang):
    """Give each sound GPU a fatal Xid, and return the seconds until it has left its API.

    Raises Hopeless if the hang ends first.
    """
    offered, seconds = {"ResourceSlice": node.in_slice, "kubelet": node.allocatable}, {}

    def withdrawn():
        gone = [api for api, is_offered in offered.items() if api not in seconds and not is_offered()]
        if not hang.in_progress():
            raise Hopeless(
                f"The hang ended before a withdrawal from {sorted(offered.keys() - seconds.keys())}"
            )
        seconds.update(dict.fromkeys(gone, time.monotonic() - start))
        return len(seconds) == len(offered)

    start = time.monotonic()
    for gpu in _DRA, _DEVICE_PLUGIN:
        node.host.machine.xid(gpu, _FATAL_XID)
    wait_for(withdrawn, "both GPUs to be withdrawn", interval=0.02)
    return seconds
