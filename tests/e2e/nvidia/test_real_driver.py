"""The production path, end to end: a real kubelet, and NVIDIA's real library in the agent and the pods."""

from functools import partial

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from gpudra.scenarios.world import running_pod
from tests.support.cluster import wait_for
from tests.support.nvidia import NvidiaHost

pytestmark = [pytest.mark.cluster, pytest.mark.nvidia]

# The minor numbers are out of step with the indexes, as they are on many real machines.
GPUS = [GpuSpec(MODELS["t4"], minor=2), GpuSpec(MODELS["l4"], minor=0), GpuSpec(MODELS["a10"], minor=1)]
CONFIG = "{version: v1, gpus: [{match: {index: 2}, api: device-plugin}, {match: {}, api: dra}]}"
SECOND_GPU = {"cel": {"expression": "device.attributes['gpu.nvidia.com'].index == 1"}}
REQUEST = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "selectors": [SECOND_GPU]}}
CLAIM = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "ResourceClaim",
    "metadata": {"name": "gpu"},
    "spec": {"devices": {"requests": [REQUEST]}},
}
CLAIMING = {"resources": {"claims": [{"name": "gpu"}]}}
CLASSIC = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
UNPRIVILEGED = {"securityContext": {"runAsUser": 1000, "capabilities": {"drop": ["ALL"]}}}


@pytest.fixture
def host(tmp_path):
    with NvidiaHost(tmp_path, GPUS) as host:
        yield host


def pod(name, image, container):
    spec = {"containers": [{"name": "main", "image": image, **container}]}
    if "claims" in container["resources"]:
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "gpu"}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


# `host` comes first so that it outlasts the agent, which needs its GPUs in order to unprepare.
def test_nvidia_smi_in_each_pod_lists_exactly_that_pods_gpu(host, real, tmp_path):
    image = real.node.load_glibc_image()
    (config := tmp_path / "config.yaml").write_text(CONFIG)
    real.start_agent(*host.flags, f"--config={config}", wrapper=host.wrapper)
    wait_for(lambda: real.allocatable() == {"nvidia.com/gpu": 1}, "the device plugin's GPU")
    pods = {
        "claiming": (CLAIMING, "1"),
        "unprivileged": (CLAIMING | UNPRIVILEGED, "1"),
        "classic": (CLASSIC, "2"),
    }

    real.apply([CLAIM])

    for name, (container, index) in pods.items():
        # One at a time, or a fault of the kubelet of 1.34 could keep the claim's two pods Pending.
        real.apply([host.admit(pod(name, image, container))])
        real.eventually(partial(running_pod, real, name))
        gpu = host.machine.gpu(index).hardware
        assert real.exec(name, "nvidia-smi", "-L") == f"GPU 0: {gpu.model.product_name} (UUID: {gpu.uuid})\n"
