"""Which devices a pod gets."""

from core.model.claim import AllocatedDevice
from core.model.claim_spec import DeviceConstraint
from core.model.resource_slice import Version
from core.scheduling.allocator.allocator import Allocation, Allocator, Unsatisfiable
from core.scheduling.allocator.counters import AllocatedState
from tests.support.scheduling.builders import (
    CLASSES,
    DRIVER,
    EqualsSelectors,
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
)


def test_the_first_free_devices_win() -> None:
    assert picked(allocate(plain(4), claim(ask("a", count=2)), held=[0, 2])) == [("a", 1), ("a", 3)]


def test_pools_are_tried_by_driver_and_then_by_name() -> None:
    pools = [pool({}, driver="z.io", name="a"), pool({}, name="c"), pool({}, name="b")]
    outcome = Allocator(EqualsSelectors()).allocate(
        [claim(ask("a", count=3))], CLASSES, pools, AllocatedState()
    )
    assert [device.pool for device in outcome.devices[0]] == ["b", "c", "a"]


def test_each_claim_gets_its_own_result_even_if_it_asks_for_nothing() -> None:
    outcome = allocate(plain(1), claim(), claim(ask("a")))
    assert outcome == Allocation(((), (AllocatedDevice("a", DRIVER, "node", "gpu-0"),)))


def test_a_device_must_pass_the_selectors_of_both_class_and_request() -> None:
    node = gpus(model=["a100", "t4", "t4"], numa=[1, 0, 1])
    assert picked(allocate(node, claim(ask("a", "numa=1", of="t4")))) == [("a", 2)]


def test_an_earlier_claim_gives_way_to_a_choosier_one() -> None:
    node = gpus(model=["t4", "a100"])
    assert picked(allocate(node, claim(ask("any")), claim(ask("t4", of="t4")))) == [("any", 1), ("t4", 0)]


def test_all_takes_every_matching_device() -> None:
    node = gpus(model=["t4", "a100", "t4"])
    assert picked(allocate(node, claim(ask("a", of="t4", count=None)), held=[1])) == [("a", 0), ("a", 2)]


def test_all_needs_every_match_free_and_at_least_one() -> None:
    everything = claim(ask("a", of="t4", count=None))
    assert isinstance(allocate(gpus(model=["t4", "t4"]), everything, held=[1]), Unsatisfiable)
    assert isinstance(allocate(gpus(model=["a100"]), everything), Unsatisfiable)


def test_the_first_alternative_that_lets_everything_fit_wins() -> None:
    either = first_of("a", ask("big", count=2), ask("small"))
    assert picked(allocate(plain(2), claim(either))) == [("a/big", 0), ("a/big", 1)]
    assert picked(allocate(plain(2), claim(either, ask("b")))) == [("a/small", 0), ("b", 1)]


def test_an_alternative_that_would_overfill_the_claim_is_skipped() -> None:
    either = first_of("b", ask("big", count=3), ask("small", count=2))
    assert picked(allocate(plain(40), claim(ask("a", count=30), either)))[30:] == [
        ("b/small", 30),
        ("b/small", 31),
    ]


def test_matched_devices_share_a_value() -> None:
    node = gpus(numa=[0, 1, 2, 1])
    assert picked(allocate(node, claim(ask("a"), ask("b"), same("numa")))) == [("a", 1), ("b", 3)]


def test_values_match_only_if_their_types_do() -> None:
    node = gpus(value=[1, True, "1.0.0", Version("1.0.0"), Version("1.0.0")])
    assert picked(allocate(node, claim(ask("a", count=2), same("value")))) == [("a", 3), ("a", 4)]


def test_distinct_devices_differ_even_within_one_request() -> None:
    node = gpus(numa=[0, 1, 0, 2])
    assert picked(allocate(node, claim(ask("a", count=3), different("numa")))) == [
        ("a", 0),
        ("a", 1),
        ("a", 3),
    ]


def test_a_constraint_refuses_devices_without_the_attribute() -> None:
    node = pool({}, {"numa": 0})
    assert picked(allocate(node, claim(ask("a"), same("numa")))) == [("a", 1)]
    assert picked(allocate(node, claim(ask("a"), different("numa")))) == [("a", 1)]


def test_a_bare_attribute_belongs_to_its_drivers_domain_only() -> None:
    node = pool({"root": "x"}, {"std.io/root": "x"})
    assert picked(allocate(node, claim(ask("a"), DeviceConstraint("std.io/root")))) == [("a", 1)]


def test_a_constraint_binds_only_the_requests_it_names() -> None:
    claim_spec = claim(ask("a"), ask("b"), first_of("c", ask("x")), same("numa", "a", "c"))
    assert picked(allocate(gpus(numa=[0, 0, 1]), claim_spec)) == [("a", 0), ("b", 2), ("c/x", 1)]


def test_a_constraint_on_a_subrequest_spares_its_siblings() -> None:
    claim_spec = claim(first_of("a", ask("x", count=2), ask("y", count=2)), same("numa", "a/x"))
    assert picked(allocate(gpus(numa=[0, 1]), claim_spec)) == [("a/y", 0), ("a/y", 1)]


def test_a_constraint_ends_with_its_claim() -> None:
    claim_spec = claim(ask("a"), same("numa"))
    assert picked(allocate(gpus(numa=[0, 1]), claim_spec, claim_spec)) == [("a", 0), ("a", 1)]


def test_admin_access_reaches_devices_in_use() -> None:
    outcome = allocate(plain(2), claim(ask("a", count=None, admin=True)), held=[0])
    assert picked(outcome) == [("a", 0), ("a", 1)]
    assert all(device.admin_access for device in outcome.devices[0])


def test_admin_access_does_not_repeat_a_device_within_a_claim() -> None:
    assert picked(allocate(plain(2), claim(ask("a"), ask("b", admin=True)))) == [("a", 0), ("b", 1)]


def test_within_a_pod_admin_access_may_follow_ordinary_use_but_not_precede_it() -> None:
    work, watch = claim(ask("work")), claim(ask("watch", admin=True))
    assert picked(allocate(plain(1), work, watch)) == [("work", 0), ("watch", 0)]
    assert isinstance(allocate(plain(1), watch, work), Unsatisfiable)
