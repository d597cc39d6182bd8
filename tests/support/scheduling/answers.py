"""An answer is each claim's results, or None if the pod does not fit, or REFUSED."""

from core.errors import Refusal
from core.scheduling.allocator.allocator import Allocation, Allocator, SearchGivenUp
from tests.support.scheduling.brute_force import REFUSED, SELECTORS
from tests.support.scheduling.validity import as_picks


def our_answer(case):
    try:
        outcome = Allocator(SELECTORS).allocate(case.claim_specs, case.classes, case.pools, case.usage)
    except Refusal:
        return REFUSED
    assert not isinstance(outcome, SearchGivenUp), outcome.problem
    return list(outcome.devices) if isinstance(outcome, Allocation) else None


def fits(answer):
    return isinstance(answer, list)


def plain(answer):
    return as_picks(answer) if fits(answer) else answer
