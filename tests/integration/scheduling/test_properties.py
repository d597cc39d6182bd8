"""The allocator against the rules themselves, and against a search without shortcuts."""

from contextlib import suppress
from dataclasses import replace

import pytest

from core.errors import BadInput, Code
from core.scheduling.allocator.allocator import Allocation, Unsatisfiable
from tests.support.scheduling.brute_force import REFUSED, BruteForce, attempt
from tests.support.scheduling.cases import any_case
from tests.support.scheduling.validity import as_picks, violations


@pytest.mark.parametrize("seeds", [range(1000), pytest.param(range(1000, 20_000), marks=pytest.mark.long)])
def test_the_answer_is_valid_and_that_of_a_search_without_shortcuts(seeds):
    for seed in seeds:
        case, reverse = any_case(seed, counters_apart=seed % 2), seed % 3 == 0
        order = list(BruteForce(case).devices)[:: -1 if reverse else 1]
        outcome, expected = attempt(case, reverse), BruteForce(case, order=order).solve()
        if isinstance(outcome, Allocation):
            assert (as_picks(outcome.devices), violations(case, outcome.devices)) == (expected, set()), seed
        elif isinstance(outcome, Unsatisfiable):
            assert (expected, outcome.problem.code) == (None, Code.NO_DEVICES_FIT), seed
        else:
            assert expected == REFUSED, seed


def test_the_validity_check_notices_each_kind_of_fault():
    noticed = set()
    for case in map(any_case, range(150)):
        if isinstance(outcome := attempt(case), Allocation):
            (first, *rest), *others = outcome.devices
            moved = [replace(first, device=device.name) for pool in case.pools for device in pool.devices]
            for results in ([], [first, first], [replace(first, admin_access=True)], *([it] for it in moved)):
                with suppress(BadInput):  # A selector may fail on the device moved to.
                    noticed |= violations(case, [[*results, *rest], *others])
    rules = {
        "selectors",
        "taints",
        "admin access",
        "capacity",
        "requests",
        "counts",
        "repeats",
        "constraints",
    }
    assert noticed == rules | {"overbooked", "a device that is not on offer"}
