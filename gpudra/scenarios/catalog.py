"""The steps that gpudra ships: how each is spelt, and what it does."""

import importlib
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeVar

import pytest_bdd
from pytest_bdd import parsers

from gpudra.scenarios import steps
from gpudra.scenarios.node_phrases import OnNode

_Function = TypeVar("_Function", bound=Callable[..., object])
_Stage = Literal["given", "when", "then"]

_INNERMOST_GROUP = re.compile(r"\((?:\?P<(?P<name>\w+)>|\?:)?(?P<body>[^()]*)\)(?P<optional>\?)?")
# These stand in for parentheses of the output, so that they are not read as groups again.
_OPEN, _CLOSE = "\x01", "\x02"


class Place(NamedTuple):
    """This is where a user has defined a step."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


@dataclass(frozen=True)
class Definition:
    """Ties the phrase of a step to the function that runs it."""

    stage: _Stage | None
    """It is None for a user's step that takes any keyword."""
    parser: parsers.StepParser
    function: Callable[..., object]
    place: Place | None = None
    """It is None for a built-in step."""

    @property
    def topic(self) -> str:
        return self.place.file if self.place else self.function.__module__.rpartition(".")[2]

    @property
    def checks(self) -> bool:
        return self.stage in ("then", None)

    @property
    def takes_node(self) -> bool:
        return isinstance(self.parser, OnNode)

    @property
    def text(self) -> str:
        """The text is for people: <this> is a value, [this] is optional, and (this|that) is a choice."""
        parser = self.parser.phrase if isinstance(self.parser, OnNode) else self.parser
        if isinstance(parser, parsers.re):
            return _readable(parser.regex.pattern)
        return re.sub(r"\{(\w+)[^}]*\}", r"<\1>", parser.name)

    @property
    def phrase(self) -> str:
        return f"{(self.stage or '*').capitalize()} {self.text}"

    @property
    def meaning(self) -> str:
        return " ".join((self.function.__doc__ or "").split() + ["Takes a node."] * self.takes_node)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)


_DEFINED: list[Definition] = []


def _define(
    stage: _Stage, phrase: str | parsers.StepParser, converters: dict[str, Callable[[str], Any]] | None = None
) -> Callable[[_Function], _Function]:
    """Return a decorator that gives a step to pytest-bdd and to this catalog.

    A function with a parameter `node` gets the node that its line names, or None.
    """
    written = parsers.string(phrase) if isinstance(phrase, str) else phrase

    def decorate(function: _Function) -> _Function:
        parser = OnNode(written) if "node" in inspect.signature(function).parameters else written
        _DEFINED.append(Definition(stage, parser, function))
        pytest_bdd.step(parser, stage, converters, stacklevel=2)(function)
        return function

    return decorate


given, when, then = partial(_define, "given"), partial(_define, "when"), partial(_define, "then")


def topics() -> list[ModuleType]:
    """Import the modules of the built-in steps."""
    return [importlib.import_module(f"{steps.__name__}.{topic}") for topic in steps.TOPICS]


def definitions() -> list[Definition]:
    """Return every built-in step, by topic and then as they are written."""
    modules = [module.__name__ for module in topics()]
    return [each for module in modules for each in _DEFINED if each.function.__module__ == module]


def markdown() -> str:
    """Return the table of steps in docs/guides/scenarios.md."""
    # A step that is registered for both Given and When has one row.
    steps_once = {each.parser.name: each for each in definitions()}.values()
    rows = [(f"`{each.phrase}`", each.meaning) for each in steps_once]
    cells = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)
    return "".join(f"| {row} |\n" for row in ("Step | Meaning", "--- | ---", *cells))


def _readable(pattern: str) -> str:
    """Return a regular expression in the notation of `Definition.phrase`."""
    text = pattern.replace(r"\(", _OPEN).replace(r"\)", _CLOSE)
    while _INNERMOST_GROUP.search(text):
        text = _INNERMOST_GROUP.sub(_readable_group, text)
    text = re.sub(r"(\w)\?", r"[\1]", text)
    return text.replace(_OPEN, "(").replace(_CLOSE, ")").replace("\\", "")


def _readable_group(group: re.Match[str]) -> str:
    body = group["body"]
    if group["name"] and re.search(r"[\\+*]", body):
        body = f"<{group['name']}>"
    if group["optional"]:
        return f"[{body}]"
    return f"{_OPEN}{body}{_CLOSE}" if "|" in body else body
