"""What `explain` says when other pods decide: by their CPU and memory, or by affinity and spread."""

import pytest

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import NODE
from adapters.k8s.memory.api_server import merge
from adapters.k8s.readers.explain import ApiClusterReader
from core.diagnostics.explain import Explainer
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.selector_cache import MemoizedSelectors
from tests.support.diagnostics.tenants import VIEWER
from tests.support.diagnostics.workloads import claiming, waiting_pod
from tests.support.scheduling.manifests import apart, container, near, pod, term

ANYWHERE = {"namespaceSelector": {}}
GREEDY = {"containers": [container(requests={"cpu": 2})]}
BLAMED = "0/1 nodes are available: 1 node(s) didn't satisfy existing pods anti-affinity rules."
BLOCKED = {
    "cpu": (GREEDY, "", "requests 2 of cpu, and it has 4, too much of it in use"),
    "its anti-affinity": ({"affinity": apart(term("db", **ANYWHERE))}, "", "anti-affinity keeps it from"),
    "its affinity": ({"affinity": near(term("db"))}, "", "needs a pod with app=db in namespace default"),
    "their anti-affinity": ({}, BLAMED, "Another pod's anti-affinity"),
}


@pytest.fixture
def wait(world):
    """Leaves the pod p waiting, beside another tenant's pod that has no GPU."""

    def wait(spec, message="", repels="web"):
        world.add_node("n", "t4")
        world.api.patch(NODE, "n", "", {"status": {"allocatable": {"cpu": "4"}}})
        rules = apart(term(repels, **ANYWHERE))
        world.apply(
            [pod("secret", {"cpu": 3}, labels={"app": "db"}, namespace="secret-team", affinity=rules)]
        )
        template, body = claiming("p", **spec)
        waiting_pod(world, [template, merge(body, {"metadata": {"labels": {"app": "web"}}})], message)

    return wait


@pytest.mark.parametrize("case", BLOCKED)
def test_an_operator_gets_the_reason_and_a_tenant_is_told_that_it_was_not_checked(
    wait, explain, as_tenant, case
):
    spec, message, cause = BLOCKED[case]
    wait(spec, message)
    (group,) = explain("pod/p", "-o", "json").json["ruledOut"]
    assert cause in group["cause"]

    as_tenant(everywhere=VIEWER)
    result = explain("pod/p", "-o", "json")
    assert (result.json["fitsOn"], result.json["undecidedOn"]) == ([], ["n"])
    assert "whether other pods leave it room on 1 node (n) could not be checked" in result.json["summary"]
    assert "Pods of other namespaces" in result.json["notChecked"][0]["cause"]
    assert "secret" not in result.out


@pytest.mark.parametrize("spec", [{}, {**GREEDY, "nodeSelector": {"pool": "other"}}])
def test_pods_are_not_listed_unless_they_could_decide(wait, explain, as_tenant, spec):
    wait(spec)
    api = as_tenant(everywhere=VIEWER | {"pods"})
    explain()
    assert api.calls.count("pods") == 1


def test_a_namespace_selector_needs_the_right_to_list_namespaces(wait, explain, as_tenant):
    wait({"affinity": apart(term("db", namespaceSelector={"matchLabels": {"tier": "gold"}}))}, repels="none")
    assert explain("pod/p", "-o", "json").json["fitsOn"] == ["n"]

    as_tenant(everywhere=VIEWER | {"pods"})
    report = explain("pod/p", "-o", "json").json
    assert (report["fitsOn"], report["undecidedOn"]) == ([], ["n"])
    assert "Namespaces" in report["notChecked"][0]["cause"]


def test_a_list_of_only_some_pods_is_no_reason_to_list_namespaces(world, as_tenant):
    by_tier = term("db", namespaceSelector={"matchLabels": {"tier": "gold"}})
    world.add_node("n", "t4")
    api = as_tenant(everywhere=VIEWER | {"pods", "namespaces"})
    world.apply([pod("db", labels={"app": "db"}, limits={"nvidia.com/gpu": 1})])
    explain = Explainer(ApiClusterReader(api, has_every_pod=False), Allocator(CelSelectors())).many_pods()
    world.apply([pod("q", limits={"nvidia.com/gpu": 1}, affinity=apart(by_tier))])

    assert explain("q", "default").status.filter_result.groups
    assert "namespaces" not in api.calls


def test_a_list_of_only_some_pods_decides_nothing(wait, world):
    wait({"affinity": near(term("cache"))})
    reader = ApiClusterReader(world.api, has_every_pod=False)
    status = (
        Explainer(reader, Allocator(MemoizedSelectors(CelSelectors()))).many_pods()("p", "default").status
    )
    assert (status.filter_result.groups, status.undecided) == ((), ("n",))
