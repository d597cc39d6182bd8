"""Finds out what kind each file is, and gathers all that is wrong with it.

A config is checked as the agents would run it, with the flags that a chart's values give them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from adapters.files.config.diagnostics import with_schema_case
from adapters.files.config.files import ConfigFiles
from adapters.files.config.load import (
    config_problems,
    embedded_config_problems,
    embedded_configs,
    holds_configs,
    is_config_map,
    read_config,
    sole_config,
)
from adapters.files.config.overrides import value_at
from adapters.files.config.values import (
    beside_configs,
    configs_path,
    flags_in,
    is_chart_values,
    overrides_in,
    released_values,
)
from adapters.files.kustomize import is_kustomization, require_no_rendering
from adapters.files.mig_layouts.load import CHART_LAYOUTS, is_layouts_file, layout_texts, only_document
from adapters.files.reader import files_under, read_documents, require_readable_together
from adapters.files.yaml import AliasTally
from adapters.k8s.conversion.manifests import Converted, convert
from adapters.k8s.operators.objects import name_of
from core.diagnostics.validation.configs import can_partition_on_demand, check_config, parts_needing_mps
from core.errors import BadInput, Code, Problem
from core.model.config import Config, MigPolicy
from core.model.document import Document, FieldError
from core.node.config_manager import ConfigFlags
from gpudra.validation.layouts import check_held_layouts, check_layouts, take_layouts
from gpudra.validation.manifests import KNOWN_GPUS, CheckedFile, ManifestChecks, notes_on

_SUFFIXES = (".yaml", ".yml", ".json")


def check_files(paths: Iterable[Path], recursive: bool = False) -> list[CheckedFile]:
    """Check these files and directories together, since an object in one may need an object in another."""
    found, aliases = [file for path in paths for file in _files_at(path, recursive)], AliasTally()
    require_readable_together(found)
    warnings: dict[str, list[Problem]] = {_source(file): [] for file in found}
    files = {_source(file): _read(file, aliases, warnings) for file in dict.fromkeys(found)}
    readable = [each for documents in files.values() if isinstance(documents, list) for each in documents]
    # All at once, because an old claim's parameters may be in another file.
    converted: dict[str, list[Converted]] = {source: [] for source in files}
    results = list(convert(readable, keep_betas=True))
    for result in results:
        converted[result.original.source].append(result)
    checks = cache(partial(_manifest_checks, results, any(map(_turns_mps_off, readable))))
    all_checked = [
        _check(source, documents, converted[source], checks) for source, documents in files.items()
    ]
    for checked in all_checked:
        checked.warnings += warnings[checked.source]
    return all_checked


def _files_at(path: Path, recursive: bool) -> list[Path]:
    """Return a directory's YAML and JSON files, or all files if it has none, as in a mounted ConfigMap."""
    try:
        if recursive and (found := files_under(path)):
            return found
        names = () if str(path) == "-" else ConfigFiles(path, {}).names() or ()
    except BadInput:
        names = ()
    chosen = [name for name in names if name.lower().endswith(_SUFFIXES)] or names
    return [path / name for name in chosen] or [path]


def _source(file: Path) -> str:
    return "standard input" if str(file) == "-" else str(file)


def _read(file: Path, aliases: AliasTally, warnings: Mapping[str, list[Problem]]) -> list[Document] | Problem:
    """Read a file. `warnings` has a list for each file that is being read."""
    try:
        documents = list(_without_lists(read_documents(file, aliases, warnings[_source(file)])))
        for kustomization in filter(is_kustomization, documents):
            require_no_rendering(kustomization, warnings.keys())
    except BadInput as error:
        if isinstance(error.__cause__, IsADirectoryError):
            remedy = "Name the files themselves, or give -R to read its subdirectories"
            return Problem(Code.BAD_FILE, f"{file} holds no files that can be read", remedy)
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
    """Return a document's kind, or None if it is not meant to be a Kubernetes object."""
    data = document.data
    return str(data.get("kind")) if isinstance(data, dict) and data.keys() & {"kind", "apiVersion"} else None


def _check(
    source: str,
    documents: list[Document] | Problem,
    converted: Sequence[Converted],
    manifest_checks: Callable[[], ManifestChecks],
) -> CheckedFile:
    if isinstance(documents, Problem):
        return CheckedFile(source, "unreadable", [documents])
    if documents and all(map(is_kustomization, documents)):
        return CheckedFile(source, "manifests", unchecked=Counter(["Kustomization"]))
    if any(map(_kind, documents)):
        return _check_objects(source, converted, manifest_checks())
    has_layouts = any(map(is_layouts_file, documents))
    try:
        document = (only_document if has_layouts else sole_config)(documents, source)
    except BadInput as error:
        return CheckedFile(source, "layouts" if has_layouts else "config", [error.problem])
    if has_layouts:
        checked = CheckedFile(source, "layouts")
        check_layouts(document, checked)
    elif is_chart_values(document):
        checked = CheckedFile(source, "values")
        _check_values(document, checked)
    else:
        checked = CheckedFile(source, "config")
        check_config_file(document, checked)
    return checked


def _manifest_checks(converted: Iterable[Converted], is_mps_off: bool) -> ManifestChecks:
    return ManifestChecks([each for each in _documents(converted) if _kind(each)], is_mps_off)


def _documents(converted: Iterable[Converted]) -> list[Document]:
    return [each for result in converted if not result.faults for each in result.documents]


def _without(documents: Sequence[Document], others: Sequence[Document]) -> list[Document]:
    excluded = set(map(id, others))
    return [each for each in documents if id(each) not in excluded]


