"""For `validate`: tells what each file is, and gathers all that is wrong with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from adapters.files.config import config_problems, sole_config
from adapters.files.config_files import ConfigFiles
from adapters.files.config_maps import holds_configs, is_chart_values, is_config_map
from adapters.files.reader import read_documents, require_readable_together
from adapters.files.yaml_documents import AliasTally
from adapters.k8s.conversion.manifests import Converted, convert
from core.documents import Document
from core.problems import BadInput, Code, Problem
from gpudra.cli.checked import Checked
from gpudra.cli.config_checks import check_config_file, check_held_configs, turns_mps_off
from gpudra.cli.old_forms import notes_on

if TYPE_CHECKING:
    from gpudra.cli.manifest_checks import ManifestChecks

_SUFFIXES = (".yaml", ".yml", ".json")


def check_files(paths: Iterable[Path]) -> list[Checked]:
    found, aliases = [file for path in paths for file in _files_at(path)], AliasTally()
    require_readable_together(found)
    files = {_source(file): _read(file, aliases) for file in found}
    readable = [each for documents in files.values() if isinstance(documents, list) for each in documents]
    # All at once, because an old claim's parameters may be in another file.
    converted: dict[str, list[Converted]] = {source: [] for source in files}
    for result in (results := list(convert(readable, keep_betas=True))):
        converted[result.original.source].append(result)
    checks = cache(partial(_manifest_checks, results, any(map(turns_mps_off, readable))))
    return [_check(source, documents, converted[source], checks) for source, documents in files.items()]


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


def _read(file: Path, aliases: AliasTally) -> list[Document] | Problem:
    try:
        documents = list(_without_lists(read_documents(file, aliases)))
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
    manifest_checks: Callable[[], "ManifestChecks"],
) -> Checked:
    if isinstance(documents, Problem):
        return Checked(source, "unreadable", [documents])
    if any(map(_kind, documents)):
        return _check_objects(source, converted, manifest_checks())
    try:
        document = sole_config(documents, source)
    except BadInput as error:
        return Checked(source, "config", [error.problem])
    if is_chart_values(document):
        check_held_configs(document, checked := Checked(source, "values"))
    else:
        check_config_file(document, checked := Checked(source, "config"))
    return checked


def _manifest_checks(converted: Iterable[Converted], is_mps_off: bool) -> "ManifestChecks":
    # Imported here: the Kubernetes client's models take a second to load, which no config file needs.
    from gpudra.cli.manifest_checks import ManifestChecks

    return ManifestChecks([each for each in _documents(converted) if _kind(each)], is_mps_off)


def _documents(converted: Iterable[Converted]) -> list[Document]:
    return [each for result in converted if not result.faults for each in result.documents]


def _without(documents: Sequence[Document], others: Sequence[Document]) -> list[Document]:
    excluded = set(map(id, others))
    return [each for each in documents if id(each) not in excluded]


def _check_objects(source: str, converted: Sequence[Converted], manifest_checks: "ManifestChecks") -> Checked:
    documents, checked = _documents(converted), Checked(source, "manifests")
    only_maps = all(map(is_config_map, documents))
    ours = [each for each in documents if is_config_map(each) and (only_maps or holds_configs(each))]
    unrelated = manifest_checks.check(_without(documents, ours), checked)
    for config_map in ours:
        check_held_configs(config_map, checked)
    old_forms = [*(fault for each in converted for fault in each.faults), *notes_on(converted)]
    checked.problems += old_forms
    if (
        unrelated
        and not old_forms
        and all(_kind(each) == "Namespace" for each in _without(documents, unrelated))
    ):
        checked.problems += config_problems(min(unrelated, key=lambda each: _kind(each) != "DaemonSet"))
    else:
        checked.unchecked.update(str(_kind(each)) for each in unrelated)
    return checked
