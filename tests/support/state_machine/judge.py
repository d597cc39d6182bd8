"""Checks the invariants on the GPUs, the daemons and what containers get, never on the checkpoints."""

import json
import re
from dataclasses import dataclass, field
from itertools import combinations

from adapters.fake_gpu.container_edits import visible_gpus
from adapters.fake_gpu.state import VolatileSettings
from core.model.container_edits import Mount
from core.model.gpu import ComputeMode, TimeSlice
from tests.support.state_machine.terms import MEMORY_LIMIT_MIB, OLD, REPLICAS, SHARE_MIB, THREAD_LIMIT

_DEVICE = re.compile(r"gpu-(\d)(?:-mig-.*-(\d+)-(\d+))?(?:-replica-\d+)?")


@dataclass(frozen=True)
class View:
    """What a container gets with one device."""

    uuid: str
    daemon: str | None
    env: dict


@dataclass
class Use:
    """One device that a claim or a pod was promised."""

    gpu: int
    partition: tuple[int, int] | None
    """Its profile's id and its first slice."""
    shared: bool
    ask: str | None = None
    admin: bool = False
    divisions: set = field(default_factory=set)
    """How the config divided the GPU at each try, any of which may have set the terms."""
    tuned: bool = False
    """Nothing failed, so a warning cannot have stood in for its settings."""
    limits: tuple | None = None
    """The share of threads and the memory that it was first seen to be held to."""
    is_disturbed: bool = False
    disturbances: int = 0
    doomed_by: object = None
    """The Xid that the agent heard before its prepare had begun on the GPU."""

    def __repr__(self):
        return f"GPU {self.gpu} {self.partition or ''} shared={self.shared} limits={self.limits}"

    @classmethod
    def of(cls, device, **fields):
        gpu, profile, start = _DEVICE.fullmatch(device).groups()
        return cls(int(gpu), profile and (int(profile), int(start)), **fields)


def view_of(mounts, env):
    (uuid,) = visible_gpus(mounts)
    pipes = [mount.host_path.split("/")[-2] for mount in mounts if mount.path == "/tmp/nvidia-mps"]
    return View(uuid, bytes.fromhex(pipes[0]).decode() if pipes else None, env)


def view_through_cdi(rig, uid, cdi_id):
    content = rig.cdi.read(f"gpudra.dev-claim_{uid}.json")
    assert content, "a prepared claim has no spec"
    spec = json.loads(content)
    (edits,) = (it["containerEdits"] for it in spec["devices"] if f"{spec['kind']}={it['name']}" == cdi_id)
    mounts = [Mount(mount["containerPath"], mount["hostPath"]) for mount in edits["mounts"]]
    return view_of(mounts, dict(entry.split("=", 1) for entry in edits.get("env", ())))


def instance_of(state, use):
    instances = state.gpus[use.gpu].mig_instances
    return next(
        (it for it in instances if (it.placement.profile.id, it.placement.start) == use.partition), None
    )


def require_apart(state, holders):
    """`holders` are (owner, use, view)."""
    for (owner, use, view), (other_owner, other, other_view) in combinations(holders, 2):
        if use.gpu == other.gpu and not (use.admin or other.admin or owner is other_owner):
            if use.partition and other.partition and use.partition != other.partition:
                assert not instance_of(state, use).placement.overlaps(instance_of(state, other).placement)
            else:
                assert use.shared, f"{view.uuid} is held twice"
                assert other.shared, f"{view.uuid} is held twice"
                assert (view.uuid, view.daemon) == (other_view.uuid, other_view.daemon)


def require_promise(state, daemons, use, view):
    """Returns the mode in which the device was found to be."""
    gpu, instance = state.gpus[use.gpu], instance_of(state, use)
    assert view.uuid == (instance and instance.partition.uuid if use.partition else gpu.hardware.uuid)
    if use.admin:
        assert view.daemon is None
        return "admin access"
    assert gpu.mig_enabled == bool(use.partition)
    assert [name for name, it in daemons.items() if view.uuid in it.uuids] == [view.daemon] * bool(
        view.daemon
    )
    if view.daemon:
        is_closed = use.partition or gpu.settings.compute_mode is ComputeMode.EXCLUSIVE_PROCESS
        memory = instance.placement.profile.memory_bytes >> 20 if instance else gpu.hardware.model.memory_mib
        return _require_limits(use, view, daemons[view.daemon].limits, memory, is_closed)
    assert not use.limits, f"a limit that was promised is not in force: {use}"
    assert use.ask != "MPS"
    assert not use.shared or use.gpu == OLD or use.divisions - {"mps", "memory"}
    if use.ask and use.tuned and not use.partition:
        assert gpu.settings == VolatileSettings(TimeSlice("Default" if use.gpu == OLD else use.ask))
        return "time-sliced"
    return "replica" if use.shared else "exclusive"


def _require_limits(use, view, of_daemon, memory_mib, is_closed):
    threads = int(view.env.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", of_daemon.thread_percentage))
    own_memory = view.env.get("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
    limits = threads, int(own_memory[2:-1]) if own_memory else of_daemon.memory_mib.get(view.uuid)
    assert is_closed, "a process could step round the daemon"
    assert use.limits in (None, limits), f"a limit that was promised is not in force: {use}"
    use.limits = limits
    if use.ask == "MPS":
        assert limits == (THREAD_LIMIT, MEMORY_LIMIT_MIB)
        return "MPS by claim"
    assert use.shared
    # A share that was allocated its memory before the GPU came to be shared evenly keeps to both limits.
    evenly = [(100 // REPLICAS, memory) for memory in (memory_mib // REPLICAS, SHARE_MIB)]
    due = {"mps": evenly, "memory": [(100, SHARE_MIB)]}
    assert any(limits in due.get(division, ()) for division in use.divisions), limits
    return "share by memory" if limits == (100, SHARE_MIB) else "MPS by config"


def traces(rig):
    gpus = [(it.settings, it.mig_enabled, set(it.mig_instances)) for it in rig.machine.state().gpus]
    files = [name for name in rig.checkpoint_directory().names() if not name.endswith(".damaged")]
    return [*gpus, dict(rig.mps.daemons()), rig.cdi.names(), files]
