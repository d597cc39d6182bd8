"""Finds the step that each line of a scenario means, or says what is wrong with the line."""

import difflib
import re
from collections.abc import Sequence
from functools import cache

from core.errors import BadInput, Code
from gpudra.scenarios.catalog import Definition
from gpudra.scenarios.features import Scenario, Step, refusal
from gpudra.scenarios.node_phrases import without_node

MAX_WRONG_LINES = 100

_ATTACHMENTS = {"docstring": 'text between """ lines', "datatable": "a table"}


class Matcher:
    """Matches lines with these definitions. A user's step wins, so a new built-in one breaks no suite."""

    def __init__(self, known: Sequence[Definition]) -> None:
        self._known = known
        self._matching = cache(lambda text: [each for each in known if each.parser.is_matching(text)])

    def refusals(self, scenarios: Sequence[Scenario]) -> list[BadInput]:
        """Return what is wrong with each line. A background's or an outline's line is named once."""
        wrong: dict[tuple[str, int, str], BadInput] = {}
        for source, step in ((it.source, step) for it in scenarios for step in it.steps):
            if (key := (source, step.line, _outline(step.text))) in wrong:
                continue
            try:
                self.find(step, source)
            except BadInput as error:
                if len(wrong) == MAX_WRONG_LINES:
                    more = BadInput(Code.BAD_SCENARIO, "More lines are wrong", "Correct these first")
                    return [*wrong.values(), more]
                wrong[key] = error
        return list(wrong.values())

    def find(self, step: Step, source: str) -> Definition:
        """Return the definition of a step, or raise BadInput.

        A Given or When line may use any step. A Then line must check something.
        """
        if not (matching := self._matching(step.text)):
            raise refusal(source, step.line, f"there is no step `{step}`", self._suggestion(step))
        if not (usable := [each for each in matching if step.stage != "then" or each.checks]):
            raise refusal(source, step.line, f"`{step}` acts, and checks nothing", "Begin it with When")
        found = max(reversed(usable), key=lambda each: (bool(each.place), each.stage == step.stage))
        _require_no_rival(step, source, found, usable)
        _require_attachments(step, source, found)
        return found

    def _suggestion(self, step: Step) -> str:
        """Name the nearest step with the line's own keyword. Given and When share their steps."""
        stages = {"then": ("then",), None: ("given", "when", "then")}.get(step.stage, ("given", "when"))
        by_outline = {_outline(each.text): each for each in self._known if each.stage in (None, *stages)}
        hint = "`gpudra test --list-steps` shows them all, and --steps FILE.py adds your own"
        for text in dict.fromkeys((without_node(step.text)[0], step.text)):
            for alike in difflib.get_close_matches(_outline(text), by_outline, 1, cutoff=0.5):
                nearest = by_outline[alike]
                phrase = f"{step.stage.capitalize()} {nearest.text}" if step.stage else nearest.phrase
                return f"The nearest is `{phrase}`; {hint}"
        return hint


def _require_no_rival(step: Step, source: str, found: Definition, usable: Sequence[Definition]) -> None:
    """Refuse a line that two of the user's steps match, of which pytest-bdd would silently take one."""
    for other in usable if found.place else ():
        is_rival = other.stage == found.stage or None in (other.stage, found.stage)
        if other.place not in (None, found.place) and is_rival:
            cause = f"`{step}` matches two of your steps, at {other.place} and {found.place}"
            raise refusal(source, step.line, cause, "Reword one of them")


def _require_attachments(step: Step, source: str, found: Definition) -> None:
    for name, what in _ATTACHMENTS.items():
        parameter = found.parameters.get(name)
        if name in step.attachments and not parameter:
            raise refusal(source, step.line, f"`{step}` does not take {what}", "Remove that")
        if name not in step.attachments and parameter and parameter.default is parameter.empty:
            raise refusal(source, step.line, f"`{step}` must be followed by {what}", "Add that")


def _outline(text: str) -> str:
    return re.sub(r'\[[^]]*\]|"[^"]*"|<\w+>|\d+', "", text)
