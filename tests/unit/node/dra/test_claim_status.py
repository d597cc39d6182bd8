"""A claim's `status.devices` says what it got, and follows what becomes of it."""

import pytest

from adapters.k8s.api import CLAIM, POD
from core.errors import GpuCallFailed
from core.model.immediate_claim import MODE_ANNOTATION
from gpudra.scenarios import manifests
from gpudra.scenarios.embedded_world import EmbeddedWorld
from tests.support.claim_status import WELL, calls_of, conditions, entries, set_status
from tests.support.simulated_node import NODE_NAME, Rig, mps_sharing, time_slicing

GIB = 2**30
DYNAMIC = "{version: v1, gpus: [{match: {}, mig: dynamic}]}"
PARTITION = "gpu-0-mig-1g10gb-19-0"
SHARE_IDS = [f"00000000-0000-4000-8000-00000000000{n}" for n in range(2)]


def look_at_health(rig):
    rig.services.health_monitor.listen(timeout_seconds=0)
    rig.examine()


def test_a_whole_gpu():
    rig = Rig().start()
    (entry,) = entries(rig, rig.hold("gpu-1"))
    assert conditions(entry) == WELL
    assert {key: value for key, value in entry.items() if key != "conditions"} == {
        "driver": "gpu.nvidia.com",
        "pool": NODE_NAME,
        "device": "gpu-1",
        "data": {
            "type": "gpu",
            "uuid": rig.uuid(1),
            "productName": "Tesla T4",
            "memoryBytes": 15 * GIB,
            "sharing": "none",
        },
    }


def test_a_partition_made_on_demand_has_the_uuid_that_its_containers_see():
    rig = Rig("h100").configure(DYNAMIC).start()
    seen = rig.uuids_given(claim := rig.claim(PARTITION), rig.prepare(claim))
    (entry,) = entries(rig, claim)
    data = entry["data"]
    assert ([data["uuid"]], data["parentUUID"]) == (seen, rig.uuid(0))
    assert (data["type"], data["profile"], conditions(entry)) == ("mig", "1g.10gb", WELL)


def replicas(manner):
    return f"sharing: {{{manner}: {{resources: [{{name: nvidia.com/gpu, replicas: 3}}]}}}}"


@pytest.mark.parametrize(
    ("gpu", "config", "device", "wish", "expected"),
    [
        ("t4", "", "gpu-0", time_slicing("Long"), {"sharing": "time-slicing", "timeSlice": "Long"}),
        ("p4", "", "gpu-0", time_slicing("Long"), {"sharing": "time-slicing", "timeSlice": "Default"}),
        ("t4", replicas("timeSlicing"), "gpu-0-replica-2", None, {"sharing": "time-slicing"}),
        (
            "t4",
            "",
            "gpu-0",
            mps_sharing(defaultActiveThreadPercentage=40, defaultPinnedDeviceMemoryLimit="2Gi"),
            {"sharing": "mps", "mpsThreadPercentage": 40, "mpsMemoryLimitBytes": 2 * GIB},
        ),
        (
            "t4",
            replicas("mps"),
            "gpu-0-replica-1",
            mps_sharing(defaultActiveThreadPercentage=10),
            {"sharing": "mps", "mpsThreadPercentage": 10, "mpsMemoryLimitBytes": 5 * GIB},
        ),
    ],
)
def test_sharing_and_its_limits(gpu, config, device, wish, expected):
    rig = Rig(gpu).configure(f"{{version: v1, gpus: [{{match: {{}}, api: dra}}], {config}}}").start()
    (entry,) = entries(rig, rig.hold(device, config=[wish] if wish else []))
    identity = ("type", "uuid", "productName", "memoryBytes")
    assert {key: value for key, value in entry["data"].items() if key not in identity} == expected
    assert (entry["device"], conditions(entry)) == (device, WELL)


