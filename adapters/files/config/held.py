"""Implements the Configs port on the configs that a ConfigMap's manifest or a chart's values hold."""

import json
from collections.abc import Mapping
from dataclasses import replace

from adapters.files.config.files import ConfigFiles
from adapters.files.config.load import embedded_config_problems, embedded_configs, read_config
from core.errors import BadInput, Code
from core.model.config import Config
from core.model.document import Document

_FATAL = Code.BAD_CONFIG, Code.CONFIG_NOT_FOUND


class HeldConfigs(ConfigFiles):
    """These configs are chosen by name, as from the mounted ConfigMap. All are read at once."""

    def __init__(self, holder: Document, overrides: Mapping[str, str]) -> None:
        """Raise BadInput if there is no config, or if one cannot be used."""
        super().__init__(None, overrides)
        if fault := next((it for it in embedded_config_problems(holder) if it.code in _FATAL), None):
            raise BadInput(fault.code, fault.cause, fault.remedy, fault.location)
        self._configs = {
            name: replace(read_config(document, name, overrides), text=json.dumps(document.data, default=str))
            for name, document in embedded_configs(holder).items()
        }

    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self._configs))

    def load(self, name: str | None) -> Config:
        return self._configs.get(name or "") or super().load(name)
