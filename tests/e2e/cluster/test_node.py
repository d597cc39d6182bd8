"""The harness does what the other cluster tests count on."""

import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.cluster import BUSYBOX_IMAGE, Node, wait_for
from tests.support.cluster.clusters import MAIN_GATES
from tests.support.cluster.fixtures import require_node
from tests.support.cluster.janitor import KEEP_VARIABLE

pytestmark = pytest.mark.cluster

BOOT_ID = "/proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def node() -> Iterator[Node]:
    require_node()
    with Node() as node:
        yield node
        bystander = node.spawn("bystander", ["sleep", "3600"])
    assert not Path(f"/proc/{bystander.pid}").exists()
    assert not node.cgroup.exists(), "a cgroup can be removed only once all its processes are gone"
    assert node.directory.name not in Path("/proc/self/mounts").read_text()
    assert not node.directory.exists() or os.environ.get(KEEP_VARIABLE)


def start_pod(node: Node, name: str, image: str = BUSYBOX_IMAGE) -> str:
    node.kubectl("run", name, "--image", image)
    return wait_for(lambda: running_container(node, name), f"pod {name} to run")


def running_container(node: Node, pod: str) -> str | None:
    (status,) = node.get("pod", pod)["status"]["containerStatuses"]
    return status["containerID"] if "running" in status["state"] else None


def test_a_pod_outlives_restarts_of_the_kubelet_and_the_api_server(node: Node) -> None:
    container = start_pod(node, "steady")

    node.restart_kubelet()
    node.restart_api_server()

    assert node.kubectl("exec", "steady", "--", "hostname") == "steady\n"
    assert running_container(node, "steady") == container


def test_a_pod_outlives_a_switch_of_gates_which_reaches_every_program(node: Node) -> None:
    container = start_pod(node, "upgraded")
    gate = "RotateKubeletServerCertificate"  # Every release has it on, and lets it be switched off.
    assert node.has_gate_on(gate)

    node.switch_gates({**MAIN_GATES, gate: False})

    assert "devicetaintrules" in node.kubectl("api-resources")
    assert node.has_gate_on("DRAConsumableCapacity")
    kubelet = json.loads(node.kubectl("get", "--raw", f"/api/v1/nodes/{node.name}/proxy/configz"))
    assert kubelet["kubeletconfig"]["featureGates"][gate] is node.has_gate_on(gate) is False
    assert running_container(node, "upgraded") == container
    start_pod(node, "scheduled-since")


def test_a_reboot_keeps_only_the_disk_and_brings_pods_back(node: Node) -> None:
    container = start_pod(node, "returning")
    process = node.spawn("doomed", ["sleep", "3600"])
    node.run(["touch", "/var/run/cdi/lost", "/var/lib/kept"])
    assert node.path("/var/run/cdi/lost").exists()
    boot_id = node.run(["cat", BOOT_ID]).stdout

    node.reboot()

    assert node.run(["cat", BOOT_ID]).stdout == f"{node.boot_id}\n" != boot_id
    assert node.get("node", node.name)["status"]["nodeInfo"]["bootID"] == node.boot_id
    assert not process.alive
    assert not node.path("/var/run/cdi/lost").exists()
    assert node.path("/var/lib/kept").exists()
    wait_for(lambda: running_container(node, "returning") not in (None, container), "the pod to run again")


def test_signals_reach_a_spawned_program_itself(node: Node) -> None:
    script = 'trap "exit 7" TERM; echo "$GREETING $NODE_NAME"; sleep 3600 & wait'
    process = node.spawn("polite", ["sh", "-c", script], env={"GREETING": "hello"})
    wait_for(lambda: process.log() == "hello node-1\n", "the greeting")

    assert Path(f"/proc/{process.pid}/comm").read_text() == "sh\n"
    assert process.terminate() == 7
    assert node.spawn("stubborn", ["sleep", "3600"]).kill() == -signal.SIGKILL


def test_the_glibc_image_has_a_working_dynamic_loader(node: Node) -> None:
    start_pod(node, "loader", node.load_glibc_image())

    def dlopen(*args: str) -> str:
        return node.kubectl("exec", "loader", "--", "dlopen", *args, check=False)

    assert dlopen("libm.so.6", "cos").endswith("-linux-gnu/libm.so.6\n")
    assert "undefined symbol: absent" in dlopen("libm.so.6", "absent")
    assert "cannot open shared object file" in dlopen("libabsent.so.1")
