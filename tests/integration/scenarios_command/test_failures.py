"""Built-in steps fail when they should, in sentences, and all wrong lines are named before anything runs."""

import ast
import re
from pathlib import Path

import pytest

from gpudra.scenarios.matching import MAX_WRONG_LINES
from tests.support.paths import REPOSITORY

ONE_NODE = 'Given a node with the GPUs "t4:2"\nWhen a pod "p" claims 1 GPU\nAnd a pod "q" claims 1 GPU\n'
ON_ONE_NODE = {
    'Then pod "p" sees "H100"': "pod p sees Tesla T4, not H100",
    'Then container "x" of pod "p" sees 1 GPU': "pod p has no container x, only main",
    'Then the pods "p, q" see the same GPU': "but pod q sees GPU-",
    'Then the pods "p, p" see different GPUs': "pod p and pod p both see GPU-",
    "Then the pods see, one row each:\n|count|product|\n|2|L4|": "pod p sees Tesla T4; pod q sees Tesla T4",
    'Then pod "p" sees only GPU 7': "the node has no GPU 7",
    'Then pod "p" cannot start, and is told "x"': "pod p is running",
    'Then pod "p" fails admission, and is told "x"': "pod p is Running, not Failed",
    'Then pod "p" has a warning "X"': "pod p has no warning X",
    'Then claim "p-gpu" holds "gpu-7"': "claim p-gpu holds gpu-0, not gpu-7",
    'Then template "p" is told "x"': 'template p is not told "x", but nothing',
    "Then the node offers 3 GPUs": "the node offers 2, not 3: gpu-0, gpu-1",
    "Then the node offers nothing through DRA": "the node offers gpu-0, gpu-1",
    "Then the node has records of no pod": "the node has records of p, q",
    'Then the node has 1 "a/b"': "the node has 0 a/b, not 1",
    "Then the node has the labels:\n|label|value|\n|a|b|": "the label a is absent, not b",
    'Then GPU 0 has the time slice "Long"': "GPU 0 has the time slice Default, not Long",
    'Then GPU 0 has the partition "1g.5gb"': "GPU 0 has no partitions",
    "Then GPU 0 is unmonitored": "GPU 0 is monitored",
    'Then device "gpu-0" has the taint "a:b"': "device gpu-0 has no taint",
    'Then the pods of "x" run on GPU 0': "no pod has the label app=x",
    'Given the config:\n"""\n"""': "a config must come before the nodes that use it",
    'Then the pods "p, q" run on different nodes': "node-1 runs p, q",
}
TWO_NODES = (
    'Given the nodes:\n|name|GPUs|\n|a|t4|\n|b|t4|\nWhen a Deployment "llm" has 2 pods, each claiming a GPU\n'
)
SCALED = 'When workload "llm" is scaled to {} replicas\n'.format
ON_TWO_NODES = {
    "When GPU 0 falls off the bus": 'the scenario has the nodes a, b; end this step with `on node "<name>"`',
    'When node "c" reboots': "the scenario has no node c, only a, b",
    'Then node "b" has a warning "X"': "the node has no warning X",
    'Then workload "lm" has 0 ready pods': "there is no workload lm; the scenario has Deployment/llm",
    'Then workload "llm" has 1 ready replica': "2 pods of llm run, not 1",
    "Then 1 pod waits": "0 pods wait, not 1",
    'Then pod "llm-0" runs on node "c"': "pod llm-0 runs on a, not c",
    'Then the pods of workload "llm" run on node "a"': "they run on a, b, not a",
    'Then the pods of workload "llm" run on the same node': "a runs llm-0; b runs llm-1",
    SCALED(3) + "Then all pods run": "2 of 3 pods run\npod llm-2 is not running: ",
    SCALED(0) + 'Then all pods of workload "llm" run': "llm has no pods",
}
RAY = """When I apply:
```
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: ray}
spec:
  headGroupSpec: {template: {spec: {containers: [{name: head, image: ray}]}}}
  workerGroupSpecs:
  - groupName: gpus
    replicas: 4
    template: {spec: {containers: [{name: worker, image: ray, resources: {limits: {nvidia.com/gpu: 8}}}]}}
```
"""
T4 = 'Given a node with the GPUs "t4"\n'
OTHERS = {
    "Then all pods run": "the scenario has no pods",
    "Then the node offers 1 GPU": "the scenario has no node yet",
    "Given the nodes:\n|name|\n|a|": "This step takes a table of 2 columns, not 1",
    "Then the pods see, one row each:\n|count|product|\n|two|L4|": '"two" is not a count of GPUs',
    'Then pod "p" runs under MPS limited to "2GB"': "is not an amount of memory",
    T4 + 'Given an administrator has set the time slice of GPU 0 to "x"': "There is no time slice x",
    T4 + RAY + "Then all pods run": "1 of 5 pods run",
    T4 + RAY + 'When workload "ray" is scaled to 1 replica': "A RayCluster has no single number of replicas",
    T4 + RAY.replace("ray.io", "example.com"): "NotSimulated",
}
PYTHON = re.compile(r"assert|\['|\[\]|\{'|\bNone\b|object at|index \d+ diff|\w+Error:|could not run")


