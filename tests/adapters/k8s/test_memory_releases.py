"""The in-memory API server serves and keeps only what its release and its features allow."""

import pytest

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, SLICE, TAINT_RULE, dig
from adapters.k8s.memory.api_server import MemoryApi
from core.errors import Code, Refusal
from core.model.resource_slice import Feature

ALL = frozenset(Feature)
CAPACITY = {"value": "4", "requestPolicy": {"default": "1"}}
DEVICE = {
    "name": "gpu-0",
    "allowMultipleAllocations": True,
    "capacity": {"shares": CAPACITY},
    "taints": [{"key": "a", "effect": "NoSchedule"}],
    "consumesCounters": [{"counterSet": "gpu-0", "counters": {"a": {"value": "1"}}}],
}


def slice_of(device):
    pool = {"name": "node", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "node", "pool": pool, "devices": [device]}
    return {"metadata": {"name": "a"}, "spec": spec}


@pytest.mark.parametrize(
    ("minor", "slices", "rules"),
    [(32, "v1beta1", None), (33, "v1beta2", "v1alpha3"), (35, "v1", "v1alpha3"), (36, "v1", "v1beta2")],
)
def test_each_kind_has_the_releases_version(minor, slices, rules):
    api = MemoryApi(release=(1, minor, 0), features=ALL)
    assert api.version_of(SLICE) == f"resource.k8s.io/{slices}"
    assert not rules or api.version_of(TAINT_RULE) == f"resource.k8s.io/{rules}"
    assert MemoryApi().version_of(TAINT_RULE) == "resource.k8s.io/v1"


@pytest.mark.parametrize(("minor", "kind"), [(31, SLICE), (31, CLAIM), (32, TAINT_RULE), (36, TAINT_RULE)])
def test_every_call_on_a_kind_that_is_not_served_is_refused(minor, kind):
    api, body = MemoryApi(release=(1, minor, 0)), {"metadata": {"name": "a"}}
    calls = {"version_of": (), "find": (), "get": ("a",), "delete": ("a",), "patch": ("a", "", {})}
    for name, arguments in (calls | dict.fromkeys(("create", "try_create", "replace"), (body,))).items():
        with pytest.raises(Refusal) as caught:
            getattr(api, name)(kind, *arguments)
        assert caught.value.problem.code is Code.DRA_NOT_SERVED
    assert api.find(NODE) == []


@pytest.mark.parametrize("call", ["create", "try_create"])
@pytest.mark.parametrize(
    ("feature", "field"),
    [
        (Feature.CONSUMABLE_CAPACITY, "allowMultipleAllocations"),
        (Feature.DEVICE_TAINTS, "taints"),
        (Feature.PARTITIONABLE_DEVICES, "consumesCounters"),
    ],
)
def test_a_slice_loses_the_fields_of_a_feature_that_is_off(call, feature, field):
    api = MemoryApi(features=ALL - {feature})
    (kept,) = getattr(api, call)(SLICE, slice_of(DEVICE))["spec"]["devices"]
    assert DEVICE.keys() - kept.keys() == {field}
    assert ("requestPolicy" in kept["capacity"]["shares"]) == (feature is not Feature.CONSUMABLE_CAPACITY)
    assert len(api.find(SLICE)) == (call == "create")


def test_a_feature_that_an_object_uses_outlasts_its_gate():
    api = MemoryApi()
    api.create(SLICE, slice_of({"name": "gpu-0", "taints": DEVICE["taints"]}))
    api.features = frozenset()
    (kept,) = api.replace(SLICE, slice_of(DEVICE))["spec"]["devices"]
    assert kept == {"name": "gpu-0", "taints": DEVICE["taints"], "capacity": {"shares": {"value": "4"}}}


@pytest.mark.parametrize(("minor", "kept"), [(35, False), (36, True)])
def test_classes_and_claims_keep_their_newer_fields_from_1_36(minor, kept):
    api = MemoryApi(release=(1, minor, 0))
    body = {"metadata": {"name": "a"}, "spec": {"extendedResourceName": "nvidia.com/gpu"}}
    assert bool(api.create(DEVICE_CLASS, body)["spec"]) == kept
    ask = {"deviceClassName": "a", "capacity": {"requests": {"a": "1"}}, "tolerations": [{"key": "a"}]}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": ask}]}}
    api.create(CLAIM, {"metadata": {"name": "a", "namespace": "b"}, "spec": spec})
    status = {"allocation": {"allocationTimestamp": "2026-01-01T00:00:00Z"}}
    claim = api.patch_status(CLAIM, "a", "b", {"status": status})
    assert claim["spec"]["devices"]["requests"][0]["exactly"] == (ask if kept else {"deviceClassName": "a"})
    assert bool(dig(claim, "status", "allocation", "allocationTimestamp")) == kept
