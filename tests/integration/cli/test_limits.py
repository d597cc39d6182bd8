"""Every limit is stated, and is refused within a cap on memory and CPU time. Below them, work is linear."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from adapters.k8s.memory import workloads as sizes
from benchmarks.oversized import CASES, command_lines
from benchmarks.simulation import SHARED_NODE, on_one_node, workload
from core.errors import BadInput
from gpudra.scenarios.embedded_world import EmbeddedWorld
from tests.support.paths import REPOSITORY


def test_the_docs_state_every_limit_as_the_code_has_it():
    table = (REPOSITORY / "docs/reference/limits.md").read_text().split("\n## ")[0]
    _, *rows = re.findall(r"^\| (.+?) \| (.+?) \|", table, re.MULTILINE)
    assert dict(rows) == {case.limit: case.most for case in CASES}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    lines = [
        (case, line) for case in CASES for line in command_lines(case, tmp_path_factory.mktemp("oversized"))
    ]
    argv, given = (
        [sys.executable, "-m", "tests.support.capped_commands"],
        json.dumps([line for _, line in lines]),
    )
    ended = subprocess.run(argv, input=given, cwd=REPOSITORY, text=True, stdout=subprocess.PIPE, check=True)
    return [(case, line[0], *end) for (case, line), end in zip(lines, json.loads(ended.stdout), strict=True)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.limit)
def test_input_beyond_a_limit_is_refused_briefly_under_caps_on_memory_and_time(case, outcomes):
    own = [outcome[1:] for outcome in outcomes if outcome[0] is case]
    assert len(own) == len(case.commands)
    for command, status, said in own:
        # To `validate`, a fault in a file that it could read is an answer.
        assert status == (1 if command == "validate" and "BadFile" not in said else 2), (command, said)
        assert case.said in said
        assert len(said) < 1500


def lines_run(call):
    """By function."""
    counts, before = Counter(), sys.gettrace()

    def trace(frame, *_):
        counts[frame.f_code.co_qualname] += 1
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return counts


@pytest.mark.parametrize("manner", SHARED_NODE)
def test_no_functions_work_grows_faster_than_the_pods_on_a_shared_node(gpudra, tmp_path, manner):
    def simulate(pods):
        assert gpudra(*on_one_node(manner, pods, tmp_path), "-o", "json").status == 0

    simulate(4)  # For its imports.
    few, many = lines_run(lambda: simulate(32)), lines_run(lambda: simulate(128))
    assert many.total() > few.total() + 100_000
    # One line for each earlier holder of a pod's GPU would come to 4,032 against 240.
    assert {name: (count, many[name]) for name, count in few.items() if many[name] > 6 * count + 2000} == {}


def saved(path, *items):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def deployment(name, replicas, **metadata):
    return {**workload(replicas, claims=False)["items"][1], "metadata": {"name": name, **metadata}}


@pytest.fixture
def four_pods_at_most(monkeypatch):
    monkeypatch.setitem(sizes._MOST, "pods", 4)


@pytest.mark.usefixtures("four_pods_at_most")
def test_pods_are_added_up_across_files_but_none_is_counted_twice(gpudra, tmp_path):
    owned = deployment(
        "copy", 2, ownerReferences=[{"apiVersion": "v1", "kind": "D", "name": "a", "uid": "A"}]
    )
    first = saved(
        tmp_path / "1.json", deployment("a", 3), deployment("a", 2, uid="A"), owned, deployment("b", 2)
    )
    assert len(gpudra("simulate", "--node=t4:4", "-o", "json", first).json["pods"]) == 4
    refusal = gpudra(
        "simulate", "--node=t4:4", first, saved(tmp_path / "2.json", deployment("c", 1))
    ).refusal()
    assert re.search("2.json, line 1: .* makes 5 in all", refusal)


@pytest.mark.usefixtures("four_pods_at_most")
def test_a_daemon_set_counts_for_the_nodes_that_it_runs_on(gpudra, tmp_path):
    def simulate(selector):
        daemon_set = {**deployment("a", 1), "kind": "DaemonSet"}
        del daemon_set["spec"]["replicas"]
        daemon_set["spec"]["template"]["spec"]["nodeSelector"] = selector
        return gpudra("simulate", "--node=n:5=t4", saved(tmp_path / "in.json", daemon_set))

    assert simulate({"kubernetes.io/hostname": "n-1"}).status == 0
    assert "DaemonSet default/a: spec asks for 5 pods" in simulate({"kubernetes.io/os": "linux"}).refusal()


@pytest.mark.usefixtures("four_pods_at_most")
def test_a_scenarios_pods_are_added_up_across_its_steps():
    world = EmbeddedWorld()
    world.apply([deployment("a", 4)])
    with pytest.raises(BadInput, match="makes 5 in all"):
        world.apply([deployment("b", 1)])


def test_nodes_that_manifests_make_count_too(gpudra, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_NODES", 2)
    metadata = {"name": "own", "annotations": {"gpudra.dev/fake-gpus": "t4"}}
    file = saved(tmp_path / "in.json", {"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    assert "3 nodes are too many" in gpudra("simulate", "--node=n:2=t4", file).refusal()


def test_a_scenarios_nodes_are_limited(monkeypatch):
    monkeypatch.setattr(sizes, "MAX_NODES", 1)
    (world := EmbeddedWorld()).add_node("a", "t4")
    with pytest.raises(BadInput, match="2 nodes are too many"):
        world.add_node("b", "t4")


def test_examples_that_multiply_each_other_are_measured_before_they_are_filled_in(gpudra, tmp_path):
    cells = "|".join(f"<{name}>" * 400 for name in "bcd")
    feature = f"Feature: f\nScenario Outline: s\nGiven <a>\nExamples:\n|a|b|c|d|\n|{cells}|x|\n"
    (path := tmp_path / "a.feature").write_text(feature)
    assert "more than 33,554,432 characters" in " ".join(gpudra("test", path).err.split())
