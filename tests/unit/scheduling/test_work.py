"""How much work an answer takes. A search that needs more steps than it is given is given up."""

import pytest

from core.scheduling.allocator.allocator import Allocator, Unsatisfiable
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.reasons import BrokenConstraint, Contention, Shortage
from tests.support.scheduling.builders import (
    CLASSES,
    EqualsSelectors,
    allocate,
    ask,
    claim,
    different,
    first_of,
    gpus,
    picked,
    plain,
    same,
    unsatisfiable,
)

# Each request shuns another device, so that no two devices are interchangeable.
CHOOSY = [ask(f"r{n}", "index=" + "|".join(str(i) for i in range(31) if i != n)) for n in range(32)]
EITHER = [first_of(f"r{n}", ask("two", count=2), ask("one")) for n in range(16)]
ISLANDS = gpus(index=range(64), numa=[index // 8 for index in range(64)])


@pytest.mark.parametrize(
    ("node", "parts", "reason"),
    [
        (plain(8), [ask("a", count=9)], Shortage),
        (plain(31), CHOOSY, Contention),
        (plain(15), EITHER, Contention),
        (ISLANDS, [ask("a", count=9), same("numa")], BrokenConstraint),
        (ISLANDS, [*CHOOSY[:9], same("numa")], BrokenConstraint),
        (ISLANDS, [*CHOOSY[:9], different("numa")], BrokenConstraint),
        (ISLANDS, [*CHOOSY[:20], ask("a", count=9), same("numa", "a")], BrokenConstraint),
    ],
)
def test_a_hopeless_search_ends_at_once(node, parts, reason) -> None:
    assert [type(each) for each in unsatisfiable(allocate(node, claim(*parts), steps=500)).reasons] == [
        reason
    ]


def test_devices_that_a_late_request_needs_are_spared_early() -> None:
    node = gpus(index=range(31), island=[0] * 8 + list(range(1, 24)))
    claim_spec = claim(*CHOOSY[:20], ask("last", count=8), same("island", "last"))
    assert picked(allocate(node, claim_spec))[20:] == [("last", index) for index in range(8)]


def test_interchangeable_devices_and_known_dead_ends_are_not_tried_again() -> None:
    pairs = [claim(ask("a", count=2), same("numa"))] * 7
    outcome = allocate(gpus(numa=[index // 3 for index in range(18)]), *pairs, steps=50_000)
    assert isinstance(outcome, Unsatisfiable)


def test_selectors_run_once_for_each_device_however_many_pods_come() -> None:
    selectors = EqualsSelectors()
    allocator, usage, given = Allocator(selectors), AllocatedState(), set()
    for number in range(8):
        claim_spec = claim(ask("a", of="t4"), name=f"ml/job-{number}")
        ((device,),) = allocator.allocate([claim_spec], CLASSES, [gpus(model=["t4"] * 8)], usage).devices
        usage.add(claim_spec.claim, [device])
        given.add(device.id)
    assert (len(given), selectors.calls) == (8, 8)


def test_a_changed_device_is_judged_afresh() -> None:
    allocator, claim_specs = Allocator(EqualsSelectors()), [claim(ask("a", "value=1"))]
    outcomes = [
        allocator.allocate(claim_specs, CLASSES, [gpus(value=[value])], AllocatedState())
        for value in (1, True, 2, 1)
    ]
    assert [isinstance(outcome, Unsatisfiable) for outcome in outcomes] == [False, True, True, False]


def test_an_easy_fit_under_many_constraints_takes_no_steps() -> None:
    pairs = [part for n in range(16) for part in (ask(f"r{n}", count=2), same("numa", f"r{n}"))]
    node = gpus(numa=[index // 7 for index in range(210)])
    assert len(picked(allocate(node, claim(*pairs), steps=0))) == 32
