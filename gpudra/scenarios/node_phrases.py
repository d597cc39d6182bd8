"""Lets every step about "the node" or one of its GPUs say which node it means."""

import re
from typing import Any

from pytest_bdd import parsers

_AT_START = re.compile(r'node "(?P<node>[^"]+)"(?P<rest>.+)')
_AT_END = re.compile(r'(?P<rest>.+) on node "(?P<node>[^"]+)"')


def without_node(text: str) -> tuple[str, str | None]:
    """Return a step as a scenario of one node would write it, and the node that it names, if any."""
    if found := _AT_START.fullmatch(text):
        return f"the node{found['rest']}", found["node"]
    if found := _AT_END.fullmatch(text):
        return found["rest"], found["node"]
    return text, None


class OnNode(parsers.StepParser):
    """Also matches a phrase with `node "a"` for `the node`, or with `on node "a"` after it."""

    def __init__(self, phrase: parsers.StepParser) -> None:
        super().__init__(phrase.name)
        self.phrase = phrase

    def is_matching(self, name: str) -> bool:
        return self.phrase.is_matching(self._split(name)[0])

    def parse_arguments(self, name: str) -> dict[str, Any]:
        text, node = self._split(name)
        return {**(self.phrase.parse_arguments(text) or {}), "node": node}

    def _split(self, name: str) -> tuple[str, str | None]:
        text, node = without_node(name)
        return (text, node) if node and self.phrase.is_matching(text) else (name, None)
