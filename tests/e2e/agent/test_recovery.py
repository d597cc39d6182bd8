"""Recovery as a real kubelet and container runtime see it."""

import pytest

from adapters.k8s.api import EVENT, POD
from gpudra.scenarios import manifests
from gpudra.scenarios.world import uuids_seen
from gpudra.settings import CDI_DIRECTORY, Settings
from tests.support.cluster import wait_for

pytestmark = pytest.mark.cluster


def partitions(host):
    return [instance.partition.uuid for instance in host.machine.gpu("0").mig_instances]


def test_a_partition_and_its_daemon_outlast_a_damaged_record_and_come_back_after_a_reboot(real):
    host = real.start_agent("--fake-gpus", "h100", "--mig", "dynamic")
    spec = manifests.partitions_spec(["3g.40gb"])
    spec["devices"]["config"] = [manifests.mps_config("MigDeviceConfig", threads=40)]
    real.apply(manifests.pod_with_own_claim("app", spec))
    seen = real.eventually(lambda: uuids_seen(real, "app"))
    records, daemons = host.checkpoints(), real.mps_daemons()
    assert (seen, len(daemons), "GPUDRA" in real.exec("app", "env")) == (partitions(host), 1, False)

    host.kill_agent()
    (file,) = host.state.glob("claims/*/*.json")
    file.write_bytes(file.read_bytes()[:40])
    host.start_agent()
    wait_for(lambda: "StateDamaged" in [it["reason"] for it in real.api.find(EVENT, "default")], "the Event")
    assert (partitions(host), real.mps_daemons(), host.checkpoints()) == (seen, daemons, records)

    host.reboot()
    assert partitions(host) == []
    host.start_agent()
    wait_for(lambda: partitions(host), "the kubelet to prepare again", timeout=120)
    assert real.eventually(lambda: uuids_seen(real, "app")) == partitions(host)
    asked = "echo get_default_active_thread_percentage | nvidia-cuda-mps-control"
    assert real.exec("app", "sh", "-c", asked).strip() == "40.0"

    real.delete(POD, "app")
    wait_for(lambda: not host.checkpoints(), "the claim to be unprepared")
    specs = list(real.node.path(CDI_DIRECTORY).iterdir())
    assert (host.machine.gpu("0").mig_enabled, real.mps_daemons(), specs) == (False, [], [])


def test_a_force_deleted_pod_keeps_its_gpu_until_its_container_has_stopped(real):
    host = real.start_agent("--fake-gpus", "t4")
    stop = host.state / "stop"
    template, pod = manifests.pod_with_own_claim("old", manifests.claim_spec())
    pod["spec"] |= {
        "terminationGracePeriodSeconds": 300,
        "volumes": [{"name": "state", "hostPath": {"path": str(Settings(host.name).state_directory)}}],
    }
    pod["spec"]["containers"][0] |= {
        "command": ["sh", "-c", "until [ -e /state/stop ]; do sleep 0.1; done"],
        "volumeMounts": [{"name": "state", "mountPath": "/state"}],
    }
    real.apply([template, pod])
    gpu = real.eventually(lambda: uuids_seen(real, "old"))

    try:
        real.delete(POD, "old", force=True)
        real.apply(manifests.pod_with_own_claim("new", manifests.claim_spec()))
        new = real.node.get("pod", "new", real.namespace)
        wait_for(lambda: "DeviceHeld: gpu-0 is still held" in real.why_waiting(new), "the refusal")
    finally:
        stop.touch()
    assert real.eventually(lambda: uuids_seen(real, "new"), timeout=120) == gpu
    assert [[pod.name for pod in record.pods] for record in host.checkpoints()] == [["new"]]
