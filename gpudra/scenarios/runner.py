"""Runs a user's scenarios with pytest-bdd, gathers their results, and writes them as JUnit XML.

pytest-bdd gets a checked copy, with each chosen scenario expanded. In the original files it would drop all
but one of the scenarios that share a name, refuse a first step that begins with a star, bind Given and When
to their own steps, obey a tag such as @skip, and find a wrong step only on reaching it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pytest

from core.errors import BadInput, Code, GpudraError, Unreachable
from core.text import printable
from gpudra.scenarios.failures import FAILED_CHECKS, described
from gpudra.scenarios.features import Scenario, Step
from gpudra.scenarios.matching import Matcher
from gpudra.scenarios.user_cluster import WorldCluster
from gpudra.scenarios.user_steps import UserSteps
from gpudra.scenarios.world import World
from gpudra.steps import Cluster

_COPY = "scenarios.feature"
# Nothing of the user's own pytest setup is read: no ini file, conftest.py or installed plugin.
_ARGUMENTS = (
    *("--config-file", os.devnull, "--noconftest", "--disable-plugin-autoload"),
    *("-p", "no:terminal", "-p", "no:cacheprovider", "-p", "no:logging", "-p", "no:faulthandler"),
    *("-p", "pytest_bdd.plugin", "-p", "gpudra.scenarios.plugin", "--import-mode=importlib"),
    *("--capture=no", "--assert=plain"),
)
_JUNIT_ELEMENTS = {"failed": "failure", "error": "error"}


@dataclass
class Result:
    """Tracks how far one scenario got, and why it failed."""

    scenario: Scenario
    user_files: frozenset[str] = frozenset()
    steps_passed: int = 0
    step: Step | None = None
    """This step is in progress, or has failed."""
    error: BaseException | None = None
    later_error: BaseException | None = None
    """Cleaning up after a failure raised this, so something may have been left behind."""
    seconds: float = 0
    notes: Sequence[str] = ()

    @property
    def status(self) -> str:
        """The status is passed, failed if the cluster did otherwise, or error if a step could not run."""
        if self.error is None:
            return "passed"
        if not isinstance(self.error, GpudraError):
            return "failed" if isinstance(self.error, FAILED_CHECKS) else "error"
        refused = self.error.problem.code is Code.STEP_REFUSED
        return "error" if refused or isinstance(self.error, BadInput | Unreachable) else "failed"

    @property
    def place(self) -> str:
        return f"{self.scenario.source}, line {(self.step or self.scenario).line}"

    @property
    def message(self) -> str:
        errors = (described(it, self.user_files) for it in (self.error, self.later_error) if it is not None)
        return "\nCleaning up failed too: ".join(errors)


def _result_of(item: pytest.Function) -> Result:
    return cast(Result, item.callspec.params["gpudra_result"])


def _gherkin(scenarios: Sequence[Scenario], matcher: Matcher) -> Iterator[str]:
    """Yield the lines of the copy, where a scenario's number is its name and its tag."""
    yield "Feature: gpudra test"
    for number, scenario in enumerate(scenarios):
        yield from (f"@{number}", f"Scenario: number {number}")
        for step in scenario.steps:
            stage = matcher.find(step, scenario.source).stage or step.stage or "when"
            yield from (f"{stage.capitalize()} {step.text}", *step.attachments.values())


