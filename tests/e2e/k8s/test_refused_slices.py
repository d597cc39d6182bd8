"""A real admission policy refuses a GPU's slice."""

import pytest

from adapters.k8s.api import SLICE
from core.errors import GpudraError
from tests.support.cluster import wait_for

pytestmark = pytest.mark.cluster

POLICY = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "ValidatingAdmissionPolicy",
    "metadata": {"name": "no-gpu-1"},
    "spec": {
        "matchConstraints": {
            "resourceRules": [
                {
                    "apiGroups": ["resource.k8s.io"],
                    "apiVersions": ["*"],
                    "resources": ["resourceslices"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ]
        },
        "validations": [
            {
                "expression": "object.spec.?devices.orValue([]).all(d, d.name != 'gpu-1')",
                "message": "not today",
            }
        ],
    },
}
BINDING = {
    **POLICY,
    "kind": "ValidatingAdmissionPolicyBinding",
    "spec": {"policyName": "no-gpu-1", "validationActions": ["Deny"]},
}


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_a_gpu_that_a_real_admission_policy_refuses_returns_when_the_policy_goes(real):
    def names():
        return [it["name"] for body in real.api.find(SLICE) for it in body["spec"].get("devices", ())]

    def is_enforced():
        spec = {"driver": "probe", "allNodes": True, "devices": [{"name": "gpu-1"}]}
        spec["pool"] = {"name": "probe", "generation": 1, "resourceSliceCount": 1}
        try:
            real.api.try_create(SLICE, {"metadata": {"name": "probe"}, "spec": spec})
        except GpudraError as error:
            return "not today" in str(error)
        return False

    real.node.apply([POLICY, BINDING])
    try:
        wait_for(is_enforced, "the policy to be enforced")
        host = real.start_agent("--fake-gpus", "t4:2")
        host.await_log("denied request: not today")
        assert names() == ["gpu-0"]
    finally:
        real.node.kubectl(
            "delete", "validatingadmissionpolicybindings,validatingadmissionpolicies", "no-gpu-1"
        )
    wait_for(lambda: names() == ["gpu-0", "gpu-1"], "the GPU to return")
