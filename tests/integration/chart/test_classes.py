"""What each class selects among the devices that an agent publishes."""

import pytest

from adapters.cel.selectors import CelSelectors
from adapters.fake_gpu.models import MODELS
from adapters.k8s.codecs.claim_specs import built_in_classes
from core.model.resource_slice import DRIVER_NAME, Device
from core.node.allocatable.offers import mig_resource
from tests.support.sharing.nodes import ON_DEMAND, allocatable, node

SPECS = {body["metadata"]["name"]: body["spec"] for body in built_in_classes()}
SELECTORS = CelSelectors()
EVERY_WAY = """
sharing:
  timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2, devices: [1]}]}
  mps: {resources: [{name: nvidia.com/gpu, replicas: 2, devices: [2]}]}
gpus:
- {match: {index: 3}, shareBy: memory, api: dra}
- {match: {}, api: dra}
"""


def selected(spec, devices, driver=DRIVER_NAME):
    (selector,) = spec["selectors"]
    return [device for device in devices if SELECTORS.matches(selector["cel"]["expression"], driver, device)]


def test_each_way_of_sharing_has_one_class_and_no_selector_fails_on_another_kind_of_device():
    devices = allocatable(node("t4:4,a30@mig=2g.12gb", EVERY_WAY)).devices
    gpus = {name: {it.attributes["index"] for it in selected(spec, devices)} for name, spec in SPECS.items()}
    assert {name: indexes for name, indexes in gpus.items() if indexes} == {
        "gpu.nvidia.com": {0, 1, 2, 3},
        "unshared.gpu.nvidia.com": {0},
        "time-sliced.gpu.nvidia.com": {1},
        "mps.gpu.nvidia.com": {2},
        "shared-by-memory.gpu.nvidia.com": {3},
        "mig.nvidia.com": {4},
        "profile-2g.12gb.mig.nvidia.com": {4},
    }
    assert not any(selected(spec, [Device("nic", {}, {})], "net.example.com") for spec in SPECS.values())


@pytest.mark.parametrize("model", [name for name, model in MODELS.items() if model.mig_profiles])
def test_the_device_plugins_name_for_each_known_profile_selects_that_profile_alone(model):
    devices = allocatable(node(f"{model}@mig", ON_DEMAND)).devices
    by_resource = {spec.get("extendedResourceName"): spec for spec in SPECS.values()}
    for profile in MODELS[model].mig_profiles:
        found = selected(by_resource[mig_resource(profile)], devices)
        assert {device.attributes["profile"] for device in found} == {profile.name}