@dataclass(eq=False)
class Run:
    """Runs these scenarios as a pytest plugin, each in a new world."""

    scenarios: Sequence[Scenario]
    matcher: Matcher
    user_steps: UserSteps
    new_world: Callable[[], AbstractContextManager[World]]
    on_result: Callable[[Result], None]
    finished: list[Result] = field(default_factory=list)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """Add the user's steps last, since of two steps that match a line pytest-bdd runs the later."""
        for plugin in self.user_steps.plugins:
            config.pluginmanager.register(plugin)

    @pytest.hookimpl(tryfirst=True)
    def pytest_bdd_apply_tag(self, tag: str, function: Callable[..., object]) -> object:
        scenario = self.scenarios[int(tag)]
        files = frozenset(it.place.file for it in self.user_steps.definitions if it.place)
        values = {"gpudra_result": Result(scenario, files), "feature_directory": scenario.directory}
        pytest.mark.parametrize(list(values), [list(values.values())])(function)
        return pytest.mark.usefixtures("world", *values)(function)

    @pytest.fixture
    def world(self, gpudra_result: Result) -> Iterator[World]:
        with self.new_world() as made:
            yield made
            gpudra_result.notes = list(dict.fromkeys(made.notes))

    @pytest.fixture
    def cluster(self, world: World, feature_directory: Path) -> Cluster:
        return WorldCluster(world, feature_directory)

    def pytest_bdd_before_step(self, request: pytest.FixtureRequest) -> None:
        result = _result_of(request.node)
        result.step = result.scenario.steps[result.steps_passed]

    def pytest_bdd_after_step(self, request: pytest.FixtureRequest) -> None:
        result = _result_of(request.node)
        result.step = None
        result.steps_passed += 1

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        result = _result_of(item)
        result.seconds += call.duration
        if call.excinfo and result.error:
            result.later_error = call.excinfo.value
        elif call.excinfo:
            result.error = call.excinfo.value
        if call.when == "teardown":
            self.finished.append(result)
            self.on_result(result)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            raise RuntimeError(report.longreprtext)

    def start(self) -> bool:
        """Run the scenarios, and return whether all were run."""
        if not __debug__:
            raise BadInput(Code.BAD_FLAG, "Python is skipping assertions", "Unset PYTHONOPTIMIZE")
        for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DEBUG":
            os.environ.pop(name, None)
        with TemporaryDirectory(prefix="gpudra-test-") as scratch:
            # Python imports a module only once, so each run's has a name of its own.
            module = Path(scratch, f"{Path(scratch).name}.py")
            module.write_text(f"import pytest_bdd\npytest_bdd.scenarios({_COPY!r})\n", encoding="utf-8")
            copy = "\n".join(_gherkin(self.scenarios, self.matcher))
            Path(scratch, _COPY).write_text(copy, encoding="utf-8")
            pytest.main(
                [*_ARGUMENTS, f"--rootdir={scratch}", f"--basetemp={scratch}/tmp", str(module)], [self]
            )
        return len(self.finished) == len(self.scenarios)


def junit_xml(results: Sequence[Result]) -> bytes:
    """Return the results as JUnit XML, with a suite for each feature file."""
    root = Element("testsuites", _totals("gpudra", results))
    for source, grouped in groupby(results, lambda result: result.scenario.source):
        of_file = list(grouped)
        suite = SubElement(root, "testsuite", _totals(of_file[0].scenario.feature or source, of_file))
        suite.extend(map(_case, of_file))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def _case(result: Result) -> Element:
    """Return a result's element. Control characters are escaped, since XML cannot hold most of them."""
    scenario = result.scenario
    names = {"classname": scenario.feature, "name": scenario.name, "file": scenario.source}
    attributes = {key: printable(name) for key, name in names.items()}
    case = Element("testcase", attributes, line=str(scenario.line), time=f"{result.seconds:.3f}")
    if result.error:
        lines = [f"{result.place}: {result.step or scenario.name}", *result.message.splitlines()]
        outcome = SubElement(case, _JUNIT_ELEMENTS[result.status], message=printable(" ".join(lines[:2])))
        outcome.text = "\n".join(map(printable, lines))
    if result.notes:
        SubElement(case, "system-out").text = "\n".join(map(printable, result.notes))
    return case


def _totals(name: str, results: Sequence[Result]) -> dict[str, str]:
    statuses = [result.status for result in results]
    return {
        "name": printable(name),
        "tests": str(len(results)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
