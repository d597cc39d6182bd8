"""A GPU goes to the device plugin only once the scheduler can no longer allocate it to a claim."""

from adapters.k8s.api import SLICE
from core.errors import Code, Unreachable
from tests.support.simulated_node import Rig

MOVED = "{version: v1, gpus: [{match: {index: 0}, api: device-plugin}]}"
NO_ANSWER = Unreachable(Code.API_UNREACHABLE, "The API server answered 429", "Wait")


def on_offer(rig):
    """Return whether the first GPU is in a slice, and whether the kubelet may hand it out."""
    for _ in range(8):
        rig.reconcile()
    names = [it["name"] for body in rig.api.find(SLICE) for it in body["spec"].get("devices", ())]
    return "gpu-0" in names, any(unit.healthy for units in rig.units.values() for unit in units)


def test_a_gpu_stays_with_dra_until_a_slice_without_it_has_been_written():
    rig = Rig("t4:2").start()
    rig.fail("api.replace", NO_ANSWER)
    assert on_offer(rig.configure(MOVED)) == (True, False)
    rig.unprepare(rig.hold("gpu-0"))
    rig.mend()
    assert on_offer(rig) == (False, True)


def test_a_new_agent_that_gets_no_answer_waits_for_the_slices_of_the_last():
    rig = Rig("t4:2").start()
    rig.fail("api.find", NO_ANSWER)
    assert on_offer(rig.configure(MOVED).start()) == (True, False)
    rig.mend()
    assert on_offer(rig) == (False, True)


def test_a_gpu_that_the_device_plugin_had_before_a_reboot_needs_no_answer():
    rig = Rig("t4:2").configure(MOVED).start()
    rig.fail("api.find", NO_ANSWER)
    assert on_offer(rig.reboot()) == (False, True)


def test_a_new_node_needs_no_answer():
    rig = Rig("t4").configure(MOVED)
    rig.fail("api.find", NO_ANSWER)
    assert on_offer(rig.start()) == (False, True)


def test_an_agent_that_may_not_read_slices_serves_the_device_plugin_api():
    rig = Rig("t4").configure(MOVED.replace("device-plugin", "none")).start()
    rig.fail("api.find", Unreachable(Code.API_FORBIDDEN, "It may not", "Grant that permission"))
    assert on_offer(rig.configure(MOVED).start()) == (False, True)


def test_a_gpu_that_could_never_be_published_does_not_wait_to_be_unpublished():
    def forbid_slices(call, args):
        if call != "api.version_of" and args[:1] == (SLICE,):
            raise Unreachable(Code.API_FORBIDDEN, "It may not", "Grant that permission")

    rig = Rig("t4")
    rig.before = forbid_slices
    assert on_offer(rig.start().configure(MOVED)) == (False, True)
