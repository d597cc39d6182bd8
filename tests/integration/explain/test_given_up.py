"""What was only given up is never said not to fit."""

import pytest

from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.budget import SearchBudget
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements
from gpudra.scenarios import manifests
from tests.support.controller.fleets import COSTLY, partition_pairs
from tests.support.diagnostics.workloads import claiming, places, use
from tests.support.scheduling.builders import CLASSES, EqualsSelectors, ask, claim, gpus, same

THREES = "h100:8@mig=2g.20gb/2g.20gb/3g.40gb"
SEVENS = f"h100:3@mig={'/'.join(['1g.10gb'] * 7)}"


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(Allocator.__init__, "__defaults__", (10_000,))


def nine_pairs():
    return list(manifests.pod_with_own_claim("p", partition_pairs(9)))


def test_simulate_names_a_costly_selector_and_counts_no_gpu_as_stranded(simulate):
    result = simulate(claiming("p", selector=COSTLY), "--node", "t4")
    assert "SelectorTooCostly" in result.json["pods"][0]["reason"]
    assert use(result) == {"Tesla T4": (1, 0, 0)}


def test_explain_names_a_costly_selector(world, explain):
    world.add_node("a", "t4")
    world.apply(claiming("p", selector=COSTLY))
    report = explain("pod/p", "-o", "json").json
    assert report["problem"]["code"] == "SelectorTooCostly"
    assert "fits on no node" not in report["summary"]


@pytest.mark.usefixtures("few_steps")
def test_a_hard_node_does_not_hide_an_easy_one(simulate):
    assert places(simulate(nine_pairs(), "--node", f"a={THREES}", "--node", f"b={SEVENS}")) == ["b"]


@pytest.mark.usefixtures("few_steps")
def test_a_node_that_was_given_up_comes_before_those_that_are_too_small(world, explain):
    for name, spec in ("a", "t4"), ("b", THREES), ("c", "t4"):
        world.add_node(name, spec)
    world.apply(nine_pairs())
    assert explain().out.splitlines()[:4] == [
        "Pod default/p is Pending, and gpudra gave up trying it on 1 node.",
        "",
        "AllocationTooHard on b",
        "  cause   The search for the devices of claim from template p was given up after 10,000 steps, "
        "so there may be room.",
    ]


def test_many_unlike_hard_nodes_get_three_long_searches_between_them(monkeypatch):
    spent, spend = [], SearchBudget.spend
    monkeypatch.setattr(SearchBudget, "spend", lambda it, steps: spent.append(steps) or spend(it, steps))
    claim_spec = claim(*(part for n in range(16) for part in (ask(f"r{n}", count=2), same("numa", f"r{n}"))))
    nodes = (
        gpus(numa=[index // 3 for index in range(45)] + [-1 - n for n in range(more)]) for more in range(9)
    )
    sites = {f"n{number}": NodeInfo(f"n{number}", pools=[node]) for number, node in enumerate(nodes)}
    survey = NodeFilter(Allocator(EqualsSelectors(), 50_000), CLASSES, AllocatedState(), None).filter_nodes(
        PodRequirements((claim_spec,)), sites
    )
    assert all(group.is_given_up for group in survey.groups)
    assert 3 * 50_000 < sum(spent) < 5 * 50_000
