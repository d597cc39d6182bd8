"""Turns YAML or JSON text into plain data that remembers its lines."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from core.documents import Document, FieldPath
from core.problems import BadInput, Code

DEEPEST_NESTING = 100
MOST_ALIASED_VALUES = 100_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MERGE = "tag:yaml.org,2002:merge"
# Kubernetes reads these as the text they are, and JSON has nothing else to hold them.
_KEPT_AS_TEXT = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:binary", "tag:yaml.org,2002:value", _MERGE)
_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_LONGEST_NUMBER = 100


def parse_documents(text: str, source: str) -> list[Document]:
    """Empty documents are left out."""
    text = _without_json_tabs(text)
    try:
        _check_size(text, source)
        documents = [_Builder(source).document(node) for node in yaml.compose_all(text, _Loader)]
    except yaml.MarkedYAMLError as error:
        raise _broken(error, text, source) from error
    except yaml.reader.ReaderError as error:
        # Not from the error's position, which counts bytes or characters depending on the loader.
        line = yaml.reader.Reader.NON_PRINTABLE.split(text, maxsplit=1)[0].count("\n") + 1
        raise _refusal(source, line, "it holds a control character", "Remove it, or save as UTF-8") from error
    return [document for document in documents if document.data is not None]


def _without_json_tabs(text: str) -> str:
    """JSON may be indented with tabs, and has none anywhere else. YAML refuses them."""
    if "\t" in text:
        with suppress(ValueError, RecursionError):
            json.loads(text)
            return text.replace("\t", " ")
    return text


def _check_size(text: str, source: str) -> None:
    """Counts from the parser's events, before anything recursive or expanded is built."""
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = MOST_ALIASED_VALUES + 1  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = open_collections.pop()
            sizes[anchor] = values - first
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
            values += sizes.get(event.anchor, 1)
        values += 1
        if len(open_collections) > DEEPEST_NESTING:
            raise _too_deep(source, _line_of(event.start_mark))
        if aliased > MOST_ALIASED_VALUES:
            cause = f"its aliases expand to more than {MOST_ALIASED_VALUES:,} values"
            raise _refusal(source, _line_of(event.start_mark), cause, "Use fewer")


class _Builder(yaml.constructor.SafeConstructor):
    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source
        self._lines: dict[FieldPath, int] = {}

    def document(self, node: yaml.Node) -> Document:
        return Document(self._source, self._build(node, (), node), self._lines)

    def _build(self, node: yaml.Node, path: FieldPath, named_at: yaml.Node) -> Any:
        line = self._lines[path] = _line_of(named_at.start_mark)
        if len(path) > DEEPEST_NESTING:
            raise _too_deep(self._source, line)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*path, index), item) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return {
                key.value: self._build(value, (*path, key.value), key) for key, value in self._pairs(node)
            }
        try:
            return self._scalar(node)
        except (ValueError, KeyError, IndexError) as error:
            raise _refusal(
                self._source, line, f"{node.value[:40]!r} cannot be read", "Put it in quotes"
            ) from error

    def _scalar(self, node: yaml.Node) -> Any:
        # Unlike PyYAML, Kubernetes does not read 12:30 as a number in base 60.
        if node.tag in _KEPT_AS_TEXT or (node.tag in _NUMBERS and ":" in node.value):
            return node.value
        if node.tag in _NUMBERS and len(node.value) > _LONGEST_NUMBER:
            raise ValueError("too many digits")
        return self.construct_object(node)

    def _pairs(self, node: yaml.MappingNode) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        seen = set()
        for key, _ in node.value:
            line = _line_of(key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal(
                    self._source, line, "a key is not text", "If it is a {{ template }}, render it first"
                )
            if key.value in seen and key.tag != _MERGE:
                remedy = "Remove one, or put --- between two documents"
                raise _refusal(self._source, line, f"the key {key.value!r} appears twice", remedy)
            seen.add(key.value)
        self.flatten_mapping(node)
        # Merging leaves overridden keys in the node, and an alias may bring it here again.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())
        yield from node.value


def _broken(error: yaml.MarkedYAMLError, text: str, source: str) -> BadInput:
    line = _line_of(error.problem_mark or error.context_mark)
    lines = ["", *text.splitlines(), "", ""]
    above, written = lines[line - 1 : line + 1]
    remedy = "Check the indentation, quotes and brackets there and just above"
    if "\t" in written:
        remedy = "Indent with spaces, not tabs"
    elif written.startswith("```"):
        remedy = "Remove the ``` lines, which belong to Markdown"
    elif "\N{NO-BREAK SPACE}" in above + written:
        remedy = "Retype the no-break space there or just above as an ordinary space"
    return _refusal(source, line, f"this is not valid YAML: {error.problem}", remedy)


def _line_of(mark: Any) -> int:
    return int(mark.line) + 1 if mark else 1


def _too_deep(source: str, line: int) -> BadInput:
    return _refusal(source, line, f"it is nested more than {DEEPEST_NESTING} deep", "Flatten it")


def _refusal(source: str, line: int, cause: str, remedy: str) -> BadInput:
    return BadInput(Code.BAD_FILE, f"{source}, line {line}: {cause}", remedy)
