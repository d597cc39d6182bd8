"""`gpudra simulate --fail-node` shows where a lost node's pods go, on simulated and on copied fleets."""

import io
import sys

import pytest

from adapters.k8s.memory.api_server import merge
from gpudra.scenarios import manifests
from tests.support.diagnostics.copied_fleets import objects_of, outcomes, plugin_node, running, save_fleet
from tests.support.diagnostics.workloads import GPU, asking, claiming, use, workload

MOVED, WAITS = ("moves", "b"), ("doesNotRun", None)


def displaced(result):
    return outcomes(result.json["displacedPods"])


@pytest.mark.parametrize(("pods", "api"), [(claiming, "dra"), (asking, "dra"), (asking, "device-plugin")])
def test_a_lost_nodes_pods_move_as_far_as_they_fit_and_the_others_stay(simulate, pods, api):
    flags = "--node=a=t4:2", "--node=b=t4:3", f"--api={api}", "--fail-node=a"
    result = simulate(workload("Deployment", pods("w"), replicas=4), *flags)

    assert (result.status, displaced(result)) == (1, {"w-0": MOVED, "w-2": WAITS})
    assert {pod["name"]: pod["node"] for pod in result.json["pods"]} == {
        "w-0": "b",
        "w-1": "b",
        "w-2": None,
        "w-3": "b",
    }
    assert (result.json["gpusShort"], [node["name"] for node in result.json["nodes"]]) == (1, ["b"])


def test_the_text_has_a_row_for_each_pod_and_a_line_for_all(simulate):
    pods = [*workload("Deployment"), *workload("DaemonSet", asking("d", 0), "d")]
    result = simulate(pods, "--node=a=t4", "--node=b=t4", "--fail-node=a", output="text")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]

    assert (result.status, "default/w-0 a b would move" in lines) == (0, True)
    assert "Without a, of 2 displaced pods, 1 would move, 1 would end with the node." in lines


def test_a_name_stands_for_all_copies_and_the_flag_repeats(simulate):
    flags = (
        "--node=n:2=t4",
        "--node=a=t4",
        "--node=b=t4:3",
        "--fail-node=n",
        "--fail-node=a",
        "--fail-node=n-1",
    )
    result = simulate(workload("Deployment", replicas=3), *flags)
    assert (result.status, result.json["failedNodes"]) == (0, ["n-1", "n-2", "a"])
    assert list(displaced(result).values()) == [MOVED] * 3


def test_an_unknown_name_gets_the_nearest(simulate):
    assert "Did you mean hopper" in simulate(asking("p"), "--node=hopper=t4", "--fail-node=hoper").refusal()


def test_a_pod_that_names_the_lost_node_goes_nowhere_else(simulate):
    result = simulate(asking("p", nodeName="a"), "--node=a=t4", "--node=b=t4", "--fail-node=a")
    assert (result.status, displaced(result)) == (1, {"p": WAITS})


@pytest.mark.parametrize("annotations", [{}, {"gpudra.dev/allocation-mode": "Immediate"}])
def test_a_named_claim_moves_with_its_pods(simulate, annotations):
    claim = manifests.claim("c", manifests.claim_spec())
    claim["metadata"]["annotations"] = annotations
    pods = [claim, *workload("Deployment", [manifests.pod_using("w", "c")], replicas=2)]
    result = simulate(pods, "--node=a=t4", "--node=b=t4", "--fail-node=a")
    assert (result.status, displaced(result)) == (0, {"w-0": MOVED, "w-1": MOVED})
    assert [(it["immediate"], it["node"]) for it in result.json["claims"]] == [(bool(annotations), "b")]


def test_a_real_nodes_pods_are_made_again_as_their_controllers_would(gpudra):
    waits_for_a_service = [
        {"name": "wait", "image": "x", "command": ["sh", "-c", "until ok; do sleep 1; done"]}
    ]
    fleet = save_fleet(
        [
            *(plugin_node(name, {GPU: count}) for name, count in (("a", 6), ("b", 2))),
            running("low", "a"),
            running("high", "a", priority=9, initContainers=waits_for_a_service),
            running("bare", "a", owner=None),
            running("daemon", "a", "DaemonSet"),
            running("static", "a", "Node"),
            running("other", "b"),
        ]
    )
    result = gpudra("simulate", fleet, "--fail-node=a", "-o", "json")

    tied = "tiedToNode", None
    assert displaced(result) == {
        "high": MOVED,
        "low": WAITS,
        "bare": ("lost", None),
        "daemon": tied,
        "static": tied,
    }
    assert (result.status, use(result)) == (1, {GPU: (2, 2, 0)})


