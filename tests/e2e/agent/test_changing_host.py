"""`gpudra run` on NVML and a real node, while a made-up driver root is installed, completed and replaced."""

import json
import os
import stat
from dataclasses import replace

import pytest

from adapters.k8s.api import NODE, POD
from adapters.k8s.codecs.node_annotations import read_report
from adapters.nvml.host.kernel import nvidia_gpus_present
from core.errors import Code
from core.model.node_status import Readiness
from gpudra.scenarios import manifests
from gpudra.scenarios.world import running_pod
from tests.support.cluster import wait_for
from tests.support.cluster.doctor import await_failures
from tests.support.nvml.standin import Host
from tests.support.nvml.standin.roots import add_device_node, put
from tests.support.real_agent import published
from tests.support.real_namespace import GPUDRA, RealHost

pytestmark = pytest.mark.cluster

# Reserved for local use, so no driver has it. Unlike /dev/null's, a container is not allowed it by default.
UNUSED_MAJOR = 60
# It fails a container's start on any subcommand that it lacks, as old releases of the toolkit do.
OLD_HOOK = """#!/bin/sh
case $1 in
--help) printf 'COMMANDS:\\n   update-ldcache  x\\n   create-symlinks  x\\n   chmod  x\\n' ;;
update-ldcache | create-symlinks | chmod) echo $1 >>{calls} ;;
*) echo "No help topic for '$1'" >&2; exit 3 ;;
esac
"""


# Tests ask for it before `real`, so that it outlasts the agent.
@pytest.fixture
def host(tmp_path):
    with Host(tmp_path, "t4:4") as host:
        yield host


def await_not_ready(real, code):
    def agrees():
        report = read_report(real.api.get(NODE, real.node.name))
        assert (report.readiness, report.problems[0].code) == (Readiness.NOT_READY, code)

    real.eventually(agrees)


def start_pod(real, name):
    real.apply(manifests.pod_with_own_claim(name, manifests.claim_spec()))


@pytest.mark.skipif(
    nvidia_gpus_present(), reason="the agent would make the nodes, as this kernel has the driver"
)
def test_an_agent_that_starts_before_the_driver_its_gpus_and_their_nodes_waits_for_each(host, real):
    gpus = host.machine.state().gpus
    host.machine.unload_driver()
    # With no GPU on its PCI bus, the agent would take the node for one without GPUs, and idle.
    on_the_bus = "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys && exec "$@"', host.sys
    real.hosts.append(agents := RealHost(real.node, host.flags))
    agents.agent = real.node.spawn("agent", [*on_the_bus, GPUDRA, "run", *host.flags])
    await_not_ready(real, Code.DRIVER_UNAVAILABLE)

    host.change(lambda state: replace(state, gpus=(), driver_loaded=True))
    await_not_ready(real, Code.NO_GPUS)
    assert published(real) == []

    host.change(lambda state: replace(state, gpus=gpus))
    for node in (nodes := [node for node in host.dev.glob("nvidia*") if node.name != "nvidiactl"]):
        node.unlink()
    await_not_ready(real, Code.DRIVER_FILES_MISSING)
    wait_for(lambda: published(real) == [], "no device to be on offer")
    await_failures(real.node, "DriverFilesMissing")
    start_pod(real, "early")
    pod = real.api.get(POD, "early", real.namespace)
    wait_for(lambda: "cannot allocate" in real.why_waiting(pod), "the scheduler to find no device")

    for node in nodes:
        add_device_node(node)
    real.eventually(lambda: running_pod(real, "early"))
    seen = real.exec("early", "sh", "-c", "cd /dev; ls nvidia*").split()
    assert sorted(seen) == ["nvidia-uvm", "nvidia-uvm-tools", "nvidia0", "nvidiactl"]
    assert agents.agent.alive


def test_pods_start_under_an_old_hook_and_after_the_driver_and_the_hook_are_replaced(host, real, tmp_path):
    def versions_in(pod):
        real.eventually(lambda: running_pod(real, pod))
        mounts = real.exec(pod, "cat", "/proc/self/mountinfo").splitlines()
        return {mount.split()[3].partition("libcuda.so.")[2] for mount in mounts} - {""}

    hook, calls = host.root / "usr/bin/nvidia-cdi-hook", tmp_path / "calls"
    put(hook, OLD_HOOK.format(calls=calls).encode(), executable=True)
    real.start_agent(*host.flags)
    start_pod(real, "before")
    assert versions_in("before") == {host.machine.state().driver_version}
    assert set(calls.read_text().split()) == {"create-symlinks", "update-ldcache"}

    hook.unlink()
    host.install("590.44.01")
    host.machine.load_driver("590.44.01")
    wait_for(
        lambda: [str(device.attributes["driverVersion"]) for device in published(real)] == ["590.44.1"] * 4,
        "the new version to be published",
    )
    start_pod(real, "after")
    assert versions_in("after") == {"590.44.01"}


def test_every_device_node_is_declared_to_the_runtime_and_allowed_by_the_cgroup(host, real):
    """A reload of systemd applies the declared rules again, and drops any other. This node has no systemd."""

    def opening(path):
        return real.exec("app", "sh", "-c", f"(: <{path}) 2>&1 || true").strip().rpartition(": ")[2]

    for minor, node in enumerate(sorted(host.dev.glob("nvidia*"))):
        node.unlink()
        os.mknod(node, stat.S_IFCHR, os.makedev(UNUSED_MAJOR, minor))
    real.start_agent(*host.flags)
    start_pod(real, "app")
    (status,) = real.eventually(lambda: running_pod(real, "app"))["status"]["containerStatuses"]
    container = status["containerID"].partition("://")[2]

    info = real.node.run(["ctr", "--namespace=k8s.io", "containers", "info", container]).stdout
    linux = json.loads(info)["Spec"]["linux"]
    declared = {device["path"]: (device["major"], device.get("minor", 0)) for device in linux["devices"]}
    rules = [rule for rule in linux["resources"]["devices"] if rule["allow"]]
    assert sorted(declared) == sorted(real.exec("app", "sh", "-c", "ls /dev/nvidia*").split())
    assert set(declared.values()) == {(rule["major"], rule["minor"]) for rule in rules}

    # The cgroup lets the call through to the kernel, which has no such driver. Another GPU's it stops.
    assert {opening(path) for path in declared} == {"No such device or address"}
    real.exec("app", "mknod", "/dev/other-card", "c", str(UNUSED_MAJOR), "99")
    assert opening("/dev/other-card") == "Operation not permitted"
