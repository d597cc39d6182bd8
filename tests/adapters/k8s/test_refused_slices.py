"""A server that refuses a slice, by its validation or by an admission policy."""

from types import SimpleNamespace

import pytest

from adapters.k8s.api import SLICE
from adapters.k8s.client.http import response_error
from core.model.node_status import NodeReport, Readiness
from tests.support.sharing.nodes import ON_DEMAND, node
from tests.support.simulated_node import Rig

WORDS = 'ResourceSlice "x" is invalid: spec.devices[0]: not today'


def refuse(rig, text, status=422):
    """Have the server refuse every slice that has this text in it."""

    def before(call, args):
        if call in ("api.create", "api.replace", "api.try_create") and args[0] is SLICE and text in str(args):
            raise response_error("https://api", status, {"message": WORDS}, None)

    rig.before = before
    return rig


def refusing(text, gpus, config="version: v1", status=422):
    """Start an agent whose server refuses these slices from the first."""
    return refuse(Rig(gpus).configure(config), text, status).start()


def report(rig):
    return rig.services.status_builder.report(NodeReport("test", Readiness.NOT_READY))


def gpus_in(names):
    return sorted({name[:5] for name in names})


@pytest.mark.parametrize("status", [422, 403])
@pytest.mark.parametrize("text", ["'gpu-1'", "gpu-1-counter-set", "memory-slice-7"])
def test_a_refused_gpu_costs_no_other_and_the_servers_words_are_shown(text, status):
    rig = refusing(text, "t4,h100,l4", ON_DEMAND.replace("{}", "{index: 1}"), status)
    assert gpus_in(rig.run_publisher()) == ["gpu-0", "gpu-2"]
    assert {body["spec"]["pool"]["resourceSliceCount"] for body in rig.api.find(SLICE)} == {1}
    said = report(rig)
    assert said.readiness is Readiness.READY
    assert [gpu.problem and gpu.problem.code for gpu in said.gpus] == [None, "SliceRefused", None]
    (event,) = rig.events()
    assert event["message"].startswith("gpu-1 is not offered, because its devices are refused")
    assert WORDS in event["message"]


def test_a_node_whose_every_gpu_is_refused_is_not_ready():
    rig = refusing("Tesla T4", "t4:2")
    assert rig.run_publisher() == []
    assert (report(rig).readiness, report(rig).problems[0].code) == (Readiness.NOT_READY, "SliceRefused")


def test_a_refused_gpu_is_tried_ever_less_often_with_no_write_and_returns_once_accepted():
    rig = refusing("'gpu-1'", "t4:2")
    rig.run_publisher()
    pauses = []
    for _ in range(10):
        rig.calls.clear()
        rig.services.slice_publisher.publish()
        pauses.append(rig.services.slice_publisher.seconds_to_retry())
        rig.clock.advance(pauses[-1])
        rig.services.slice_publisher.publish()
        assert rig.requests() == ["try_create"]
    assert pauses == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300]
    rig.mend()
    rig.clock.advance(300)
    assert rig.run_publisher() == ["gpu-0", "gpu-1"]
    assert (rig.services.slice_publisher.seconds_to_retry(), report(rig).problems) == (None, ())


def test_a_refusal_that_no_gpu_is_to_blame_for_is_raised_and_a_repeat_rewrites_nothing():
    rig = refusing("gpu.nvidia.com-002", "t4,h100", ON_DEMAND)
    revision = rig.api.revision
    rig.run_publisher()
    assert "not today" in rig.failures()["publish ResourceSlices"].cause
    assert rig.api.revision == revision
    rig.mend()
    rig.run_publisher()
    assert [body["spec"]["pool"]["generation"] for body in rig.api.find(SLICE)] == [1, 1, 1]


def test_a_rule_that_comes_to_refuse_the_probe_does_not_stop_the_real_devices():
    rig = node("t4:2")
    rig.run_publisher()
    refuse(rig, "probe").services.resource_slices.watch(SimpleNamespace(watch=lambda *_: ()), lambda: None)
    rig.api.delete(SLICE, rig.api.find(SLICE)[0]["metadata"]["name"])
    assert rig.run_publisher() == ["gpu-0", "gpu-1"]


def test_the_publisher_is_woken_by_the_writes_of_others_but_not_by_its_own():
    rig, events, wakes = node("t4,h100", ON_DEMAND), [], []
    rig.api.observe(
        SLICE,
        lambda old, new: events.append({"type": "MODIFIED" if new else "DELETED", "object": new or old}),
    )

    def changes():
        rig.services.resource_slices.withdraw()
        events.clear()
        for step in rig.run_publisher, rig.services.resource_slices.withdraw, rig.run_publisher, delete_one:
            wakes.append(0)
            step()
            assert events
            while events:
                yield events.pop(0)

    def delete_one():
        rig.api.delete(SLICE, rig.api.find(SLICE)[0]["metadata"]["name"])

    def wake():
        if wakes:
            wakes[-1] += 1

    rig.services.resource_slices.watch(SimpleNamespace(watch=lambda *_: changes()), wake)
    assert wakes == [0, 0, 0, 1]
