"""Parses YAML or JSON into plain data that remembers its lines, and writes documents back as YAML."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from core.errors import BadInput, Code, Location, Problem
from core.model.document import Document, FieldLines, Outline

DEEPEST_NESTING = 100
LONGEST_NUMBER = 100
MAX_VALUES = 4_000_000
"""This is one value for every 8 bytes of the largest file. What kubectl writes has one for every 12 to 50."""
MAX_ALIASED_VALUES = 100_000
MAX_ALIASED_VALUES_IN_ALL = 1_000_000
MAX_ALIASED_CHARACTERS = 32 * 1024**2
# Parsing millions of values takes many seconds. So text that seems to have too many is parsed only this far,
# which is enough to tell if its commas and line breaks lie in a few long strings.
VALUES_ALWAYS_READ = 100_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_MERGE = f"{_TAG}merge"
# Kubernetes reads these as the text they are, and JSON has nothing else to hold them.
_KEPT_AS_TEXT = (f"{_TAG}str", f"{_TAG}timestamp", f"{_TAG}binary", f"{_TAG}value", _MERGE)
_NUMBERS = (f"{_TAG}int", f"{_TAG}float")
_WIDEST_CHARACTER_BYTES = 4
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")

_SEPARATOR = re.compile(r"^---(?:[ \t]*\n|[ \t]+|\Z)", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+")
# PyYAML reads these as text, but Kubernetes reads them as booleans or numbers.
_NEEDS_QUOTES = re.compile(r"[yYnN]|[-+]?(?:0[oOxXbB][0-9a-fA-F_]+|[0-9_.]+(?:[eE][-+]?[0-9]+)?)")
_UNWRAPPED = 2**30


class AliasTally:
    """A tally counts the values that aliases have expanded to, in files that are read together."""

    def __init__(self) -> None:
        self.values = 0


def parse_documents(
    written: bytes | str,
    source: str,
    aliases: AliasTally | None = None,
    repeated_keys: list[Problem] | None = None,
) -> list[Document]:
    """Return the documents that are not empty. The YAML library decodes a file's bytes itself.

    A key that appears twice is refused, unless it is in a manifest and `repeated_keys` is there to record it.
    Then the last value counts, as it does for kubectl.
    """
    content = written.encode(errors="surrogatepass") if isinstance(written, str) else written
    most_values = MAX_VALUES if apparent_values(content) <= MAX_VALUES else VALUES_ALWAYS_READ
    if most_values == MAX_VALUES:
        content = _without_json_tabs(content, source)
    try:
        return _Builder(content, source, most_values, aliases or AliasTally()).documents(repeated_keys)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, decode_text(content, source), source) from error
    except yaml.reader.ReaderError as error:
        raise _bad_character(error, content, source) from error


def decode_text(content: bytes, source: str) -> str:
    """Return a file's text, with Unix line ends, for whatever must keep or quote it."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _refusal(source, line, "the text is not UTF-8", "Save it as UTF-8") from error


def apparent_values(content: bytes) -> int:
    """Count the marks that may each begin a value, which takes a hundredth of the time that parsing does."""
    return sum(map(content.count, (b",", b"\n", b"[", b"{", b"- ")))


def _without_json_tabs(content: bytes, source: str) -> bytes:
    """Replace the tabs of a JSON text, which can only be indentation, because YAML refuses them."""
    if b"\t" in content:
        with suppress(ValueError, RecursionError):
            json.loads(content)
            return decode_text(content, source).replace("\t", " ").encode()
    return content


class _Anchored(NamedTuple):
    """This is an anchored value, with the sizes that each alias of it adds to the totals."""

    event: Any
    data: Any
    outline: Outline
    values: int
    characters: int
    height: int
    """The value is this many collections deep."""


