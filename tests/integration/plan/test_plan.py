"""What `gpudra plan` offers, and what it refuses."""

import itertools
import json
from pathlib import Path

import pytest

from gpudra import runtime
from gpudra.planning import comparison, solver
from tests.integration.plan.reports import best, reasons, simulate
from tests.support.plan_cases import claim, deployment, node, service

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE = "topology.kubernetes.io/zone"


def apart_from(app, key="kubernetes.io/hostname"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def test_options_are_the_best_mix_and_each_single_type_with_exact_costs(plan):
    result = plan(
        [deployment("train", gpus=4), deployment("serve", 3, gpus=1)],
        "--node-type Big=h100:4 --node-type t4 --price big=$10.10 --price t4=0,1",
    )
    options = [(it["nodes"], it["gpus"], it["cost"], it["minimal"]) for it in result.json["options"]]
    assert options == [({"Big": 1, "t4": 3}, 7, 10.4, True), ({"Big": 2}, 8, 20.2, False)]
    assert result.json["options"][1]["minimalForType"]
    held = [[len(pod["gpus"]) for pod in it["pods"]] for it in best(result)["placement"]]
    assert held == [[4], [1], [1], [1]]


def test_without_prices_the_fewest_gpus_and_then_the_fewest_nodes_win(plan):
    option = best(plan([deployment("a", 5, gpus=1)], "--node-type t4 --node-type t4:4 --node-type t4:8"))
    assert (option["nodes"], option["gpus"], option["cost"]) == ({"t4": 1, "t4:4": 1}, 5, None)


def test_a_packing_that_the_scheduler_misses_is_called_so(plan, gpudra):
    documents = [deployment("small", 4, gpus=1), deployment("large", gpus=4)]
    option = best(plan(documents, "--node-type n=t4:4"))
    assert (option["nodes"], option["runsAsWritten"], option["runsLargestFirst"]) == ({"n": 2}, False, True)
    assert option["largerFleet"]["nodes"] == {"n": 5}
    assert simulate(gpudra, option["command"]) == 1
    assert simulate(gpudra, option["largerFleet"]["command"]) == 0
    text = plan(documents, "--node-type n=t4:4", output="wide").out
    assert "The default scheduler does not find this packing" in text
    assert "default/large-0  gpu-0, gpu-1, gpu-2, gpu-3" in text


def test_the_printed_command_runs_with_node_manifests_labels_and_flags(plan, gpudra):
    taints = [{"key": "reserved", "effect": "NoSchedule"}]
    documents = [node("cheap", taints=taints), deployment("a", 2, gpus=1, nodeSelector={"pool": "ml"})]
    flags = "--node-type cheap=t4 --node-type l4:3 --node-type p4 --label l4:3:pool=ml --label cheap:pool=ml"
    option = best(plan(documents, flags, "--api device-plugin --kube-version 1.33"))
    assert option["nodes"] == {"l4:3": 1}
    assert [len(pod["gpus"]) for pod in option["placement"][0]["pods"]] == [1, 1]
    assert simulate(gpudra, option["command"]) == 0


def test_daemon_sets_take_room_on_every_node_and_can_rule_a_type_out(plan):
    daemon = {**deployment("logs", cpus=3), "kind": "DaemonSet"}
    del daemon["spec"]["replicas"]
    documents = [node("n", 8), node("tiny", 2), daemon, deployment("a", 4, gpus=1, cpus=2)]
    result = plan(documents, "--node-type n=t4:4 --node-type tiny=t4")
    assert best(result)["nodes"] == {"n": 2}
    assert "DaemonSet logs cannot run on it" in result.json["nodeTypes"][1]["unusable"]["cause"]


def test_pods_that_share_a_claim_share_a_node_and_immediate_claims_count(plan):
    reserved = claim("reserved", count=2)
    reserved["metadata"]["annotations"] = {"gpudra.dev/allocation-mode": "Immediate"}
    users = deployment("users", 3, claim={"resourceClaimName": "shared"})
    documents = [claim("shared"), claim("unused"), reserved, users]
    option = best(
        plan([*documents, deployment("one", gpus=1), deployment("two", gpus=2)], "--node-type t4:2")
    )
    held = sorted(sorted(pod["name"] for pod in it["pods"]) for it in option["placement"])
    assert held == [["one-0", "users-0", "users-1", "users-2"], ["reserved"], ["two-0"]]


def test_anti_affinity_by_host_is_part_of_the_minimum(plan):
    documents = [deployment("a", 3, gpus=1, affinity=apart_from("a")), deployment("b", gpus=1)]
    documents.append(deployment("c", gpus=1, affinity=apart_from("a")))
    option = best(plan(documents, "--node-type n=t4:4"))
    assert (option["nodes"], option["minimal"]) == ({"n": 4}, True)


@pytest.mark.long
def test_a_rule_across_zones_grows_the_fleet_or_leaves_a_pod_out(plan, monkeypatch):
    monkeypatch.setattr(
        comparison, "FEW_PODS", 0
    )  # The fleets of one type cannot run it, and take long to try.
    flags = f"--node-type a=t4:2 --node-type b=t4:4 --label a:{ZONE}=a --label b:{ZONE}=b"
    option = best(plan([deployment("x", 2, gpus=1, affinity=apart_from("x", ZONE))], flags))
    assert (option["nodes"], option["minimal"]) == ({"a": 1, "b": 1}, False)
    result = plan([deployment("x", 3, gpus=1, affinity=apart_from("x", ZONE))], flags)
    assert "anti-affinity" in reasons(result)["x"]["a"]["cause"]
    assert result.json["options"][0]["nodes"] == {"a": 1, "b": 1}


def test_a_fleet_that_has_room_but_did_not_run_is_rejected_with_the_reason(plan, monkeypatch):
    monkeypatch.setattr(runtime.SystemClock, "seconds", itertools.count(1, 100).__next__)
    documents = [deployment("x", 2, gpus=1, affinity=apart_from("x", ZONE))]
    result = plan(documents, f"--node-type t4 --label {ZONE}=a")
    (rejected,) = result.json["rejected"]
    assert (result.status, result.json["options"], rejected["nodes"]) == (1, [], {"t4": 2})
    assert "anti-affinity" in rejected["reason"]
    assert (
        "No fleet was found in time" in plan(documents, f"--node-type t4 --label {ZONE}=a", output="text").out
    )


def test_a_type_that_pod_affinity_makes_needless_is_dropped(plan):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    documents = [node("one", 4), node("three", 64)]
    documents.append(deployment("x", 2, gpus=1, cpus=1, affinity={"podAffinity": {REQUIRED: [term]}}))
    result = plan(documents, "--node-type three=t4:3 --node-type one=t4 --time-limit 60")
    assert (best(result)["nodes"], result.json["timedOut"]) == ({"three": 1}, False)


def test_a_spread_over_a_label_that_no_type_has_is_named(plan):
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
    result = plan([deployment("x", gpus=1, topologySpreadConstraints=[spread])], "--node-type t4")
    assert f"lacks the label {ZONE}" in reasons(result)["x"]["t4"]["cause"]
    assert result.json["options"] == []


def test_a_workload_that_no_type_runs_is_named_and_the_rest_is_planned(plan):
    documents = [node("thin", 4), deployment("huge", 2, gpus=4, cpus=8), deployment("fine", gpus=1)]
    flags = "--node-type t4:2 --node-type thin=t4:8"
    why = reasons(result := plan(documents, flags))
    assert list(why) == ["huge"]
    assert "container main wants 4 devices, but the node has only 2" in why["huge"]["t4:2"]["cause"]
    assert "8 of cpu" in why["huge"]["thin"]["cause"]
    assert result.json["options"][0]["nodes"] == {"t4:2": 1}
    text = plan(documents, flags, output="text").out
    assert "runs 1 of 3 pods" in text
    assert "No node type can run Deployment default/huge (2 pods)" in text


def test_a_type_whose_agent_refuses_a_claim_is_not_bought_for_it(plan):
    sharing = {"strategy": "MPS", "mpsConfig": {"defaultActiveThreadPercentage": 50}}
    parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": "GpuConfig", "sharing": sharing}
    documents = service("mps", 2, config=[{"opaque": {"driver": "gpu.nvidia.com", "parameters": parameters}}])
    assert best(plan(documents, "--node-type p4 --node-type t4 --price p4=1 --price t4=2"))["nodes"] == {
        "t4": 2
    }
    assert reasons(plan(documents, "--node-type p4"))["mps"]["p4"]["code"] == "SharingUnsupported"


def test_pods_over_a_quota_are_left_out(plan):
    spec = {"hard": {"requests.nvidia.com/gpu": 2}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}
    result = plan([quota, deployment("a", 3, gpus=1)], "--node-type t4 --api device-plugin")
    assert reasons(result)["a"]["t4"]["code"] == "QuotaExceeded"
    assert result.json["options"][0]["nodes"] == {"t4": 2}


def test_gpu_work_that_is_not_simulated_fails_the_plan(plan):
    unknown = {**deployment("odd", gpus=8), "apiVersion": "example.com/v1", "kind": "Trainer"}
    result = plan([unknown, deployment("a", gpus=1)], "--node-type t4")
    assert (result.status, [it["name"] for it in result.json["notSimulated"]]) == (1, ["odd"])


def test_one_large_spare_stands_in_for_a_node_of_either_type(plan):
    documents = [deployment("train", gpus=4), deployment("serve", gpus=1)]
    option = best(plan(documents, "--node-type big=t4:4 --node-type small=t4 --spare-nodes 1"))
    assert (option["nodes"], option["minimal"]) == ({"big": 2, "small": 1}, True)


def test_a_gang_of_an_operator_is_planned_whole_or_left_out_whole(plan):
    def job(master_gpus):
        sizes = {"worker": (3, 2), "master": (1, master_gpus)}
        tasks = [
            {"name": name, "replicas": count, "template": deployment(name, gpus=gpus)["spec"]["template"]}
            for name, (count, gpus) in sizes.items()
        ]
        kind = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}
        return {**kind, "metadata": {"name": "job"}, "spec": {"minAvailable": 4, "tasks": tasks}}

    assert best(plan([job(1)], "--node-type t4:4"))["nodes"] == {"t4:4": 2}
    result = plan([job(8), deployment("other", gpus=1)], "--node-type t4:4")
    assert reasons(result)["job"]["t4:4"]["code"] == "GangIncomplete"
    assert [(it["pods"], it["nodes"]) for it in result.json["options"]] == [(1, {"t4:4": 1})]


