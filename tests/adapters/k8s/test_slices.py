from dataclasses import replace

import pytest

from adapters.k8s.api import DRA_VERSIONS, NODE, SLICE
from adapters.k8s.codecs.resource_slices import decode_device
from adapters.k8s.node.slice_publisher import ApiResourceSliceWriter
from core.errors import Code, Refusal, Unreachable
from tests.support.simulated_node import NODE_NAME, Rig


def published(spec, version="v1"):
    rig = Rig(spec, version).start()
    rig.publish()
    return rig


def layout(rig):
    """For each slice: its devices, its pool's generation, and its pool's count of slices."""
    specs = [body["spec"] for body in rig.api.find(SLICE)]
    return [(len(s["devices"]), s["pool"]["generation"], s["pool"]["resourceSliceCount"]) for s in specs]


@pytest.mark.parametrize("version", DRA_VERSIONS)
def test_devices_are_published_in_the_shape_of_the_served_version(version):
    rig = published("t4,gb10", version)
    (body,) = rig.api.find(SLICE)
    entries = body["spec"]["devices"]
    fields = entries[0]["basic"] if version == "v1beta1" else entries[0]
    assert body["apiVersion"] == f"resource.k8s.io/{version}"
    assert body["metadata"]["ownerReferences"][0]["uid"] == rig.api.get(NODE, NODE_NAME)["metadata"]["uid"]
    assert fields["capacity"] == {"memory": {"value": "15Gi"}}
    assert [fields["attributes"][name] for name in ("type", "index", "migCapable", "driverVersion")] == [
        {"string": "gpu"},
        {"int": 0},
        {"bool": False},
        {"version": "580.95.5"},
    ]
    assert list(map(decode_device, entries)) == list(rig.offered().values())


def test_a_pool_is_split_at_the_apis_limit_and_joined_again():
    rig = Rig("t4").start()
    devices = [replace(rig.offered()["gpu-0"], name=f"gpu-{number}") for number in range(129)]
    layouts = []
    for count in 129, 128, 0:
        rig.services.resource_slices.publish(devices[:count])
        layouts.append(layout(rig))
    assert layouts == [[(128, 2, 2), (1, 2, 2)], [(128, 3, 1)], [(0, 4, 1)]]


def test_an_unchanged_inventory_costs_no_call():
    rig = published("t4")
    rig.calls.clear()
    rig.publish()
    assert rig.calls == []


@pytest.mark.parametrize("version", DRA_VERSIONS)
def test_a_restarted_agent_does_not_write_what_is_already_there(version):
    rig = published("t4", version)
    revision = rig.api.revision
    rig.start().publish()
    assert rig.api.revision == revision


@pytest.mark.parametrize(("capacity", "generation"), [("16106127360", 1), ("1Gi", 2)])
def test_a_slice_is_rewritten_if_edited_but_not_if_respelt(capacity, generation):
    rig = published("t4")
    (body,) = rig.api.find(SLICE)
    device = {**body["spec"]["devices"][0], "capacity": {"memory": {"value": capacity}}}
    rig.api.patch(SLICE, body["metadata"]["name"], "", {"spec": {"devices": [device]}})
    rig.services.resource_slices.invalidate_cache()
    rig.publish()
    assert layout(rig) == [(1, generation, 1)]


def test_a_deleted_slice_returns_even_if_the_first_try_fails():
    rig = published("t4")
    rig.api.delete(SLICE, rig.api.find(SLICE)[0]["metadata"]["name"])
    rig.services.resource_slices.invalidate_cache()
    rig.fail("api.create", Unreachable(Code.API_UNREACHABLE, "It is down", "Wait"))
    with pytest.raises(Unreachable):
        rig.publish()
    rig.mend()
    rig.publish()
    assert layout(rig) == [(1, 1, 1)]


def test_a_predecessors_slice_is_replaced_and_other_owners_are_left_alone():
    rig = Rig("t4")
    owners = {"old": ("gpu.nvidia.com", NODE_NAME), "nic": ("nic", NODE_NAME), "far": ("gpu.nvidia.com", "b")}
    for name, (driver, node) in owners.items():
        spec = {"driver": driver, "nodeName": node, "devices": []}
        spec["pool"] = {"name": node, "generation": 7, "resourceSliceCount": 1}
        rig.api.create(SLICE, {"metadata": {"name": name}, "spec": spec})
    rig.start()
    assert [body["metadata"]["name"] for body in rig.api.find(SLICE)][:2] == ["nic", "far"]
    assert layout(rig) == [(0, 7, 1), (0, 7, 1), (1, 8, 1)]


def test_the_longest_node_names_give_valid_and_different_slice_names():
    api = Rig().api
    for name in "n" * 252 + "a", "n" * 252 + "b":
        api.create(NODE, {"metadata": {"name": name}})
        ApiResourceSliceWriter(api, name).publish([])
    assert [len(body["metadata"]["name"]) <= 253 for body in api.find(SLICE)] == [True, True]


def test_a_wrong_node_name_is_named_with_its_flag():
    with pytest.raises(Refusal, match=r"no node named other.*--node-name"):
        ApiResourceSliceWriter(Rig().api, "other").publish([])
