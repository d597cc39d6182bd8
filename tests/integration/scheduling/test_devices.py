"""How `simulate` uses the user's DeviceClasses, DeviceTaintRules and `firstAvailable` alternatives."""

import pytest

from core.model.resource_slice import Taint
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import claiming, places
from tests.support.scheduling.manifests import pod


def first_of(name, *products):
    alternatives = [
        {
            "name": product.lower(),
            "deviceClassName": "gpu.nvidia.com",
            "selectors": [
                {
                    "cel": {
                        "expression": f"device.attributes['gpu.nvidia.com'].productName.endsWith('{product}')"
                    }
                }
            ],
        }
        for product in products
    ]
    return {"name": name, "firstAvailable": alternatives}


@pytest.mark.parametrize(
    ("second_request", "winner"),
    [(("P4", "P40", "A10"), "b"), (("P4", "A10"), "a")],
    ids=["8 + 6 loses to 7 + 8", "8 + 7 ties with 7 + 8"],
)
def test_a_nodes_score_is_the_sum_over_the_requests(simulate, second_request, winner):
    requests = [first_of("one", "L4", "T4"), first_of("two", *second_request)]
    bodies = manifests.pod_with_own_claim("p", {"devices": {"requests": requests}})
    assert places(simulate(*bodies, flags=["--node=a=l4,a10", "--node=b=t4,p4"])) == [winner]


def test_a_users_class_serves_its_extended_resource(simulate):
    selector = {"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}
    device_class = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "mine"},
        "spec": {"selectors": [selector], "extendedResourceName": "example.com/gpu"},
    }
    result = simulate(device_class, pod("p", None, {"example.com/gpu": 1}), flags=["--node=t4"])
    assert (result.status, len(result.json["pods"][0]["containers"][0]["gpus"])) == (0, 1)


def test_a_taint_rule_on_every_gpu_leaves_a_pod_pending(simulate):
    rule = manifests.taint_rule("all", Taint("repair"))
    result = simulate(rule, *claiming("p"), flags=["--node=t4:2"])
    assert (result.status, places(result)) == (1, [None])
    assert "DeviceTaintRule all" in result.json["pods"][0]["reason"]
