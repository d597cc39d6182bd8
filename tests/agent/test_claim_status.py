"""A claim's `status.devices` says what it got, and follows what becomes of it."""

import pytest

from adapters.k8s.api import CLAIM, POD, Conflict, dig
from core.immediate.claims import MODE_ANNOTATION
from core.problems import Code, GpuCallFailed, Refusal, Unreachable
from core.report import NodeReport, Readiness
from core.triggers import Trigger
from gpudra.scenarios import manifests
from gpudra.scenarios.embedded_world import EmbeddedWorld
from tests.rig import DISK_FULL, NODE_NAME, Rig, mps_sharing, time_slicing

GIB = 2**30
WELL = {"Ready": ("True", "Prepared"), "Healthy": ("True", "NoFault")}
DYNAMIC = "{version: v1, gpus: [{match: {}, mig: dynamic}]}"
REPLICAS = """
version: v1
sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
gpus: [{match: {}, api: dra}]
"""
PARTITION = "gpu-0-mig-1g10gb-19-0"
SHARE_IDS = [f"00000000-0000-4000-8000-00000000000{n}" for n in range(2)]
DOWN = Unreachable(Code.API_UNREACHABLE, "It is down", "Wait")
FORBIDDEN = Unreachable(Code.API_FORBIDDEN, "It cannot patch resourceclaims/status", "Grant that permission")


def report(rig):
    """Make a pass, and another if the cards' workers have had something to answer."""
    rig.graph.status_reporter().reconcile()
    calls = len(rig.calls)
    for uuid in rig.graph.stock().uuids():
        rig.graph.statuses().answer(uuid)
    if len(rig.calls) > calls:
        rig.graph.status_reporter().reconcile()


def written(rig, ref):
    return dig(rig.api.get(CLAIM, ref.name, ref.namespace), "status", "devices") or []


def entries(rig, ref):
    report(rig)
    return written(rig, ref)


def conditions(entry):
    return {it["type"]: (it["status"], it["reason"]) for it in entry["conditions"]}


def calls_of(rig, seconds=1):
    """The outside calls of one pass a second."""
    rig.calls.clear()
    for _ in range(seconds):
        report(rig)
        rig.clock.advance(1)
    return [call[0] for call in rig.calls]


def look_at_health(rig):
    rig.graph.monitor().listen(timeout_seconds=0)
    rig.examine()


def set_status(rig, ref, **status):
    rig.api.patch_status(CLAIM, ref.name, ref.namespace, {"status": status})


def test_a_whole_card():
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
    ("card", "config", "device", "wish", "expected"),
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
def test_sharing_and_its_limits(card, config, device, wish, expected):
    rig = Rig(card).configure(f"{{version: v1, gpus: [{{match: {{}}, api: dra}}], {config}}}").start()
    (entry,) = entries(rig, rig.hold(device, config=[wish] if wish else []))
    identity = ("type", "uuid", "productName", "memoryBytes")
    assert {key: value for key, value in entry["data"].items() if key not in identity} == expected
    assert (entry["device"], conditions(entry)) == (device, WELL)


def test_each_share_of_a_card_has_its_own_entry():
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


def test_a_card_that_is_also_had_with_admin_access_has_one_entry():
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


def test_the_conditions_follow_a_fault_and_the_recovery_of_that_card_alone():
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


def test_a_partition_is_not_ready_from_its_cards_reset_until_it_is_made_again():
    rig = Rig("h100").configure(DYNAMIC).start()
    (before,) = entries(rig, claim := rig.hold(PARTITION))
    rig.machine.xid("0", 48)
    look_at_health(rig)
    assert not [call for call in calls_of(rig) if call.startswith("gpus.")], "the card must stay closed"
    assert entries(rig, claim)[0]["data"] == before["data"]

    rig.machine.reset("0")
    rig.examine()
    assert conditions(entries(rig, claim)[0]) == WELL | {"Ready": ("False", "PartitionFailed")}
    rig.reconcile()
    assert conditions(entries(rig, claim)[0]) == WELL
    assert rig.graph.status_reporter().seconds_until_due() is None


