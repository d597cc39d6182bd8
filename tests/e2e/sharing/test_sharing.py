"""A real scheduler and kubelet hand out partitions, replicas and MPS shares."""

import pytest

from adapters.fake_gpu.mps import MpsFault
from adapters.k8s.api import POD, SLICE
from adapters.k8s.codecs.resource_slices import pools_by_node
from gpudra.backends import simulated_program
from gpudra.scenarios import manifests
from gpudra.scenarios.manifests import mps_config
from gpudra.scenarios.world import running_pod, uuids_seen, warnings_on
from gpudra.settings import PLUGINS_DIRECTORY
from tests.support.cluster import wait_for
from tests.support.sharing.h100_pool import assert_one_valid_pool
from tests.support.sharing.nodes import compute_modes, replicas

pytestmark = pytest.mark.cluster


def test_a_pod_is_told_why_its_daemon_exited_and_a_plain_pod_runs(real):
    real.add_node("node", "t4:2")
    simulated_program(real.node.path(PLUGINS_DIRECTORY)).set_fault(MpsFault.EXITS)
    spec = manifests.claim_spec()
    spec["devices"]["config"] = [mps_config("GpuConfig")]
    real.apply(
        [
            *manifests.pod_with_own_claim("mps", spec),
            *manifests.pod_with_own_claim("plain", manifests.claim_spec()),
        ]
    )

    def told_and_rolled_back():
        assert "this fault is being rehearsed" in real.why_waiting(real.api.get(POD, "mps", real.namespace))
        assert compute_modes(real.hosts[0]) == ["Default", "Default"]
        assert not real.mps_daemons()

    real.eventually(lambda: running_pod(real, "plain"))
    real.eventually(told_and_rolled_back)


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_the_scheduler_survives_a_request_for_more_partitions_than_one_gpu_has_places(real):
    real.start_agent("--fake-gpus", "h100:4", "--mig", "dynamic")
    spec = manifests.claim_spec(27)
    spec["devices"]["requests"][0]["exactly"]["deviceClassName"] = "mig.nvidia.com"
    real.apply(manifests.pod_with_own_claim("many", spec))
    assert len(set(real.gpus_seen(real.eventually(lambda: running_pod(real, "many")), "main"))) == 27


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_a_request_for_memory_finds_a_large_gpu_or_partition_behind_a_small_one(real):
    real.start_agent("--fake-gpus", "t4,l40s,h100", "--mig", "dynamic")
    for name, device_class, memory in ("card", "gpu.nvidia.com", "40Gi"), ("part", "mig.nvidia.com", "30Gi"):
        spec = manifests.claim_spec(
            selector="device.attributes['gpu.nvidia.com'].index != 2" * (name == "card")
        )
        ask = {"deviceClassName": device_class, "capacity": {"requests": {"memory": memory}}}
        spec["devices"]["requests"][0]["exactly"] |= ask
        real.apply(manifests.pod_with_own_claim(name, spec))
    (gpu,), (part,) = real.eventually(lambda: [uuids_seen(real, name) for name in ("card", "part")])
    assert (real.product_names()[gpu], part[:4]) == ("NVIDIA L40S", "MIG-")


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_each_gpu_has_a_slice_and_the_scheduler_uses_them(real):
    real.start_agent("--fake-gpus", "h100:16", "--mig", "dynamic")
    assert_one_valid_pool(slices := real.api.find(SLICE))
    counter_sets = [1] * 16 if real.node.release < (1, 35) else [0] * 16 + [8, 8]
    assert [len(body["spec"].get("sharedCounters", ())) for body in slices] == counter_sets
    spec = manifests.partitions_spec(["7g.80gb"])
    spec["devices"]["requests"][0]["exactly"]["count"] = 16
    real.apply(manifests.pod_with_own_claim("all", spec))
    assert len(set(real.gpus_seen(real.eventually(lambda: running_pod(real, "all")), "main"))) == 16


@pytest.mark.parametrize("real", ["1.34"], indirect=True)
def test_a_cluster_without_the_gates_gets_fixed_partitions_and_whole_gpus_and_is_told(real, tmp_path):
    (tmp_path / "default").write_text(
        "gpus: [{match: {index: 0}, mig: dynamic}, {match: {}, shareBy: memory}]"
    )
    real.start_agent("--fake-gpus", "h100,l40s", "--config", str(tmp_path))
    ((pool,),) = pools_by_node(real.api.find(SLICE)).values()
    profiles = [device.attributes["profile"] for device in pool.devices[:-1]]
    assert (profiles, pool.devices[-1].name) == (["1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb"], "gpu-1")
    real.apply(manifests.pod_with_own_claim("all", manifests.partitions_spec(profiles)))
    assert len(set(real.gpus_seen(real.eventually(lambda: running_pod(real, "all")), "main"))) == 4
    said = "\n".join(event["message"] for event in warnings_on(real, real.node.name))
    assert "offers one fixed set of partitions" in said
    assert "the cluster has no consumable capacity" in said


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_the_scheduler_fills_a_gpu_with_shares_and_replicas_and_no_further(real, tmp_path):
    def names_published():
        return {it["name"] for body in real.api.find(SLICE) for it in body["spec"]["devices"]}

    def awaits_the_scheduler(name):
        assert "cannot allocate all claims" in real.why_waiting(real.api.get(POD, name, real.namespace))

    def start(name, shares=None):
        spec = manifests.claim_spec()
        if shares:
            spec["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"shares": shares}}
        real.apply(manifests.pod_with_own_claim(name, spec))

    (tmp_path / "default").write_text(replicas(4))
    real.start_agent("--fake-gpus", "t4", "--config", str(tmp_path))
    for name, shares in ("replica", None), ("two", 2):
        start(name, shares)
        real.eventually(lambda name=name: uuids_seen(real, name))
    wait_for(lambda: "gpu-0-replica-1" not in names_published(), "two free replicas to be withdrawn")
    start("last")
    real.eventually(lambda: uuids_seen(real, "last"))
    start("surplus")
    real.eventually(lambda: awaits_the_scheduler("surplus"))
