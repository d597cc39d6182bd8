"""Health as a real kubelet and API server show it, and as an operator's commands change it."""

import pytest

from adapters.k8s.api import POD, dig
from gpudra.scenarios import manifests
from gpudra.scenarios.world import uuids_seen
from tests.support.cluster import wait_for
from tests.support.kubelet_client import DraClient, allocate_by_hand
from tests.support.real_agent import await_offer, gpudra

pytestmark = pytest.mark.cluster


def test_a_pods_status_follows_the_health_of_its_gpu(real):
    def await_health(wanted):
        def health():
            (container,) = real.api.get(POD, "work", real.namespace)["status"]["containerStatuses"]
            claims = container.get("allocatedResourcesStatus") or ()
            return [dig(device, "health") for claim in claims for device in claim.get("resources") or ()]

        wait_for(lambda: health() == [wanted], f"the pod's device to be {wanted}", interval=0.1)

    host = real.start_agent("--fake-gpus", "l4")
    # A 1.34 kubelet finds the health only of a claim that has the name by which the container knows it.
    real.apply([manifests.claim("gpu", manifests.claim_spec()), manifests.pod_using("work", "gpu")])
    real.eventually(lambda: uuids_seen(real, "work"))
    await_health("Healthy")
    assert gpudra(real, "fake-gpu", "xid", "0", "48").returncode == 0
    await_health("Unhealthy")
    assert gpudra(real, "fake-gpu", "reset", "0", "--wait", "30").returncode == 0
    await_health("Healthy")
    assert host.agent.alive


@pytest.mark.parametrize("real", ["default"], indirect=True)
def test_an_operator_cordons_and_clears_gpus_and_status_says_why(real):
    host = real.start_agent("--fake-gpus", "p4:2")
    wait_for(
        lambda: gpudra(real, "cordon", host.name, "1", "--reason", "fan \x1b[2J").returncode == 0, "cordon"
    )
    await_offer(real, "gpu-0")
    host.machine.xid("0", 62)
    await_offer(real)
    status = wait_for(lambda: "Xid 62" in (text := gpudra(real, "status").stdout) and text, "the Xid to show")
    assert "gpu-1 is cordoned: fan" in status
    assert "\x1b" not in status

    unknown = gpudra(real, "clear", host.name, "gpu-9")
    assert (unknown.returncode, "Name one of gpu-0, gpu-1" in unknown.stderr) == (2, True)
    assert gpudra(real, "clear", "nowhere", "0").returncode == 2
    assert gpudra(real, "clear", host.name, host.machine.gpu("0").hardware.uuid).returncode == 0
    await_offer(real, "gpu-0")
    assert gpudra(real, "uncordon", host.name, "gpu-1").stdout == f"gpu-1 of {host.name} is uncordoned.\n"
    await_offer(real, "gpu-0", "gpu-1")


def test_a_fault_during_an_outage_of_the_api_server_is_published_when_that_returns(real):
    host = real.start_agent("--fake-gpus", "t4:2")
    claim = allocate_by_hand(real.api, real.namespace, "early", host.name, ["gpu-0"])
    real.node.stop_api_server()
    try:
        host.machine.xid("0", 48)
        host.await_log("Cannot publish ResourceSlices")
        with DraClient(host.state / "dra.sock") as kubelet:
            assert kubelet.prepare(claim)[claim.uid].error
    finally:
        real.node.start_api_server()
    await_offer(real, "gpu-1")
    with DraClient(host.state / "dra.sock") as kubelet:
        assert "GpuXid" in kubelet.prepare(claim)[claim.uid].error
