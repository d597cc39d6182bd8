"""A node whose first GPU is partitioned on demand, and ways to stop its agent in mid-step."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from core.node.dra.recovery import ORPHAN_CHECK_SECONDS
from tests.support.simulated_node import Rig, mps_sharing

DYNAMIC = "{version: v1, gpus: [{match: {product: '*H100*'}, mig: dynamic}]}"
SMALL, OTHER_SMALL, HALF = "gpu-0-mig-1g10gb-19-0", "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-3g40gb-9-0"
MPS = [mps_sharing(kind, defaultActiveThreadPercentage=40) for kind in ("GpuConfig", "MigDeviceConfig")]
PATIENCE_SECONDS = 20


def mig_rig(gpus="h100,t4", **arguments):
    return Rig(gpus, **arguments).configure(DYNAMIC).start()


def instances(rig, gpu=0):
    return list(rig.machine.state().gpus[gpu].mig_instances)


def traces(rig):
    gpus = [(it.settings, it.mig_enabled, it.mig_instances) for it in rig.machine.state().gpus]
    return gpus, dict(rig.mps.daemons()), rig.specs(), rig.checkpoints()


def sweep(rig, times=1):
    """The first sweep of an agent only takes note of the claims."""
    rig.services.orphan_collector.sweep()
    for _ in range(times):
        rig.clock.advance(ORPHAN_CHECK_SECONDS)
        rig.services.orphan_collector.sweep()
        for uuid in rig.services.discovery.uuids():
            rig.services.orphan_collector.free_orphaned(uuid)


@contextmanager
def stalled(rig, call, work, *arguments):
    """`work` stands still before its first such call until the block ends. Gives a pool and its future."""
    stuck, freed = threading.Event(), threading.Event()

    def stall(name, _):
        if name == call and not stuck.is_set():
            stuck.set()
            freed.wait()

    rig.before = stall
    with ThreadPoolExecutor(8) as pool:
        try:
            future = pool.submit(work, *arguments)
            assert stuck.wait(PATIENCE_SECONDS)
            yield pool, future
        finally:
            freed.set()
