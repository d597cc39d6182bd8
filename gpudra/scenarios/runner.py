"""Runs a user's scenarios. pytest supplies the steps' fixtures and explains their assertions, and no more."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from core.problems import BadInput, Code, GpudraError, Unreachable
from gpudra.scenarios import catalog
from gpudra.scenarios.features import Scenario, Step
from gpudra.scenarios.world import World

_SUITE = Path(__file__).with_name("suite.py")
# Nothing of the user's own pytest setup is read: no ini file, conftest.py or installed plugin.
_ARGUMENTS = (
    *("--config-file", os.devnull, f"--rootdir={_SUITE.parent}", "--noconftest", "--disable-plugin-autoload"),
    *("-p", "no:terminal", "-p", "no:cacheprovider", "-p", "no:logging", "-p", "no:faulthandler"),
    *("-p", "gpudra.scenarios.steps", "--import-mode=importlib", "--capture=no", str(_SUITE)),
)


@dataclass
class Result:
    scenario: Scenario
    definitions: Sequence[catalog.Definition]
    """One for each of its steps."""
    step: Step | None = None
    """The one in progress, or the one that failed."""
    error: BaseException | None = None
    later_error: BaseException | None = None
    """From cleaning up after a failure. Something may have been left behind."""
    seconds: float = 0

    @property
    def status(self) -> str:
        """passed; failed, where the cluster did otherwise; or error, where the scenario could not be run."""
        if self.error is None:
            return "passed"
        refused = isinstance(self.error, GpudraError) and self.error.problem.code is Code.STEP_REFUSED
        return "error" if refused or isinstance(self.error, BadInput | Unreachable) else "failed"

    @property
    def place(self) -> str:
        return f"{self.scenario.source}, line {(self.step or self.scenario).line}"

    @property
    def message(self) -> str:
        later = f"\nCleaning up failed too: {_described(self.later_error)}" if self.later_error else ""
        return _described(self.error) + later if self.error else ""


def _described(error: BaseException) -> str:
    expected = isinstance(error, GpudraError | AssertionError)
    # pytest's advice is for its own command line.
    text = re.sub(r"\n *Use -v to get more diff", "", str(error))
    return text if expected else f"{type(error).__name__}: {text}"


@dataclass(eq=False)
class Run:
    """A pytest plugin, and what suite.py knows of the run."""

    scenarios: Sequence[Scenario]
    new_world: Callable[[], AbstractContextManager[World]]
    on_result: Callable[[Result], None]
    planned: list[Result] = field(default_factory=list)
    finished: list[Result] = field(default_factory=list)
    refusal: BadInput | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        # Not before now: pytest explains the assertions only of modules that it imports itself.
        known = catalog.definitions()
        try:
            self.planned = [
                Result(each, [catalog.find(step, each.source, known) for step in each.steps])
                for each in self.scenarios
            ]
        except BadInput as error:
            self.refusal = error
        metafunc.parametrize("result", self.planned)
        metafunc.parametrize("new_world", [self.new_world])

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        if not isinstance(result := item.callspec.params["result"], Result):
            return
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
        """Returns whether every scenario was run. Before any is, raises BadInput for a wrong step."""
        if not __debug__:
            raise BadInput(Code.BAD_FLAG, "Python is skipping assertions", "Unset PYTHONOPTIMIZE")
        for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DEBUG":
            os.environ.pop(name, None)
        with TemporaryDirectory(prefix="gpudra-test-") as scratch:
            pytest.main([*_ARGUMENTS, f"--basetemp={scratch}"], [self])
        if self.refusal:
            raise self.refusal
        return len(self.finished) == len(self.scenarios)
