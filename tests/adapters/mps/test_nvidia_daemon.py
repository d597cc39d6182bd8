"""From a node's config to NVIDIA's own control daemon, that of driver 550."""

import json
from pathlib import Path

import pytest

from adapters.k8s.api import NODE
from adapters.mps.daemons import OwnPod
from adapters.nvml.mps_program import DriverMps
from core.model.mps import MpsDaemon, MpsFailed
from tests.support.mps.back_ends import DRIVER_550, GIB, NvidiaRig, is_running, until
from tests.support.simulated_node import NODE_NAME, Rig

pytestmark = pytest.mark.nvidia

CONFIG = "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}}"
DAEMON = "shared-gpu-0"


@pytest.fixture
def real(tmp_path, cleanup):
    return NvidiaRig(tmp_path, cleanup)


@pytest.fixture
def node(real):
    real.supervise()
    node = Rig("t4").configure(CONFIG)
    node.machine.load_driver(DRIVER_550)
    node.mps = real.open()
    return node.start()


def limits(real):
    commands = "get_default_active_thread_percentage", "get_default_device_pinned_mem_limit 0"
    return [real.ask(DAEMON, command) for command in commands]


def health(node):
    return [unit.healthy for unit in node.units["nvidia.com/gpu"]]


def label(node, value):
    labels = {"nvidia.com/gpu.deploy.device-plugin": value}
    node.api.patch(NODE, NODE_NAME, "", {"metadata": {"labels": labels}})
    node.services.node.refresh()
    for _ in range(5):
        node.reconcile()


def test_sharing_mps_starts_the_daemon_and_its_limits_read_back(real, node):
    assert (health(node), node.warnings()) == ([True] * 3, ["DriverTooOld"])
    assert limits(real) == ["33.0", "5G"]
    pid = real.pid(DAEMON)
    assert f"CUDA_VISIBLE_DEVICES={node.uuid(0)}\0" in Path(f"/proc/{pid}/environ").read_text()
    assert not Path(f"/proc/{pid}/root/dev").samefile("/dev")

    node.mps = real.open()
    assert (health(node.start()), real.pid(DAEMON)) == ([True] * 3, pid)


def test_an_idle_daemon_ends_for_the_gpu_operators_pause_and_returns(real, node):
    pid = real.pid(DAEMON)
    label(node, "paused-for-driver-upgrade")
    assert not is_running(pid)
    assert (real.control_dir.all_files(), node.services.driver_pause.is_closing) == ([], False)
    label(node, "true")
    assert (health(node), limits(real)) == ([True] * 3, ["33.0", "5G"])


def test_the_request_of_an_earlier_release_that_could_never_start_is_replaced(real):
    limit = [real.uuid(0), GIB]
    daemon = {
        "name": "claim",
        "uuids": [real.uuid(0)],
        "thread_percentage": 50,
        "memory_limits": [limit],
        "multi_user": True,
    }
    site = {"driver_root": real.site.driver_root, "host_root": real.site.host_root}
    order = {"daemon": daemon, "site": site, "boot_id": "first", "epoch": DRIVER_550, "version": 1}
    (slot := real.control_dir.files_of("claim")).directory.mkdir(parents=True)
    (slot.directory / "request.json").write_text(json.dumps({"order": order, "token": "5f3a"}))
    real.supervise()
    port = real.open()
    until(lambda: "Cannot find MPS control daemon" in port.daemons()["claim"].cause, "its failure")
    port.start(real.daemon(thread_percentage=50, memory_limits=(tuple(limit),), multi_user=True))
    assert port.daemons() == {"claim": None}


def test_a_limit_that_the_daemon_drops_in_silence_fails_the_start(real):
    real.supervise()
    uuids = tuple(f"MIG-{number}" for number in range(33))  # It keeps limits for 32 devices.
    with pytest.raises(MpsFailed, match="1024 MiB on MIG-32, but reads back ''"):
        real.open().start(MpsDaemon("claim", uuids, memory_limits=((uuids[-1], GIB),)))


def test_no_daemon_is_started_against_a_module_that_is_being_unloaded(real):
    real.supervise()
    (port := real.open()).start(real.daemon())
    pid = real.pid("claim")
    (real.module / "initstate").write_text("going\n")
    until(
        lambda: not is_running(pid) and not real.control_dir.files_of("claim").is_supervised(),
        "its keeper to end",
    )
    with pytest.raises(MpsFailed, match="kernel module is not loaded"):
        port.start(real.daemon())


def test_a_gpu_that_dra_shares_by_mps_is_offered_only_while_a_daemon_could_start(real, tmp_path):
    node = Rig("t4:2").configure("{version: v1, gpus: [{match: {index: 0}, shareBy: memory}]}")
    node.mps = real.open(OwnPod(patience_seconds=0))

    def offered_and_why():
        node.clock.advance(5)
        node.reconcile()
        return list(node.offered()), [
            it.cause for it in node.services.advertisement_reconciler.allocatable.problems
        ]

    node.start()
    assert offered_and_why() == (["gpu-1"], ["No MPS supervisor is running on this node"])
    real.supervise()
    until(lambda: offered_and_why() == (["gpu-0", "gpu-1"], []), "the supervisor to be heard")

    real.program = DriverMps(tmp_path, tmp_path)
    node.mps = real.open()
    node.start()
    assert offered_and_why() == (["gpu-1"], [f"There is no nvidia-cuda-mps-control under {tmp_path}"])
