"""Taints, from slices and from DeviceTaintRules."""

from contextlib import closing
from dataclasses import replace

import pytest

from adapters.k8s.api import CLAIM, POD, SLICE, TAINT_RULE
from adapters.k8s.client.informer import Informer
from adapters.k8s.controller.inputs import KINDS
from core.errors import Code, Refusal, Unreachable
from core.model.resource_slice import Taint
from gpudra.controller.main import watch_rules, watch_rules_if_reachable
from gpudra.controller.rounds import Controller
from gpudra.runtime import VirtualClock
from tests.support.controller.fleets import gpus

TOLERANT = [{"key": "example.com/drain", "operator": "Exists"}]


@pytest.fixture(autouse=True)
def _a_node(bench):
    bench.add_node("a", gpus(2))


@pytest.mark.parametrize("selector", [{}, {"driver": "gpu.nvidia.com"}, {"pool": "a"}])
def test_only_a_claim_that_tolerates_a_rule_gets_its_devices_until_it_goes(bench, selector):
    bench.taint("rule", "NoSchedule", **selector)
    bench.ask("x"), bench.ask_with("tolerant", tolerations=TOLERANT)
    assert bench.places("x", "tolerant") == [None, "a: gpu-1"]
    assert "tainted example.com/drain:NoSchedule" in bench.told("x")[0]
    bench.api.delete(TAINT_RULE, "rule")
    assert bench.places("x") == ["a: gpu-0"]


@pytest.mark.parametrize(("effect", "pool"), [("NoSchedule", "a"), ("None", "a"), ("NoExecute", "b")])
def test_a_rule_that_evicts_nothing_from_a_claim_does_not_move_it(bench, effect, pool):
    bench.ask("x")
    bench.settle()
    before = bench.claim("x")
    bench.taint("rule", effect, pool=pool)
    bench.settle()
    assert (bench.claim("x"), bench.told("x")) == (before, [])


@pytest.mark.parametrize("source", ["rule", "slice"])
@pytest.mark.parametrize(("tolerations", "place"), [([], "a: gpu-0"), (TOLERANT, "a: gpu-1")])
def test_an_unused_claim_leaves_a_device_that_would_evict_its_pods(bench, source, tolerations, place):
    bench.ask_with("x", tolerations=tolerations)
    assert bench.places("x") == ["a: gpu-1"]
    if source == "rule":
        bench.taint("rule", "NoExecute", device="gpu-1")
    else:
        sound, failed = gpus(2)
        bench.api.delete(SLICE, "a")
        bench.publish("a", [sound, replace(failed, taints=(Taint("example.com/drain", "", "NoExecute"),))])
    assert bench.places("x") == [place]
    assert [each.partition(":")[0] for each in bench.told("x")] == ([] if tolerations else ["DeviceTainted"])


def test_a_claim_in_use_is_warned_and_moves_after_its_last_pod(bench):
    bench.ask("x")
    bench.settle()
    bench.use("x", "p")
    bench.taint("rule", "NoExecute", device="gpu-1")
    assert bench.places("x") == ["a: gpu-1"]
    assert bench.told("x")[0].startswith(
        "DeviceTainted: gpu-1 on a has the taint example.com/drain:NoExecute"
    )
    bench.api.delete(POD, "p", "default")
    assert bench.places("x") == ["a: gpu-0"]


class RuleServer:
    """Lists the store's rules, unless it is set to refuse."""

    def __init__(self, api):
        self.api, self.refusal = api, None

    def pages(self, kind, _selection):
        if self.refusal:
            raise self.refusal
        return [{"metadata": {"resourceVersion": "1"}, "items": self.api.find(kind)}]

    def changes(self, *_):
        yield from ()


@pytest.mark.parametrize(
    ("refusal", "meanwhile"),
    [
        (Refusal(Code.DRA_NOT_SERVED, "No rules here", "Upgrade"), "a: gpu-1"),
        (Unreachable(Code.API_FORBIDDEN, "Rules are forbidden", "Grant that permission"), None),
    ],
)
def test_rules_are_followed_from_when_they_can_be_read(bench, refusal, meanwhile):
    def run_round():
        for kind in KINDS:
            for body in bench.api.find(kind):
                controller.inputs.see(kind, body)
        watch_rules(watches, controller.planner)
        controller.run_round()

    server, controller = RuleServer(bench.api), Controller(bench.api, bench.allocator, clock=VirtualClock())
    with closing(Informer(server, controller.inputs.see)) as watches:
        server.refusal = refusal
        bench.ask("early")
        run_round()
        assert bench.place("early") == meanwhile
        told = "ApiForbidden: No immediate claim is allocated while DeviceTaintRules cannot be read"
        assert [each.partition(".")[0] for each in bench.told("early")] == ([] if meanwhile else [told])

        server.refusal = None
        bench.taint("rule", "NoSchedule", device="gpu-0")
        bench.ask("late")
        run_round()
        assert (bench.place("early"), bench.place("late")) == ("a: gpu-1", None)


def test_the_controller_goes_on_while_it_cannot_find_out_whether_rules_are_served(bench):
    server, controller = RuleServer(bench.api), bench.fresh_controller()
    server.refusal = Unreachable(Code.API_UNREACHABLE, "Discovery has failed", "Wait")
    with closing(Informer(server, controller.inputs.see)) as watches:
        with pytest.raises(Unreachable):  # At the start of a term nothing is allocated without an answer.
            watch_rules(watches, controller.planner)
        watch_rules_if_reachable(watches, controller.planner)
        controller.inputs.see(CLAIM, bench.ask("early"))
        controller.run_round()
        assert (bench.place("early"), bench.told("early")) == ("a: gpu-1", [])

        server.refusal = None
        bench.taint("rule", "NoSchedule", device="gpu-0")
        watch_rules_if_reachable(watches, controller.planner)
        controller.inputs.see(CLAIM, bench.ask("late"))
        controller.run_round()
        assert bench.place("late") is None
