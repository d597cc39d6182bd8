"""`gpudra simulate --config` and its like rehearse a change on a copied fleet."""

from pathlib import Path

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.nearest import nearest_model
from adapters.k8s.memory.api_server import merge
from gpudra.scenarios import manifests
from tests.support.diagnostics.copied_fleets import (
    discovered,
    objects_of,
    outcomes,
    plugin_node,
    running,
    save_fleet,
)
from tests.support.diagnostics.workloads import (
    FOUR_REPLICAS,
    GPU,
    TAINTS,
    asking,
    claiming,
    places,
    raise_xid,
    use,
    workload,
)

T4S = discovered("Tesla-T4", 2, 15360)
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
H100 = "NVIDIA-H100-80GB-HBM3"


def config(text):
    Path("config.yaml").write_text(f"version: v1\n{text}")
    return "--config=config.yaml"


def restarted(result):
    return outcomes(result.json["rehearsal"]["pods"])


def hardware(result):
    (node,) = result.json["nodes"]
    return [(gpu["productName"], sorted(it["profile"] for it in gpu["migInstances"])) for gpu in node["gpus"]]


def test_a_config_reaches_a_fleet_of_nvidias_plugins_and_its_pods_still_count(simulate):
    fleet = save_fleet([plugin_node("a", {GPU: 2}, T4S), running("old", "a"), running("older", "a")])
    wanted = workload("Deployment", asking("w"), replicas=7)

    before, after = simulate(wanted, fleet), simulate(wanted, fleet, config(FOUR_REPLICAS))

    assert (places(before), before.json["rehearsal"]) == ([None] * 7, None)
    assert places(after) == [*["a"] * 8, None]
    assert restarted(after) == dict.fromkeys(["old", "older"], ("stays", "a"))


@pytest.mark.parametrize("given", ["--api", "$CONFIG_FILE"])
def test_other_flags_and_variables_reach_only_the_added_nodes(gpudra, monkeypatch, given):
    config(FOUR_REPLICAS)
    if given == "$CONFIG_FILE":
        monkeypatch.setenv("CONFIG_FILE", "config.yaml")
    flags = ["--api=device-plugin"] if given == "--api" else []
    result = gpudra("simulate", save_fleet([plugin_node("a", {GPU: 2}, T4S)]), "--node=t4", *flags, "-ojson")
    assert (result.status, result.json["rehearsal"]) == (0, None)
    assert result.json["notes"][-1].endswith(f"despite {given}. Add --rehearse to change them")


def test_only_a_real_fleet_is_rehearsed_on(simulate):
    assert "only for a real fleet" in simulate(asking("p"), "--node=t4", "--rehearse").refusal()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--label=pool=x"], ["a", "a"]),
        (["--node=n=t4", "--label=pool=x"], ["n", None]),
        (["--node=n=t4", "--label=a:pool=x"], ["a", "a"]),
    ],
)
def test_a_label_is_for_the_added_nodes_unless_it_names_another(simulate, flags, expected):
    pods = workload("Deployment", asking("w", nodeSelector={"pool": "x"}), replicas=2)
    result = simulate(pods, save_fleet([plugin_node("a", {GPU: 2}, T4S)]), *flags)
    assert (places(result), result.json["rehearsal"]) == (expected, None)


def test_pods_that_a_new_layout_displaces_move_or_are_named(gpudra):
    nodes = [
        plugin_node(name, {GPU: count}, discovered(H100, count, 81559))
        for name, count in (("a", 2), ("b", 2))
    ]
    fleet = save_fleet([*nodes, running("p", "a"), running("q", "a"), running("r", "b")])
    flags = fleet, "--rehearse", "--mig=declared", "--label=a:nvidia.com/mig.config=all-1g.10gb"

    result = gpudra("simulate", *flags, "-o", "json")

    assert restarted(result) == {"p": ("moves", "b"), "q": ("doesNotRun", None), "r": ("stays", "b")}
    summary = (
        "Under the new config, of 3 existing GPU pods, 1 would stay, 1 would move, 1 would no longer run."
    )
    assert (result.status, summary in gpudra("simulate", *flags).out) == (1, True)


def test_a_pod_that_selects_a_label_which_the_config_changes_is_named(gpudra):
    pod = running("p", "a", nodeSelector={f"{GPU}.product": "Tesla-T4"})
    result = gpudra(
        "simulate", save_fleet([plugin_node("a", {GPU: 2}, T4S), pod]), config(FOUR_REPLICAS), "-o", "json"
    )
    assert "'Tesla-T4-SHARED'" in result.json["rehearsal"]["pods"][0]["reason"]


def test_a_rebuilt_node_keeps_its_labels_taints_and_cpu_and_the_pods_that_use_it(simulate):
    def with_cpu(pod, amount):
        pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": amount}
        return pod

    real = plugin_node("a", {GPU: 2, "cpu": 4}, T4S | {"pool": "x"}, taints=TAINTS)
    fleet = save_fleet([real, with_cpu(running("web", "a", pods=asking("web", 0)), "3"), running("p", "a")])
    suited = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "x"}}
    wanted = [*asking("intolerant"), with_cpu(asking("big", **suited)[0], "2"), *asking("p", **suited)]

    result = simulate(wanted, fleet, "--rehearse")

    assert (restarted(result), places(result)) == ({"p-existing": ("stays", "a")}, ["a", None, None, "a"])


