"""`gpudra run` on a real node, where a scenario's steps do not reach."""

import json

import pytest

from adapters.k8s.api import CLAIM, SLICE, ref_of
from core.model.claim import ObjectRef
from core.model.gpu import TimeSlice
from gpudra.scenarios import manifests
from gpudra.scenarios.world import running_pod, uuids_seen
from tests.support.cluster import wait_for
from tests.support.kubelet_client import DraClient, allocate_by_hand
from tests.support.real_agent import published
from tests.support.real_namespace import GPUDRA

pytestmark = pytest.mark.cluster


def fake_gpu(real, *args):
    return real.node.run([GPUDRA, "fake-gpu", *args]).stdout


def test_a_held_gpu_is_refused_to_a_second_claim_but_not_to_admin_access(real):
    host = real.start_agent("--fake-gpus", "t4")
    real.apply(manifests.pod_with_own_claim("owner", manifests.claim_spec(time_slice="Long")))
    held = real.eventually(lambda: uuids_seen(real, "owner"))

    monitoring = manifests.claim_spec(time_slice="Short")
    monitoring["devices"]["requests"][0]["exactly"]["adminAccess"] = True
    real.apply(manifests.pod_with_own_claim("monitor", monitoring))
    allocate_by_hand(real.api, real.namespace, "rival", host.name, ["gpu-0"])
    real.apply([manifests.pod_using("rival", "rival")])

    assert real.eventually(lambda: uuids_seen(real, "monitor")) == held
    rival = real.node.get("pod", "rival", real.namespace)
    wait_for(lambda: "DeviceHeld: gpu-0 is still held by claim" in real.why_waiting(rival), "the refusal")
    assert host.machine.time_slice("0") is TimeSlice.LONG

    real.node.kubectl("delete", "pod", "monitor", "-n", real.namespace)
    assert host.machine.time_slice("0") is TimeSlice.LONG
    real.node.kubectl("delete", "pod", "owner", "-n", real.namespace)
    assert real.eventually(lambda: uuids_seen(real, "rival")) == held
    assert host.machine.time_slice("0") is TimeSlice.DEFAULT


def test_a_locked_down_container_gets_its_devices_and_no_more(real):
    real.start_agent("--fake-gpus", "p4,t4")
    selector = "device.attributes['gpu.nvidia.com'].index == 1"
    template, pod = manifests.pod_with_own_claim("app", manifests.claim_spec(selector=selector))
    pod["spec"]["containers"][0] |= {
        "env": [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"},
            {"name": "LD_LIBRARY_PATH", "value": "/mine"},
        ],
        "securityContext": {"runAsUser": 1234, "readOnlyRootFilesystem": True},
    }
    real.apply([template, pod])
    real.eventually(lambda: running_pod(real, "app"))

    nodes = real.exec("app", "sh", "-c", "ls /dev/nvidia*").split()
    assert sorted(nodes) == ["/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia1", "/dev/nvidiactl"]
    assert real.exec("app", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES $LD_LIBRARY_PATH") == "void /mine\n"
    query = real.exec("app", "nvidia-smi", "--query-gpu=index,name,memory.total", "--format=csv,noheader")
    assert query == "0, Tesla T4, 15360 MiB\n"


def test_without_a_gpu_driver_the_agent_stays_up_says_why_and_still_unprepares(real, tmp_path):
    host = real.start_agent("--nvidia-driver-root", str(tmp_path), until="DriverUnavailable")
    assert "libnvidia-ml.so" in host.agent.log()
    assert published(real) == []

    claim = allocate_by_hand(real.api, real.namespace, "early", host.name, ["gpu-0"])
    with DraClient(host.state / "dra.sock") as kubelet:
        assert kubelet.prepare(claim)[claim.uid].error.startswith("DriverUnavailable: ")
        assert {uid: result.error for uid, result in kubelet.unprepare(claim).items()} == {claim.uid: ""}
    assert host.agent.alive


def test_devices_are_published_only_once_the_kubelet_knows_the_driver(real):
    real.node.stop_kubelet()
    try:
        agent = real.node.spawn("agent", [GPUDRA, "run", "--fake-gpus", "t4"])
        wait_for(lambda: "Waiting for the kubelet" in agent.log(), "the agent to serve")
    finally:
        real.node.start_kubelet()
    wait_for(lambda: published(real), "the slice")
    assert agent.terminate() == 0
    log = agent.log()
    assert log.index("Registered with the kubelet") < log.index("Published devices")
    assert list(real.node.path("/var/lib/kubelet").glob("plugins*/**/*.sock")) == []


@pytest.mark.parametrize("real", ["default", "1.32", "1.33"], indirect=True)
def test_more_gpus_than_one_slice_holds_are_split_and_then_left_alone(real):
    host = real.start_agent("--fake-gpus", "gb10,h200:129")
    # On a busy machine, the GPUs that are set up first are published without waiting for the rest.
    host.await_log("Published devices: 130")
    slices = real.api.find(SLICE)
    assert [len(body["spec"]["devices"]) for body in slices] == [128, 2]
    assert {body["spec"]["pool"]["resourceSliceCount"] for body in slices} == {2}
    assert "memory" not in published(real)[0].capacity
    assert published(real)[1].capacity["memory"] == 143771 * 1024**2

    real.api.delete(SLICE, ref_of(slices[1]).name)
    wait_for(lambda: len(published(real)) == 130, "the deleted slice to return")
    real.apply([manifests.claim("any", manifests.claim_spec()), manifests.pod_using("app", "any")])
    real.eventually(lambda: running_pod(real, "app"))
    _, _, since_complete = host.agent.log().partition("Published devices: 130")
    assert since_complete.count("Published devices") == 1


def test_each_claim_of_a_batch_has_its_own_result(real):
    host = real.start_agent("--fake-gpus", "t4:2")
    good = allocate_by_hand(real.api, real.namespace, "good", host.name, ["gpu-1"])
    stray = allocate_by_hand(real.api, real.namespace, "stray", host.name, ["gpu-0", "gpu-7"])
    real.apply([manifests.claim("waiting", manifests.claim_spec())])
    waiting = ref_of(real.api.get(CLAIM, "waiting", real.namespace))
    replaced = ObjectRef(real.namespace, "good", "an-earlier-uid")

    with DraClient(host.state / "dra.sock", "v1beta1") as kubelet:
        results = kubelet.prepare(stray, waiting, replaced, good)
    assert {uid: result.error.partition(":")[0] for uid, result in results.items()} == {
        stray.uid: "DeviceUnknown",
        waiting.uid: "ClaimNotAllocated",
        replaced.uid: "ClaimNotFound",
        good.uid: "",
    }
    assert [record.claim for record in host.checkpoints()] == [good]


def test_settings_outlast_the_agent_until_a_simulated_reboot(real):
    host = real.start_agent("--fake-gpus", "t4")
    long = manifests.claim_spec(time_slice="Long")["devices"]["config"]
    claim = allocate_by_hand(real.api, real.namespace, "long", host.name, ["gpu-0"], long)
    with DraClient(host.state / "dra.sock") as kubelet:
        assert not kubelet.prepare(claim)[claim.uid].error
    host.kill_agent()

    assert json.loads(fake_gpu(real, "show", "-o", "json"))["gpus"][0]["timeSlice"] == "Long"
    fake_gpu(real, "reboot")
    assert json.loads(fake_gpu(real, "show", "-o", "json"))["gpus"][0]["timeSlice"] == "Default"
    host.start_agent()
    assert host.machine.time_slice("0") is TimeSlice.LONG