def test_each_share_of_a_gpu_has_its_own_entry():
    rig = Rig("t4").configure("{version: v1, gpus: [{match: {}, shareBy: memory}]}").start()
    shares = [
        {"device": "gpu-0", "request": f"r{n}", "shareID": id, "consumedCapacity": {"memory": f"{n + 1}Gi"}}
        for n, id in enumerate(SHARE_IDS)
    ]
    found = entries(rig, rig.hold(*shares))
    assert [(it["shareID"], it["data"]["sharing"], it["data"]["mpsMemoryLimitBytes"]) for it in found] == [
        (SHARE_IDS[0], "memory", GIB),
        (SHARE_IDS[1], "memory", 2 * GIB),
    ]


def test_a_gpu_that_is_also_had_with_admin_access_has_one_entry():
    rig = Rig().start()
    watching = {"device": "gpu-0", "request": "watch", "adminAccess": True}
    (entry,) = entries(rig, rig.hold("gpu-0", watching, config=[time_slicing("Long", requests=["gpu"])]))
    assert entry["data"]["timeSlice"] == "Long"


def test_a_time_slice_that_could_not_be_set_is_not_claimed():
    rig = Rig().start()
    rig.fail("gpus.set_time_slice", GpuCallFailed("It failed"))
    (entry,) = entries(rig, rig.hold("gpu-0", config=[time_slicing("Long")]))
    assert entry["data"]["timeSlice"] == "Default"
    assert conditions(entry) == WELL | {"Ready": ("False", "TuningFailed")}


def test_the_conditions_follow_a_fault_and_the_recovery_of_that_gpu_alone():
    rig = Rig().start()
    claim = rig.hold("gpu-0", "gpu-1")
    long_ago = entries(rig, claim)
    long_ago = [
        {**it, "conditions": [{**c, "lastTransitionTime": "2020-01-01T00:00:00Z"} for c in it["conditions"]]}
        for it in long_ago
    ]
    set_status(rig, claim, devices=long_ago)

    rig.machine.xid("1", 48)
    look_at_health(rig)
    sound, faulty = entries(rig, claim)
    assert sound == long_ago[0]
    assert conditions(faulty) == dict.fromkeys(WELL, ("False", "GpuXid"))
    assert all("Xid 48" in it["message"] and it["lastTransitionTime"] > "2021" for it in faulty["conditions"])

    rig.machine.reset("1")
    look_at_health(rig)
    assert list(map(conditions, entries(rig, claim))) == [WELL, WELL]


def test_a_partition_is_not_ready_from_its_gpus_reset_until_it_is_made_again():
    rig = Rig("h100").configure(DYNAMIC).start()
    (before,) = entries(rig, claim := rig.hold(PARTITION))
    rig.machine.xid("0", 48)
    look_at_health(rig)
    assert not [call for call in calls_of(rig) if call.startswith("gpus.")], "the GPU must stay closed"
    assert entries(rig, claim)[0]["data"] == before["data"]

    rig.machine.reset("0")
    rig.examine()
    assert conditions(entries(rig, claim)[0]) == WELL | {"Ready": ("False", "PartitionFailed")}
    rig.reconcile()
    assert conditions(entries(rig, claim)[0]) == WELL
    assert rig.services.claim_status_reporter.seconds_until_due() is None


def test_what_was_said_of_a_gpu_that_is_lost_outlasts_the_agent():
    rig = Rig("h100").configure(DYNAMIC).start()
    (before,) = entries(rig, claim := rig.hold(PARTITION))
    rig.machine.lose("0")
    (after,) = entries(rig.start(), claim)
    assert (after["data"], conditions(after)["Healthy"]) == (before["data"], ("False", "GpuLost"))


def test_an_immediate_claim_of_the_embedded_cluster_has_entries_while_a_pod_uses_it():
    def status():
        return world.eventually(lambda: world.api.get(CLAIM, "held", "default")["status"])

    world, claim = EmbeddedWorld(), manifests.claim("held", manifests.claim_spec())
    claim["metadata"]["annotations"] = {MODE_ANNOTATION: "Immediate"}
    world.add_node("node", "t4")
    world.apply([claim, manifests.pod_using("app", "held")])
    seen = world.gpus_seen(world.api.get(POD, "app", "default"), "main")
    assert [entry["data"]["uuid"] for entry in status()["devices"]] == seen
    world.delete(POD, "app")
    assert sorted(status()) == ["allocation", "reservedFor"]
