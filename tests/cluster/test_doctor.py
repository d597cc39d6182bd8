"""`gpudra status` and `gpudra doctor` against a real API server, kubelet and agent."""

import json
import subprocess

import pytest

from adapters.k8s.api import DEVICE_CLASS
from gpudra.scenarios import manifests
from tests.harness import wait_for
from tests.real_world import GPUDRA

pytestmark = pytest.mark.cluster


def gpudra(real, *args):
    argv = [GPUDRA, *args, "--kubeconfig", real.node.kubeconfig]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60)


def await_failure(real, code):
    def failures():
        result = gpudra(real, "doctor", "-o", "json")
        findings = [finding for check in json.loads(result.stdout)["checks"] for finding in check["findings"]]
        assert (result.returncode, code) in [
            (1, each["code"]) for each in findings if each["outcome"] == "fail"
        ]

    real.eventually(failures)


def test_a_healthy_node_passes_and_each_fault_is_named(real):
    host = real.start_agent("--fake-gpus", "t4:2")
    real.apply(manifests.pod_with_own_claim("app", manifests.claim_spec()))
    wait_for(
        lambda: f"1/1  ok  {real.namespace}/app" in gpudra(real, "status", host.name).stdout, "the holder"
    )
    healthy = gpudra(real, "doctor")
    assert (healthy.returncode, healthy.stdout.splitlines()[-1]) == (0, "16 passed, 1 warned."), (
        healthy.stdout
    )
    assert "KubeletSkipsClaims" in healthy.stdout  # The test node's own release has that bug.
    assert "On: admin access, prioritized lists. Off: consumable capacity" in healthy.stdout

    real.api.delete(DEVICE_CLASS, "gpu.nvidia.com")
    await_failure(real, "DeviceClassNotFound")

    host.machine.unload_driver()
    await_failure(real, "DriverUnavailable")

    host.agent.terminate()
    await_failure(real, "NotInstalled")
    host.machine.load_driver()
