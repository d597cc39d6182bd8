"""last-good-config.json: the config that was last in force. docs/reference/state.md gives the format."""

from contextlib import suppress

from adapters.disk.fields import DAMAGE, decode, encode, optional, typed
from adapters.disk.folder import Folder
from core.config import StoredConfig
from core.problems import Code, Refusal, Unreachable

FORMAT_VERSION = 1
_NAME = "last-good-config.json"


class JsonLastGoodConfig:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> StoredConfig | None:
        if (content := self._state.read(_NAME)) is None:
            return None
        try:
            stored = decode(content)
            return StoredConfig(
                optional(stored["name"], str), optional(stored["text"], str), typed(stored["draServed"], bool)
            )
        except DAMAGE as error:
            raise Refusal(Code.STATE_DAMAGED, f"{_NAME} is damaged", "Check the node's disk") from error

    def save(self, config: StoredConfig) -> None:
        # The file is read each time, so that one which is deleted or damaged meanwhile is written again.
        with suppress(Refusal, Unreachable):
            if self.load() == config:
                return
        document = {"name": config.name, "text": config.text, "draServed": config.dra_served}
        try:
            self._state.write(_NAME, encode({"version": FORMAT_VERSION, **document}), durable=True)
        except Unreachable:
            with suppress(Unreachable):
                self._state.delete(_NAME)
            raise
