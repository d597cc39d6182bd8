"""The steps that gpudra ships: how each is spelt, what it does, and which one a line of a scenario means."""

import difflib
import importlib
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import pytest_bdd
from pytest_bdd import parsers

from gpudra.scenarios import steps
from gpudra.scenarios.features import Step, refusal

_Function = TypeVar("_Function", bound=Callable[..., object])
_Stage = Literal["given", "when", "then"]

_ATTACHMENTS = {"docstring": 'text between """ lines', "datatable": "a table"}
_INNERMOST_GROUP = re.compile(r"\((?:\?P<(?P<name>\w+)>|\?:)?(?P<body>[^()]*)\)(?P<optional>\?)?")
# These stand in for parentheses of the output, so that they are not read as groups again.
_OPEN, _CLOSE = "\x01", "\x02"


@dataclass(frozen=True)
class Definition:
    """Ties the phrase of a step to the function that runs it."""

    stage: _Stage
    parser: parsers.StepParser
    function: Callable[..., object]

    @property
    def topic(self) -> str:
        return self.function.__module__.rpartition(".")[2]

    @property
    def phrase(self) -> str:
        """The phrase is for people: <this> is a value, [this] is optional, and (this|that) is a choice."""
        if isinstance(self.parser, parsers.re):
            text = _readable(self.parser.name)
        else:
            text = re.sub(r"\{(\w+)[^}]*\}", r"<\1>", self.parser.name)
        return f"{self.stage.capitalize()} {text}"

    @property
    def meaning(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)


_DEFINED: list[Definition] = []


def _define(
    stage: _Stage, phrase: str | parsers.StepParser, converters: dict[str, Callable[[str], Any]] | None = None
) -> Callable[[_Function], _Function]:
    """Return a decorator that gives a step to pytest-bdd and to this catalog. pytest-bdd cannot list them."""
    parser = parsers.string(phrase) if isinstance(phrase, str) else phrase

    def decorate(function: _Function) -> _Function:
        _DEFINED.append(Definition(stage, parser, function))
        pytest_bdd.step(parser, stage, converters, stacklevel=2)(function)
        return function

    return decorate


given, when, then = partial(_define, "given"), partial(_define, "when"), partial(_define, "then")


def definitions() -> list[Definition]:
    """Return every step, by topic and then as they are written."""
    modules = [importlib.import_module(name).__name__ for name in steps.pytest_plugins]
    return [each for module in modules for each in _DEFINED if each.function.__module__ == module]


def find(step: Step, source: str, known: list[Definition]) -> Definition:
    """Return the definition of a step, or raise BadInput.

    A Given or When line may use any step. A Then line must check something, so it may use only a Then step.
    """
    matching = [each for each in known if each.parser.is_matching(step.text)]
    if not matching:
        raise refusal(source, step.line, f"there is no step `{step}`", _suggestion(step, known))
    found = max(reversed(matching), key=lambda each: each.stage == step.stage)
    if step.stage == "then" and found.stage != "then":
        raise refusal(source, step.line, f"`{step}` acts, and checks nothing", "Begin it with When")
    for name, what in _ATTACHMENTS.items():
        parameter = found.parameters.get(name)
        if name in step.attachments and not parameter:
            raise refusal(source, step.line, f"`{step}` does not take {what}", "Remove that")
        if name not in step.attachments and parameter and parameter.default is parameter.empty:
            raise refusal(source, step.line, f"`{step}` must be followed by {what}", "Add that")
    return found


def markdown() -> str:
    """Return the table of steps in docs/guides/scenarios.md."""
    # A step that is registered for both Given and When has one row.
    steps_once = {each.parser.name: each for each in definitions()}.values()
    rows = [(f"`{each.phrase}`", each.meaning) for each in steps_once]
    cells = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)
    return "".join(f"| {row} |\n" for row in ("Step | Meaning", "--- | ---", *cells))


def _suggestion(step: Step, known: list[Definition]) -> str:
    by_outline = {_outline(each.phrase.partition(" ")[2]): each.phrase for each in known}
    alike = difflib.get_close_matches(_outline(step.text), by_outline, 1, cutoff=0.5)
    hint = "`gpudra test --list-steps` shows them all"
    return f"The nearest is `{by_outline[alike[0]]}`; {hint}" if alike else hint


def _outline(text: str) -> str:
    return re.sub(r'\[[^]]*\]|"[^"]*"|<\w+>|\d+', "", text)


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
