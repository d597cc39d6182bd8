"""DeviceTaintRules in `simulate` and `explain`."""

import pytest

from adapters.k8s.api import CLAIM, NODE, POD, SLICE
from adapters.k8s.memory.api_server import merge
from core.errors import Code, Unreachable
from core.model.resource_slice import Taint
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import (
    allocatable,
    asking,
    claiming,
    failing,
    places,
    use,
    waiting_pod,
    workload,
)

FORBIDDEN = Unreachable(Code.API_FORBIDDEN, "It is forbidden", "Grant it")


def rule(effect="NoSchedule", version="v1", **selector):
    body = manifests.taint_rule("repair", Taint("fan", effect=effect), **selector)
    return {**body, "apiVersion": f"resource.k8s.io/{version}"}


def tolerating(name, **more):
    template, pod = claiming(name)
    ask = template["spec"]["spec"]["devices"]["requests"][0]["exactly"]
    ask["tolerations"] = [{"key": "fan", "operator": "Exists", **more}]
    return [template, pod]


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1alpha3"])
@pytest.mark.parametrize("copied", [False, True])
def test_a_rule_is_taken_in_each_version_and_named(world, simulate, tmp_path, version, copied):
    world.add_node("n", "t4:2")
    rules = [rule(version=version, device="gpu-0")]
    items = [*world.api.find(NODE), *world.api.find(SLICE), *rules * copied]
    (tmp_path / "fleet.json").write_text(allocatable(items))

    result = simulate([*rules * (not copied), *claiming("p", 2)], "--fleet=fleet.json")

    assert "DeviceTaintRule repair taints gpu-0 with fan:NoSchedule" in result.json["pods"][0]["reason"]
    assert use(result)["Tesla T4"][0] == 1


def test_a_claim_can_tolerate_a_rule_and_a_limit_cannot(simulate):
    result = simulate([rule(), *tolerating("a"), *asking("b")], "--node=n=t4:2")

    assert places(result) == ["n", None]
    assert "which only a ResourceClaim can tolerate" in result.json["pods"][1]["reason"]


@pytest.mark.parametrize(
    "harmless", [rule("None"), rule(pool="other"), merge(rule(), {"spec": {"deviceSelector": None}})]
)
def test_a_rule_that_keeps_nobody_out(simulate, harmless):
    assert places(simulate([harmless, *claiming("p")], "--node=n=t4")) == ["n"]


def test_a_rule_that_is_given_again_loses_the_fields_that_it_leaves_out(simulate):
    assert places(simulate([rule(device="gpu-0"), rule(), *claiming("p")], "--node=n=t4:2")) == [None]


@pytest.mark.parametrize(
    "more", [{"selectors": [{"cel": {"expression": "false"}}]}, {"deviceClassName": "a"}]
)
def test_an_alpha_rules_class_or_expression_is_refused_by_name(simulate, more):
    old = merge(rule(version="v1alpha3"), {"spec": {"deviceSelector": more}})
    (pod,), (field,) = simulate([old, *claiming("p")], "--node=t4").json["pods"], more

    assert (pod["code"], f"deviceSelector.{field}" in pod["reason"]) == ("FeatureUnsupported", True)


BAD = {
    "does not serve devicetaintrules": (rule(), "1.36"),
    "with DRADeviceTaintRules and the API resource.k8s.io/v1beta2 switched on": (rule(), "1.36"),
    "with DRADeviceTaints and DRADeviceTaintRules and the API resource.k8s.io/v1alpha3": (rule(), "1.35"),
    "with DRADeviceTaints and the API resource.k8s.io/v1alpha3": (rule(), "1.34"),
    "spec.taint.effect is 'Never'": (rule("Never"), "1.37"),
    "spec.taint is missing": (merge(rule(), {"spec": {"taint": None}}), "1.37"),
    "spec is missing": (merge(rule(), {"spec": None}), "1.37"),
    "no current cluster serves a DeviceTaintRule": (rule(version="v1beta1"), "1.37"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_gives_one_line_and_status_2(simulate, message):
    body, version = BAD[message]
    assert message in simulate([body], "--node=t4", "--kube-version", version).refusal()


def test_no_execute_moves_a_workload_and_spares_a_pod_that_tolerates_it(world):
    world.add_node("n", "t4:3")
    world.apply([*tolerating("stays"), *workload("Deployment")])

    world.apply(
        [merge(rule("NoExecute", device=it), {"metadata": {"name": it}}) for it in ("gpu-0", "gpu-1")]
    )

    gpus = [[gpu.hardware.uuid] for gpu in world.hosts[0].machine.state().gpus]
    assert [world.gpus_seen(pod, "main") for pod in world.api.find(POD)] == [gpus[0], gpus[2]]


def test_an_eviction_that_takes_time_or_is_of_a_real_pod_is_named_as_not_simulated(world, simulate):
    note = (
        "DeviceTaintRule repair would evict pods such as default/p, sooner or later, which is not simulated"
    )
    later = simulate([rule("NoExecute"), *tolerating("p", tolerationSeconds=60)], "--node=n=t4")
    world.add_node("n", "t4")
    world.apply(claiming("p"))

    assert (places(later), later.json["notes"]) == (["n"], [note])
    assert note in simulate([rule("NoExecute")], "--cluster").json["notes"]


def test_rules_that_may_not_be_listed_are_said_to_be_unchecked(world, explain, simulate):
    world.add_node("n", "t4")
    world.apply([rule()])
    waiting_pod(world, claiming("p"), "0/1 nodes are available: 1 cannot allocate all claims.")
    failing(world, ["devicetaintrules"], FORBIDDEN)

    unchecked = "DeviceTaintRules were not checked, because listing them is forbidden"

    assert (unchecked in explain().out, "not blocked by" in explain().out) == (True, False)
    assert [it["cause"] for it in explain("pod/p", "-o", "json").json["notChecked"]] == [unchecked]
    assert unchecked in simulate(asking("q"), "--cluster").json["notes"]


def test_a_claim_is_told_of_the_rule(world, explain):
    world.add_node("n", "t4")
    world.apply([rule(), manifests.claim("c", manifests.claim_spec())])

    assert "status" not in world.api.get(CLAIM, "c", "default")
    assert "DeviceTaintRule repair taints gpu-0" in explain("claim/c").out


FOUR = "{version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}"


@pytest.mark.parametrize(
    ("body", "flags", "words"),
    [
        (rule(device="gpu-0"), ["--config=four.yaml", "--api=dra"], "such as gpu-0-replica-"),
        (rule(device="gpu-0"), ["--mig=dynamic"], "such as gpu-0-mig-"),
        (rule(pool="typo"), [], "repair selects no device"),
        (rule(device="gpu-7"), [], "repair selects no device"),
        (merge(rule(), {"spec": {"deviceSelector": None}}), [], "repair has no deviceSelector"),
        (
            rule(),
            ["--api=device-plugin"],
            "no effect on GPUs of the device-plugin API, such as gpu-0 on n-1",
        ),
        (rule(device="gpu-0"), [], None),
        (rule(pool="n-2"), ["--config=four.yaml", "--api=dra"], None),
    ],
)
def test_a_rule_that_misses_gets_one_note(simulate, tmp_path, body, flags, words):
    (tmp_path / "four.yaml").write_text(FOUR)
    notes = simulate([body], "--node=n:2=h100", *flags).json["notes"]
    assert [words in note for note in notes] == [True] * bool(words)