class _Builder:
    """The builder makes data straight from the parser's events, so it holds only the data and its lines."""

    def __init__(self, content: bytes, source: str, most_values: int, aliases: AliasTally) -> None:
        self._loader = _Loader(content)
        self._next = self._loader.get_event
        self._source = source
        self._most_values = most_values
        self._alias_tally = aliases
        self._anchors: dict[str, _Anchored | None] = {}
        """None stands for an anchored value that has not ended yet."""
        self._plain_scalars: dict[str, Any] = {}
        """This caches each plain scalar's value. Most recur, and resolving costs more than parsing."""
        self._keys: dict[str, str] = {}
        self._repeats: list[tuple[str, int]] = []
        """This holds each key that the current document repeats, with its line."""
        self._values = self._characters = self._deepest = 0
        self._aliased_values = self._aliased_characters = 0

    def documents(self, repeated_keys: list[Problem] | None) -> list[Document]:
        documents = []
        while event := self._next():
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                data, outline = self._value(first := self._next(), _line_of(first.start_mark), 0)
                self._report_repeats(repeated_keys if isinstance(data, dict) and "kind" in data else None)
                if data is not None:
                    documents.append(Document(self._source, data, FieldLines(outline)))
        return documents

    def _report_repeats(self, repeated_keys: list[Problem] | None) -> None:
        for key, line in self._repeats:
            if repeated_keys is None:
                raise _repeated(self._source, line, key)
            location = Location(self._source, line)
            cause = f"{location}: the key {key!r:.80} appears twice, and its last value counts"
            repeated_keys.append(Problem(Code.REPEATED_KEY, cause, "Remove one", location=location))
        self._repeats.clear()

    def _value(self, event: Any, line: int, depth: int) -> tuple[Any, Outline]:
        """Read the value that begins with this event. `line` is that of its key, if it has one."""
        if type(event) is yaml.AliasEvent:
            anchored = self._aliased(event, depth)
            data = self._scalar(anchored.event, line) if anchored.height == 0 else _copied(anchored.data)
            return data, line if isinstance(anchored.outline, int) else (line, anchored.outline[1])
        if event.anchor is None:
            return self._literal(event, line, depth)
        self._begin_anchor(event)
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, depth
        data, outline = self._literal(event, line, depth)
        sizes = self._values - values, self._characters - characters, self._deepest - depth
        self._anchors[event.anchor] = _Anchored(event, data, outline, *sizes)
        self._deepest = max(deepest, self._deepest)
        return data, outline

    def _literal(self, event: Any, line: int, depth: int) -> tuple[Any, Outline]:
        """Read a value that is written out, and not an alias."""
        self._values += 1
        if self._values > self._most_values:
            raise BadInput(Code.BAD_FILE, f"{self._source} has more than {MAX_VALUES:,} values", "Split it")
        if type(event) is yaml.ScalarEvent:
            self._characters += len(event.value)
            return self._scalar(event, line), line
        if depth >= self._deepest:
            self._descend(depth + 1, event)
        read_collection = self._mapping if type(event) is yaml.MappingStartEvent else self._sequence
        data, inner = read_collection(depth + 1)
        return data, (line, inner) if inner else line

    def _sequence(self, depth: int) -> tuple[list[Any], list[Outline]]:
        items, outlines = [], []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            item, outline = self._value(event, event.start_mark.line + 1, depth)
            items.append(item)
            outlines.append(outline)
        return items, outlines

    def _mapping(self, depth: int) -> tuple[dict[str, Any], dict[str, Outline]]:
        fields: dict[str, Any] = {}
        outlines: dict[str, Outline] = {}
        merged: list[tuple[dict[str, Any], Any]] = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            line = event.start_mark.line + 1
            if type(event) is not yaml.ScalarEvent or event.anchor:
                event = self._anchored_or_aliased_key(event, depth)
            self._characters += len(event.value)
            key = self._keys.setdefault(event.value, event.value)
            if event.tag == _MERGE or (key == "<<" and event.implicit[0]):
                merged += self._merged(*self._value(self._next(), line, depth), line)
                continue
            if key in fields:
                # Two objects have run together, and the first would be lost.
                if key == "kind" and "metadata" in fields and "apiVersion" in fields:
                    raise _repeated(self._source, line, key)
                self._repeats.append((key, line))
            fields[key], outlines[key] = self._value(self._next(), line, depth)
        if not merged:
            return fields, outlines
        merged.append((fields, outlines))
        return (
            {key: value for some, _ in merged for key, value in some.items()},
            {key: outline for _, some in merged for key, outline in some.items()},
        )

    def _merged(self, value: Any, outline: Any, line: int) -> list[tuple[dict[str, Any], Any]]:
        """Return the mappings that a `<<` brings in, the one that wins last."""
        if isinstance(value, dict):
            return [(value, outline[1])] if value else []
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            cause = "this is not valid YAML: only a mapping or a list of mappings can be merged"
            raise _refusal(self._source, line, cause, "Correct what follows <<")
        return [(each, outline[1][n][1]) for n, each in enumerate(value) if each][::-1]

    def _anchored_or_aliased_key(self, event: Any, depth: int) -> Any:
        """Return the scalar event of a key that is an alias or has an anchor."""
        line = _line_of(event.start_mark)
        if type(event) is yaml.ScalarEvent:
            self._begin_anchor(event)
            self._anchors[str(event.anchor)] = _Anchored(event, None, line, 1, len(event.value), 0)
            return event
        if type(event) is yaml.AliasEvent and (anchored := self._aliased(event, depth)).height == 0:
            return anchored.event
        raise _refusal(self._source, line, "a key is not text", "If it is a {{ template }}, render it first")

    def _scalar(self, event: Any, line: int) -> Any:
        text = event.value
        if event.tag not in (None, "!"):
            return self._constructed(event.tag, event, line)
        if not event.implicit[0]:
            return text
        if text not in self._plain_scalars:
            tag = self._loader.resolve(yaml.ScalarNode, text, event.implicit)
            self._plain_scalars[text] = self._constructed(tag, event, line)
        return self._plain_scalars[text]

    def _constructed(self, tag: str, event: Any, line: int) -> Any:
        text = event.value
        # Unlike PyYAML, Kubernetes does not read 12:30 as a number in base 60.
        if tag in _KEPT_AS_TEXT or (tag in _NUMBERS and ":" in text):
            return text
        try:
            if tag in _NUMBERS and len(text) > LONGEST_NUMBER:
                raise ValueError("too many digits")
            return self._loader.construct_document(yaml.ScalarNode(tag, text, event.start_mark))
        except (ValueError, KeyError, IndexError) as error:
            raise _refusal(self._source, line, f"{text[:40]!r} cannot be read", "Put it in quotes") from error

    def _begin_anchor(self, event: Any) -> None:
        if event.anchor in self._anchors:
            cause = f"this is not valid YAML: the anchor &{event.anchor} appears twice"
            raise _refusal(self._source, _line_of(event.start_mark), cause, "Rename one")
        self._anchors[event.anchor] = None

    def _aliased(self, event: Any, depth: int) -> _Anchored:
        """Return what an alias stands for, once it is sure that a copy stays within the limits."""
        line = _line_of(event.start_mark)
        if event.anchor not in self._anchors:
            cause = f"this is not valid YAML: no anchor &{event.anchor} comes before its alias"
            raise _refusal(
                self._source, line, cause, "Add one in the same document, or put the text in quotes"
            )
        if not (anchored := self._anchors[event.anchor]):
            raise _refusal(
                self._source, line, "its aliases expand without end", "Move the alias out of its anchor"
            )
        self._values += anchored.values
        self._characters += anchored.characters
        self._aliased_values += anchored.values
        self._aliased_characters += anchored.characters
        self._alias_tally.values += anchored.values
        for count, most, what in (
            (self._aliased_values, MAX_ALIASED_VALUES, "values"),
            (self._aliased_characters, MAX_ALIASED_CHARACTERS, "characters"),
            (
                self._alias_tally.values,
                MAX_ALIASED_VALUES_IN_ALL,
                "values, with those of the files before it",
            ),
        ):
            if count > most:
                raise _refusal(
                    self._source, line, f"its aliases expand to more than {most:,} {what}", "Use fewer"
                )
        self._descend(depth + anchored.height, event)
        return anchored

    def _descend(self, depth: int, event: Any) -> None:
        if depth > DEEPEST_NESTING:
            raise _too_deep(self._source, _line_of(event.start_mark))
        self._deepest = max(self._deepest, depth)


