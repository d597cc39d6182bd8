"""The allocator against the rules themselves, and against a search without shortcuts."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from core.allocation.allocator import Misfit, Placement
from core.allocation.requests import Demand, Request
from core.devices import Pool
from core.problems import Code, Refusal

from .brute_force import Pick, keeps_constraints, selected, solve
from .kit import allocate, ask, claim, different, first_of, picked, pool, same

Case = tuple[Pool, list[Demand], list[int]]


def any_ask(random: Random, name: str) -> Request:
    return ask(
        name,
        *random.choice([[], [], [], ["numa=0|1"], ["numa=1|2"], ["model=a100"]]),
        count=random.choice([1, 1, 1, 1, 2, 2, 3, None]),
        of=random.choice(["gpu", "gpu", "gpu", "t4"]),
        admin=random.random() < 0.15,
    )


def any_claim(random: Random) -> Demand:
    requests = [
        first_of(name, any_ask(random, "x"), any_ask(random, "y"))
        if random.random() < 0.3
        else any_ask(random, name)
        for name in "abc"[: random.choice([1, 1, 2, 2, 3])]
    ]
    names = sorted({name for request in requests for name in (request.name, request.alternatives[0].name)})
    constraints = [
        random.choice([same, different])(
            random.choice(["numa", "model"]), *random.sample(names, random.randint(0, len(names)))
        )
        for _ in range(random.choice([0, 1, 1, 2]))
    ]
    return claim(*requests, *constraints)


def any_case(random: Random) -> Case:
    cards = [
        {"model": random.choice(["t4", "a100"])}
        | ({"numa": random.randrange(3)} if random.random() < 0.95 else {})
        for _ in range(random.randint(2, 7))
    ]
    held = [index for index in range(len(cards)) if random.random() < 0.12]
    return pool(*cards), [any_claim(random) for _ in range(random.choice([1, 1, 2, 3]))], held


# Seeded draws give far more cases on the edge of fitting than strategies do, which favour the trivial.
cases = st.randoms(use_true_random=True).map(any_case)
quick = settings(max_examples=700, derandomize=True, deadline=None, database=None)


def attempt(case: Case) -> Placement | Misfit | Code:
    node, demands, held = case
    try:
        return allocate(node, *demands, held=held)
    except Refusal as refusal:
        return refusal.problem.code


@quick
@given(cases)
def test_the_answer_is_that_of_a_search_without_shortcuts(case: Case) -> None:
    outcome = attempt(case)
    if isinstance(outcome, Misfit):
        assert solve(*case) is None
        assert outcome.problem.code == Code.NO_DEVICES_FIT
    else:
        assert solve(*case) == (picked(outcome) if isinstance(outcome, Placement) else outcome)


@quick
@given(cases)
def test_every_placement_keeps_every_rule(case: Case) -> None:
    node, demands, held = case
    if not isinstance(outcome := attempt(case), Placement):
        return
    by_name = {device.name: device for device in node.devices}
    for demand, results in zip(demands, outcome.devices, strict=True):
        asks = {each.name: each for request in demand.requests for each in request.alternatives}
        picks = [Pick(0, asks[result.request], by_name[result.device]) for result in results]
        chosen = list(dict.fromkeys(pick.ask for pick in picks))
        assert [each.name.split("/")[0] for each in chosen] == [request.name for request in demand.requests]
        for each in chosen:
            wanted = each.count or sum(selected(each, device) for device in node.devices)
            assert sum(pick.ask is each and selected(each, pick.device) for pick in picks) == wanted
        assert len({result.device for result in results}) == len(results)
        assert keeps_constraints(demand, picks)
    used = [result.device for results in outcome.devices for result in results if not result.admin_access]
    used += [f"gpu-{index}" for index in held]
    assert len(set(used)) == len(used)
