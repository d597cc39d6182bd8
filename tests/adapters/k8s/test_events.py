import pytest

from core.errors import Code, Problem, Refusal, Unreachable
from tests.support.simulated_node import Rig, time_slicing

PROBLEM = Problem(Code.GPU_LOST, "It is gone", "Reboot")


@pytest.fixture
def rig():
    return Rig("p4").start()


def warn(rig, problem=PROBLEM):
    rig.services.recorder.warn_node(problem)


@pytest.mark.parametrize(
    ("pods", "subjects"), [(["a", "b"], [("Pod", "a"), ("Pod", "b")]), ([], [("ResourceClaim", "claim-0")])]
)
def test_a_claims_warning_goes_on_its_pods_or_else_on_itself(rig, pods, subjects):
    rig.hold("gpu-0", config=[time_slicing("Long")], pods=pods)
    events = rig.events()
    assert [
        (event["involvedObject"]["kind"], event["involvedObject"]["name"]) for event in events
    ] == subjects
    assert {(event["type"], event["reason"]) for event in events} == {("Warning", "TimeSliceUnsupported")}


def test_a_repeat_is_counted_not_listed_even_after_a_restart(rig):
    warn(rig)
    warn(rig)
    rig.events()
    warn(rig.start())
    assert [(event["message"], event["count"]) for event in rig.events()] == [("It is gone. Reboot.", 3)]


def test_warning_never_waits_for_the_api_server(rig):
    rig.calls.clear()
    warn(rig)
    assert rig.calls == []


def test_events_wait_for_a_server_that_is_down_and_those_beyond_the_limit_are_told_of(rig, caplog):
    for number in range(400):
        warn(rig, Problem(Code.GPU_LOST, f"{number} is gone", "Reboot"))
    rig.fail("api.create", Unreachable(Code.API_UNREACHABLE, "It is down", "Wait"))
    with pytest.raises(Unreachable):
        rig.events()
    assert caplog.text.count("further warnings are only logged") == 1
    rig.mend()
    reasons = {event["message"]: event["reason"] for event in rig.events()}
    assert list(reasons.values()).count("GpuLost") == 256
    assert [message for message in reasons if "there is none for 144 of gpudra's warnings" in message]
    assert len(rig.events()) == 257


def test_an_event_that_is_refused_does_not_hold_up_the_rest(rig):
    warn(rig)
    warn(rig, Problem(Code.NO_GPUS, "x" * 5000, "Look"))
    refusal = Refusal(Code.API_REFUSED, "No", "Stop")
    rig.fail("api.create", refusal, lambda _, event: event["reason"] == "GpuLost")
    assert [(event["reason"], len(event["message"])) for event in rig.events()] == [("NoGpus", 1024)]
