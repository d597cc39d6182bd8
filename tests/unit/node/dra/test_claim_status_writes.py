"""A claim's status is written at little cost, beside other writers, and whatever the server does."""

import pytest

from adapters.k8s.api import CLAIM, Conflict
from core.concurrency import Trigger
from core.errors import Code, GpuCallFailed, Refusal, Unreachable
from core.model.node_status import NodeReport, Readiness
from tests.support.claim_status import (
    REPLICAS,
    WELL,
    calls_of,
    conditions,
    entries,
    report,
    set_status,
    written,
)
from tests.support.simulated_node import DISK_FULL, NODE_NAME, Rig, time_slicing

DOWN = Unreachable(Code.API_UNREACHABLE, "It is down", "Wait")
FORBIDDEN = Unreachable(Code.API_FORBIDDEN, "It cannot patch resourceclaims/status", "Grant that permission")


def test_a_prepare_writes_no_status_and_a_claim_costs_one_read_and_one_write():
    rig = Rig().start()
    rig.services.claim_status_reporter.reconcile()
    rig.services.triggers.subscribe(lambda it, _: it is Trigger.CLAIMS and rig.calls.append(("woken",)))
    rig.calls.clear()
    rig.services.dra_service.prepare(rig.claim("gpu-0"))
    assert [it[0] for it in rig.calls if it[0].startswith(("api.", "woken"))] == ["api.get", "woken"]
    assert calls_of(rig) == ["state.write", "api.get", "api.patch_status"]

    rig.reconcile()
    assert calls_of(rig, seconds=1000) == []
    assert rig.services.claim_status_reporter.seconds_until_due() is None
    rig.machine.lose("1")
    rig.reconcile()
    assert calls_of(rig) == []
    rig.start(settle=False).services.discovery.refresh()
    assert calls_of(rig) == ["state.read", "api.get"]


def test_a_gpu_is_asked_once_for_all_the_claims_that_share_it():
    rig = Rig("t4").configure(REPLICAS).start()
    claims = [rig.hold(f"gpu-0-replica-{n}", config=[time_slicing("Long")]) for n in range(4)]
    assert calls_of(rig).count("gpus.time_slice") == 1
    assert [entries(rig, claim)[0]["data"]["timeSlice"] for claim in claims] == ["Long"] * 4


def test_a_gpu_that_fails_before_its_worker_has_answered_is_not_asked():
    rig = Rig().start()
    claim = rig.hold("gpu-0", config=[time_slicing("Long")])
    rig.services.claim_status_reporter.reconcile()
    rig.machine.xid("0", 48)
    rig.services.health_monitor.listen(timeout_seconds=0)
    rig.calls.clear()
    assert conditions(entries(rig, claim)[0])["Healthy"] == ("False", "GpuXid")
    assert not rig.made("gpus.time_slice")


def test_a_fault_is_written_once_while_the_claims_other_gpu_has_yet_to_answer():
    rig = Rig().start()
    held = rig.hold("gpu-0", "gpu-1", config=[time_slicing("Long")])
    rig.fail("gpus.time_slice", GpuCallFailed("It is busy"))
    entries(rig, held)
    rig.mend()
    rig.machine.xid("0", 48)
    rig.services.health_monitor.listen(timeout_seconds=0)
    rig.calls.clear()
    for _ in range(3):
        rig.services.claim_status_reporter.reconcile()
        rig.clock.advance(10)
    assert [it[0] for it in rig.calls] == ["api.get", "api.patch_status"]
    faulty, other = map(conditions, written(rig, held))
    assert (faulty["Healthy"], other["Ready"]) == (("False", "GpuXid"), ("False", "GpuCallFailed"))
    assert conditions(entries(rig, held)[1]) == WELL


@pytest.mark.parametrize("is_answered", [False, True])
def test_the_entries_of_a_claim_that_ends_while_its_gpu_is_being_asked_go(is_answered):
    rig = Rig("t4:3").start()
    held = rig.hold("gpu-0", config=[time_slicing("Long")])
    assert entries(rig, held)
    rig.machine.xid("1", 48)
    rig.services.health_monitor.listen(timeout_seconds=0)
    rig.services.claim_status_reporter.reconcile()
    if is_answered:
        rig.services.device_status_cache.answer(rig.uuid(0))
    rig.machine.xid("2", 48)
    rig.services.health_monitor.listen(timeout_seconds=0)
    rig.unprepare(held)
    assert entries(rig, held) == []


def test_a_gpu_is_asked_again_after_a_bug():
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
    rig.services.dra_service.prepare(claim)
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
    report = rig.services.status_builder.report(NodeReport("test", Readiness.NOT_READY))
    assert (report.readiness, report.problems) == (Readiness.READY, ())

    rig.mend()
    rig.clock.advance(rig.services.claim_status_reporter.seconds_until_due())
    assert all(entries(rig, claim) for claim in claims)


@pytest.mark.parametrize("error", [Refusal(Code.API_REFUSED, "No", "Fix it"), Conflict("No"), FORBIDDEN])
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
    rig.clock.advance(rig.services.claim_status_reporter.seconds_until_due())
    assert all(entries(rig, claim) for claim in claims)


@pytest.mark.parametrize("content", [b"{", b'{"claims": [{"name": 1}]}'])
def test_neither_a_damaged_list_nor_a_full_disk_stops_the_writes(content):
    rig = Rig()
    rig.state.write("reported-claims.json", content)
    claim = rig.start().hold("gpu-0")
    rig.fail("state.write", DISK_FULL)
    assert entries(rig, claim)


def burst(rig, claim):
    for _ in range(10):
        rig.services.dra_service.prepare(claim)
        rig.services.dra_service.unprepare(claim.uid)


def test_statuses_wait_for_the_end_of_a_burst_of_calls():
    rig = Rig().start()
    rig.services.claim_status_reporter.reconcile()
    held = rig.hold("gpu-0")
    burst(rig, rig.claim("gpu-1"))
    assert calls_of(rig) == []
    assert rig.services.claim_status_reporter.seconds_until_due() == 1
    assert entries(rig, held)
    assert rig.services.claim_status_reporter.seconds_until_due() is None


def test_a_burst_without_end_holds_statuses_back_for_half_a_minute():
    rig = Rig().start()
    rig.services.claim_status_reporter.reconcile()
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
    rig.services.health_monitor.listen(timeout_seconds=0)
    burst(rig, rig.claim("gpu-1"))
    assert conditions(entries(rig, held)[0])["Healthy"] == ("False", "GpuXid")


def test_a_pass_stops_for_a_burst_and_a_claim_that_ends_unwritten_costs_no_request():
    rig = Rig("t4:4").start()
    rig.services.claim_status_reporter.reconcile()
    first, ending, last = (rig.hold(f"gpu-{n}") for n in range(3))
    brief = rig.claim("gpu-3")
    rig.after = lambda call, _: call == "api.patch_status" and burst(rig, brief)
    assert calls_of(rig).count("api.patch_status") == 1
    rig.after = lambda call, _: None
    rig.unprepare(ending)
    assert calls_of(rig) == []
    assert [call for call in calls_of(rig) if call.startswith("api.")] == ["api.get", "api.patch_status"]
    assert [bool(entries(rig, it)) for it in (first, ending, last)] == [True, False, True]
