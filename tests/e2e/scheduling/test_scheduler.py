"""Our allocator against the real kube-scheduler, on random nodes and claims.

They must choose the same devices, and what the scheduler chooses must be valid. The only excuse is a known
quirk of its release: a plain search must give the scheduler's very answer with the quirks, and ours without.
"""

import json
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import replace
from itertools import chain, permutations, product

import pytest

from adapters.k8s.codecs.claim_specs import encode_allocation
from core.model.claim import AllocatedDevice
from tests.support.scheduling.answers import fits, our_answer, plain
from tests.support.scheduling.brute_force import BruteForce, Quirk
from tests.support.scheduling.cases import Case, any_case
from tests.support.scheduling.quirks import EXCUSES, MAX_REORDERED_IN_300, ORDER_FIXED_IN, quirks_of
from tests.support.scheduling.random_claims import CLASSES, DRIVER
from tests.support.scheduling.real_scheduler import real_scheduler
from tests.support.scheduling.validity import violations

pytestmark = pytest.mark.cluster

BATCH = 300
COUNTERS_APART_FROM = WRONG_DEVICE_MENDED_IN = (1, 35)
SAME = "the same answer"
REORDERED = "the same answer, with pools or slices taken in another order"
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


def case_of(seed, release):
    """Chance seldom puts an incomplete pool beside one that will do, so every twentieth node gets one."""
    case = any_case(seed, counters_apart=release >= COUNTERS_APART_FROM)
    pool = {"name": f"{case.node}-half", "generation": 2, "resourceSliceCount": 2}
    spec = {"driver": "nic.example.com", "nodeName": case.node, "pool": pool, "devices": [{"name": "nic-0"}]}
    half = {"metadata": {"name": pool["name"]}, "spec": spec}
    case = case if seed % 20 else replace(case, slices=[*case.slices, half])
    case = with_whole_counted_pools(case) if release >= COUNTERS_APART_FROM else case
    return case if release >= WRONG_DEVICE_MENDED_IN else with_decoys(case)


def with_whole_counted_pools(case):
    """From 1.35 every node sees every slice of counters, so one incomplete pool stops All on every node."""
    slices = deepcopy(case.slices)
    current = [body["spec"] for body in slices if body["spec"]["pool"]["generation"] == 2]
    sizes = Counter(spec["pool"]["name"] for spec in current)
    counted = {spec["pool"]["name"] for spec in current if "sharedCounters" in spec}
    for pool in (spec["pool"] for spec in current if spec["pool"]["name"] in counted):
        pool["resourceSliceCount"] = sizes[pool["name"]]
    return replace(case, slices=slices)


def with_decoys(case):
    """Steers round kubernetes#133705, by starting every slice with large devices that no class selects.

    For a request's nth device, 1.34.3 checks the capacity of the slice's nth, and crashes without one.
    """
    counts = [
        ask.count
        for claim_spec in case.claim_specs
        for each in claim_spec.requests
        for ask in each.alternatives
    ]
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


def health_overrides(case, release):
    """An older scheduler takes the pools in any order, and a pool's slices too. A slice keeps its own."""
    if release >= ORDER_FIXED_IN:
        return [list(BruteForce(case, {Quirk.PARTIAL_POOLS}).devices)]
    pools = defaultdict(list)
    for spec in (body["spec"] for body in case.slices if body["spec"]["pool"]["generation"] == 2):
        pool = spec["driver"], spec["pool"]["name"]
        pools[pool].append([(*pool, device["name"]) for device in spec.get("devices") or ()])
    return [
        list(chain.from_iterable(chain(*slices)))
        for order in permutations(pools.values())
        for slices in product(*map(permutations, order))
    ]


def compare(case, theirs, release):
    """Gives SAME, REORDERED or UNEXPLAINED, or else each quirk that the scheduler's answer needs."""

    def explained_by(quirks, order):
        return BruteForce(case, quirks, order).solve() == plain(theirs)

    def fewest_quirks(order):
        needed = quirks_of(release)
        for quirk in Quirk:
            if quirk in needed and explained_by(needed - {quirk}, order):
                needed -= {quirk}
        return needed

    ours, valid = plain(our_answer(case)), not (fits(theirs) and violations(case, theirs))
    if valid and ours == plain(theirs):
        return {SAME}
    if BruteForce(case).solve() == ours:
        if valid and any(explained_by((), order) for order in health_overrides(case, release)):
            return {REORDERED}
        excuses = [
            fewest_quirks(it)
            for it in health_overrides(case, release)
            if explained_by(quirks_of(release), it)
        ]
        if needed := min(excuses, key=len, default=None):
            return needed
    print(f"{case.node}: we say {ours}, and the scheduler says {plain(theirs)}")
    return {UNEXPLAINED}


def test_without_decoys_a_full_first_device_hides_the_rest_of_its_slice_up_to_1_34(node):
    gpu = {"allowMultipleAllocations": True, "capacity": {"shares": {"value": "1"}}}
    pool = {"name": "node", "generation": 2, "resourceSliceCount": 1}
    spec = {
        "driver": DRIVER,
        "nodeName": "bare",
        "pool": pool,
        "devices": [gpu | {"name": it} for it in "ab"],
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
    with real_scheduler(node) as scheduler:
        ((stored, theirs),) = scheduler.judge([case])
    right = [(0, "a", (DRIVER, "node", "b"))]
    assert plain(our_answer(stored)) == right
    assert plain(theirs) == (right if node.release >= WRONG_DEVICE_MENDED_IN else None)


@pytest.mark.parametrize("cases", [300, pytest.param(3000, marks=pytest.mark.long)])
def test_the_scheduler_agrees(node, cases):
    tally, covered = Counter(), set()
    for start in range(0, cases, BATCH):
        with real_scheduler(node) as scheduler:
            judged = scheduler.judge([case_of(seed, node.release) for seed in range(start, start + BATCH)])
        for case, theirs in judged:
            tally.update(verdicts := compare(case, theirs, node.release))
            covered.update((each, fits(theirs)) for each in features_of(case) if verdicts == {SAME})
    print(*(f"{count:5} {getattr(it, 'value', it)}" for it, count in tally.most_common()), sep="\n")
    assert not tally[UNEXPLAINED]
    assert not {it: tally[it] for it in Quirk if tally[it] > EXCUSES[it].most_in_300 * cases / BATCH}
    assert tally[REORDERED] <= MAX_REORDERED_IN_300 * cases / BATCH
    assert covered == {(it, fit) for it in (*IN_CLAIMS, *ON_NODES, INCOMPLETE) for fit in (True, False)}
