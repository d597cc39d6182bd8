"""Reads feature files into plain scenarios, with backgrounds, outlines and tags expanded.

A file's expanded size is checked before it is expanded.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gherkin.errors import ParserError
from gherkin.parser import Parser
from gherkin.pickles.compiler import Compiler

from adapters.files.reader import read_texts
from core.errors import BadInput, Code

MAX_STEPS = 200_000
MAX_CHARACTERS = 32 * 1024**2

_CELL_ESCAPES = str.maketrans({"\\": r"\\", "|": r"\|", "\n": r"\n"})
_STAGES = {"Context": "given", "Action": "when", "Outcome": "then"}


@dataclass(frozen=True)
class Step:
    line: int
    keyword: str
    text: str
    stage: str | None
    """It is given, when or then, or None for a step that begins with a star."""
    attachments: dict[str, str]
    """This holds its `docstring` or `datatable`, written as Gherkin."""

    def __str__(self) -> str:
        return f"{self.keyword}{self.text}"


@dataclass(frozen=True)
class Scenario:
    source: str
    line: int
    feature: str
    name: str
    tags: frozenset[str]
    steps: tuple[Step, ...]

    @property
    def directory(self) -> Path:
        return Path(self.source).absolute().parent


def read_scenarios(paths: Sequence[Path]) -> list[Scenario]:
    """Return the scenarios in these files. A directory stands for every .feature file below it."""
    files = [file for path in paths for file in (_features_in(path) if path.is_dir() else [path])]
    return [each for source, text in read_texts(dict.fromkeys(files)) for each in _scenarios(source, text)]


def choose(scenarios: Sequence[Scenario], tags: Sequence[str], skipped_tags: Sequence[str]) -> list[Scenario]:
    """Return the scenarios that have one of `tags`, if any are given, and none of `skipped_tags`."""
    wanted, unwanted = ({tag.removeprefix("@") for tag in group} for group in (tags, skipped_tags))
    known = {tag for scenario in scenarios for tag in scenario.tags}
    remedy = f"The tags there are: {', '.join(sorted(known)) or 'none'}"
    # A misspelt --skip-tag would run the very scenarios that someone meant to keep off their cluster.
    if unknown := sorted((wanted | unwanted) - known):
        raise BadInput(Code.BAD_FLAG, f"No scenario has the tag {unknown[0]}", remedy)
    chosen = [each for each in scenarios if (each.tags & wanted or not wanted) and not each.tags & unwanted]
    if not chosen:
        raise BadInput(Code.BAD_FLAG, "Those tags leave no scenario to run", remedy)
    return chosen


def refusal(source: str, line: int, cause: str, remedy: str) -> BadInput:
    return BadInput(Code.BAD_SCENARIO, f"{source}, line {line}: {cause}", remedy)


def _features_in(directory: Path) -> list[Path]:
    if files := sorted(file for file in directory.rglob("*.feature") if file.is_file()):
        return files
    raise BadInput(Code.BAD_FILE, f"{directory} holds no .feature file", "Check the path")


def _scenarios(source: str, text: str) -> Iterator[Scenario]:
    document = _parse(source, text)
    _require_within_limits(source, document)
    nodes = {node["id"]: node for node in _nodes(document)}
    pickles: list[Any] = Compiler().compile({**document, "uri": source})  # type: ignore[typeddict-item]
    used = {pickle["astNodeIds"][0] for pickle in pickles}
    for node in document.get("feature", {}), *nodes.values():
        _check_prose(source, text, node)
        if "examples" in node:
            _check_runs(source, node, node["id"] in used)
    if not pickles:
        raise refusal(source, 1, "there is no scenario in this file", "Begin one with `Scenario:`")
    for pickle in pickles:
        steps = tuple(_step(source, step, nodes[step["astNodeIds"][0]]) for step in pickle["steps"])
        row = [cell["value"] for cell in nodes[pickle["astNodeIds"][-1]].get("cells", ())]
        name = f"{pickle['name']} [{', '.join(row)}]" if row else pickle["name"]
        tags = frozenset(tag["name"].removeprefix("@") for tag in pickle["tags"])
        yield Scenario(source, pickle["location"]["line"], document["feature"]["name"], name, tags, steps)


def _parse(source: str, text: str) -> Any:
    try:
        return Parser().parse(text)
    except ParserError as error:
        first = getattr(error, "errors", [error])[0]
        line, lines = first.location["line"], text.split("\n")
        said = str(first).partition("): ")[2]
        if said.startswith("expected:"):
            said = f"{lines[line - 1].strip()!r} cannot stand here"
        elif said.startswith("unexpected end"):
            line, said = len(text.rstrip().split("\n")), 'the file ends too soon, as after an unclosed """'
        remedy = "Write one `Feature:`, then each `Scenario:` with its Given, When and Then lines"
        raise refusal(source, line, f"this is not valid Gherkin: {said}", remedy) from error