@pytest.mark.parametrize(
    ("start", "cases"),
    [(ONE_NODE, ON_ONE_NODE), (TWO_NODES, ON_TWO_NODES), ("", OTHERS)],
    ids=["one node", "two nodes", "others"],
)
def test_a_step_that_does_not_hold_says_why_in_a_sentence(gpudra, start, cases):
    Path("my.feature").write_text("Feature: F\n" + "".join(f"Scenario: S\n{start}{it}\n" for it in cases))
    scenarios = gpudra("test", "my.feature", "-o", "json").json["scenarios"]
    for scenario, (steps, sentence) in zip(scenarios, cases.items(), strict=True):
        assert sentence in (scenario["message"] or "it passed"), steps
        assert not PYTHON.search(scenario["message"]), steps


def test_every_assertion_of_the_steps_has_a_sentence():
    """The report shows only an assertion's message, so that must be text."""

    def is_text(message):
        return any(isinstance(it, ast.Constant) and isinstance(it.value, str) for it in ast.walk(message))

    bare = [
        f"{path.name}, line {node.lineno}"
        for path in (REPOSITORY / "gpudra/scenarios").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Assert) and not (node.msg and is_text(node.msg))
    ]
    assert bare == []


UNKNOWN = """\
Feature: F
  Background:
    Given a nod with the GPUs "t4"
  Scenario: Fine
    Then no pod has failed
  Scenario Outline: Wrong
    Given a pod "a" claim <n> GPU
    Then team "x" holds at most <n> GPU
    And <check>
    When node "a" reboot
    Examples:
      | n | check            |
      | 1 | all pods run     |
      | 2 | all pods are up  |
"""


def test_all_unknown_steps_are_named_with_the_nearest_of_their_keyword(gpudra):
    Path("a.feature").write_text(UNKNOWN)
    Path("b.feature").write_text("Feature: F\nScenario: S\nThen zzz\n")
    result = gpudra("test", ".")
    found = re.findall(
        r"(?m)^gpudra: BadScenario: (\w\.feature, line \d+): (?:.*nearest is `(\w+ \S+ \S+))?", result.err
    )
    assert (result.status, result.out, len(result.err.splitlines())) == (2, "", 6)
    assert found == [
        ("a.feature, line 3", "Given a node"),
        ("a.feature, line 7", "Given a pod"),
        ("a.feature, line 8", found[2][1]),
        ("a.feature, line 10", "When the node"),
        ("a.feature, line 9", "Then all pods["),
        ("b.feature, line 3", ""),
    ]
    assert found[2][1].startswith("Then ")


def test_only_so_many_wrong_lines_are_named(gpudra):
    Path("a.feature").write_text("Feature: F\nScenario: S\n" + "Then z\n" * 1000)
    *named, last = gpudra("test", ".").err.splitlines()
    assert (len(named), last) == (
        MAX_WRONG_LINES,
        "gpudra: BadScenario: More lines are wrong. Correct these first.",
    )
