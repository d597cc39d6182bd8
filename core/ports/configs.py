"""The config files that a node was given."""

from typing import Protocol

from core.config import Config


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
