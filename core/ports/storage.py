"""The node's disk. Every call may raise Unreachable (DiskFailed), and can be repeated."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from core.model.checkpoint import ClaimCheckpoint, KnownGpus
from core.model.config import Config, StoredConfig
from core.model.container_edits import ContainerEdits
from core.model.health import GpuHealth

# MERGED: The node's disk. Every call may raise Unreachable (DiskFailed), and can be repeated.


class CheckpointStore(Protocol):
    """One record for each claim. A write is atomic and outlasts the process, but not the boot."""

    def load(self) -> tuple[Sequence[ClaimCheckpoint], Sequence[str]]:
        """This boot's records, and the UIDs of claims whose files cannot be read and have been set aside.

        Records of earlier boots are dropped, but for leases, whose pods come back unannounced.
        """

    def write(self, checkpoint: ClaimCheckpoint) -> None: ...

    def delete(self, uid: str) -> None: ...


class KnownGpuStore(Protocol):
    """A save is atomic and outlasts a power cut."""

    def load(self) -> KnownGpus | None:
        """None if the file was damaged and has been set aside."""

    def save(self, known: KnownGpus) -> None: ...


class HealthFile(Protocol):
    """A save is atomic and outlasts a power cut."""

    def load(self) -> Mapping[str, GpuHealth] | None:
        """By UUID. None if the file was damaged and has been set aside."""

    def save(self, charts: Mapping[str, GpuHealth]) -> None: ...


class CdiSpecs(Protocol):
    """The files that tell the container runtime what each claim's containers get."""

    def write(
        self, checkpoint: ClaimCheckpoint, common: ContainerEdits, devices: Mapping[str, ContainerEdits]
    ) -> Mapping[str, str]:
        """Atomically. Returns each device's CDI id, which depends only on the UID and the device's name."""

    def delete(self, uid: str) -> None:
        """If it fails, the spec is marked as ended for the next agent, as far as the disk allows."""

    def uids(self) -> Sequence[str]:
        """The claims that have a spec written by gpudra, or the mark of one."""

    def checkpoint(self, uid: str) -> ClaimCheckpoint | None:
        """The live part of the record that it was written for.

        It is None if the spec is missing, damaged, marked as ended or of an earlier boot.
        """

    def recover(self) -> None:
        """Read the last agent's marks, and delete the drafts that it left. Call it before all else."""


# MERGED: The config files that a node was given.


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
