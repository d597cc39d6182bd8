"""For `validate`: tells what each file is, and gathers all that is wrong with it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from adapters.files.config import config_problems, sole_config
from adapters.files.config_files import ConfigFiles
from adapters.files.config_maps import held_problems, holds_configs, is_chart_values, is_config_map
from adapters.files.reader import read_documents
from adapters.k8s.conversion.manifests import Converted, convert
from core.documents import Document
from core.problems import BadInput, Code, Problem
from gpudra.cli.api_checks import api_warnings, held_api_warnings
from gpudra.cli.old_forms import notes_on

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Checked:
    source: str
    kind: str
    """config, values, manifests or unreadable."""
    problems: Sequence[Problem]
    unchecked: Counter[str] = field(default_factory=Counter)
    """How many objects of each unrelated kind were passed over."""
    warnings: Sequence[Problem] = ()
    """They do not fail the file, whatever their codes."""


def check_files(paths: Iterable[Path]) -> list[Checked]:
    files = {_source(file): _read(file) for path in paths for file in _files_at(path)}
    readable = [each for documents in files.values() if isinstance(documents, list) for each in documents]
    namespaces = [each for each in readable if _kind(each) == "Namespace"]
    # All at once, because an old claim's parameters may be in another file.
    converted: dict[str, list[Converted]] = {source: [] for source in files}
    for result in convert(readable, keep_betas=True):
        converted[result.original.source].append(result)
    return [_check(source, documents, converted[source], namespaces) for source, documents in files.items()]


def _files_at(path: Path) -> list[Path]:
    """A folder's YAML and JSON files; or all of them if it has none, as in a mounted ConfigMap."""
    try:
        names = () if str(path) == "-" else ConfigFiles(path, {}).names() or ()
    except BadInput:
        names = ()
    chosen = [name for name in names if name.lower().endswith(_SUFFIXES)] or names
    return [path / name for name in chosen] or [path]


def _source(file: Path) -> str:
    return "standard input" if str(file) == "-" else str(file)


def _read(file: Path) -> list[Document] | Problem:
    try:
        documents = list(_without_lists(read_documents(file)))
    except BadInput as error:
        if isinstance(error.__cause__, IsADirectoryError):
            return Problem(
                Code.BAD_FILE, f"{file} holds no files that can be read", "Name the files themselves"
            )
        return error.problem
    if not documents and str(file) == "-":
        # An empty file is a valid config, but an empty pipe is a command that failed.
        return Problem(Code.BAD_FILE, "Standard input is empty", "Check that whatever wrote it succeeded")
    return documents


def _without_lists(documents: Iterable[Document]) -> Iterator[Document]:
    for document in documents:
        if _kind(document) == "List" and isinstance(document.data.get("items"), list):
            yield from _without_lists(document.parts("items"))
        else:
            yield document


def _kind(document: Document) -> str | None:
    """None for anything that does not set out to be a Kubernetes object."""
    data = document.data
    return str(data.get("kind")) if isinstance(data, dict) and data.keys() & {"kind", "apiVersion"} else None


def _check(
    source: str,
    documents: list[Document] | Problem,
    converted: Sequence[Converted],
    namespaces: Sequence[Document],
) -> Checked:
    if isinstance(documents, Problem):
        return Checked(source, "unreadable", [documents])
    if any(map(_kind, documents)):
        return _check_objects(source, converted, namespaces)
    try:
        document = sole_config(documents, source)
    except BadInput as error:
        return Checked(source, "config", [error.problem])
    if is_chart_values(document):
        return Checked(
            source, "values", list(held_problems(document)), warnings=list(held_api_warnings(document))
        )
    return Checked(source, "config", config_problems(document), warnings=list(api_warnings(document)))


def _check_objects(source: str, converted: Sequence[Converted], namespaces: Sequence[Document]) -> Checked:
    # Imported here: the Kubernetes client's models take a second to load, which no config file needs.
    from gpudra.cli.manifest_checks import check_manifests

    documents = [each for result in converted if not result.faults for each in result.documents]
    only_maps = all(map(is_config_map, documents))
    ours = [each for each in documents if is_config_map(each) and (only_maps or holds_configs(each))]
    problems, unrelated = check_manifests([each for each in documents if each not in ours], namespaces)
    problems += (problem for config_map in ours for problem in held_problems(config_map))
    problems += (old_forms := [*(fault for each in converted for fault in each.faults), *notes_on(converted)])
    if (
        unrelated
        and not old_forms
        and all(each in unrelated or _kind(each) == "Namespace" for each in documents)
    ):
        problems += config_problems(min(unrelated, key=lambda each: _kind(each) != "DaemonSet"))
        unrelated = []
    warnings = [warning for config_map in ours for warning in held_api_warnings(config_map)]
    return Checked(source, "manifests", problems, Counter(str(_kind(each)) for each in unrelated), warnings)
