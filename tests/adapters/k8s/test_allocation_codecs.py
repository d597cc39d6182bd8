"""Devices, pools and results, to and from the API's JSON."""

from dataclasses import replace
from fractions import Fraction

import pytest

from adapters.k8s.codecs.claim_specs import decode_claim_spec, encode_allocation
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.codecs.resource_slices import decode_device, encode_device, pools_by_node
from core.model.claim import AllocatedDevice
from core.model.resource_slice import Device, RequestPolicy, Taint, Version
from tests.support.scheduling.cases import any_case

EVERYTHING = Device(
    "gpu-0",
    {"on": False, "index": 0, "name": "", "x.io/driver": Version("1.0.0")}
    | {"numa": (0, 1), "flags": (True,), "tags": ("a", "b"), "apis": (Version("1.0.0"), Version("2.0.0"))},
    {"memory": Fraction(2**33), "shares": Fraction(4), "power": Fraction(1, 2), "plain": Fraction(0)},
    shareable=True,
    policies={
        "memory": RequestPolicy(Fraction(1024), Fraction(0), Fraction(4096), Fraction(512)),
        "shares": RequestPolicy(Fraction(1), valid_values=(Fraction(1), Fraction(2))),
        "power": RequestPolicy(Fraction(0)),
    },
    taints=(Taint("xid", "79", "NoExecute"), Taint("drain")),
    counters={("a", "memory"): Fraction(1), ("a", "engines"): Fraction(0), ("b", "memory"): Fraction(2)},
)


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1"])
@pytest.mark.parametrize("device", [EVERYTHING, Device("bare")])
def test_a_device_comes_back_as_it_went(device, version):
    entry = encode_device(device, f"resource.k8s.io/{version}")
    assert ("basic" in entry, decode_device(entry)) == (version == "v1beta1", device)


def test_both_layouts_of_counters_give_the_same_pools():
    pairs = [(any_case(seed).pools, any_case(seed, counters_apart=True).pools) for seed in range(20)]
    assert any(pool.counters for together, _ in pairs for pool in together)
    assert all(together == apart for together, apart in pairs)


def test_slices_that_use_one_name_for_their_own_counter_sets_do_not_share_them():
    def body(device):
        counters = {"counters": {"memory": {"value": "1"}}}
        return {
            "driver": "x.io",
            "nodeName": "node",
            "pool": {"name": "node", "resourceSliceCount": 2},
            "sharedCounters": [{"name": "card"} | counters],
            "devices": [{"name": device, "consumesCounters": [{"counterSet": "card"} | counters]}],
        }

    (pool,) = pools_by_node([{"spec": body("a")}, {"spec": body("b")}])["node"]
    assert [counter for device in pool.devices for counter in device.counters] == list(pool.counters)


def test_only_the_newest_generation_counts_even_while_it_is_incomplete():
    def body(generation, slices, device):
        pool = {"name": "node", "generation": generation, "resourceSliceCount": slices}
        return {"spec": {"driver": "x.io", "nodeName": "node", "pool": pool, "devices": [{"name": device}]}}

    (pool,) = pools_by_node([body(2, 2, "new"), body(1, 1, "old")])["node"]
    assert (pool.devices, pool.complete) == ((Device("new"),), False)


def test_each_share_is_written_with_an_id_of_its_own_its_amounts_and_its_tolerations():
    request = {"name": "a", "deviceClassName": "gpu", "tolerations": [{"key": "xid", "operator": "Exists"}]}
    claim = {"metadata": {"name": "job"}, "spec": {"devices": {"requests": [request]}}}
    tolerations = decode_claim_spec(claim).requests[0].alternatives[0].tolerations
    share = AllocatedDevice(
        "a", "x.io", "node", "gpu-0", False, None, (("memory", Fraction(5)),), tolerations
    )
    one, two = allocated_devices(
        {"status": {"allocation": encode_allocation(claim, [share] * 2, {"gpu": {}}, "node")}}
    )
    assert len({None, one.share_id, two.share_id}) == 3
    assert replace(one, share_id=None) == share
