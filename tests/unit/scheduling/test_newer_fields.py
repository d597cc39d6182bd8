"""What newer releases add to claims, classes, slices and rules is either followed or refused by name."""

import random
from fractions import Fraction
from itertools import combinations, product

import pytest

from adapters.k8s.codecs.claim_specs import decode_claim_spec, decode_class, encode_allocation
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from core.errors import Code, Refusal
from core.model.claim import AllocatedDevice
from core.model.resource_slice import Device, Pool, RequestPolicy, Taint
from core.scheduling.allocator.allocator import Allocation, Allocator
from core.scheduling.allocator.counters import AllocatedState
from tests.support.scheduling.builders import (
    CLASSES,
    DRIVER,
    EqualsSelectors,
    allocate,
    ask,
    claim,
    different,
    gpus,
    picked,
    plain,
    same,
    unsatisfiable,
)

ONE = {"counters": {"memory": {"value": "1"}}}


def slice_of(*devices, pool="node", slices=1, **spec):
    where = {"driver": DRIVER, "nodeName": "node", "pool": {"name": pool, "resourceSliceCount": slices}}
    return {"spec": where | {"devices": list(devices)} | spec}


def claim_of(constraints=(), **exactly):
    requests = [{"name": "a", "exactly": {"deviceClassName": "gpu", **exactly}}]
    devices = {"requests": requests, "constraints": list(constraints)}
    return {"metadata": {"namespace": "ml", "name": "job"}, "spec": {"devices": devices}}


def outcome_of(body, *slices, classes=CLASSES):
    pools = pools_by_node(slices or [slice_of({"name": "gpu-0"})])["node"]
    return Allocator(EqualsSelectors()).allocate([decode_claim_spec(body)], classes, pools, AllocatedState())


def assert_refused(problem, field):
    assert (problem.code, f"`{field}`" in problem.cause) == (Code.FEATURE_UNSUPPORTED, True), problem


def test_lists_match_on_an_element_that_all_of_them_have():
    node = gpus(numa=[(0, 1), (1, 2), (0, 2), 2])
    assert picked(allocate(node, claim(ask("a", count=3), same("numa")))) == [("a", 1), ("a", 2), ("a", 3)]


def test_lists_are_distinct_when_no_two_share_an_element():
    node = gpus(numa=[(0, 1), (1, 2), (3,), (True,)])
    assert picked(allocate(node, claim(ask("a", count=3), different("numa")))) == [
        ("a", 0),
        ("a", 2),
        ("a", 3),
    ]


def test_constraints_over_lists_give_the_first_fit_of_a_search_without_shortcuts():
    def keeps(lists, distinct):
        if distinct:
            return all(set(one).isdisjoint(other) for one, other in combinations(lists, 2))
        return bool(set.intersection(*map(set, lists)))

    fits = 0
    for seed in range(400):
        dice = random.Random(seed)
        lists = [tuple(dice.sample(range(7), dice.randint(1, 3))) for _ in range(6)]
        counts, distinct = (dice.randint(1, 2), dice.randint(1, 2)), dice.random() < 0.5
        choices = (a + b for a, b in product(*(combinations(range(6), count) for count in counts)))
        valid = (it for it in choices if len(set(it)) == len(it) and keeps([lists[n] for n in it], distinct))
        rule = (different if distinct else same)("numa")
        outcome = allocate(
            gpus(numa=lists), claim(*(ask(n, count=c) for n, c in zip("ab", counts, strict=True)), rule)
        )
        found = tuple(index for _, index in picked(outcome)) if isinstance(outcome, Allocation) else None
        assert found == next(valid, None), seed
        fits += found is not None
    assert 100 < fits < 380


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (claim_of(derivedAttributes=[{"name": "x.io/y"}]), "requests.exactly.derivedAttributes"),
        (claim_of(allocationMode="Most"), "requests.exactly.allocationMode: Most"),
        (claim_of(selectors=[{"rego": {}}]), "requests.exactly.selectors.rego"),
        (claim_of(tolerations=[{"operator": "Gt"}]), "requests.exactly.tolerations.operator: Gt"),
        (claim_of(capacity={"limits": {"memory": 1}}), "requests.exactly.capacity.limits"),
        (claim_of([{"matchExpression": "true"}]), "constraints.matchExpression"),
        (claim_of() | {"spec": {"devices": {"requests": [{"name": "a", "anyOf": [{}]}]}}}, "requests.anyOf"),
    ],
)
def test_a_claim_with_an_unknown_field_is_refused(body, field):
    with pytest.raises(Refusal) as caught:
        outcome_of(body)
    assert_refused(caught.value.problem, f"devices.{field}")


def test_an_empty_unknown_field_asks_for_nothing():
    assert picked(outcome_of(claim_of(derivedAttributes=[], novel=None))) == [("a", 0)]