def _check_prose(source: str, text: str, node: Any) -> None:
    """Refuse a description that looks like a step.

    Gherkin takes any line below a heading for prose, so a typo there would silently drop steps.
    """
    # Below a scenario's heading a step may have lost its capital. Elsewhere, its heading may be misspelt.
    pattern = re.compile(r"(given|when|then|GIVEN|WHEN|THEN) " if "steps" in node else r"Given |Then ")
    description = map(str.strip, node.get("description", "").split("\n"))
    if prose := next(filter(pattern.match, description), None):
        line = [line.strip() for line in text.split("\n")].index(prose, node["location"]["line"]) + 1
        remedy = "Check its capital letter and the `Scenario:` above it; or, if it is prose, reword it"
        raise refusal(source, line, f"{prose!r} is not a step where it stands", remedy)


def _check_runs(source: str, node: Any, has_rows: bool) -> None:
    """Refuse a scenario that has nothing to run, since it would pass."""
    line = node["location"]["line"]
    if not node["steps"]:
        raise refusal(source, line, "this scenario has no steps", "Add Given, When and Then lines")
    if not has_rows:
        raise refusal(source, line, "this outline has no rows of examples", "Add one below the headings")


def _step(source: str, pickled: Any, written: Any) -> Step:
    line, stage = written["location"]["line"], _STAGES.get(pickled["type"])
    if "\n" in pickled["text"]:
        raise refusal(source, line, "an example puts a line break in this step", "Remove its \\n")
    argument, attachments = pickled.get("argument", {}), {}
    if "docString" in argument:
        attachments["docstring"] = _docstring(
            argument["docString"]["content"], written["docString"]["delimiter"]
        )
    if "dataTable" in argument:
        attachments["datatable"] = "\n".join(map(_table_row, argument["dataTable"]["rows"]))
    return Step(line, written["keyword"], pickled["text"], stage, attachments)


def _docstring(content: str, delimiter: str) -> str:
    escaped = "".join(f"\\{mark}" for mark in delimiter)
    return f"{delimiter}\n{content.replace(delimiter, escaped)}\n{delimiter}"


def _table_row(row: Any) -> str:
    return "|" + "".join(f" {cell['value'].translate(_CELL_ESCAPES)} |" for cell in row["cells"])


def _nodes(value: Any) -> Iterator[Any]:
    """Yield every node of the parser's syntax tree that has an ID."""
    if isinstance(value, dict) and "id" in value:
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _nodes(inner)


def _require_within_limits(source: str, document: Any) -> None:
    """Refuse a document of the Gherkin parser that would expand to too many steps or characters."""
    feature = document.get("feature", {})
    steps = characters = 0
    for scenario, (background_steps, background_characters) in _scenario_nodes(feature, (0, 0)):
        rows = [row["cells"] for examples in scenario["examples"] for row in examples["tableBody"]]
        texts = [scenario["name"], *_texts(scenario["steps"])]
        placeholders = sum(text.count("<") for text in texts)
        steps += (len(rows) or 1) * (background_steps + len(scenario["steps"]))
        characters += (len(rows) or 1) * (background_characters + _length(texts))
        characters += placeholders * sum(map(_longest_filling, rows))
        for count, most, what in (steps, MAX_STEPS, "steps"), (characters, MAX_CHARACTERS, "characters"):
            if count > most:
                place = f"{source}, line {scenario['location']['line']}"
                cause = f"{place}: with every background and example, the file has more than {most:,} {what}"
                raise BadInput(Code.BAD_SCENARIO, cause, "Split it")


def _scenario_nodes(parent: Any, background: tuple[int, int]) -> Iterator[tuple[Any, tuple[int, int]]]:
    """Yield each scenario of a feature or a rule, with the steps and the characters of its backgrounds."""
    for child in parent.get("children", ()):
        if "background" in child:
            steps = child["background"]["steps"]
            background = background[0] + len(steps), background[1] + _length(list(_texts(steps)))
        elif "rule" in child:
            yield from _scenario_nodes(child["rule"], background)
        else:
            yield child["scenario"], background


def _texts(steps: Sequence[Any]) -> Iterator[str]:
    for step in steps:
        yield from (step["text"], step.get("docString", {}).get("content", ""))
        yield from (
            cell["value"] for row in step.get("dataTable", {}).get("rows", ()) for cell in row["cells"]
        )


def _longest_filling(row: Sequence[Any]) -> int:
    """Return the most that one placeholder can become. A cell may have placeholders for later cells."""
    longest = 0
    for text in (cell["value"] for cell in reversed(row)):
        longest = min(max(longest, len(text) + text.count("<") * longest), MAX_CHARACTERS + 1)
    return longest


def _length(texts: Sequence[str]) -> int:
    return sum(map(len, texts)) + len(texts)
