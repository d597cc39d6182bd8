"""`gpudra plan` ranks whole GPUs, MIG and shares in one list, and says what each fleet needs."""

from pathlib import Path

import pytest

from gpudra.planning import comparison
from tests.integration.plan.reports import best, reasons, simulate
from tests.support.paths import REPOSITORY
from tests.support.plan_cases import SHARES_CONFIG, at_least, deployment, node, service

SHARED, MIG = "shared-by-memory.gpu.nvidia.com", "mig.nvidia.com"


def needing(memory, replicas, name="a", **more):
    return service(name, replicas, capacity={"requests": {"memory": memory}}, **more)


def partitions(replicas):
    workload = deployment("partitions", replicas)
    workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {
        "nvidia.com/mig-1g.10gb": 1
    }
    return workload


def ranking(fleets):
    return [(it["sharing"], it["gpus"], it["claimsMustChange"]) for it in fleets]


@pytest.mark.long
def test_the_example_of_forty_services(gpudra):
    report = gpudra("plan", "--node-type=h100", "-ojson", REPOSITORY / "examples/planning/services.yaml").json
    # Their 486 GiB exceed six GPUs, and their partitions take 74 memory slices, of which a GPU has 8.
    assert ranking(report["options"]) == [("shares", 7, False), ("mig", 10, True), ("whole", 40, False)]


def test_the_best_comes_first_and_the_first_line_names_the_best_without_a_change(plan):
    options = plan(needing("12Gi", 5), "--node-type h100").json["options"]
    assert ranking(options) == [("shares", 1, False), ("mig", 2, True), ("whole", 5, False)]
    assert [(it["minimal"], it["minimalForSharing"]) for it in options] == [
        (True, True),
        *[(False, True)] * 2,
    ]
    assert plan(needing("7Gi", 2), "--node-type t4", output="text").out.splitlines()[0] == (
        "1 x t4 (1 GPU) runs 2 pods with GPUs shared by memory. That is the minimum. "
        "With no change, it takes 2 x t4 (2 GPUs)."
    )


def test_the_saved_files_make_each_command_do_what_its_option_says(plan, gpudra):
    documents = [node("n", 64), *service("a", 6, selectors=at_least("9Gi")), deployment("train", gpus=2)]
    options = plan(documents, "--node-type n=a100-80gb:2 --all --save saved").json["options"]
    assert ranking(options) == [("mig", 4, True), ("shares", 4, True), ("whole", 8, False)]
    assert [it["nodes"] for it in options] == [{"n": 2}, {"n": 2}, {"n": 4}]
    configured = [{(it["sharing"], it["migModeOn"]) for it in each["configuration"]} for each in options]
    assert configured == [{("whole", False), ("mig", True)}, {("whole", False), ("shares", False)}, set()]
    for it in options:
        assert simulate(gpudra, it["command"]) == (0 if it["runsAsWritten"] else 1)


def test_without_saved_files_there_is_no_command_that_would_need_them(plan):
    options = plan(needing("7Gi", 2), "--node-type t4").json["options"]
    assert [bool(it["command"]) for it in options] == [False, True]


@pytest.mark.parametrize(
    ("documents", "sharing", "gpus"),
    [
        (service("a", 2, device_class=MIG), "mig", 1),
        ([partitions(2)], "mig", 1),
        ([partitions(2), *service("a", device_class=SHARED)], "mixed", 2),
    ],
)
def test_manifests_that_ask_for_partitions_or_shares_get_the_config_for_them(plan, documents, sharing, gpus):
    assert ranking([best(plan(documents, "--node-type h100"))]) == [(sharing, gpus, False)]


def test_a_fleet_is_not_offered_again_with_more_changes(plan):
    report = plan([partitions(1), *needing("70Gi", 1)], "--node-type h100").json
    assert ranking(report["options"]) == [("mig", 2, False)]


def test_a_workload_that_runs_only_with_changed_claims_is_named(plan):
    result = plan(needing("5Gi", 2, device_class=MIG), "--node-type t4")
    assert list(reasons(result)) == ["a"]
    assert ranking(result.json["options"]) == [("shares", 1, True), ("whole", 2, True)]


def test_the_given_settings_come_first_and_do_not_reach_the_comparisons(plan):
    config_map = f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{c: '{SHARES_CONFIG}'}}}}"
    Path("config.yaml").write_text(config_map)
    documents = needing("7Gi", 2)
    report = plan(documents, "--node-type t4 --config config.yaml").json
    assert ranking(report["options"]) == [(None, 1, False), ("whole", 2, False)]
    assert [(it["sharing"], it["reason"]) for it in report["notOffered"]] == [("shares", "It saves nothing")]
    options = plan(documents, "--node-type t4 --mig static").json["options"]
    assert ranking(options) == [(None, 2, False), ("shares", 1, False)]


def test_claims_of_v1beta1_are_compared_too(plan):
    template, workload = needing("7Gi", 2, device_class=SHARED)
    request = template["spec"]["spec"]["devices"]["requests"][0]
    request |= request.pop("exactly")
    result = plan([{**template, "apiVersion": "resource.k8s.io/v1beta1"}, workload], "--node-type t4")
    assert (result.status, ranking(result.json["options"])) == (0, [("shares", 1, False), ("whole", 2, True)])


def test_with_many_pods_the_best_is_simulated_and_the_others_are_estimates(plan, monkeypatch):
    monkeypatch.setattr(comparison, "FEW_PODS", 1)
    report = plan(needing("7Gi", 2), "--node-type t4").json
    assert ranking(report["options"]) == [("shares", 1, False)]
    assert ranking(report["estimates"]) == [("whole", 2, False)]
    assert "2 x t4 (2 GPUs) (not simulated)" in plan(needing("7Gi", 2), "--node-type t4", output="text").out