def test_a_lost_bare_pod_fails_the_command(gpudra):
    fleet = save_fleet(
        [plugin_node("a", {GPU: 1}), plugin_node("b", {GPU: 1}), running("p", "a", owner=None)]
    )
    result = gpudra("simulate", fleet, "--fail-node=a")
    assert (result.status, "would be lost (bare pod" in result.out) == (1, True)


def test_a_moved_pod_is_not_charged_to_its_quota_twice(gpudra):
    amounts = {f"requests.{GPU}": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "default"}}
    quota |= {"spec": {"hard": amounts}, "status": {"hard": amounts, "used": amounts}}
    fleet = save_fleet([plugin_node("a", {GPU: 1}), plugin_node("b", {GPU: 1}), running("p", "a"), quota])
    assert displaced(gpudra("simulate", fleet, "--fail-node=a", "-o", "json")) == {"p": MOVED}


@pytest.mark.parametrize(
    ("pods", "key"), [(asking, f"requests.{GPU}"), (claiming, "count/resourceclaims.resource.k8s.io")]
)
def test_a_moved_pod_keeps_its_quota_from_one_that_was_refused(simulate, pods, key):
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {key: 1}},
    }
    items = [quota, *workload("Deployment", pods("w"), replicas=2)]
    assert displaced(simulate(items, "--node=a=t4", "--node=b=t4", "--fail-node=a")) == {"w-0": MOVED}


@pytest.mark.parametrize(
    "annotations",
    [
        {"scheduling.k8s.io/group-name": "g"},
        {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "2"},
    ],
)
def test_a_member_of_a_real_gang_needs_neither_its_pod_group_nor_the_others(gpudra, annotations):
    members = [merge(running(name, name), {"metadata": {"annotations": annotations}}) for name in "ab"]
    fleet = save_fleet([plugin_node("a", {GPU: 1}), plugin_node("b", {GPU: 2}), *members])
    assert displaced(gpudra("simulate", fleet, "--fail-node=a", "-o", "json")) == {"a": MOVED}


def test_a_moved_pod_keeps_its_anti_affinity(gpudra):
    term = {"topologyKey": manifests.HOSTNAME, "labelSelector": {}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    nodes = [plugin_node(name, {GPU: 2}, {manifests.HOSTNAME: name}) for name in "ab"]
    fleet = save_fleet([*nodes, running("p", "a", affinity=apart), running("q", "b")])
    assert displaced(gpudra("simulate", fleet, "--fail-node=a", "-o", "json")) == {"p": WAITS}


def test_a_real_nodes_claims_are_made_anew_or_freed(gpudra, world):
    world.add_node("a", "t4:3")
    named = manifests.claim("c", manifests.claim_spec())
    world.apply([named, *workload("Deployment", [manifests.pod_using("n", "c")], "n", replicas=2)])
    world.apply([*workload("Deployment", claiming("t"), "t"), *workload("Deployment", asking("l"), "l")])
    world.add_node("b", "t4:4")
    world.apply([])
    items = objects_of(world)

    result = gpudra("simulate", save_fleet(items), "--fail-node=a", "-o", "json")
    assert (result.status, displaced(result)) == (0, dict.fromkeys(["n-0", "n-1", "t-0", "l-0"], MOVED))
    assert use(result)["Tesla T4"][:2] == (4, 3)

    result = gpudra(
        "simulate", save_fleet([it for it in items if it["kind"] != "Pod"]), "--fail-node=a", "-o", "json"
    )
    assert (result.status, set(displaced(result).values())) == (1, {("unknown", None)})


def test_a_real_fleet_can_just_be_looked_at_and_a_node_that_is_down_gets_a_note(gpudra):
    result = gpudra(
        "simulate", save_fleet([plugin_node("a", {GPU: 4}, ready="Unknown"), running("p", "a")]), "-o", "json"
    )
    assert (result.status, use(result)) == (0, {GPU: (4, 1, 0)})
    assert result.json["notes"][0].startswith("Not Ready, with 1 existing pod counted as running: a.")


def test_only_a_real_fleet_needs_no_file_and_an_empty_pipe_still_fails(gpudra, monkeypatch):
    assert "There is no FILE" in gpudra("simulate", "--node=t4").refusal()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert "There is no manifest" in gpudra("simulate", save_fleet([plugin_node("a", {})]), "-").refusal()


def test_an_operators_pods_are_made_again(simulate):
    pod = {"spec": asking("w")[0]["spec"]}
    spec = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": pod}}
    group = {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "g"},
    }
    result = simulate([group | {"spec": spec}], "--node=a=t4", "--node=b=t4:2", "--fail-node=a")
    assert (result.status, list(displaced(result).values())) == (0, [MOVED])
    assert not [note for note in result.json["notes"] if "No controller" in note]
