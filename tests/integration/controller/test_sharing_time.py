"""Every claim gets a bounded share of the controller. The clock here runs on counted work."""

import pytest

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import CLAIM, NAMESPACE
from adapters.k8s.controller.inputs import KINDS
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.budget import SearchBudget
from gpudra.controller.rounds import Controller
from gpudra.runtime import VirtualClock
from tests.support.cluster import wait_for
from tests.support.controller.fleets import COSTLY, ITEMS, Stage, gpus, islands

STEPS = 40_000
# A whole budget takes as long as the real one, and a quick try much longer.
SEARCH_SECONDS = 3
CEL = CelSelectors()


class Timed:
    """A controller that hears of every change, and whose clock passes as it searches and evaluates."""

    def __init__(self, bench):
        self.clock, self.worked = VirtualClock(), 0
        self.controller = Controller(bench.api, Allocator(self, STEPS), clock=self.clock)
        self._news = [(kind, body, False) for kind in KINDS for body in bench.api.find(kind)]
        for kind in KINDS:
            bench.api.observe(kind, lambda old, new, k=kind: self._news.append((k, new or old, not new)))

    def cost(self, expression):
        return CEL.cost(expression)

    def matches(self, expression, driver, device):
        self.work(CEL.cost(expression) / 1e6)
        return CEL.matches(expression, driver, device)

    def work(self, seconds):
        self.worked += seconds
        self.clock.advance(seconds)

    def run(self, until=lambda: False):
        """Take rounds until that holds or nothing is left to do, and return the seconds of work."""
        before = self.worked
        while (self._news or self.controller.busy) and not until():
            while self._news:
                self.controller.inputs.see(*self._news.pop(0))
            self.controller.run_round()
            assert self.worked - before < 60, "it never rests"
        return self.worked - before

    def run_for(self, seconds):
        end = self.worked + seconds
        assert self.run(lambda: self.worked >= end) >= seconds, "it was not busy"


@pytest.fixture
def timed(bench, monkeypatch):
    timed, spend = Timed(bench), SearchBudget.spend
    monkeypatch.setattr(
        SearchBudget, "spend", lambda it, n: timed.work(n * SEARCH_SECONDS / STEPS) or spend(it, n)
    )
    return timed


def reasons(stage, name):
    return [each.partition(":")[0] for each in stage.told(name)]


def seconds_to_allocate(timed, stage, name):
    seconds = timed.run(until=lambda: stage.place(name))
    assert stage.place(name)
    return seconds


@pytest.mark.parametrize("head_start", [0, 0.05, 1.5, 4])
def test_a_plain_claim_passes_a_costly_selector_and_three_hard_claims_within_two_seconds(
    bench, timed, head_start
):
    bench.add_node("a", islands(12, 3))
    bench.ask("costly", selector=COSTLY)
    for count in 13, 14, 15:
        bench.ask_for_pairs(f"hard-{count}", count)
    timed.run_for(head_start)
    bench.ask("plain")
    assert seconds_to_allocate(timed, bench, "plain") < 0.5
    if not head_start:
        timed.run()
        assert reasons(bench, "costly") == ["SelectorTooCostly"]
        assert [reasons(bench, f"hard-{n}")[-1] for n in (13, 14, 15)] == ["AllocationTooHard"] * 3


def test_on_the_real_clock_a_plain_claim_passes_searches_that_never_end(bench):
    bench.add_node("a", islands(15, 3))
    bench.ask("costly", selector=COSTLY)
    hard = [f"hard-{number}" for number in range(3)]
    for name in hard:
        bench.ask_for_pairs(name, 16)
    controller = Controller(bench.api, Allocator(CEL, most_steps=10**15))
    for kind in KINDS:
        for body in bench.api.find(kind):
            controller.inputs.see(kind, body)
    controller.run_round()
    controller.inputs.see(CLAIM, bench.ask("plain"))
    wait_for(controller.run_round, "a write", interval=0)
    assert bench.place("plain") == "a: gpu-44"
    assert controller.busy
    assert [(bench.place(name), bench.told(name)) for name in hard] == [(None, [])] * 3


def test_a_flood_of_hard_claims_delays_neither_its_own_plain_claim_nor_another_namespace(bench, timed):
    bench.api.create(NAMESPACE, {"metadata": {"name": "other"}})
    other = Stage(bench.api, "other")
    bench.add_node("a", islands(12, 3))
    for number in range(60):
        bench.ask_for_pairs(f"hard-{number}", 13)
    bench.ask("plain")
    other.ask_for_pairs("larger", 14)
    assert seconds_to_allocate(timed, bench, "plain") < 1
    bench.add_node("b", islands(14, 2))
    other.ask_for_pairs("later", 2)
    assert seconds_to_allocate(timed, other, "later") < 1


def test_a_slow_selector_pauses_between_devices(bench, timed):
    bench.add_node("a", gpus(100))
    bench.ask("slow", selector=f"{ITEMS}.all(a, {ITEMS}.all(b, a + b >= 0)) && device.driver == 'x'")
    timed.run_for(0.2)
    bench.ask("plain")
    assert seconds_to_allocate(timed, bench, "plain") < 0.2
    timed.run()
    assert reasons(bench, "slow") == ["NoDevicesFit"]


