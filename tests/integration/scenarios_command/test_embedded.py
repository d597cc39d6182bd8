"""`gpudra test` on the embedded cluster."""

import codecs
import subprocess
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpudra.scenarios.catalog import _readable, definitions
from gpudra.scenarios.embedded_world import EmbeddedWorld, OneNamespaceWorld
from tests.support.paths import EXAMPLE_SCENARIOS, REPOSITORY
from tests.support.real_namespace import GPUDRA
from tests.support.step_table import PAGE, current_page

START = 'Feature: Mine\n  Scenario: One\n    Given a node with the GPUs "t4"\n'
MIXED = """\
@all
Feature: Mine <&>
  Background:
    Given a node with the GPUs "t4:2"

  @quick
  Scenario Outline: Same name
    Given a pod "a" claims <count> GPUs
    Then pod "a" sees 2 GPUs

    Examples:
      | count |
      | 2     |
    @skip
    Examples:
      | count |
      | 1     |

  Scenario: Same name
    * a pod "a\x1b" claims 1 GPU
"""


@pytest.fixture
def run(gpudra):
    def run_text(text, *flags):
        Path("my.feature").write_bytes(text if isinstance(text, bytes) else text.encode())
        return gpudra("test", "my.feature", *flags)

    return run_text


def test_the_example_passes_as_the_docs_show_whatever_pytest_setup_is_about(tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --collect-only")
    wrong = START + '    When a pod "a" claims 1 GPU\n    Then pod "a" sees 2 GPUs\n'
    (tmp_path / "wrong.feature").write_text(wrong)
    env = {"PYTEST_ADDOPTS": "-k nothing", "PYTEST_PLUGINS": "absent", "KUBECONFIG": str(tmp_path / "absent")}

    def command(path):
        return subprocess.run([GPUDRA, "test", path], cwd=tmp_path, env=env, text=True, capture_output=True)

    passed, failed = command(EXAMPLE_SCENARIOS), command(".")
    assert (passed.returncode, passed.stderr) == (0, "")
    assert f"$ gpudra test examples/scenarios\n{passed.stdout}```" in PAGE.read_text()
    assert (EXAMPLE_SCENARIOS / "training.feature").read_text() in PAGE.read_text()
    assert failed.returncode == 1
    assert 'wrong.feature, line 5: Then pod "a" sees 2 GPUs\n        it sees 1: GPU-' in failed.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["conftest.py", "pytest.ini", "wrong.feature"]


@pytest.mark.long
def test_every_shipped_feature_passes(gpudra):
    result = gpudra("test", REPOSITORY / "features")
    assert result.status == 0, result.out + result.err


def test_each_outcome_reaches_the_junit_report(run):
    result = run(MIXED, "--junit", "reports/junit.xml")
    assert result.status == 2
    assert result.out.endswith("3 scenarios: 1 passed, 1 failed, 1 error\n")
    assert "\x1b" not in result.out
    (suite,) = ElementTree.parse("reports/junit.xml").getroot()
    assert [suite.get(key) for key in ("name", "tests", "failures", "errors")] == ["Mine <&>", "3", "1", "1"]
    assert [(case.get("name"), case.get("line"), [each.tag for each in case]) for case in suite] == [
        ("Same name [2]", "13", []),
        ("Same name [1]", "17", ["failure"]),
        ("Same name", "19", ["error"]),
    ]
    assert suite[1][0].text.startswith('my.feature, line 9: Then pod "a" sees 2 GPUs')


@pytest.mark.parametrize(
    ("flags", "status", "lines"),
    [
        (["--tag=@quick"], 1, [13, 17]),
        (["--tag=quick", "--skip-tag=skip"], 0, [13]),
        (["--tag=skip"], 1, [17]),
    ],
)
def test_tags_choose_scenarios(run, flags, status, lines):
    result = run(MIXED, *flags, "-o", "json")
    assert (result.status, [each["line"] for each in result.json["scenarios"]]) == (status, lines)


def test_a_choice_that_cannot_be_meant_is_refused(run):
    assert (
        "No scenario has the tag slow. The tags there are: all, quick"
        in run(MIXED, "--skip-tag=slow").refusal()
    )
    assert "--context is empty" in run(MIXED, "--context=").refusal()
    assert "leave no scenario" in run(MIXED, "--skip-tag=all").refusal()
    assert "would overwrite my.feature" in run(MIXED, "--junit", "my.feature").refusal()
    assert "cannot be written" in run(MIXED, "--junit", ".").refusal()


BAD_FILES = {
    'line 4: there is no step `Then pod "a" is runing`. The nearest is `Then pod "<name>" is running`': (
        START + '    Then pod "a" is runing\n'
    ),
    "line 4: `Then GPU 0 falls off the bus` acts, and checks nothing": START + "Then GPU 0 falls off the bus",
    'line 4: `When I apply:` must be followed by text between """': START + "    When I apply:\n",
    'line 3: `Given a node with the GPUs "t4"` does not take a table': START + "      | a |\n",
    "line 4: this is not valid Gherkin: 'Whne x' cannot stand here": START + "    Whne x\n",
    "line 5: this is not valid Gherkin: the file ends too soon": START + '    When I apply:\n    """\n',
    "line 5: this is not valid Gherkin: inconsistent cell count": START + "| a |\n| a | b |\n",
    "line 1: this is not valid Gherkin: 'kind: Pod'": "kind: Pod\n",
    "line 1: this is not valid Gherkin: Language not supported": "# language: xx\nFeature: A\n",
    "line 1: there is no scenario": "",
    "line 2: this scenario has no steps": "Feature: A\n  Scenario: B\n",
    "line 3: 'given a node with the GPUs \"t4\"' is not a step": START.replace("Given", "given") + "When I x",
    "line 4: 'Given x' is not a step": "Feature: A\n\n  Senario: B\n  Given x\n" + START.partition("\n")[2],
    "line 2: this outline has no rows": START + "    Examples:\n      | a |\n",
    "line 4: an example puts a line break in this step": START
    + 'When I apply "<a>"\nExamples:\n|a|\n|x\\ny|',
    "line 4: there is no step `When trace`": START + "When trace",
    "line 1: the text is not UTF-8": b"Feature: caf\xe9",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_its_line_before_anything_runs(run, message):
    assert f"my.feature, {message}" in run(BAD_FILES[message]).refusal()


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_a_file_saved_on_windows(run, mark, encoding):
    text = START + "    Then the node offers 1 GPU\n"
    assert run(mark + text.replace("\n", "\r\n").encode(encoding)).status == 0


def test_a_file_whose_lines_end_in_a_bare_carriage_return(run):
    assert run((START + "    Then the node offers 1 GPU\n").replace("\n", "\r").encode()).status == 0


def test_given_and_when_begin_any_step_and_a_scenario_may_begin_with_and(run):
    text = """\
Feature: Mine
  Background:
    When a node with the GPUs "t4:2"
  @_odd @xfail
  Scenario Outline: One
    And a pod "a" claims 1 GPU where "0 < <least>"
    Given pod "a" sees 1 GPU
    Then the node offers 2 GPUs
    * pod "a" is deleted
    Examples:
      | least |
      | 1     |
"""
    assert run(text).out.endswith("1 scenario: 1 passed\n")


@pytest.mark.parametrize("delimiter", ['"' * 3, "```"])
def test_text_and_tables_reach_their_steps_as_written(run, monkeypatch, delimiter):
    seen = []
    monkeypatch.setattr(EmbeddedWorld, "add_node", lambda _, *cells: seen.append(cells))
    monkeypatch.setattr(OneNamespaceWorld, "apply", lambda _, manifests: seen.extend(manifests))
    escaped = "".join(f"\\{mark}" for mark in delimiter)
    lines = [
        *("Feature: Mine", "Scenario: One", "Given the nodes:", "| name | GPUs |", r"| é\|\\n<a> | 1\n2 |"),
        *("When I apply:", delimiter, "a: |", f"  {escaped}", "", r"  # <b> \n", delimiter),
    ]
    assert run("\n".join(lines)).status == 0
    assert seen == [("é|\\n<a>", "1\n2"), {"a": f"{delimiter}\n\n# <b> \\n"}]


def test_a_failure_does_not_hide_that_cleaning_up_failed(run, monkeypatch):
    @contextmanager
    def stuck():
        yield EmbeddedWorld()
        raise AssertionError("a pod is left")

    monkeypatch.setattr("gpudra.cli.test._embedded", stuck)
    assert run(START).status == 1
    assert "Cleaning up failed too: a pod is left" in run(START + "Then the node offers 2 GPUs").out


def test_a_failure_does_not_recommend_a_flag_of_pytest(run, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    shown = run(START + 'When a pod "a" claims 1 GPU\nThen pod "a" sees "Tesla P4"').out
    assert "Tesla T4" in shown
    assert "Use -v" not in shown


def test_paths_that_hold_no_scenarios(gpudra):
    assert "holds no .feature file" in gpudra("test", ".").refusal()
    assert "cannot be read" in gpudra("test", "absent.feature").refusal()
    assert "No feature file was named" in gpudra("test").refusal()


def test_the_list_has_every_step_once(gpudra):
    phrases = [step["phrase"] for step in gpudra("test", "--list-steps", "-o", "json").json["steps"]]
    assert len(set(phrases)) == len(definitions())
    assert 'When pod "<name>" is deleted[ by force]' in phrases
    assert "  When GPU <index> falls off the bus\n" in gpudra("test", "--list-steps").out


def test_patterns_are_shown_as_phrases():
    pattern = r'(?P<n>\d+) GPUs?(?: in (?P<which>a|b) "(?P<name>[^"]+)")? \(so\)\.'
    assert _readable(pattern) == '<n> GPU[s][ in (a|b) "<name>"] (so).'


def test_the_table_of_steps_is_current():
    assert PAGE.read_text() == current_page(), "run `make docs`"