def _copied(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _copied(value) for key, value in data.items()}
    return list(map(_copied, data)) if isinstance(data, list) else data


def _bad_character(error: yaml.reader.ReaderError, content: bytes, source: str) -> BadInput:
    if error.character == 0 and error.position < _WIDEST_CHARACTER_BYTES:
        return BadInput(
            Code.BAD_FILE, f"{source} is UTF-32, or UTF-16 without a byte-order mark", "Save it as UTF-8"
        )
    # The error's own position is no use: it counts bytes or characters depending on the loader.
    before = yaml.reader.Reader.NON_PRINTABLE.split(decode_text(content, source), maxsplit=1)[0]
    line = before.count("\n") + 1
    return _refusal(source, line, "it holds a control character", "Remove it, or save as UTF-8")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> BadInput:
    line = _line_of(error.problem_mark or error.context_mark)
    if "nesting depth" in str(error.problem):  # Looking ahead, libyaml has met its own limit.
        return _too_deep(source, line)
    above, written = ["", *_LINE_BREAK.split(text, line), "", ""][line - 1 : line + 1]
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


def _repeated(source: str, line: int, key: str) -> BadInput:
    return _refusal(
        source, line, f"the key {key!r} appears twice", "Remove one, or put --- between two documents"
    )


def _too_deep(source: str, line: int) -> BadInput:
    return _refusal(source, line, f"it is nested more than {DEEPEST_NESTING} deep", "Flatten it")


def _refusal(source: str, line: int, cause: str, remedy: str) -> BadInput:
    location = Location(source, line)
    return BadInput(Code.BAD_FILE, f"{location}: {cause}", remedy, location)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else "'" if _NEEDS_QUOTES.fullmatch(data) else None
        # Only in double quotes do Unicode's other line breaks come back as they were.
        style = '"' if re.search("[\x85\u2028\u2029]", data) else style
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(data: Any) -> str:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_UNWRAPPED)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def as_written(text: str, documents: Sequence[Document]) -> list[str]:
    """Return the author's text of each document, with its comments, ready to follow a `---` line.

    A document whose text cannot be separated from the others is written from its data instead.
    """
    pieces, comments = [], ""
    for piece in _SEPARATOR.split(text.removesuffix("\n") + "\n"):
        if _LEADING_COMMENTS.fullmatch(piece):
            comments += piece
        else:
            pieces.append(comments + piece)
            comments = ""
    if len(pieces) != len(documents):
        return [dump_yaml(document.data) for document in documents]
    return [
        piece if _parses_alone(piece, document) else dump_yaml(document.data)
        for piece, document in zip(pieces, documents, strict=True)
    ]


def leading_comments(text: str) -> str:
    return found[0] if (found := _LEADING_COMMENTS.match(text)) else ""


def _parses_alone(piece: str, document: Document) -> bool:
    try:
        alone = parse_documents(f"---\n{piece}", document.source, repeated_keys=[])
        return [each.data for each in alone] == [document.data]
    except BadInput:
        return False
