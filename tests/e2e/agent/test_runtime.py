"""What the agent offers as a real containerd is reconfigured, and as its disk fills."""

from itertools import count

import pytest

from adapters.k8s.api import NODE
from adapters.k8s.codecs.node_annotations import read_report
from gpudra.scenarios.steps.config import write_config
from tests.support.cluster import wait_for
from tests.support.nvml.standin import Host
from tests.support.real_agent import published

pytestmark = pytest.mark.cluster

# A second containerd of the test node, which runs no pod, so that the kubelet's own is left as it is.
DIRECTORY = "/run/second-containerd"
CONFIG = """
version = 2
root = "{directory}/root"
state = "{directory}/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{directory}/cri.sock"
[plugins."io.containerd.grpc.v1.cri"]
enable_cdi = {cdi}
cni.conf_dir = "{directory}/cni"
containerd.default_runtime_name = "{default}"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.nvidia.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.nvidia.options.BinaryName = "/usr/local/nvidia/toolkit/nvidia-container-runtime"
"""
ONE_GPU_FOR_EACH_API = "{version: v1, gpus: [{match: {index: 0}, api: dra}, {match: {}, api: device-plugin}]}"


# Tests ask for it before `real`, so that it outlasts the agent.
@pytest.fixture
def driver(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("driver"), "t4:2") as host:
        yield host


def report_of(real):
    return read_report(real.api.get(NODE, real.node.name))


def test_the_agent_follows_containerd_as_the_operator_reconfigures_it(driver, real, tmp_path):
    def outcome_under(cdi, default, strategy):
        (file := tmp_path / "containerd.toml").write_text(
            CONFIG.format(directory=DIRECTORY, cdi=cdi, default=default)
        )
        containerd = real.node.spawn("second-containerd", ["containerd", "--config", file])

        def is_followed():
            # A change of the Node has the agent ask at once.
            real.api.patch(
                NODE, real.node.name, "", {"metadata": {"labels": {"gpudra.dev/look": str(next(looks))}}}
            )
            runtime = report_of(real).runtime
            return not runtime.unknown and runtime.list_reason.startswith(strategy)

        try:
            wait_for(is_followed, strategy)
        finally:
            containerd.terminate()
        return {problem.code for problem in report_of(real).problems} & {
            "CdiDisabled",
            "NvidiaRuntimeMissing",
        }

    looks = count()
    (configs := tmp_path / "configs").mkdir()
    write_config(configs, None, ONE_GPU_FOR_EACH_API)
    flags = f"--config={configs}", f"--container-runtime-endpoint=unix://{DIRECTORY}/cri.sock"
    real.start_agent(*driver.flags, *flags)
    assert real.eventually(lambda: report_of(real).runtime.unknown.code) == "RuntimeUnknown"

    assert outcome_under("false", "runc", "envvar, because containerd") == {
        "CdiDisabled",
        "NvidiaRuntimeMissing",
    }
    wait_for(lambda: published(real) == [], "the GPU of DRA to be withdrawn")
    assert outcome_under("true", "nvidia", "envvar, because NVIDIA's runtime is the default") == set()
    wait_for(lambda: len(published(real)) == 1, "the GPU of DRA to return")
    assert outcome_under("true", "runc", "cdi-cri, because") == set()


def test_no_device_is_offered_while_the_cdi_directory_is_read_only(real):
    real.node.run(["mount", "-t", "tmpfs", "-o", "ro", "none", "/run/cdi"])
    try:
        real.start_agent("--fake-gpus=t4", until="/var/run/cdi cannot be written")
        wait_for(lambda: report_of(real).problems[0].code == "DiskFailed", "the report")
        assert published(real) == []
    finally:
        real.node.run(["umount", "/run/cdi"])
    wait_for(lambda: len(published(real)) == 1, "the GPU to return")
