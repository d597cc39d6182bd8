"""A prepare never fills a gap in what the agent knows with a default."""

import pytest

from core.problems import BadInput, Code, GpudraError
from tests.rig import Rig

UNDER_MPS = """
version: v1
sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
gpus: [{match: {index: 0}, api: dra}]
"""


def refusal_of(rig, claim):
    with pytest.raises(GpudraError) as refused:
        rig.prepare(claim)
    return refused.value.problem


def without_config(rig):
    def load(_name):
        raise BadInput(Code.BAD_CONFIG, "The config is broken", "Correct it")

    rig.load = load
    return rig


@pytest.mark.parametrize(
    ("cards", "device"),
    [("l4", "gpu-0-replica-0"), ("h100", "gpu-0-mig-1g10gb-19-0")],
    ids=["replica", "MIG"],
)
def test_with_no_config_a_device_that_the_config_defines_is_not_prepared(cards, device):
    rig = without_config(Rig(cards)).start()
    assert refusal_of(rig, rig.claim(device)).code is Code.DEVICE_NOT_READY
    assert (rig.records(), rig.specs()) == ([], [])


def test_with_no_config_a_whole_card_is_prepared():
    rig = without_config(Rig("l4")).start()
    claim = rig.claim("gpu-0")
    assert rig.uuids_given(claim, rig.prepare(claim)) == [rig.uuid(0)]


def test_a_replica_waits_until_a_card_that_has_just_been_found_is_divided():
    rig = Rig("l4").configure(UNDER_MPS)
    rig.machine.unload_driver()
    rig.start().machine.load_driver()
    rig.graph.stock().refresh()
    claim = rig.claim("gpu-0-replica-0")
    assert refusal_of(rig, claim).code is Code.DEVICE_NOT_READY
    rig.reconcile()
    rig.prepare(claim)
    assert [it.limits.thread_percentage for it in rig.mps.running().values()] == [25]


@pytest.mark.parametrize("call", ["gpus.driver_edits", "state.write"])
def test_a_card_that_fails_during_a_prepare_is_not_handed_out(call):
    rig = Rig("l4").start()

    def fail_the_card(name, _args):
        if name == call:
            rig.mend()
            rig.machine.xid("0", 48)
            rig.graph.monitor().listen(0)

    rig.before = fail_the_card
    assert refusal_of(rig, rig.claim("gpu-0")).code is Code.GPU_XID
    assert (rig.records(), rig.specs()) == ([], [])


def test_a_claim_for_a_card_that_has_moved_to_the_device_plugin_is_told_to_start_afresh():
    rig = Rig("l4").configure("{version: v1, gpus: [{match: {index: 0}, api: device-plugin}]}").start()
    problem = refusal_of(rig, rig.claim("gpu-0"))
    assert (problem.code, problem.remedy) == (
        Code.DEVICE_HELD,
        "Delete the pod and its claim, so that they are allocated afresh",
    )
