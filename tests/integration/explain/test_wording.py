"""`gpudra simulate` says on which node a holder is, and names what gpudra does not support."""

import pytest

from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import asking, claiming

VFIO = "vfio.gpu.nvidia.com"


def reason(result):
    assert result.status == 1
    return result.json["pods"][-1]["reason"]


def of_class(name):
    spec = manifests.claim_spec()
    spec["devices"]["requests"][0]["exactly"]["deviceClassName"] = name
    return manifests.pod_with_own_claim("p", spec)


@pytest.mark.parametrize(
    ("api", "holds"),
    [("dra", "gpu-0 is held by pod default/{}"), ("device-plugin", "pod default/{} holds 1")],
)
def test_each_holder_is_named_with_its_own_node(simulate, api, holds):
    said = reason(simulate([*asking("a"), *asking("b"), *asking("big", 4)], "--node=n:2=t4:4", "--api", api))
    assert (f"(n-1: {holds.format('a')}" in said, f"; n-2: {holds.format('b')}" in said) == (True, True)


def test_a_pod_of_a_compute_domain_is_told_that_imex_is_not_simulated(simulate):
    domain = {
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomain",
        "metadata": {"name": "d"},
        "spec": {"numNodes": 1, "channel": {"resourceClaimTemplate": {"name": "p"}}},
    }
    said = reason(simulate([domain, claiming("p")[-1]], "--node=h100"))
    assert ("IMEX channels are not served or simulated" in said, "Create it" in said) == (True, False)


@pytest.mark.parametrize(
    "pods", [of_class(VFIO), claiming("p", selector='device.attributes["gpu.nvidia.com"].type == "vfio"')]
)
def test_a_claim_for_passthrough_is_told_that_vfio_is_not_supported(simulate, pods):
    said = reason(simulate(pods, "--node=t4"))
    assert said.endswith("since gpudra does not support or simulate VFIO passthrough.")


def test_the_vfio_class_is_not_suggested(simulate):
    said = reason(simulate(of_class("gpu.nvidia.org"), "--node=t4"))
    assert ("use one of gpu.nvidia.com" in said, VFIO in said) == (True, False)
