"""The production path on a real node: `gpudra run` on NVML, with a made-up driver root and no hook."""

from functools import partial
from pathlib import Path
from typing import Any

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from gpudra.scenarios.world import running_pod
from tests.support.nvml.standin import Host
from tests.support.nvml.standin.roots import MULTIARCH, add_device_node
from tests.support.real_namespace import RealWorld

pytestmark = pytest.mark.cluster

CLAIM = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "ResourceClaim",
    "metadata": {"name": "gpu"},
    "spec": {
        "devices": {
            "requests": [
                {
                    "name": "gpu",
                    "exactly": {
                        "deviceClassName": "gpu.nvidia.com",
                        "selectors": [
                            {"cel": {"expression": "device.attributes['gpu.nvidia.com'].index == 1"}}
                        ],
                    },
                }
            ]
        }
    },
}
LOCKED_DOWN = {
    "env": [{"name": "LD_LIBRARY_PATH", "value": "/opt/mine"}],
    "securityContext": {
        "runAsUser": 1000,
        "runAsNonRoot": True,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    },
}
# As in NVIDIA's CUDA images. The image has no ldconfig and no linker, so it borrows this machine's.
CUDA_IMAGE = {
    "env": [{"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"}],
    "volumeMounts": [{"name": "tools", "mountPath": "/tools/usr", "readOnly": True}],
}


@pytest.fixture
def host(tmp_path: Path):
    with Host(tmp_path, [GpuSpec(MODELS["p4"]), GpuSpec(MODELS["t4"], minor=5)]) as host:
        yield host


def pod(name: str, image: str, extras: dict[str, Any]) -> dict[str, Any]:
    container = {"name": "main", "image": image, "resources": {"claims": [{"name": "gpu"}]}, **extras}
    volumes = [{"name": "tools", "hostPath": {"path": "/usr"}}]
    spec = {
        "containers": [container],
        "volumes": volumes,
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


# `host` comes first so that it outlasts the agent, which needs its GPUs in order to unprepare.
def test_pods_load_the_drivers_libraries_by_name_without_a_hook(host: Host, real: RealWorld) -> None:
    image = real.node.load_glibc_image()
    add_device_node(host.dev / "gdrdrv")
    real.start_agent(*host.flags, "--gdrcopy-enabled")

    # The kubelet of 1.34.3 can strand pods that are the first users of one claim at the same moment.
    real.apply([CLAIM, pod("plain", image, {})])
    real.eventually(partial(running_pod, real, "plain"))
    real.apply([pod("locked-down", image, LOCKED_DOWN), pod("cuda", image, CUDA_IMAGE)])

    for name, search_path in ("plain", "unset"), ("locked-down", "/opt/mine"):
        real.eventually(partial(running_pod, real, name))
        for library, symbol in ("libnvidia-ml.so.1", "nvmlShutdown"), ("libcuda.so.1", "cuInit"):
            assert real.exec(name, "dlopen", library, symbol).endswith(f"/{MULTIARCH}/{library}\n")
            # Where a Red Hat image's loader would look.
            assert real.exec(name, "dlopen", f"/usr/lib64/{library}", symbol) == f"/usr/lib64/{library}\n"
        script = "echo ${LD_LIBRARY_PATH-unset} $NVIDIA_VISIBLE_DEVICES /dev/nvidia[0-9]* 3<>/dev/nvidia5"
        assert real.exec(name, "sh", "-c", script) == f"{search_path} void /dev/nvidia5\n"
        assert real.exec(name, "sh", "-c", "echo $NVIDIA_GDRCOPY 3<>/dev/gdrdrv") == "enabled\n"

    real.eventually(partial(running_pod, real, "cuda"))
    check_triton_finds_libcuda(real, "cuda")


def check_triton_finds_libcuda(real: RealWorld, name: str) -> None:
    """Triton tries its variable, ld.so.cache and LD_LIBRARY_PATH in turn, and links against what it finds."""

    def shell(script: str) -> list[str]:
        return real.exec(name, "sh", "-c", script).split()

    (by_variable,) = shell("echo $TRITON_LIBCUDA_PATH")
    (by_path,) = shell("IFS=:; for d in $LD_LIBRARY_PATH; do [ ! -e $d/libcuda.so.1 ] || echo $d; done")
    # The cache is the one rule that the container has to bring about itself.
    allocatable = shell("/tools/usr/sbin/ldconfig -X && /tools/usr/sbin/ldconfig -p | grep libcuda.so.1")
    linker = f"LD_LIBRARY_PATH=/tools/usr/lib/{MULTIARCH} /tools{Path('/usr/bin/ld').resolve()}"
    for directory in by_variable, by_path, Path(allocatable[-1]).parent:
        for library in "-lcuda", "-l:libcuda.so.1":
            link = f"{linker} -shared -nostdlib -o /tmp/launcher.so -L{directory} {library}"
            assert shell(f"{link} && dlopen /tmp/launcher.so cuInit") == ["/tmp/launcher.so"]
