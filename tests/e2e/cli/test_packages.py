"""gpudra, installed from a wheel or a git URL, serves a real node."""

import pytest

from gpudra.scenarios import manifests
from gpudra.scenarios.world import uuids_seen
from tests.support.real_namespace import RealHost

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("packages")]


def test_run_gives_a_pod_its_gpu(installed, real):
    real.hosts.append(host := RealHost(real.node, flags=()))
    argv = ["env", "--chdir=/", "--unset=PYTHONPATH", installed / "gpudra", "run", "--fake-gpus=t4"]
    host.agent = real.node.spawn("agent", argv)
    host.await_log("Published devices")

    real.apply(manifests.pod_with_own_claim("app", manifests.claim_spec()))
    (gpu,) = host.machine.state().gpus
    assert real.eventually(lambda: uuids_seen(real, "app")) == [gpu.hardware.uuid]
