"""Our allocator against the real kube-scheduler, on random nodes and claims.

They must agree on whether a pod fits, and what the scheduler chooses must be valid. The only excuse is a
known quirk of 1.34: a plain search must give the scheduler's very answer with the quirks, and ours without.
"""

import json
from collections import Counter
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import chain, permutations

import pytest

from adapters.k8s.credentials import load_credentials
from adapters.k8s.live import LiveApi
from adapters.k8s.requests import encode_allocation
from core.allocation.allocator import Allocator, Placement
from core.claims import AllocatedDevice
from core.problems import Refusal
from tests.allocation.brute_force import REFUSED, SELECTORS, BruteForce, Quirk
from tests.allocation.cases import Case, any_case
from tests.allocation.random_claims import CLASSES, DRIVER
from tests.allocation.validity import as_picks, violations

from .scheduler import real_scheduler

pytestmark = pytest.mark.cluster

BATCH = 300
AGREED = "agreed"
UNEXPLAINED = "unexplained"
# Each is known by a piece of its JSON.
IN_CLAIMS = (
    '"count": 2',
    '"All"',
    "firstAvailable",
    "matchAttribute",
    "distinctAttribute",
    "adminAccess",
    "tolerations",
    '"capacity"',
    "semver(",
    "quantity(",
    "device.allowMultipleAllocations",
    "unknown.example.com",
)
ON_NODES = (
    "consumesCounters",
    "allowMultipleAllocations",
    "validRange",
    "validValues",
    "taints",
    '"generation": 1,',
    '"held"',
    "shareID",
)
INCOMPLETE = "an incomplete pool"


@pytest.fixture
def api(shared_node):
    with closing(LiveApi(load_credentials(str(shared_node("main").kubeconfig)))) as api:
        yield api


def case_of(seed):
    """Chance seldom puts an incomplete pool beside one that will do, so every twentieth node gets one."""
    case = any_case(seed)
    pool = {"name": f"{case.node}-half", "generation": 2, "resourceSliceCount": 2}
    spec = {"driver": "nic.example.com", "nodeName": case.node, "pool": pool, "devices": [{"name": "nic-0"}]}
    half = {"metadata": {"name": pool["name"]}, "spec": spec}
    return with_decoys(case if seed % 20 else replace(case, slices=[*case.slices, half]))


def with_decoys(case):
    """Steers round kubernetes#133705, by starting every slice with large devices that no class selects.

    For a request's nth device, 1.34.3 checks the capacity of the slice's nth, and crashes without one.
    """
    counts = [ask.count for demand in case.demands for each in demand.requests for ask in each.alternatives]
    most = max(count or sum(len(pool.devices) for pool in case.pools) for count in counts)
    decoy = {
        "attributes": {f"{DRIVER}/decoy": {"bool": True}},
        "capacity": {it: {"value": "1Ti"} for it in ("memory", "shares")},
    }
    slices = deepcopy(case.slices)
    for number, body in enumerate(slices):
        body["spec"]["devices"][:0] = [decoy | {"name": f"decoy-{number}-{n}"} for n in range(most)]
    return replace(case, slices=slices)


def features_of(case):
    claims = json.dumps([claim["spec"] for claim in case.claims])
    node = json.dumps([body["spec"] for body in case.slices] + [body["status"] for body in case.holders])
    found = [each for each in IN_CLAIMS if each in claims] + [each for each in ON_NODES if each in node]
    return found + [INCOMPLETE] * any(not pool.complete for pool in case.pools)


def our_answer(case):
    try:
        outcome = Allocator(SELECTORS).allocate(case.demands, case.classes, case.pools, case.usage)
    except Refusal:
        return REFUSED
    return list(outcome.devices) if isinstance(outcome, Placement) else None


def fits(answer):
    return isinstance(answer, list)


def plain(answer):
    return as_picks(answer) if fits(answer) else answer


def orders(case):
    """1.34 takes pools and slices in no fixed order."""
    current = [body["spec"] for body in case.slices if body["spec"]["pool"]["generation"] == 2]
    ids = [[(it["driver"], it["pool"]["name"], d["name"]) for d in it.get("devices", ())] for it in current]
    return [list(chain(*order)) for order in permutations(ids)]


def compare(case, theirs):
    ours = our_answer(case)
    if not violations(case, theirs) and fits(ours) if fits(theirs) else ours == theirs:
        return AGREED
    order = next(
        (it for it in orders(case) if BruteForce(case, set(Quirk), it).solve() == plain(theirs)), None
    )
    if order and BruteForce(case).solve() == plain(ours):
        needed = set(Quirk)
        for quirk in Quirk:
            if BruteForce(case, needed - {quirk}, order).solve() == plain(theirs):
                needed.remove(quirk)
        return " and ".join(it.value for it in Quirk if it in needed) or "it took the slices in another order"
    print(f"{case.node}: we say {plain(ours)}, and the scheduler says {plain(theirs)}")
    return UNEXPLAINED


def test_without_decoys_a_full_first_device_hides_the_rest_of_its_slice(api):
    """Once this fails, the scheduler has been mended and the decoys can go."""
    card = {"allowMultipleAllocations": True, "capacity": {"shares": {"value": "1"}}}
    pool = {"name": "node", "generation": 2, "resourceSliceCount": 1}
    spec = {
        "driver": DRIVER,
        "nodeName": "bare",
        "pool": pool,
        "devices": [card | {"name": it} for it in "ab"],
    }
    asking = {
        "spec": {"devices": {"requests": [{"name": "a", "exactly": {"deviceClassName": "random-any"}}]}}
    }
    share = AllocatedDevice("a", DRIVER, "node", "a", consumed=(("shares", 1),))
    status = {"allocation": encode_allocation(asking, [share], CLASSES, "bare")}
    named = [{"metadata": {"name": name}} for name in ("bare", "holder", "waiting")]
    case = Case(
        "bare", [named[0] | {"spec": spec}], [named[1] | asking | {"status": status}], [named[2] | asking]
    )
    with real_scheduler(api) as scheduler:
        ((stored, theirs),) = scheduler.judge([case])
    assert (plain(our_answer(stored)), theirs) == ([(0, "a", (DRIVER, "node", "b"))], None)


@pytest.mark.parametrize("cases", [300, pytest.param(3000, marks=pytest.mark.long)])
def test_the_scheduler_agrees(api, cases):
    tally, covered = Counter(), Counter()
    for start in range(0, cases, BATCH):
        with real_scheduler(api) as scheduler:
            judged = scheduler.judge([case_of(seed) for seed in range(start, start + BATCH)])
        for case, theirs in judged:
            tally[verdict := compare(case, theirs)] += 1
            covered.update((each, fits(theirs)) for each in features_of(case) if verdict == AGREED)
    print(*(f"{count:5} {verdict}" for verdict, count in tally.most_common()), sep="\n")
    assert not tally[UNEXPLAINED]
    # Excuses must stay the exception. The first 300 need about 60, by the order that the scheduler takes.
    assert tally[AGREED] >= 0.75 * cases
    assert set(covered) == {(it, fit) for it in (*IN_CLAIMS, *ON_NODES, INCOMPLETE) for fit in (True, False)}
