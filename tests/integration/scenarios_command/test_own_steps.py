"""`gpudra test --steps`: a user's own steps, and the API that they are given."""

import sys
from pathlib import Path

import pytest

from gpudra import steps
from tests.support.paths import EXAMPLE_STEPS, REPOSITORY

PAGE = (REPOSITORY / "docs/guides/own-steps.md").read_text()
HEAD = "import pytest\nfrom pytest_bdd import given, parsers, step, then, when\n"
NODE = 'Given a node with the GPUs "t4:2"\n'


@pytest.fixture
def run(gpudra):
    def run_texts(python, *scenarios, name="mine.py", flags=()):
        Path(name).write_text(HEAD + python)
        Path("my.feature").write_text("Feature: F\n" + "".join(f"Scenario: S\n{it}\n" for it in scenarios))
        return gpudra("test", "my.feature", "--steps", name, "-o", "json", *flags)

    return run_texts


def outcomes(result):
    return [(it["status"], it["message"]) for it in result.json["scenarios"]]


def test_the_example_passes_as_the_docs_show_and_its_check_can_fail(gpudra, run):
    result = gpudra("test", EXAMPLE_STEPS, "--steps", EXAMPLE_STEPS / "team_steps.py")
    assert f"team_steps.py\n{result.out}```" in PAGE
    assert (source := (EXAMPLE_STEPS / "team_steps.py").read_text()) in PAGE
    greedy = f'{NODE}When I apply "{EXAMPLE_STEPS}/search.yaml"\nThen team "search" holds at most 0 GPUs'
    assert outcomes(run(source, greedy)) == [("failed", "team search holds 1 GPUs (mine.py, line 20)")]


def test_the_docs_name_all_of_the_api():
    for name in steps.__all__:
        offered = getattr(steps, name)
        words = [name, *getattr(offered, "__dataclass_fields__", vars(offered))]
        assert [it for it in words if not it.startswith("_") and f"`{it}" not in PAGE] == []


VALUES = """
from pathlib import Path
from gpudra.steps import Gpu, Owner

@then("the values are right")
def _(cluster):
    pods, (a, b) = {pod.name: pod for pod in cluster.pods()}, cluster.nodes()
    assert [(it.node, it.index, it.product, it.problem) for it in a.gpus] == [
        ("a", 0, "Tesla T4", None), ("a", 1, "Tesla P4", None)
    ]
    assert (a.labels["kubernetes.io/hostname"], a.gpus[0].memory_bytes) == ("a", 15 * 2**30)
    assert (pods["parts"].node, pods["parts"].gpus, pods["parts"].owner) == ("b", b.gpus, None)
    assert pods["classic"].gpus == (a.gpus[1],)
    llm, big = pods["llm-0"], pods["big"]
    assert (llm.phase, llm.ready, llm.labels["app"], llm.gpus) == ("Running", True, "llm", (a.gpus[0],))
    assert llm.owner == Owner(kind="Deployment", name="llm")
    assert (big.phase, big.ready, big.node, big.gpus) == ("Pending", False, None, ())
    assert [(it.name, it.allocated, it.gpus, it.pods) for it in cluster.claims()] == [
        ("big-gpu", False, (), ()),
        ("llm-0-gpu", True, llm.gpus, ("llm-0",)),
        ("parts-gpu", True, b.gpus, ("parts",)),
    ]
    assert len({*pods.values(), a, b, *cluster.claims()}) == 9
    with pytest.raises(TypeError):
        llm.labels["app"] = "other"

@then("the verbs work")
def _(cluster):
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "c", "image": "i"}]}}
    Path("file.yaml").write_text(str({**pod, "metadata": {"name": "file"}}))
    text = str({**pod, "metadata": {"name": "text"}})
    cluster.apply(Path("file.yaml"), text, {**pod, "metadata": {"name": "dict"}})
    for kind, name in ("Deployment", "llm"), ("Pod", "big"), ("Pod", "parts"), ("Pod", "classic"):
        cluster.delete(kind, name)
    assert cluster.eventually(lambda: [it.name for it in cluster.pods()]) == ["dict", "file", "text"]
    cluster.inject_xid(cluster.nodes()[1].gpus[0], 79)
    assert [bool(gpu.problem) for node in cluster.nodes() for gpu in node.gpus] == [False, False, True]
"""
FLEET = '''\
Given the config:
"""
version: v1
gpus:
- {match: {index: 1}, api: device-plugin}
"""
And the nodes:
| name | GPUs |
| a | t4,p4 |
| b | a30@mig=1g.6gb/1g.6gb |
When a Deployment "llm" has 1 pod, each claiming a GPU
And a pod "classic" asks for 1 "nvidia.com/gpu"
And a pod "parts" claims the partitions "1g.6gb, 1g.6gb"
And a pod "big" claims 3 GPUs
'''


def test_the_api_reads_and_changes_the_cluster(run):
    result = run(VALUES, FLEET + "Then the values are right\nAnd the verbs work")
    assert outcomes(result) == [("passed", None)]


