"""last-good-config.json: the config that was last in force. docs/reference/state.md gives the format."""

from contextlib import suppress
from typing import Annotated

from adapters.disk.fields import DAMAGE, StoredModel, decode, encode, key
from adapters.disk.folder import Folder
from core.config import StoredConfig
from core.problems import Code, Refusal, Unreachable

FORMAT_VERSION = 1
_NAME = "last-good-config.json"


class _File(StoredModel):
    name: Annotated[str | None, key("name")]
    text: Annotated[str | None, key("text")]
    dra_served: Annotated[bool, key("draServed")]


class JsonLastGoodConfig:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> StoredConfig | None:
        if (content := self._state.read(_NAME)) is None:
            return None
        try:
            stored = _File.read(decode(content))
            return StoredConfig(stored.name, stored.text, stored.dra_served)
        except DAMAGE as error:
            raise Refusal(Code.STATE_DAMAGED, f"{_NAME} is damaged", "Check the node's disk") from error

    def save(self, config: StoredConfig) -> None:
        # The file is read each time, so that one which is deleted or damaged meanwhile is written again.
        with suppress(Refusal, Unreachable):
            if self.load() == config:
                return
        document = _File(name=config.name, text=config.text, dra_served=config.dra_served).model_dump()
        try:
            self._state.write(_NAME, encode({"version": FORMAT_VERSION, **document}), durable=True)
        except Unreachable:
            with suppress(Unreachable):
                self._state.delete(_NAME)
            raise
