"""Loads a config: NVIDIA's `version: v1` and gpudra's `gpus` rules.

A config may be a file of its own, or be embedded in a ConfigMap manifest or in the Helm chart's values.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from adapters.files.config.diagnostics import (
    lost_indentation,
    refuse_manifest,
    unknown_keys,
    unsupported_keys,
    value_faults,
    with_schema_case,
)
from adapters.files.config.overrides import overridden_keys, override, value_at
from adapters.files.config.schema import (
    ConfigFile,
    Flags,
    GpuRuleSection,
    Imex,
    Match,
    Naming,
    PluginFlags,
    SharingMethod,
)
from adapters.files.config.values import configs_path
from adapters.files.embedded import embedded_document
from core.errors import BadInput, Code, Problem
from core.model.config import (
    Config,
    GpuRule,
    IdStrategy,
    ListStrategy,
    MigPolicy,
    MigStrategy,
    PluginOptions,
    ReplicaPolicy,
    Replication,
    ResourcePattern,
    ServingApi,
    Sharing,
)
from core.model.container_edits import ExtraDevices
from core.model.document import Document, FieldError, FieldPath
from core.model.repair import RepairPolicy

_PLUGIN_KEYS = ("flags", "sharing", "resources")

_CONFIG_MAP_DATA = ("data",)
_CONFIG_KEY = re.compile(r'^[\s{]*"?(version"?: *"?v1\b|(flags|sharing|gpus|imex|repair)"?:)', re.MULTILINE)
# MIG Manager's list of the GPUs' clients also begins with `version: v1`.
_MIG_MANAGER_CLIENTS = "systemd-services:"


def read_config(document: Document, name: str | None, overrides: Mapping[str, str]) -> Config:
    """Return the config, or raise BadInput if it cannot be used. Lesser faults become its warnings.

    `overrides` holds flags and variables as text, by their key's path under `flags`. They take precedence
    over the file.
    """
    outcome = _read(document, overrides)
    if isinstance(outcome, Config):
        return replace(outcome, name=name)
    raise BadInput(Code.BAD_CONFIG, outcome[0].cause, outcome[0].remedy, outcome[0].location)


def config_problems(document: Document) -> Sequence[Problem]:
    """Return every problem of a config, where `read_config` stops at the first error."""
    try:
        outcome = _read(document, {})
    except BadInput as error:
        return [error.problem]
    return outcome.warnings if isinstance(outcome, Config) else outcome


def sole_config(documents: Sequence[Document], source: str) -> Document:
    """Return the one document of a config file. An empty file means the defaults."""
    for document in documents:
        refuse_manifest(document)
    if len(documents) > 1:
        remedy = "Give each config a file of its own"
        raise documents[1].refusal_at((), Code.BAD_CONFIG, "a second document begins", remedy)
    return documents[0] if documents else Document(source, None)


def _read(saved: Document, overrides: Mapping[str, str]) -> Config | list[Problem]:
    """Return the config, or else its problems with the errors before the warnings."""
    refuse_manifest(saved)
    written = with_schema_case(saved)
    if fault := lost_indentation(written.data):
        raise written.refusal(Code.BAD_CONFIG, fault)
    document = override(written, overrides)
    unknown = unknown_keys(document.data)
    warnings = _problems(Code.CONFIG_KEY_UNKNOWN, map(_with_consequence, unknown), document)
    try:
        file = ConfigFile.model_validate(document.data)
    except ValidationError as error:
        return _problems(Code.BAD_CONFIG, value_faults(error, unknown), document) + warnings
    warnings += _problems(Code.CONFIG_KEY_UNSUPPORTED, unsupported_keys(document.data), document)
    warnings += _problems(Code.CONFIG_UNMET, overridden_keys(written, document), written)
    has_plugin_keys = any(key in (written.data or ()) for key in _PLUGIN_KEYS)
    return replace(_config(file, unknown), has_plugin_keys=has_plugin_keys, warnings=tuple(warnings))


def _problems(code: Code, faults: Iterable[FieldError], document: Document) -> list[Problem]:
    return [document.refusal(code, fault).problem for fault in faults]


def _config(file: ConfigFile, unknown: Sequence[FieldError]) -> Config:
    sharing, resources = file.sharing, file.resources
    # Each device goes to the first entry that names it, and NVIDIA's plugin lets `mps` win.
    methods = {Sharing.MPS: sharing.mps, Sharing.TIME_SLICING: sharing.time_slicing} if sharing else {}
    unsafe_rules = {fault.path[1] for fault in unknown if _widens_a_rule(fault)}
    return Config(
        options=_options(file),
        patterns=_patterns(resources.gpus if resources else None),
        mig_patterns=_patterns(resources.mig if resources else None),
        replications=tuple(
            each for mode, method in methods.items() if method for each in _replications(mode, method)
        ),
        rules=tuple(
            _rule(rule) for position, rule in enumerate(file.gpus or ()) if position not in unsafe_rules
        ),
        repair=RepairPolicy(file.repair) if file.repair else None,
    )


def _patterns(namings: Sequence[Naming] | None) -> tuple[ResourcePattern, ...]:
    return tuple(ResourcePattern(naming.pattern, naming.name) for naming in namings or ())


def _rule(rule: GpuRuleSection) -> GpuRule:
    api, mig = ServingApi(rule.api) if rule.api else None, MigPolicy(rule.mig) if rule.mig else None
    return GpuRule(
        index=rule.match.index,
        uuid=rule.match.uuid,
        product=rule.match.product,
        api=api,
        mig=mig,
        by_memory=rule.share_by == "memory",
        repair=RepairPolicy(rule.repair) if rule.repair else None,
    )


def _options(file: ConfigFile) -> PluginOptions:
    flags, imex = file.flags or Flags.model_validate({}), file.imex or Imex.model_validate({})
    plugin, defaults = flags.plugin or PluginFlags.model_validate({}), PluginOptions()
    strategies = dict.fromkeys(plugin.device_list_strategy or defaults.list_strategies)
    return PluginOptions(
        list_strategies=tuple(map(ListStrategy, strategies)),
        id_strategy=IdStrategy(plugin.device_id_strategy or defaults.id_strategy),
        pass_device_specs=bool(plugin.pass_device_specs),
        replica_policy=ReplicaPolicy(plugin.shared_devices_allocation_policy or defaults.replica_policy),
        cdi_annotation_prefix=plugin.cdi_annotation_prefix or defaults.cdi_annotation_prefix,
        fail_on_init_error=flags.fail_on_init_error is not False,
        mig_strategy=MigStrategy(flags.mig_strategy or defaults.mig_strategy),
        extras=ExtraDevices(
            gds=flags.gds_enabled,
            gdrcopy=flags.gdrcopy_enabled,
            mofed=flags.mofed_enabled,
            imex_channels=tuple(set(imex.channel_ids or ())),
            imex_required=bool(imex.required),
        ),
    )


def _replications(sharing: Sharing, method: SharingMethod) -> Iterator[Replication]:
    one_replica_per_container = method.fail_requests_greater_than_one
    if one_replica_per_container is None:
        one_replica_per_container = sharing is Sharing.MPS
    for entry in method.resources:
        rename = entry.rename or (f"{entry.name}.shared" if method.rename_by_default else None)
        yield Replication(
            entry.name, entry.replicas, entry.devices, rename, sharing, one_replica_per_container
        )


def _widens_a_rule(unknown: FieldError) -> bool:
    """Return whether the key is a misspelt or misplaced condition, without which a rule matches more GPUs."""
    path = unknown.path
    return path[0] == "gpus" and (path[2:3] == ("match",) or path[-1] in Match.model_fields)


def _with_consequence(unknown: FieldError) -> FieldError:
    if _widens_a_rule(unknown):
        return replace(unknown, complaint=f"{unknown.complaint}, so its rule is left out")
    return unknown


def is_config_map(document: Document) -> bool:
    return bool(value_at(document.data, ("kind",)) == "ConfigMap")


def holds_configs(config_map: Document) -> bool:
    """Return whether the ConfigMap holds gpudra's configs, and not those of some workload beside it."""
    texts = map(str, _entries(config_map, _CONFIG_MAP_DATA).values())
    return any(_CONFIG_KEY.search(text) and _MIG_MANAGER_CLIENTS not in text for text in texts)