def _check_objects(
    source: str, converted: Sequence[Converted], manifest_checks: ManifestChecks
) -> CheckedFile:
    objects, checked = _documents(converted), CheckedFile(source, "manifests")
    has_layouts = any(layout_texts(each) for each in objects if is_config_map(each))
    remains = (take_layouts(each, checked) if is_config_map(each) else each for each in objects)
    documents = list(filter(None, remains))
    # Among an application's other manifests, a ConfigMap in a file of its own is no attempt at a config.
    only_maps = (
        manifest_checks.has_only_config_maps and all(map(is_config_map, documents)) and not has_layouts
    )
    config_maps = [each for each in documents if is_config_map(each) and (only_maps or holds_configs(each))]
    unrelated = manifest_checks.check(_without(documents, config_maps), checked)
    for config_map in config_maps:
        _check_held_configs(config_map, checked)
    unrelated = [each for each in unrelated if not _check_release(each, checked)]
    old_forms = [*(fault for each in converted for fault in each.faults), *notes_on(converted)]
    checked.problems += old_forms
    has_nothing_to_check = all(_kind(each) == "Namespace" for each in _without(documents, unrelated))
    plugins = [each for each in unrelated if _is_device_plugin(each)]
    if plugins and has_nothing_to_check and not (old_forms or has_layouts):
        # The file was probably meant as a config, so report why it is not one.
        checked.problems += config_problems(plugins[0])
    else:
        checked.unchecked.update(str(_kind(each)) for each in unrelated)
    return checked


def _check_release(document: Document, checked: CheckedFile) -> bool:
    """Check the configs and layouts in a HelmRelease's values. Return whether it has any."""
    values = released_values(document)
    if not values or not any(value_at(values.data, path) for path in (configs_path(values), CHART_LAYOUTS)):
        return False
    _check_values(values, checked)
    return True


def _is_device_plugin(document: Document) -> bool:
    return _kind(document) == "DaemonSet" and "plugin" in name_of(document.data)


def check_config_file(document: Document, checked: CheckedFile) -> None:
    checked.problems += config_problems(document)
    _try_on_nodes(document, ConfigFlags(), {}, checked)


def _check_values(values: Document, checked: CheckedFile) -> None:
    has_layouts = bool(value_at(values.data, CHART_LAYOUTS))
    if has_layouts:
        check_held_layouts(values, CHART_LAYOUTS, checked)
    if has_layouts and values.data.get("mig") != MigPolicy.DECLARED:
        fault = FieldError(CHART_LAYOUTS, "has no effect unless mig is declared", "Set `mig: declared`")
        checked.warnings.append(values.refusal(Code.MIG_LAYOUT_IGNORED, fault).problem)
    if value_at(values.data, configs_path(values)):
        _check_held_configs(values, checked)
    elif not has_layouts:
        name = beside_configs(values, "name")
        cause = "these are chart values, with no config in them"
        remedy = f"Check the ConfigMap {name} too" if name else "Check the rest with `helm template`"
        checked.warnings.append(values.refusal_at((), Code.CONFIG_NOT_FOUND, cause, remedy).problem)
        checked.unchecked["file of chart values"] += 1


def _check_held_configs(holder: Document, checked: CheckedFile) -> None:
    """Check each config in a ConfigMap or in a chart's values."""
    checked.problems += embedded_config_problems(holder)
    given = ConfigFlags() if is_config_map(holder) else flags_in(holder)
    mig = MigPolicy.DYNAMIC if given.mig is MigPolicy.DYNAMIC else MigPolicy.STATIC
    flags, overrides = ConfigFlags(given.api, mig), {} if is_config_map(holder) else overrides_in(holder)
    configs = []
    for document in embedded_configs(holder).values():
        if config := _try_on_nodes(document, flags, overrides, checked):
            configs.append(config)
            if _turns_mps_off(holder):
                complaint, remedy = "needs MPS, but mpsSupervisor.enabled is false", "Set it to true"
                faults = (FieldError(path, complaint, remedy) for path in parts_needing_mps(config))
                checked.problems += (
                    with_schema_case(document).refusal(Code.MPS_FAILED, fault).problem for fault in faults
                )
    if (
        mig is MigPolicy.DYNAMIC
        and configs
        and not any(can_partition_on_demand(it, flags, KNOWN_GPUS) for it in configs)
    ):
        complaint = "has no effect: only DRA can partition on demand, and no config leaves it a GPU for that"
        fault = FieldError(
            ("mig",), complaint, "Set `api: dra`, here or in a rule for the GPUs that have MIG"
        )
        checked.warnings.append(holder.refusal(Code.CONFIG_UNMET, fault).problem)


def _turns_mps_off(document: Document) -> bool:
    return is_chart_values(document) and value_at(document.data, ("mpsSupervisor", "enabled")) is False


def _try_on_nodes(
    document: Document, flags: ConfigFlags, overrides: Mapping[str, str], checked: CheckedFile
) -> Config | None:
    """Try a config on sample nodes, and return it as an agent would have it.

    Return None if it has errors, which `checked` then holds.
    """
    try:
        alone = read_config(document, None, {})
    except BadInput:
        return None
    document = with_schema_case(document)
    # A rule that was left out for an error would shift the positions of the others.
    if len(alone.rules) < len(value_at(document.data, ("gpus",)) or ()):
        return None
    try:
        config = read_config(document, None, overrides) if overrides else alone
    except BadInput as error:
        if error.problem not in checked.problems:
            checked.problems.append(error.problem)
        return None
    checked.warnings += (
        it for it in config.warnings if it not in alone.warnings and it not in checked.warnings
    )
    checked.add(document, check_config(config, flags, KNOWN_GPUS), "config")
    return config
