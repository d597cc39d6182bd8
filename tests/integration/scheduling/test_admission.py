"""`simulate` changes and refuses pods as the API server's admission plugins do."""

import pytest

from tests.support.scheduling.manifests import deployment, node, pod
from tests.support.scheduling.quota_cases import limit_range, quota

GPU = "nvidia.com/gpu"
FLEET = [node("n", {"cpu": "4"})]
KATA = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "kata"},
    "handler": "kata",
    "overhead": {"podFixed": {"cpu": "1"}},
    "scheduling": {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]},
}


def codes(result):
    return [it["code"] for it in result.json["pods"]]


@pytest.mark.parametrize(
    ("bounds", "refused", "reason"),
    [
        ("default", pod("p", {"cpu": 2}), "container main requests 2 of cpu, and its default limit is 1"),
        (
            "max",
            pod("p", None, {"cpu": 2}, nodeName="n"),
            "a request of 2 and a limit of 2, and the max is 1",
        ),
    ],
)
def test_a_limit_range_says_why_it_refuses_a_pod(simulate, bounds, refused, reason):
    (result,) = simulate(refused, limit_range(**{bounds: {"cpu": 1}}), fleet=FLEET).json["pods"]
    assert (result["code"], result["node"]) == ("PodRefused", None)
    assert reason in result["reason"]


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_runtime_class_gives_its_overhead_selector_and_tolerations(simulate, is_copied):
    vm = node("vm", {"cpu": "4"}, {"vm": "yes"}, taints=[{"key": "vm", "effect": "NoSchedule"}])
    pods = [
        deployment("web", 3, {"cpu": 1}, runtimeClassName="kata"),
        pod("conflict", runtimeClassName="kata", nodeSelector={"vm": "no"}),
    ]
    result = simulate(*pods, *[KATA] * (not is_copied), fleet=[*FLEET, vm, *[KATA] * is_copied])
    assert {it["name"]: it["code"] or it["node"] for it in result.json["pods"]} == {
        "conflict": "PodRefused",
        "web-0": "vm",
        "web-1": "vm",
        "web-2": "NoNodeFits",
    }
    assert result.json["ignoredConstraints"] == []


@pytest.mark.parametrize(("name", "status"), [("kata", 1), ("nvidia", 0)])
def test_a_runtime_class_that_was_not_given_fails_a_strict_run(simulate, name, status):
    assert simulate(pod("p", runtimeClassName=name), fleet=FLEET, flags=["--strict"]).status == status


@pytest.mark.parametrize(("is_default", "code"), [(True, "QuotaExceeded"), (False, None)])
def test_the_default_priority_class_puts_a_pod_in_a_quotas_scope(simulate, is_default, code):
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}}
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["low"]}]}
    policies = quota({"pods": 0}, scopeSelector=scope), {**low, "value": 1, "globalDefault": is_default}
    result = simulate(pod("p"), *policies, fleet=FLEET)
    assert codes(result) == [code]


@pytest.mark.parametrize(("spec", "code"), [("g2-standard-4", None), ("l4", "NoNodeFits")])
def test_a_managed_cluster_lets_only_pods_with_the_limit_tolerate_its_taint(simulate, spec, code):
    tainted = node("g", taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    result = simulate(tainted, pod("a", None, {GPU: 1}), pod("b"), flags=[f"--node=g={spec}"])
    assert codes(result) == [code, "NoNodeFits"]


@pytest.mark.parametrize(
    "body", [limit_range(max={"cpu": "many"}), {**KATA, "scheduling": {"tolerations": 1}}]
)
def test_a_damaged_policy_is_refused(simulate, body):
    assert simulate(pod("p"), body, fleet=FLEET).refusal()
    assert "as the API server returns it" in simulate(pod("p"), fleet=[*FLEET, body]).refusal()