def test_a_class_with_an_unknown_field_is_refused_only_to_claims_that_name_it():
    novel = decode_class({"metadata": {"name": "novel"}, "spec": {"selectors": [{"rego": {}}]}})
    classes = CLASSES | {"novel": novel}
    assert picked(outcome_of(claim_of(), classes=classes)) == [("a", 0)]
    with pytest.raises(Refusal) as caught:
        outcome_of(claim_of(deviceClassName="novel"), classes=classes)
    assert_refused(caught.value.problem, "selectors.rego")


@pytest.mark.parametrize(
    ("device", "spec", "field"),
    [
        ({"nodeAllocatableResources": {"cpu": {}}}, {}, "nodeAllocatableResources"),
        (
            {"basic": {"nodeAllocatableResourceMappings": {"cpu": {}}}},
            {},
            "basic.nodeAllocatableResourceMappings",
        ),
        ({"attributes": {"speed": {"float": 1.5}}}, {}, "attributes.speed.float"),
        ({"capacity": {"memory": {"formula": "x"}}}, {}, "capacity.memory.formula"),
        ({}, {"skipNodeOperations": ["*"]}, "skipNodeOperations"),
    ],
)
def test_an_unknown_field_of_a_device_or_its_slice_costs_no_other_device(device, spec, field):
    slices = slice_of({"name": "gpu-0", **device}, slices=2, **spec), slice_of({"name": "gpu-1"}, slices=2)
    assert picked(outcome_of(claim_of(), *slices)) == [("a", 1)]
    for more in {"count": 2}, {"allocationMode": "All"}:
        assert_refused(unsatisfiable(outcome_of(claim_of(**more), *slices)).problem, field)


def test_compatibility_groups_bear_on_every_device_of_their_counter_set():
    def device(number, gpu, **more):
        return {"name": f"gpu-{number}", "consumesCounters": [{"counterSet": gpu, **ONE, **more}]}

    slices = (
        slice_of(device(0, "a"), device(1, "a", compatibilityGroups=["mig"]), device(2, "b"), slices=2),
        slice_of(sharedCounters=[{"name": name, **ONE} for name in "ab"], slices=2),
    )
    assert picked(outcome_of(claim_of(), *slices)) == [("a", 2)]
    problem = unsatisfiable(outcome_of(claim_of(count=2), *slices)).problem
    assert_refused(problem, "consumesCounters.compatibilityGroups")


def test_binding_conditions_are_copied_into_results_and_their_pool_comes_last():
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Stuck"]}
    slices = slice_of({"name": "gpu-0", **conditions}, pool="a"), slice_of({"name": "gpu-1"}, pool="b")
    body = claim_of(count=2)
    (devices,) = outcome_of(body, *slices).devices
    assert encode_allocation(body, devices, {"gpu": {}}, "node")["devices"]["results"] == [
        {"request": "a", "driver": DRIVER, "pool": "b", "device": "gpu-1"},
        {"request": "a", "driver": DRIVER, "pool": "a", "device": "gpu-0", **conditions},
    ]


@pytest.mark.parametrize("effect", ["None", "Novel"])
def test_a_taint_without_a_known_effect_keeps_nobody_out(effect):
    node = Pool(DRIVER, "node", (Device("gpu-0", taints=(Taint("note", effect=effect),)),))
    assert picked(allocate(node, claim(ask("a")))) == [("a", 0)]


def test_a_rule_that_selects_by_class_neither_taints_nor_spares_what_it_may_select():
    selector = {"device": "gpu-0", "deviceClassName": "t4"}
    spec = {"deviceSelector": selector, "taint": {"key": "drain", "effect": "NoExecute"}}
    node = plain(2).with_taint_rules(decode_taint_rules([{"metadata": {"name": "old"}, "spec": spec}]))
    assert (node.devices[0].taints, picked(allocate(node, claim(ask("a"))))) == ((), [("a", 1)])
    problem = unsatisfiable(allocate(node, claim(ask("a", count=2)))).problem
    assert_refused(problem, "deviceSelector.deviceClassName of DeviceTaintRule old")


@pytest.mark.parametrize(
    ("replicas", "holder", "words"),
    [
        (1, "gpu-0-replica-0", "the only match is in use. Wait"),
        (0, "gpu-0", "the only match is in use. Wait"),
        (0, "other", "the only match is only for requests that name an amount. Ask for an amount"),
    ],
)
def test_a_plain_claim_is_not_told_of_shares_that_it_did_not_ask_for(replicas, holder, words):
    in_shares = Device("gpu-0", {}, {"shares": Fraction(2)}, True, {"shares": RequestPolicy(Fraction(3))})
    node = Pool(DRIVER, "node", (*[Device("gpu-0-replica-0")] * replicas, in_shares))
    usage, consumed = AllocatedState(), (("shares", Fraction(2)),) if holder == "gpu-0" else None
    usage.add("ml/other", [AllocatedDevice("a", DRIVER, "node", holder, consumed=consumed)])
    outcome = Allocator(EqualsSelectors()).allocate([claim(ask("a"))], CLASSES, [node], usage)
    assert words in unsatisfiable(outcome).problem.message
