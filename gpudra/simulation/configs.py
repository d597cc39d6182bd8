"""Lets a simulation's --config be whatever `validate` reads: a config, a ConfigMap or a chart's values."""

from dataclasses import replace

from adapters.files.config.held import HeldConfigs
from adapters.files.config.load import holds_configs, is_config_map
from adapters.files.config.overrides import value_at
from adapters.files.config.values import (
    beside_configs,
    configs_path,
    flags_in,
    is_chart_values,
    overrides_in,
    released_values,
)
from adapters.files.mig_layouts.load import CHART_LAYOUTS, is_layouts_file, layout_texts
from adapters.files.reader import read_documents
from core.errors import Code
from core.model.config import MigPolicy
from core.model.document import Document, FieldError
from gpudra.settings import Settings

_ONE_FILE = "Give what `helm get values -o yaml` prints for the release"


def with_held_configs(settings: Settings) -> Settings:
    """Return the settings that agents would have with the ConfigMap or the values at --config."""
    if not (path := settings.config_path) or not path.is_file():
        return settings
    documents = list(read_documents(path))
    if values := next(filter(is_chart_values, documents), None):
        return _with_values(settings, values)
    config_maps = list(filter(is_config_map, documents))
    if holders := list(filter(holds_configs, (it for it in config_maps if not layout_texts(it)))):
        if len(holders) > 1:
            cause, remedy = "a second ConfigMap of configs begins", "Give only the one that the agents mount"
            raise holders[1].refusal_at((), Code.BAD_CONFIG, cause, remedy)
        return replace(settings, configs=HeldConfigs(holders[0], settings.config_overrides))
    for document in documents:
        if values := released_values(document):
            if value_at(document.data, ("spec", "valuesFrom")):
                fault = FieldError(
                    ("spec", "valuesFrom"), "names values that are not in this file", _ONE_FILE
                )
                raise document.refusal(Code.BAD_CONFIG, fault)
            return _with_values(settings, values)
        if is_layouts_file(document) or (document in config_maps and layout_texts(document)):
            remedy = "Give them with --mig declared --mig-layouts"
            raise document.refusal_at((), Code.BAD_CONFIG, "these are MIG layouts, not a config", remedy)
    return settings


def _with_values(settings: Settings, values: Document) -> Settings:
    """Apply the values, except where a flag differs from its default."""
    own, given = settings.config_flags, flags_in(values)
    flags = replace(
        own,
        api=own.api or given.api,
        mig=given.mig if own.mig is MigPolicy.STATIC else own.mig,
        default_config=own.default_config or given.default_config,
    )
    overrides = {**overrides_in(values), **settings.config_overrides}
    has_configs = value_at(values.data, configs_path(values))
    if not has_configs and (name := beside_configs(values, "name")):
        fault = FieldError(
            (*configs_path(values)[:-1], "name"),
            f"names the ConfigMap {name}, whose configs are not in this file",
            "Give that ConfigMap's manifest instead",
        )
        raise values.refusal(Code.CONFIG_NOT_FOUND, fault)
    has_layouts = value_at(values.data, CHART_LAYOUTS) and flags.mig is MigPolicy.DECLARED
    return replace(
        settings,
        config_path=settings.config_path if has_configs else None,
        configs=HeldConfigs(values, overrides) if has_configs else None,
        config_overrides=overrides,
        config_flags=flags,
        strict_tuning=settings.strict_tuning or values.data.get("strictTuning") is True,
        mig_layouts_path=settings.mig_layouts_path or (settings.config_path if has_layouts else None),
    )
