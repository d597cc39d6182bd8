"""Loads the files that `--steps` names, and finds the pytest-bdd steps and the fixtures in them."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from pytest_bdd.steps import StepFunctionContext, step_function_context_registry

from adapters.files.reader import read_texts
from core.errors import BadInput, Code
from gpudra.scenarios.catalog import Definition, Place
from gpudra.scenarios.failures import exception_text, shown_path

# pytest does not export the class of a fixture.
_FIXTURE: type[Any] = type(pytest.fixture(lambda: None))
_PRIVATE_FIXTURES = frozenset({"world", "feature_directory", "config_directory", "layouts_file"})
RESERVED_FIXTURES = _PRIVATE_FIXTURES | {"cluster"}


@dataclass
class UserSteps:
    """Holds what a user's files define."""

    definitions: list[Definition] = field(default_factory=list)
    plugins: list[ModuleType] = field(default_factory=list)
    """Each has the fixtures of one file, without its hooks. To pytest, a step is a fixture too."""


@contextmanager
def loaded(paths: Sequence[Path]) -> Iterator[UserSteps]:
    """Run the files, or raise BadInput. Within the context, they can import the modules beside them."""
    files = {path.resolve(): path for path in paths}
    search_path, writes_no_bytecode = list(sys.path), sys.dont_write_bytecode
    # These come last, so that a file such as random.py hides nothing from gpudra.
    sys.path += [str(file.parent) for file in files]
    sys.dont_write_bytecode = True
    try:
        yield _steps_in(list(files.values()))
    finally:
        sys.path[:], sys.dont_write_bytecode = search_path, writes_no_bytecode


def _steps_in(paths: Sequence[Path]) -> UserSteps:
    found, definitions = UserSteps(), dict[object, Definition]()
    for number, path in enumerate(paths):
        module = _imported(path, f"_gpudra_steps_{number}")
        fixtures = {name: value for name, value in vars(module).items() if type(value) is _FIXTURE}
        if not (own := [step for it in fixtures.values() if (step := _checked(it, path))]):
            remedy = "Decorate a function with given, when or then from pytest_bdd, or import steps with *"
            raise BadInput(Code.BAD_FILE, f"{path} defines no step", remedy)
        # A file that another imports, and that is named too, has been run twice.
        definitions |= {(each.place, each.phrase): each for each in own}
        found.plugins.append(plugin := ModuleType(module.__name__))
        vars(plugin).update(fixtures)
    found.definitions += definitions.values()
    return found


def _imported(path: Path, name: str) -> ModuleType:
    """Run a file as a module of this name, since the file's own name may be taken, or not be a valid one."""
    if path.is_dir():
        raise BadInput(Code.BAD_FILE, f"{path} is a directory", "Give --steps once for each Python file")
    ((_, text),) = read_texts([path])
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    try:
        exec(compile(text, module.__file__, "exec", dont_inherit=True), vars(module))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # This includes sys.exit and pytest.skip.
        raise _not_imported(path, error) from error
    return module


def _not_imported(path: Path, error: BaseException) -> BadInput:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        cause = f"{Place(shown_path(error.filename), error.lineno)}: this is not valid Python: {error.msg}"
        return BadInput(Code.BAD_FILE, cause, "Correct that line")
    file = path.resolve()
    frames = [
        it for it in traceback.extract_tb(error.__traceback__) if Path(it.filename).parent == file.parent
    ]
    place = Place(shown_path(frames[-1].filename), frames[-1].lineno or 1) if frames else path
    remedy = "Correct the file"
    if isinstance(error, ImportError):
        remedy = (
            "Put the module beside the file, or install it in gpudra's environment, as `pipx inject` does"
        )
    return BadInput(Code.BAD_FILE, f"{place}: importing it raised {exception_text(error)}", remedy)


def _checked(fixture: Any, path: Path) -> Definition | None:
    """Return the step that a fixture stands for, if it is one. Raise BadInput for one that cannot work."""
    function = inspect.unwrap(fixture)
    if not (step := step_function_context_registry.get(function)):
        _require_free(fixture.name, _place_of(function, path))
        return None
    place = _place_of(step.step_func, path)
    definition = Definition(step.type, step.parser, step.step_func, place)
    if _is_async(step):
        cause = f"{place}: this step is async, so pytest-bdd would pass it without running it"
        raise BadInput(Code.BAD_FILE, cause, "Define it with `def`, and call asyncio.run inside it")
    _require_free(step.target_fixture, place)
    if private := sorted(_PRIVATE_FIXTURES & definition.parameters.keys()):
        cause = f"{place}: the name `{private[0]}` is private to gpudra's own steps"
        raise BadInput(Code.BAD_FILE, cause, "Take `cluster`, or rename the parameter")
    return definition


def _require_free(fixture: str | None, place: Place) -> None:
    if fixture in RESERVED_FIXTURES:
        raise BadInput(Code.BAD_FILE, f"{place}: gpudra has a fixture named `{fixture}`", "Rename yours")


def _is_async(step: StepFunctionContext) -> bool:
    return inspect.iscoroutinefunction(step.step_func) or inspect.isasyncgenfunction(step.step_func)


def _place_of(function: Any, path: Path) -> Place:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Place(shown_path(code.co_filename), code.co_firstlineno) if code else Place(str(path), 1)
