"""The config files that a node was given."""

from typing import Protocol

from core.config import Config, StoredConfig


class Configs(Protocol):
    """Both calls answer for this moment, and are cheap while nothing has changed."""

    def names(self) -> tuple[str, ...] | None:
        """The named configs, sorted. None if there is no choice to make: a single file, or no file.

        Raises BadInput if they cannot be listed.
        """

    def load(self, name: str | None) -> Config:
        """With flags and variables applied. None means the single file, or else the built-in defaults.

        Raises BadInput: ConfigNotFound for a name that is not listed, BadConfig for one that cannot be used.
        """

    def parse(self, name: str | None, text: str | None) -> Config:
        """Read the text of a config that was loaded earlier, under the present flags and variables.

        Raises BadInput if it cannot be used.
        """


class LastGoodConfig(Protocol):
    """The node's copy of the config that was last in force. Both calls may raise Unreachable (DiskFailed)."""

    def load(self) -> StoredConfig | None:
        """Return None if there is no copy. Raises Refusal (StateDamaged) for one that is damaged."""

    def save(self, config: StoredConfig) -> None:
        """Store it, unless it is stored already. A save is atomic and outlasts a power cut.

        If it fails, the older copy is removed as far as the disk allows, since its limits may be looser.
        """
