"""Reads the config file: NVIDIA's `version: v1`, and our `gpus` rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from adapters.files.config_faults import value_faults
from adapters.files.config_layout import lost_indentation, refuse_manifest, respelt, unknown_keys
from adapters.files.config_overrides import beaten_keys, override
from adapters.files.config_schema import (
    CardRule,
    ConfigFile,
    Flags,
    Imex,
    Match,
    Naming,
    PluginFlags,
    SharingMethod,
)
from adapters.files.config_unsupported import unsupported_keys
from core.config import (
    Config,
    IdStrategy,
    ListStrategy,
    MigLayout,
    MigStrategy,
    PluginOptions,
    ReplicaPolicy,
    Replication,
    ResourcePattern,
    Rule,
    Sharing,
)
from core.documents import Document, Fault
from core.extras import Extras
from core.problems import BadInput, Code, Problem
from core.report import Door

_PLUGIN_KEYS = ("flags", "sharing", "resources")


def read_config(document: Document, name: str | None, overrides: Mapping[str, str]) -> Config:
    """`overrides` holds flags and variables as text, by their key's path under `flags`, and beats the file.

    Raises BadInput for a config that cannot be used. Lesser faults become its warnings.
    """
    outcome = _read(document, overrides)
    if isinstance(outcome, Config):
        return replace(outcome, name=name)
    raise BadInput(Code.BAD_CONFIG, outcome[0].cause, outcome[0].remedy, outcome[0].location)


def config_problems(document: Document) -> Sequence[Problem]:
    """All that is wrong, where read_config stops at the first refusal."""
    try:
        outcome = _read(document, {})
    except BadInput as error:
        return [error.problem]
    return outcome.warnings if isinstance(outcome, Config) else outcome


def sole_config(documents: Sequence[Document], source: str) -> Document:
    """The one document of a config file. An empty file means the defaults."""
    for document in documents:
        refuse_manifest(document)
    if len(documents) > 1:
        remedy = "Give each config a file of its own"
        raise documents[1].refusal_at((), Code.BAD_CONFIG, "a second document begins", remedy)
    return documents[0] if documents else Document(source, None)


def _read(saved: Document, overrides: Mapping[str, str]) -> Config | list[Problem]:
    """The config, or else its problems with the refusals first."""
    refuse_manifest(saved)
    written = respelt(saved)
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
    warnings += _problems(Code.CONFIG_UNMET, beaten_keys(written, document), written)
    has_plugin_keys = any(key in (written.data or ()) for key in _PLUGIN_KEYS)
    return replace(_config(file, unknown), has_plugin_keys=has_plugin_keys, warnings=tuple(warnings))


def _problems(code: Code, faults: Iterable[Fault], document: Document) -> list[Problem]:
    return [document.refusal(code, fault).problem for fault in faults]


def _config(file: ConfigFile, unknown: Sequence[Fault]) -> Config:
    sharing, resources = file.sharing, file.resources
    # Each device goes to the first entry that names it, and NVIDIA's plugin lets `mps` win.
    methods = {Sharing.MPS: sharing.mps, Sharing.TIME_SLICING: sharing.time_slicing} if sharing else {}
    doubtful = {fault.path[1] for fault in unknown if _widens_a_rule(fault)}
    return Config(
        options=_options(file),
        patterns=_patterns(resources.gpus if resources else None),
        mig_patterns=_patterns(resources.mig if resources else None),
        replications=tuple(
            each for way, method in methods.items() if method for each in _replications(way, method)
        ),
        rules=tuple(_rule(rule) for position, rule in enumerate(file.gpus or ()) if position not in doubtful),
    )


def _patterns(namings: Sequence[Naming] | None) -> tuple[ResourcePattern, ...]:
    return tuple(ResourcePattern(naming.pattern, naming.name) for naming in namings or ())


def _rule(rule: CardRule) -> Rule:
    api, mig = Door(rule.api) if rule.api else None, MigLayout(rule.mig) if rule.mig else None
    return Rule(rule.match.index, rule.match.uuid, rule.match.product, api, mig, rule.share_by == "memory")


def _options(file: ConfigFile) -> PluginOptions:
    flags, imex = file.flags or Flags.model_validate({}), file.imex or Imex.model_validate({})
    plugin, usual = flags.plugin or PluginFlags.model_validate({}), PluginOptions()
    strategies = dict.fromkeys(plugin.device_list_strategy or usual.list_strategies)
    return PluginOptions(
        list_strategies=tuple(map(ListStrategy, strategies)),
        id_strategy=IdStrategy(plugin.device_id_strategy or usual.id_strategy),
        pass_device_specs=bool(plugin.pass_device_specs),
        replica_policy=ReplicaPolicy(plugin.shared_devices_allocation_policy or usual.replica_policy),
        cdi_annotation_prefix=plugin.cdi_annotation_prefix or usual.cdi_annotation_prefix,
        fail_on_init_error=flags.fail_on_init_error is not False,
        mig_strategy=MigStrategy(flags.mig_strategy or usual.mig_strategy),
        extras=Extras(
            flags.gds_enabled,
            flags.gdrcopy_enabled,
            flags.mofed_enabled,
            tuple(set(imex.channel_ids or ())),
            bool(imex.required),
        ),
    )


def _replications(sharing: Sharing, method: SharingMethod) -> Iterator[Replication]:
    one_each = method.fail_requests_greater_than_one
    if one_each is None:
        one_each = sharing is Sharing.MPS
    for entry in method.resources:
        rename = entry.rename or (f"{entry.name}.shared" if method.rename_by_default else None)
        yield Replication(entry.name, entry.replicas, entry.devices, rename, sharing, one_each)


def _widens_a_rule(unknown: Fault) -> bool:
    """Without its misspelt or misplaced condition, a rule meant for one card would take them all."""
    path = unknown.path
    return path[0] == "gpus" and (path[2:3] == ("match",) or path[-1] in Match.model_fields)


def _with_consequence(unknown: Fault) -> Fault:
    if _widens_a_rule(unknown):
        return replace(unknown, complaint=f"{unknown.complaint}, so its rule is left out")
    return unknown
