"""What a pod is told when it gets nothing."""

from collections.abc import Callable

import pytest

from core.errors import Code, Problem, Refusal
from core.scheduling.allocator import refusals
from core.scheduling.allocator.reasons import BrokenConstraint, Contention, NothingPublished
from core.scheduling.allocator.shortage import RuledOut, Shortage
from tests.support.scheduling.builders import (
    DRIVER,
    allocate,
    ask,
    claim,
    different,
    first_of,
    gpus,
    picked,
    plain,
    pool,
    same,
    unsatisfiable,
)


def refusal(attempt: Callable[[], object]) -> Problem:
    with pytest.raises(Refusal) as caught:
        attempt()
    return caught.value.problem


def test_an_empty_node_says_so() -> None:
    assert unsatisfiable(allocate(pool(), claim(ask("a")))).reasons == (NothingPublished(),)


def test_a_shortage_accounts_for_every_device() -> None:
    node = gpus(model=["a100", "t4", "t4", "t4"], numa=[0, 0, 0, 1])
    outcome = unsatisfiable(allocate(node, claim(ask("a", "numa=0", of="t4", count=2)), held=[0, 2]))
    ruled_out = (
        RuledOut("model=t4", "t4", 1, (("model", ("a100",)),)),
        RuledOut("numa=0", None, 1, (("numa", ("1",)),)),
    )
    held = (((DRIVER, "node", "gpu-2"), "other/holder-2"),)
    assert outcome.reasons == (Shortage("ml/job", "a", 2, 2, ruled_out, held),)


@pytest.mark.parametrize(
    ("wanted", "held", "words"),
    [
        (ask("a", count=3), [], "wants 3 devices, but the node has only 2. Ask for fewer"),
        (ask("a"), [0, 1], "wants 1 device, but all 2 matches are in use. Wait"),
        (ask("a", count=None), [1], "wants all matching devices, but of the 2 that match 1 is in use. Wait"),
        (ask("a", "index=7"), [], "(the selector `index=7` rules out 2, whose index is 0 or 1). Change"),
    ],
)
def test_a_shortage_is_told_in_plain_words(wanted, held, words) -> None:
    problem = unsatisfiable(allocate(plain(2), claim(wanted), held=held)).problem
    assert problem.code == Code.NO_DEVICES_FIT
    assert problem.cause.startswith("Request a of claim ml/job wants")
    assert words in problem.message


def test_alike_nodes_give_the_same_words_whoever_holds_what() -> None:
    one = unsatisfiable(allocate(pool({}, {}, name="one"), claim(ask("a", count=2)), held=[0]))
    two = unsatisfiable(allocate(pool({}, {}, name="two"), claim(ask("a", count=2)), held=[1]))
    assert one.problem == two.problem
    assert one.reasons != two.reasons


def test_every_failed_alternative_has_its_reason() -> None:
    claim_spec = claim(first_of("a", *(ask(f"x{count}", count=count) for count in (33, 5, 4, 3))))
    outcome = unsatisfiable(allocate(plain(2), claim_spec))
    assert [reason.request for reason in outcome.reasons] == ["a/x33", "a/x5", "a/x4", "a/x3"]
    assert "a claim can hold at most 32" in outcome.problem.cause
    assert outcome.problem.cause.endswith("and 1 more")


def test_contention_names_only_the_requests_that_compete() -> None:
    node = gpus(model=["t4", "a100", "a100"])
    outcome = unsatisfiable(
        allocate(node, claim(ask("a", of="t4"), ask("b", "model=a100"), ask("c", of="t4")))
    )
    assert outcome.reasons == (Contention((("ml/job", "a"), ("ml/job", "c")), wanted=2, free=1, held=()),)
    assert "want 2 devices between them, but 1 is free and matching" in outcome.problem.cause


def test_only_the_constraint_in_the_way_is_blamed() -> None:
    node = gpus(model=["t4", "t4"], numa=[0, 1])
    outcome = unsatisfiable(
        allocate(node, claim(ask("a", count=2), same("model"), same("numa"), different("numa")))
    )
    assert outcome.reasons == (BrokenConstraint("ml/job", same("numa"), known=True),)


def test_a_misspelt_constraint_is_pointed_out() -> None:
    problem = unsatisfiable(allocate(plain(1), claim(ask("a"), same("nuna")))).problem
    assert f"the same {DRIVER}/nuna, but no device has that attribute" in problem.cause


def test_a_missing_class_is_refused_even_as_an_unneeded_alternative() -> None:
    problem = refusal(lambda: allocate(plain(1), claim(first_of("a", ask("x"), ask("y", of="gpus")))))
    assert problem.code == Code.DEVICE_CLASS_NOT_FOUND
    assert "gpus" in problem.cause
    assert "gpu, t4" in problem.remedy


def test_a_failing_selector_is_refused_by_claim_and_expression() -> None:
    assert refusal(lambda: allocate(plain(1), claim(ask("a", of="t4")))) == Problem(
        Code.BAD_SELECTOR,
        "For request a of claim ml/job, the selector `model=t4` of class t4 failed: no such key: model",
        "Test for it first",
    )


def test_a_selector_fails_only_on_a_device_that_the_search_reaches() -> None:
    node, claim_spec = pool({"model": "t4"}, {}), claim(ask("a", of="t4"))
    assert picked(allocate(node, claim_spec)) == [("a", 0)]
    assert unsatisfiable(allocate(node, claim_spec, held=[0, 1])).problem.code == Code.NO_DEVICES_FIT
    assert refusal(lambda: allocate(node, claim_spec, held=[0])).code == Code.BAD_SELECTOR


def test_more_than_32_devices_in_a_claim_are_refused() -> None:
    assert len(picked(allocate(plain(33), claim(ask("a", count=32))))) == 32
    assert "33 devices" in refusal(lambda: allocate(plain(33), claim(ask("a", count=None)))).cause
    assert "33 devices" in refusal(lambda: allocate(plain(1), claim(ask("a", count=32), ask("b")))).cause


def test_all_is_refused_if_it_breaks_a_constraint() -> None:
    problem = refusal(lambda: allocate(gpus(numa=[0, 1]), claim(ask("a", count=None), same("numa"))))
    assert f"break the claim's constraint on {DRIVER}/numa" in problem.cause


def test_a_search_that_runs_out_of_steps_is_given_up() -> None:
    pairs = [claim(ask("a", count=2), same("numa"))] * 17
    problem = allocate(gpus(numa=[index // 3 for index in range(48)]), *pairs, steps=5_000).problem
    assert problem.code == Code.ALLOCATION_TOO_HARD
    assert "5,000 steps" in problem.cause


def test_of_many_classes_only_the_shortest_names_are_offered() -> None:
    classes = [*(f"mig-{n}g.10gb.nvidia.com" for n in range(80)), "gpu.nvidia.com"]
    remedy = refusals.class_not_found("ml/job", ask("a").alternatives[0], classes).problem.remedy
    assert remedy.startswith("Create it, or use one of gpu.nvidia.com, mig-0g")
    assert remedy.endswith("mig-5g.10gb.nvidia.com and 74 more")


def test_all_of_too_many_devices_is_told_to_narrow_its_selectors() -> None:
    alone = refusal(lambda: allocate(plain(33), claim(ask("a", count=None))))
    choice = claim(first_of("a", ask("x", count=None), ask("y", "index=99")))
    for problem in alone, unsatisfiable(allocate(plain(33), choice)).problem:
        assert problem.remedy.startswith("Narrow the selectors")
        assert "each replica" in problem.remedy