def test_what_was_said_of_a_card_that_is_lost_outlasts_the_agent():
    rig = Rig("h100").configure(DYNAMIC).start()
    (before,) = entries(rig, claim := rig.hold(PARTITION))
    rig.machine.lose("0")
    (after,) = entries(rig.start(), claim)
    assert (after["data"], conditions(after)["Healthy"]) == (before["data"], ("False", "GpuLost"))


def test_a_prepare_writes_no_status_and_a_claim_costs_one_read_and_one_write():
    rig = Rig().start()
    rig.graph.status_reporter().reconcile()
    rig.graph.triggers().subscribe(lambda it, _: it is Trigger.CLAIMS and rig.calls.append(("woken",)))
    rig.calls.clear()
    rig.graph.claim_calls().prepare(rig.claim("gpu-0"))
    assert [it[0] for it in rig.calls if it[0].startswith(("api.", "woken"))] == ["api.get", "woken"]
    assert calls_of(rig) == ["state.write", "api.get", "api.patch_status"]

    rig.reconcile()
    assert calls_of(rig, seconds=1000) == []
    assert rig.graph.status_reporter().seconds_until_due() is None
    rig.machine.lose("1")
    rig.reconcile()
    assert calls_of(rig) == []
    rig.start(settle=False).graph.stock().refresh()
    assert calls_of(rig) == ["state.read", "api.get"]


def test_a_card_is_asked_once_for_all_the_claims_that_share_it():
    rig = Rig("t4").configure(REPLICAS).start()
    claims = [rig.hold(f"gpu-0-replica-{n}", config=[time_slicing("Long")]) for n in range(4)]
    assert calls_of(rig).count("gpus.time_slice") == 1
    assert [entries(rig, claim)[0]["data"]["timeSlice"] for claim in claims] == ["Long"] * 4


def test_a_card_that_fails_before_its_worker_has_answered_is_not_asked():
    rig = Rig().start()
    claim = rig.hold("gpu-0", config=[time_slicing("Long")])
    rig.graph.status_reporter().reconcile()
    rig.machine.xid("0", 48)
    rig.graph.monitor().listen(timeout_seconds=0)
    rig.calls.clear()
    assert conditions(entries(rig, claim)[0])["Healthy"] == ("False", "GpuXid")
    assert not rig.made("gpus.time_slice")


def test_a_fault_is_written_once_while_the_claims_other_card_has_yet_to_answer():
    rig = Rig().start()
    held = rig.hold("gpu-0", "gpu-1", config=[time_slicing("Long")])
    rig.fail("gpus.time_slice", GpuCallFailed("It is busy"))
    entries(rig, held)
    rig.mend()
    rig.machine.xid("0", 48)
    rig.graph.monitor().listen(timeout_seconds=0)
    rig.calls.clear()
    for _ in range(3):
        rig.graph.status_reporter().reconcile()
        rig.clock.advance(10)
    assert [it[0] for it in rig.calls] == ["api.get", "api.patch_status"]
    faulty, other = map(conditions, written(rig, held))
    assert (faulty["Healthy"], other["Ready"]) == (("False", "GpuXid"), ("False", "GpuCallFailed"))
    assert conditions(entries(rig, held)[1]) == WELL


@pytest.mark.parametrize("is_answered", [False, True])
def test_the_entries_of_a_claim_that_ends_while_its_card_is_being_asked_go(is_answered):
    rig = Rig("t4:3").start()
    held = rig.hold("gpu-0", config=[time_slicing("Long")])
    assert entries(rig, held)
    rig.machine.xid("1", 48)
    rig.graph.monitor().listen(timeout_seconds=0)
    rig.graph.status_reporter().reconcile()
    if is_answered:
        rig.graph.statuses().answer(rig.uuid(0))
    rig.machine.xid("2", 48)
    rig.graph.monitor().listen(timeout_seconds=0)
    rig.unprepare(held)
    assert entries(rig, held) == []


