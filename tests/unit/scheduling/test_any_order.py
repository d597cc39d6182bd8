"""A claim that fits is found however its requests are ordered."""

import random
from itertools import permutations

import pytest

from core.model.claim_spec import DeviceRequest, SubRequest
from core.scheduling.allocator.allocator import Allocation, Allocator, find_fit
from core.scheduling.allocator.budget import OutOfSteps
from core.scheduling.allocator.counters import AllocatedState, overbooked
from core.scheduling.allocator.search import Search
from tests.support.scheduling import h100
from tests.support.scheduling.brute_force import REFUSED, SELECTORS, BruteForce, attempt
from tests.support.scheduling.builders import DRIVER, claim, different, same
from tests.support.scheduling.cases import any_case
from tests.support.scheduling.validity import violations

NODE = h100.partitionable_gpus(8)
ALLOCATOR = Allocator(SELECTORS, 50_000)


def wanting(profile, count, name=None):
    selector = f"device.attributes['{DRIVER}'].profile == '{profile}'"
    return DeviceRequest(name or profile, (SubRequest(name or profile, "mig", (selector,), count),))


def assert_fits(*claim_specs, reverse=False, allocator=ALLOCATOR):
    outcome = allocator.allocate(claim_specs, h100.CLASSES, [NODE], usage := AllocatedState(), reverse)
    assert isinstance(outcome, Allocation), outcome.problem
    for claim_spec, devices in zip(claim_specs, outcome.devices, strict=True):
        asks = [request.alternatives[0] for request in claim_spec.requests]
        assert [it.request for it in devices] == [ask.name for ask in asks for _ in range(ask.count)]
        assert all(f"-{it.request.partition('#')[0]}-" in it.device for it in devices)
        usage.add(claim_spec.claim, devices)
    assert not overbooked([NODE], usage)
    return outcome.devices


@pytest.mark.parametrize("reverse", [False, True])
def test_one_of_each_size_on_every_gpu_fits_in_any_order(reverse):
    for order in permutations(["1g.10gb", "2g.20gb", "4g.40gb"]):
        assert_fits(claim(*(wanting(profile, 8) for profile in order)), reverse=reverse)


def test_a_mix_that_largest_first_would_miss_fits():
    profiles = "1g.10gb", "1g.10gb+me", "1g.20gb", "3g.40gb"
    assert_fits(claim(*(wanting(profile, 8) for profile in profiles)), reverse=True)


def test_the_order_of_a_pods_claims_does_not_matter_either():
    assert_fits(*(claim(wanting(it, 8), name=it) for it in ("1g.10gb", "2g.20gb", "4g.40gb")))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_mix_that_largest_first_would_miss_fits_under_a_constraint(reverse):
    profiles = "1g.10gb", "1g.10gb+me", "1g.20gb", "3g.40gb"
    assert_fits(claim(*(wanting(it, 8) for it in profiles), same("architecture")), reverse=reverse)


def test_requests_that_must_match_are_packed_together_and_the_others_around_them():
    bound = [wanting(profile, 4) for profile in ("1g.10gb", "1g.10gb+me", "1g.20gb", "3g.40gb")]
    others = [wanting(size, 4) for size in ("2g.20gb", "4g.40gb")]
    claim_spec = claim(*bound, *others, same("numa", *(it.name for it in bound)))
    for reverse in False, True:
        (devices,) = assert_fits(claim_spec, reverse=reverse)
        assert len({int(it.device.split("-")[1]) // 4 for it in devices[:16]}) == 1


def test_with_a_distinct_constraint_the_largest_request_is_tried_first():
    requests = wanting("1g.10gb", 8), wanting("2g.20gb", 8), wanting("4g.40gb", 8)
    claim_spec = claim(*requests, different("parentUUID", "4g.40gb"))
    assert_fits(claim_spec, allocator=Allocator(SELECTORS, 200_000))


@pytest.mark.long
def test_random_full_nodes_fit_in_random_orders():
    allocator = Allocator(SELECTORS)
    for chance in map(random.Random, range(60)):
        profiles = [profile for _ in range(8) for profile in _full_gpu(chance)]
        requests = [wanting(it, profiles.count(it)) for it in sorted(set(profiles))]
        chance.shuffle(requests)
        reverse = chance.random() < 0.5
        for constraints in [], [same("architecture")]:
            assert_fits(claim(*requests, *constraints), reverse=reverse, allocator=allocator)


def _full_gpu(chance):
    gpu = h100.partitionable_gpus(1)
    while True:
        left, profiles = dict(gpu.counters), []
        for device in chance.sample(gpu.devices[1:], len(gpu.devices) - 1):
            if all(left[name] >= amount for name, amount in device.counters.items()):
                left |= {name: left[name] - amount for name, amount in device.counters.items()}
                profiles.append(device.attributes["profile"])
        if len(profiles) <= 4:
            return profiles


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 8000), marks=pytest.mark.long)])
def test_the_other_searches_agree_with_one_without_shortcuts_on_whether_there_is_a_fit(seeds, monkeypatch):
    def after_two_searches_in_vain(slots, start, budget):
        failures[:] = [OutOfSteps()] * 2
        return find_fit(slots, start, budget)

    def first_fit(search, real=Search.first_fit):
        if failures:
            raise failures.pop()
        return real(search)

    failures = []
    monkeypatch.setattr(Search, "first_fit", first_fit)
    monkeypatch.setattr("core.scheduling.allocator.allocator.find_fit", after_two_searches_in_vain)
    for seed in seeds:
        case = any_case(seed, counters_apart=seed % 2)
        outcome, expected = attempt(case), BruteForce(case).solve()
        if isinstance(outcome, Allocation):
            assert (isinstance(expected, list), violations(case, outcome.devices)) == (True, set()), seed
        else:
            assert expected == (REFUSED if outcome == REFUSED else None), seed