def test_a_head_without_gpus_needs_a_node_of_its_own_only_if_the_workers_leave_no_cpu(plan):
    def ray(worker_cpus):
        head, worker = (deployment("x", 1, *it)["spec"]["template"] for it in ((0, 16), (8, worker_cpus)))
        workers = [{"groupName": "gpu", "replicas": 4, "template": worker}]
        spec = {"headGroupSpec": {"template": head}, "workerGroupSpecs": workers}
        return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}, "spec": spec}

    assert [best(plan([ray(cpus)], "--node-type p5.48xlarge"))["gpus"] for cpus in (64, 185)] == [32, 40]


def test_a_spread_over_two_zones_buys_a_node_in_each(plan, monkeypatch):
    monkeypatch.setattr(comparison, "FEW_PODS", 0)
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "minDomains": 2}
    rules = [{**spread, "labelSelector": {"matchLabels": {"app": "x"}}}]
    flags = f"--node-type a=t4:2 --node-type b=t4:3 --label a:{ZONE}=a --label b:{ZONE}=b"
    documents = [deployment("x", 2, gpus=1, topologySpreadConstraints=rules)]
    assert [it["nodes"] for it in plan(documents, flags).json["options"]] == [{"a": 1, "b": 1}]


def test_declared_layouts_are_planned_as_they_are_given(plan, gpudra):
    documents = service("a", 8, device_class="mig.nvidia.com")
    option = best(
        plan(documents, "--node-type h100 --mig declared --label nvidia.com/mig.config=all-1g.10gb")
    )
    assert (option["nodes"], option["asGiven"], simulate(gpudra, option["command"])) == ({"h100": 2}, True, 0)