def test_selectors_that_are_too_costly_for_a_large_node_still_get_a_small_one(bench, timed):
    selector = f"device.driver != '' || {ITEMS}.all(a, {list(range(30))}.all(b, isQuantity('1')))"
    bench.add_node("large", gpus(100))
    bench.ask("x", selector=selector)
    assert timed.run() < 0.1
    assert reasons(bench, "x") == ["SelectorTooCostly"]
    bench.add_node("small", gpus(2))
    timed.run()
    assert bench.place("x") == "small: gpu-1"


def test_hard_nodes_do_not_hide_an_easy_one(bench, timed):
    for size in range(9, 13):
        bench.add_node(f"hard-{size}", islands(size, 3))
    bench.add_node("roomy", islands(1, 60))
    bench.ask_for_pairs("x", 13)
    assert seconds_to_allocate(timed, bench, "x") < SEARCH_SECONDS
    assert bench.place("x").startswith("roomy:")


def test_a_claim_that_is_set_aside_gets_a_node_that_comes_later(bench, timed):
    bench.add_node("a", islands(12, 3))
    bench.ask_for_pairs("x", 13)
    timed.run()
    (told,) = bench.told("x")
    assert told.startswith("AllocationTooHard: The claim is set aside, and is tried again later. On a, the")
    bench.add_node("b", islands(1, 40))
    timed.run()
    assert bench.place("x").startswith("b:")


def test_alike_hard_nodes_cost_one_search(bench, timed):
    for number in range(20):
        bench.add_node(f"n{number}", islands(12, 3))
    bench.ask_for_pairs("x", 13)
    assert timed.run() < 1.5 * SEARCH_SECONDS
    assert reasons(bench, "x") == ["AllocationTooHard"]


def test_a_claim_rests_after_three_long_searches_and_then_goes_on(bench, timed):
    for size in range(10, 15):
        bench.add_node(f"n{size}", islands(size, 3))
    bench.ask_for_pairs("x", 15)
    assert 3 * SEARCH_SECONDS < timed.run() < 4 * SEARCH_SECONDS
    bench.allocate_by_hand("other", "n14", "gpu-0")
    bench.api.delete(CLAIM, "other", "default")
    timed.controller.planner.retry()
    assert timed.run() < SEARCH_SECONDS / 4
    timed.clock.advance(120)
    timed.controller.planner.retry()
    assert timed.run() > SEARCH_SECONDS
    assert reasons(bench, "x") == ["AllocationTooHard"]


def test_editing_a_claim_does_not_start_its_search_again_and_deleting_it_ends_it(bench, timed):
    bench.add_node("a", islands(12, 3))
    bench.ask_for_pairs("edited", 13)
    timed.run_for(SEARCH_SECONDS - 1)
    bench.api.patch(CLAIM, "edited", "default", {"metadata": {"labels": {"a": "b"}}})
    assert timed.run() < 2
    assert reasons(bench, "edited") == ["AllocationTooHard"]
    bench.ask_for_pairs("deleted", 14)
    timed.run_for(1)
    bench.api.delete(CLAIM, "deleted", "default")
    assert timed.run() == 0


def test_a_try_that_was_paused_never_gives_a_device_that_was_taken_meanwhile(bench, timed):
    bench.add_node("a", gpus(100))
    bench.ask("slow", selector=f"device.driver != '' || {ITEMS}.all(a, {ITEMS}.all(b, a + b >= 0))")
    timed.run_for(0.2)
    bench.ask("plain")
    timed.run(until=lambda: bench.place("slow"))
    assert (bench.place("plain"), bench.place("slow")) == ("a: gpu-99", "a: gpu-98")


def test_a_claim_that_waits_behind_long_searches_is_told_so(bench, timed):
    bench.add_node("a", islands(12, 3))
    for count in 13, 14, 15:
        bench.ask_for_pairs(f"hard-{count}", count)
    timed.run()
    assert sorted(reasons(bench, f"hard-{count}") for count in (13, 14, 15)) == [
        ["AllocationDeferred", "AllocationTooHard"],
        ["AllocationTooHard"],
        ["AllocationTooHard"],
    ]


@pytest.mark.parametrize("nodes", [200, pytest.param(2000, marks=pytest.mark.long)])
def test_a_large_fleet_takes_many_turns_but_no_ordinary_claim_is_set_aside(bench, timed, nodes):
    for number in range(nodes):
        bench.add_node(f"n{number:04}", gpus(8))
    bench.add_node("last", gpus(9))
    bench.ask("nowhere", selector="device.attributes['gpu.nvidia.com'].index == 9")
    bench.ask("far", selector="device.attributes['gpu.nvidia.com'].index == 8")
    timed.run_for(0.1)
    bench.ask("plain")
    assert seconds_to_allocate(timed, bench, "plain") < 0.2
    timed.run()
    assert (bench.place("far"), bench.told("far")) == ("last: gpu-8", [])
    assert reasons(bench, "nowhere") == ["NoDevicesFit"]
