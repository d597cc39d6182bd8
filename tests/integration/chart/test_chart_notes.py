"""The chart's notes say what applies on this cluster, and what has no effect."""

import re

import pytest

from tests.support.chart.configs import FOUR_REPLICAS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "through DRA: .* Or set api=device-plugin"),
        ({"api": "device-plugin"}, "through the device-plugin API: .* unless you set api=dra"),
        ({"config": {"map": {"four": FOUR_REPLICAS}}}, "device-plugin API on nodes that use four.* api=dra"),
        ({"config": {"map": {"four": FOUR_REPLICAS}}, "api": "dra"}, "through DRA"),
        ({"config": {"name": "mine"}}, "on nodes whose config in mine has"),
        ({"config": {"map": {"a": "", "b": ""}}}, "through DRA.* has no config. Set config.default"),
        ({"migStrategy": "mixed"}, "only the device-plugin API reads migStrategy"),
        ({"migStrategy": "single"}, "set deviceClasses.gpuResourceClass=mig.nvidia.com"),
        ({"admissionPolicy": {"create": False}}, "nothing confines an agent"),
        ({"nodeSelector": {"nvidia.com/gpu.deploy.client": "true"}}, "Take the label out of nodeSelector"),
    ],
)
def test_the_notes_say_which_api_applies_and_what_has_no_effect(notes, values, expected):
    assert re.search(expected, notes(values))


@pytest.mark.parametrize(
    ("kubernetes", "values", "expected"),
    [
        ("1.37.0", {}, r"nvidia.com/gpu \(the class gpu.nvidia.com\) .* the same GPUs as claims"),
        ("1.36.0-gke.1", {"config": {"name": "mine"}}, "Other nodes use DRA.* the same GPUs as claims"),
        ("1.35.6", {}, "only with the feature gate DRAExtendedResource.* `helm upgrade`.* api=device-plugin"),
        ("1.33.4", {}, "get no GPU from DRA. For those, set api=device-plugin"),
        ("1.36.3", {"deviceClasses": {"create": False}}, "create is false.*Name. Otherwise set api="),
        ("1.35.6", {"deviceClasses": {"extendedResources": False}}, "Resources is false.* and the feature"),
        ("1.36.3", {"deviceClasses": {"gpuResourceClass": "none"}}, "gpuResourceClass is none"),
        ("1.36.3", {"resourceApiVersion": "resource.k8s.io/v1beta2"}, "not written in resource.k8s.io/v1 "),
    ],
)
def test_the_notes_say_what_a_pod_that_asks_for_nvidia_com_gpu_gets(notes, kubernetes, values, expected):
    text = notes(values, kubernetes=kubernetes)
    assert re.search(expected, text)
    assert ("the same GPUs" in text) == ("the same GPUs" in expected)


def test_the_notes_say_what_an_old_cluster_lacks(notes):
    assert re.search("does not serve DRA.* nothing confines an agent", notes({}, kubernetes="1.23.6"))
