"""The one test that `gpudra test` gives pytest. The runner supplies `result` and `new_world`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pytest

from gpudra.scenarios.runner import Result
from gpudra.scenarios.world import World


@pytest.fixture
def world(new_world: Callable[[], AbstractContextManager[World]]) -> Iterator[World]:
    with new_world() as made:
        yield made


@pytest.fixture
def feature_folder(result: Result) -> Path:
    return result.scenario.folder


@pytest.mark.usefixtures("world")
def test_scenario(result: Result, request: pytest.FixtureRequest) -> None:
    remembered: dict[str, Any] = {}
    for step, definition in zip(result.scenario.steps, result.definitions, strict=True):
        result.step = step
        given = {**remembered, **definition.arguments(step)}
        arguments = {
            name: given[name] if name in given else request.getfixturevalue(name)
            for name, parameter in definition.parameters.items()
            if name in given or parameter.default is parameter.empty
        }
        value = _started(definition.context.step_func(**arguments), request)
        if definition.context.target_fixture:
            remembered[definition.context.target_fixture] = value
    result.step = None


def _started(value: Any, request: pytest.FixtureRequest) -> Any:
    """A step may yield, as a fixture does, and clean up afterwards."""
    if not inspect.isgenerator(value):
        return value
    request.addfinalizer(lambda: next(value, None))
    return next(value)