def test_a_card_is_asked_again_after_a_bug():
    rig = Rig().start()
    held = rig.hold("gpu-0", config=[time_slicing("Long")])
    rig.fail("gpus.time_slice", ValueError("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        report(rig)
    rig.mend()
    assert entries(rig, held)


def test_a_prepare_that_is_under_way_is_not_called_ready():
    rig = Rig().start()
    claim, seen = rig.claim("gpu-0"), []
    rig.before = lambda call, _: call == "cdi.write" and seen.append(entries(rig, claim))
    rig.graph.claim_calls().prepare(claim)
    assert seen == [[]]
    assert len(entries(rig, claim)) == 1


def test_the_entries_of_another_driver_stay_though_they_come_between_the_read_and_the_write():
    rig = Rig().start()
    nic = {"driver": "nic.example.com", "pool": NODE_NAME, "device": "gpu-0"}
    claim, theirs = rig.hold(nic, "gpu-0"), {**nic, "data": {"speed": 100}}

    def write_first(call, _):
        if call == "api.patch_status":
            rig.mend()
            set_status(rig, claim, devices=[theirs])

    rig.before = write_first
    assert [it["driver"] for it in entries(rig, claim)] == ["nic.example.com", "gpu.nvidia.com"]
    rig.unprepare(claim)
    assert entries(rig, claim) == [theirs]


def test_a_claim_is_left_alone_if_a_write_would_change_another_drivers_data():
    rig = Rig().start()
    nic = {"driver": "nic.example.com", "pool": NODE_NAME, "device": "eth0"}
    claim, theirs = rig.hold(nic, "gpu-0"), {**nic, "data": {"routes": [{"gateway": None}]}}
    set_status(rig, claim, devices=[theirs])
    assert (entries(rig, claim), rig.warnings()) == ([theirs], ["ApiRefused"])


@pytest.mark.parametrize("meanwhile", ["nothing", "start", "reboot"])
def test_the_entries_go_when_a_claim_that_stays_allocated_is_unprepared(meanwhile):
    rig = Rig().start()
    claim = rig.hold("gpu-0")
    assert entries(rig, claim)
    if meanwhile != "reboot":
        rig.unprepare(claim)
    getattr(rig, meanwhile, lambda: None)()
    assert entries(rig, claim) == []
    assert "reported-claims.json" not in rig.state.names()


def test_a_later_claim_of_the_same_name_is_left_alone():
    rig = Rig().start()
    body = rig.api.get(CLAIM, (claim := rig.hold("gpu-0")).name, claim.namespace)
    rig.api.delete(CLAIM, claim.name, claim.namespace)
    rig.api.create(CLAIM, body)
    assert entries(rig, claim) == []


def test_a_claim_that_is_allocated_and_prepared_again_between_two_passes_gets_its_entries_again():
    rig = Rig().start()
    claim = rig.hold("gpu-0")
    assert entries(rig, claim)
    rig.unprepare(claim)
    set_status(rig, claim, devices=None)
    rig.prepare(claim)
    assert entries(rig, claim)


def test_a_claim_that_is_no_longer_allocated_or_is_gone_costs_no_write():
    rig = Rig().start()
    freed, gone = rig.hold("gpu-0"), rig.hold("gpu-1")
    set_status(rig, freed, allocation=None)
    rig.api.delete(CLAIM, gone.name, gone.namespace)
    assert [call for call in calls_of(rig, seconds=100) if call.startswith("api.")] == ["api.get"] * 2


@pytest.mark.parametrize(("error", "warnings"), [(DOWN, []), (FORBIDDEN, [("ApiForbidden", 1)])])
def test_a_server_that_fails_is_asked_less_and_less_and_the_node_stays_ready(error, warnings):
    rig = Rig("t4:8").start()
    claims = [rig.hold(f"gpu-{n}") for n in range(8)]
    rig.fail("api.patch_status", error)
    assert calls_of(rig, seconds=600).count("api.patch_status") == 15
    assert [(it["reason"], it["count"]) for it in rig.events()] == warnings
    report = rig.graph.inspector().report(NodeReport("test", Readiness.NOT_READY))
    assert (report.readiness, report.problems) == (Readiness.READY, ())

    rig.mend()
    rig.clock.advance(rig.graph.status_reporter().seconds_until_due())
    assert all(entries(rig, claim) for claim in claims)


@pytest.mark.parametrize("error", [Refusal(Code.API_REFUSED, "No", "Mend it"), Conflict("No"), FORBIDDEN])
def test_a_claim_that_is_refused_holds_up_no_other(error):
    rig = Rig().start()
    refused, other = rig.hold("gpu-0"), rig.hold("gpu-1")
    rig.fail("api.patch_status", error, when=lambda _kind, name, *_: name == refused.name)
    calls_of(rig, seconds=2)
    assert entries(rig, other)
    assert calls_of(rig, seconds=600).count("api.patch_status") <= 27


def test_a_server_that_drops_the_field_is_left_in_peace_until_it_may_have_been_upgraded():
    rig = Rig("t4:3")
    newest, rig.api.release = rig.api.release, (1, 32)
    rig.start()
    claims = [rig.hold("gpu-0"), rig.hold("gpu-1")]
    assert calls_of(rig).count("api.patch_status") == 1
    claims.append(rig.hold("gpu-2"))
    assert calls_of(rig, seconds=3000) == rig.events() == []

    rig.api.release = newest
    rig.clock.advance(rig.graph.status_reporter().seconds_until_due())
    assert all(entries(rig, claim) for claim in claims)


@pytest.mark.parametrize("content", [b"{", b'{"claims": [{"name": 1}]}'])
def test_neither_a_damaged_list_nor_a_full_disk_stops_the_writes(content):
    rig = Rig()
    rig.state.write("reported-claims.json", content)
    claim = rig.start().hold("gpu-0")
    rig.fail("state.write", DISK_FULL)
    assert entries(rig, claim)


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


def burst(rig, claim):
    for _ in range(10):
        rig.graph.claim_calls().prepare(claim)
        rig.graph.claim_calls().unprepare(claim.uid)


def test_statuses_wait_for_the_end_of_a_burst_of_calls():
    rig = Rig().start()
    rig.graph.status_reporter().reconcile()
    held = rig.hold("gpu-0")
    burst(rig, rig.claim("gpu-1"))
    assert calls_of(rig) == []
    assert rig.graph.status_reporter().seconds_until_due() == 1
    assert entries(rig, held)
    assert rig.graph.status_reporter().seconds_until_due() is None


def test_a_burst_without_end_holds_statuses_back_for_half_a_minute():
    rig = Rig().start()
    rig.graph.status_reporter().reconcile()
    held, brief, has_entries = rig.hold("gpu-0"), rig.claim("gpu-1"), []
    for _ in range(31):
        burst(rig, brief)
        has_entries.append(bool(entries(rig, held)))
        rig.clock.advance(1)
    assert has_entries == [False] * 30 + [True]


def test_a_fault_is_written_even_in_a_burst():
    rig = Rig().start()
    assert entries(rig, held := rig.hold("gpu-0"))
    rig.machine.xid("0", 48)
    rig.graph.monitor().listen(timeout_seconds=0)
    burst(rig, rig.claim("gpu-1"))
    assert conditions(entries(rig, held)[0])["Healthy"] == ("False", "GpuXid")


def test_a_pass_stops_for_a_burst_and_a_claim_that_ends_unwritten_costs_no_request():
    rig = Rig("t4:4").start()
    rig.graph.status_reporter().reconcile()
    first, ending, last = (rig.hold(f"gpu-{n}") for n in range(3))
    brief = rig.claim("gpu-3")
    rig.after = lambda call, _: call == "api.patch_status" and burst(rig, brief)
    assert calls_of(rig).count("api.patch_status") == 1
    rig.after = lambda call, _: None
    rig.unprepare(ending)
    assert calls_of(rig) == []
    assert [call for call in calls_of(rig) if call.startswith("api.")] == ["api.get", "api.patch_status"]
    assert [bool(entries(rig, it)) for it in (first, ending, last)] == [True, False, True]
