"""Whatever hangs on one card, the agent goes on serving the others, and says so."""

from functools import partial

import pytest

from adapters.k8s.api import SLICE
from core.problems import Code
from core.report import NodeReport, Readiness
from tests.rig import Rig, time_slicing

PARTITION = "gpu-0-mig-1g10gb-19-0"
CONFIG = """
version: v1
gpus:
- {match: {index: 0}, %s}
- {match: {index: 1}, api: dra}
- {match: {index: 2}, api: device-plugin}
"""
UNDER_MPS = "sharing: {mps: {resources: [{name: nvidia.com/gpu, rename: mps, replicas: 2, devices: [0]}]}}"


def node(first_rule="api: dra", first_card="h100"):
    return Rig(f"{first_card},t4:2").configure(CONFIG % first_rule).start()


def on_offer(rig):
    """Return whether the second card is in a slice, and whether the kubelet may hand out the third."""
    devices = [it for body in rig.api.find(SLICE) for it in body["spec"].get("devices", ())]
    units = [unit.id for units in rig.units.values() for unit in units if unit.healthy]
    return any(it["name"] == "gpu-1" and not it.get("taints") for it in devices), rig.uuid(2) in units


def hang_on_first_card(rig, call):
    rig.stall(call, when=lambda uuid, *_: uuid == rig.uuid(0))


def in_mps_start():
    rig = node("api: none")
    rig.stall("mps.start")
    return rig.configure(CONFIG % "api: device-plugin" + UNDER_MPS)


def in_a_prepare(call):
    rig = node("api: dra, mig: dynamic")
    hang_on_first_card(rig, call)
    rig.runner.call(partial(rig.prepare, rig.claim(PARTITION)))
    return rig


def in_an_examination():
    hang_on_first_card(rig := node(), "gpus.vitals")
    return rig


def in_locating_an_xid():
    hang_on_first_card(rig := node(first_card="h100@mig=3g.40gb"), "gpus.partitions")
    rig.machine.xid("0", 48, rig.machine.card("0").mig_instances[0].id)
    return rig


def in_a_survey():
    (rig := node()).stall("gpus.survey")
    return rig


@pytest.mark.parametrize(
    "hang",
    [
        in_mps_start,
        partial(in_a_prepare, "gpus.set_mig_mode"),
        partial(in_a_prepare, "gpus.create_partition"),
        in_an_examination,
        in_locating_an_xid,
        in_a_survey,
    ],
)
def test_a_fatal_xid_withdraws_a_card_from_either_api_while_another_hangs(hang):
    rig = hang()
    for _ in range(3):
        rig.reconcile()
    assert (rig.runner.is_stalled, on_offer(rig)) == (True, (True, True))
    for card in "1", "2":
        rig.machine.xid(card, 48)
    rig.clock.advance(1)
    rig.runner.settle()
    assert (rig.runner.is_stalled, on_offer(rig)) == (True, (False, False))


def test_a_claim_is_prepared_while_another_cards_prepare_hangs():
    rig = in_a_prepare("gpus.set_mig_mode")
    rig.hold("gpu-1", config=[time_slicing("Long")])
    assert (rig.runner.is_stalled, rig.time_slices()[1]) == (True, "Long")


def test_a_prepare_that_switches_mig_mode_asks_no_other_card():
    rig = node("api: dra, mig: dynamic")
    rig.calls.clear()
    rig.hold(PARTITION)
    assert rig.made("gpus.set_mig_mode")
    assert not rig.made("gpus.survey")
    assert {rig.uuid(1), rig.uuid(2)}.isdisjoint(str(it) for call in rig.calls for it in call)


def test_a_loop_that_hangs_for_minutes_is_reported_until_it_goes_on():
    def problems():
        report = rig.agent.report(NodeReport("test", Readiness.NOT_READY))
        return [it.cause for it in report.problems if it.code is Code.AGENT_STALLED], report.readiness

    rig = in_an_examination()
    rig.reconcile()
    assert problems() == ([], Readiness.READY)
    rig.clock.advance(120)
    rig.reconcile()
    cause = "The agent has been trying to examine gpu-0 for over 120 s; its other work goes on"
    assert (problems()[0], "AgentStalled" in rig.warnings(), rig.agent.why_dead()) == ([cause], True, None)
    rig.mend()
    for _ in range(2):
        rig.reconcile()
    assert problems() == ([], Readiness.READY)


def test_a_fatal_xid_withdraws_a_card_from_the_last_agents_slice_while_another_is_still_being_set_up():
    rig = in_mps_start()
    rig.mend()
    rig.reconcile()
    rig.stall("mps.start")
    rig.start().machine.xid("1", 48)
    rig.clock.advance(1)
    rig.runner.settle()
    assert (rig.runner.is_stalled, on_offer(rig)[0]) == (True, False)