def test_the_printed_command_survives_awkward_names_and_paths(gpudra):
    Path("-it's $HOME.json").write_text(json.dumps(deployment("a", 2, gpus=1)))
    result = gpudra("plan", "--node-type", "GPU (spot) $1=t4", "-ojson", "./-it's $HOME.json")
    assert simulate(gpudra, best(result)["command"]) == 0


def test_a_search_that_runs_out_of_time_gives_its_best_answer_and_says_so(plan, monkeypatch):
    documents, flags = (
        [deployment("a", 4, gpus=3), deployment("b", gpus=2)],
        "--node-type t4:4 --time-limit 5",
    )
    assert best(plan(documents, flags))["minimal"]
    monkeypatch.setattr(runtime.SystemClock, "seconds", itertools.count(1, 10).__next__)
    result = plan(documents, flags)
    assert (result.json["timedOut"], best(result)["nodes"], best(result)["minimal"]) == (
        True,
        {"t4:4": 5},
        False,
    )
    assert "ran out of time" in plan(documents, flags, output="text").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--price a=1", "There is no price for b"),
        ("--price a=1 --price c=1", "names no node type; the types are a, b"),
        ("--price a=1 --price b=1,200", "could mean 1200 or 1.200"),
        ("--price a=1 --price b=-2", "is negative"),
        ("--price a=1 --price b=nan", "is not an amount"),
        ("--price a=1 --price b=.50", "A shell removes $"),
        ("--price a=1 --price a=2", "a has two prices"),
        ("--price a=$1 --price b=1€", "The prices are in $ and €"),
        ("--node-type a=l4", "Two node types are named a"),
        ("--node-type c:3=l4", "has a number of nodes"),
        ("--node-type h1000", "There is no GPU model"),
        ("--time-limit soon", "is not a length of time"),
        ("--save manifests.json", "Cannot save to manifests.json"),
        ("--save .", "it is not empty"),
        ("--label c:pool=x", "the nodes are a, b"),
    ],
)
def test_a_wrong_flag_is_refused_with_its_cause(plan, flags, message):
    assert message in plan([deployment("a", gpus=1)], "--node-type a=t4 --node-type b=l4", flags).refusal()


def test_a_node_manifest_must_name_a_type(plan):
    assert "names no node type" in plan([node("other"), deployment("a")], "--node-type t4").refusal()


def test_without_the_solver_it_says_how_to_install_it(plan, monkeypatch):
    monkeypatch.setattr(solver, "find_spec", lambda _: None)
    assert "'.[plan]'" in plan([deployment("a")], "--node-type t4").refusal()