@pytest.mark.parametrize("has_report", [True, False])
def test_gpus_are_rebuilt_from_the_report_or_the_slices(gpudra, world, has_report):
    world.add_node("a", "t4,a30@mig=2g.12gb/1g.6gb")
    world.apply([*claiming("p"), manifests.pod_asking("m", "nvidia.com/mig-1g.6gb")])
    no_report = {} if has_report else {"metadata": {"annotations": {"gpudra.dev/status": None}}}
    fleet = save_fleet([merge(it, no_report) if it["kind"] == "Node" else it for it in objects_of(world)])

    result = gpudra("simulate", fleet, "--rehearse", "-o", "json")

    assert hardware(result) == [("Tesla T4", []), ("NVIDIA A30", ["1g.6gb", "2g.12gb"])]
    real = [gpu.hardware.uuid for gpu in world.hosts[0].machine.state().gpus]
    assert [gpu["uuid"] for gpu in result.json["nodes"][0]["gpus"]] == real
    assert (result.status, restarted(result)) == (0, dict.fromkeys("pm", ("stays", "a")))


def test_a_withdrawn_gpu_stays_out_of_use(simulate, world):
    world.add_node("a", "t4:2")
    raise_xid(world)
    result = simulate([*asking("p"), *asking("q")], save_fleet(objects_of(world)), "--rehearse")
    assert (places(result), use(result)["Tesla T4"][:2]) == (["a", None], (1, 1))


@pytest.mark.parametrize(
    ("amounts", "labels", "expected"),
    [
        (
            {GPU: 8},
            discovered("NVIDIA-RTX-A6000-SHARED", 2, 49140, replicas=4),
            [("NVIDIA RTX A6000", [])] * 2,
        ),
        ({GPU: 4}, discovered("NVIDIA-A30-MIG-2g.12gb", 4, 11968), [("NVIDIA A30", ["2g.12gb"] * 2)] * 2),
        (
            {GPU: 1},
            discovered("NVIDIA-A100-SXM4-40GB", 3, 40960)
            | {"nvidia.com/mig-3g.20gb.count": "2", "nvidia.com/mig-1g.5gb.count": "2"},
            [("NVIDIA A100-SXM4-40GB", it) for it in ([], ["1g.5gb", "3g.20gb"], ["1g.5gb", "3g.20gb"])],
        ),
        ({GPU: 2}, {INSTANCE_TYPE: "g2-standard-24"}, [("NVIDIA L4", [])] * 2),
    ],
)
def test_gpus_are_rebuilt_from_labels(gpudra, amounts, labels, expected):
    fleet = save_fleet([plugin_node("a", amounts, labels)])
    assert hardware(gpudra("simulate", fleet, "--rehearse", "-o", "json")) == expected


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({}, "it has no agent's report"),
        ({INSTANCE_TYPE: "g2-standard-8"}, "it has no agent's report"),
        (discovered("Tesla-T4", 1, 15360), "it offers 2 of nvidia.com/gpu, and its labels account for 1"),
        (discovered("NVIDIA-A30-MIG-INVALID", 0, 0), "its partitions do not suit migStrategy single"),
    ],
)
def test_a_node_that_cannot_be_rebuilt_is_named_and_fails_the_command(gpudra, labels, reason):
    fleet = save_fleet([plugin_node("b", {GPU: 2}, labels), plugin_node("cpu", {})])
    result = gpudra("simulate", fleet, "--rehearse")
    assert (result.status, f"Not rehearsed on b: {reason}" in result.out) == (1, True)


def test_gpus_that_are_labelled_with_no_replicas_are_in_mig_mode(simulate):
    fleet = save_fleet([plugin_node("a", {}, discovered("NVIDIA-A30", 1, 24576, replicas=0))])
    assert places(simulate(asking("p"), fleet, "--rehearse")) == [None]


def test_it_is_no_failure_if_the_config_has_added_nodes_to_apply_to(gpudra):
    result = gpudra("simulate", save_fleet([plugin_node("b", {GPU: 2})]), "--node=t4", config(FOUR_REPLICAS))
    assert (result.status, "Not rehearsed on b" in result.out) == (0, True)


def test_a_node_can_be_lost_under_the_new_config(gpudra):
    nodes = [plugin_node(name, {GPU: 2}, T4S) for name in "ab"]
    fleet = save_fleet([*nodes, *(running(name, name[0]) for name in ("a1", "a2", "b1", "b2"))])
    result = gpudra("simulate", fleet, config(FOUR_REPLICAS), "--fail-node=a", "-o", "json")
    assert (result.status, outcomes(result.json["displacedPods"])) == (
        0,
        dict.fromkeys(["a1", "a2"], ("moves", "b")),
    )


def test_each_model_is_its_own_nearest_and_an_unknown_size_gets_its_own_profiles():
    assert [nearest_model(it.product_name, it.memory_mib) for it in MODELS.values()] == list(MODELS.values())
    names = [it.name for it in nearest_model("NVIDIA GH200 480GB", 97871).mig_profiles]
    assert names == ["1g.12gb", "1g.12gb+me", "1g.24gb", "2g.24gb", "3g.48gb", "4g.48gb", "7g.96gb"]


def test_a_live_cluster_is_rehearsed_on_and_not_written_to(gpudra, world):
    world.add_node("a", "t4")
    world.apply(claiming("p"))
    revision = world.api.revision
    result = gpudra("simulate", "--cluster", "--rehearse", "--api=device-plugin", "-o", "json")
    assert (restarted(result), world.api.revision) == ({"p": ("doesNotRun", None)}, revision)
    assert "all on the device-plugin API" in result.json["rehearsal"]["pods"][0]["reason"]