ENDINGS = {
    "assert 1 + 1 == 3": ("failed", "assert 1 + 1 == 3 (mine.py, line 5)"),
    "cluster.eventually(lambda: len(cluster.pods()) == 1)": (
        "failed",
        "the check returned False (mine.py, line 8)",
    ),
    "pytest.fail('no')": ("failed", "no (mine.py, line 11)"),
    "{}['team']": ("error", "mine.py, line 14 raised KeyError: 'team'"),
    "pytest.skip('later')": ("error", "mine.py, line 17 raised Skipped: later"),
    "cluster.delete('Job', 'x')": ("failed", "the scenario has applied no Job x (mine.py, line 20)"),
    "print('hello')": ("passed", None),
    "cluster.eventually(lambda: list(cluster.pods()))": (
        "failed",
        "the check returned [] (mine.py, line 26)",
    ),
    "cluster.apply('a.yaml')": (
        "error",
        "mine.py, line 29 raised TypeError: apply takes a str for YAML; write Path('a.yaml') for a file",
    ),
}


def test_a_failure_names_the_users_line(run):
    python = "".join(f"@then('case {n}')\ndef _(cluster):\n    {it}\n" for n, it in enumerate(ENDINGS))
    python += "@then('a typo')\ndef _(clutser): pass\n"
    result = run(python, *(f"Then case {n}" for n in range(len(ENDINGS))), "Then a typo")
    typo = "error", "the step takes `clutser`, which is neither a value in its phrase nor a fixture"
    assert (result.status, outcomes(result), result.err) == (1, [*ENDINGS.values(), typo], "hello\n")


def test_a_users_step_wins_and_has_its_own_fixtures(run):
    python = """
@pytest.fixture
def result(): return []
@given(parsers.parse('a node with the GPUs "{spec}"'), target_fixture="wanted")
def _(spec, result):
    result.append(spec)
    return spec
@step("the node reboots")
def _(result): result.append("reboot")
@then("all pods run")
def _(cluster, result, wanted): assert (cluster.nodes(), result) == ((), [wanted, "reboot"])
"""
    assert outcomes(run(python, NODE + "When the node reboots\nThen all pods run")) == [("passed", None)]


@pytest.mark.parametrize("name", ["json.py", "my steps.v2.py"])
def test_a_file_of_any_name_imports_its_sibling(run, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "sibling", None)
    del sys.modules["sibling"]
    Path("sibling.py").write_text(HEAD + "@given('shared')\ndef shared(): pass\n")
    python = "import json\nfrom sibling import *\n@then('mine')\ndef _(): assert json.loads('1')\n"
    result = run(
        python, "Given shared\nThen mine", name=name, flags=["--steps", "sibling.py", "--steps", name]
    )
    assert outcomes(result) == [("passed", None)]


BAD_FILES = {
    "def (": "mine.py, line 3: this is not valid Python",
    "\n1 / 0": "mine.py, line 4: importing it raised ZeroDivisionError: division by zero",
    "raise SystemExit(0)": "mine.py, line 3: importing it raised SystemExit: 0",
    "import absent_module": "No module named 'absent_module'. Put the module beside the file",
    "@then(parsers.re('('))\ndef _(): pass": "mine.py, line 3: importing it raised",
    "": "mine.py defines no step",
    "@then('x')\nasync def _(): assert False": "mine.py, line 3: this step is async",
    "@pytest.fixture\ndef world(): pass": "mine.py, line 3: gpudra has a fixture named `world`",
    "@given('x', target_fixture='cluster')\ndef _(): pass": "line 3: gpudra has a fixture named `cluster`",
    "@then('x')\ndef _(world): pass": "mine.py, line 3: the name `world` is private",
    "@then('x')\ndef a(): pass\n@then(parsers.re('.'))\ndef b(): pass": (
        "my.feature, line 3: `Then x` matches two of your steps, at mine.py, line 3 and mine.py, line 5"
    ),
    "@when('x')\ndef _(): pass": "my.feature, line 3: `Then x` acts, and checks nothing",
}


@pytest.mark.parametrize("python", BAD_FILES)
def test_a_bad_file_is_refused_with_its_line(run, python):
    assert BAD_FILES[python] in run(python, "Then x").refusal()


def test_a_path_that_is_no_file(gpudra):
    assert "absent.py cannot be read" in gpudra("test", EXAMPLE_STEPS, "--steps", "absent.py").refusal()
    assert "is a directory" in gpudra("test", EXAMPLE_STEPS, "--steps", EXAMPLE_STEPS).refusal()


def test_a_users_steps_are_listed_and_suggested(gpudra, run):
    refusal = run((EXAMPLE_STEPS / "team_steps.py").read_text(), 'Then team "x" has at most 1 GPU').refusal()
    assert 'The nearest is `Then team "<team>" holds at most <most> GPU[s]`' in refusal
    shown = gpudra("test", "--list-steps", "--steps", "mine.py").out
    assert '\nmine.py\n  Then team "<team>" holds at most <most> GPU[s]\n      A GPU counts once' in shown