def embedded_config_problems(parent: Document) -> Iterator[Problem]:
    """Yield the problems of each config in a ConfigMap or a chart's values."""
    path = _configs_path(parent)
    default_path = (*path[:-1], "default")
    names, default = list(_entries(parent, path)), value_at(parent.data, default_path)
    if not names:
        fault = FieldError(
            path, "holds no configs", "Give each a key there, or check the config files themselves"
        )
        yield parent.refusal(Code.BAD_CONFIG, fault).problem
    elif default and default not in names:
        fault = FieldError(
            default_path, f"is {default!r}, but the configs are {', '.join(names)}", "Name one of those"
        )
        yield parent.refusal(Code.CONFIG_NOT_FOUND, fault).problem
    for name in names:
        try:
            yield from config_problems(_entry(parent, (*path, name)))
        except BadInput as error:
            yield replace(error.problem, code=Code.BAD_CONFIG)


def embedded_configs(parent: Document) -> dict[str, Document]:
    """Return each config in a ConfigMap or a chart's values that can be parsed, by its name."""
    path, configs = _configs_path(parent), {}
    for name in _entries(parent, path):
        with suppress(BadInput):
            configs[str(name)] = _entry(parent, (*path, name))
    return configs


def _configs_path(parent: Document) -> FieldPath:
    return _CONFIG_MAP_DATA if is_config_map(parent) else configs_path(parent)


def _entries(parent: Document, path: FieldPath) -> dict[str, Any]:
    entries = value_at(parent.data, path)
    return entries if isinstance(entries, dict) else {}


def _entry(parent: Document, path: FieldPath) -> Document:
    content = value_at(parent.data, path)
    if not isinstance(content, str):
        if is_config_map(parent):
            raise parent.refusal(Code.BAD_CONFIG, FieldError(path, "must be text", "Write | after its name"))
        return parent.part(path)
    return embedded_document(parent, path, sole_config)
