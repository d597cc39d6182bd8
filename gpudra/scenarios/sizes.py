"""Limits what a feature file comes to once its backgrounds are put in and its outlines are spelt out."""

from collections.abc import Iterator, Sequence
from typing import Any

from core.problems import BadInput, Code

MOST_STEPS = 200_000
MOST_CHARACTERS = 32 * 1024**2


def require_within_limits(source: str, document: Any) -> None:
    """`document` is the Gherkin parser's. Its scenarios are measured, and not yet made."""
    steps = characters = 0
    for scenario, background in _scenarios(document.get("feature", {}), (0, 0)):
        rows = [row["cells"] for examples in scenario["examples"] for row in examples["tableBody"]]
        texts = [scenario["name"], *_texts(scenario["steps"])]
        placeholders = sum(text.count("<") for text in texts)
        steps += (len(rows) or 1) * (background[0] + len(scenario["steps"]))
        characters += (len(rows) or 1) * (background[1] + _length(texts))
        characters += placeholders * sum(map(_longest_filling, rows))
        for count, most, what in (steps, MOST_STEPS, "steps"), (characters, MOST_CHARACTERS, "characters"):
            if count > most:
                place = f"{source}, line {scenario['location']['line']}"
                cause = f"{place}: with every background and example, the file has more than {most:,} {what}"
                raise BadInput(Code.BAD_SCENARIO, cause, "Split it")


def _scenarios(parent: Any, background: tuple[int, int]) -> Iterator[tuple[Any, tuple[int, int]]]:
    """Yield each scenario of a feature or a rule, with the steps and the characters of its backgrounds."""
    for child in parent.get("children", ()):
        if "background" in child:
            steps = child["background"]["steps"]
            background = background[0] + len(steps), background[1] + _length(list(_texts(steps)))
        elif "rule" in child:
            yield from _scenarios(child["rule"], background)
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
        longest = min(max(longest, len(text) + text.count("<") * longest), MOST_CHARACTERS + 1)
    return longest


def _length(texts: Sequence[str]) -> int:
    return sum(map(len, texts)) + len(texts)
