"""The node's disk. Every call may raise Unreachable (DiskFailed), and can be repeated."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from core.edits import ContainerEdits
from core.records import KnownCards, Record
from core.verdicts import Chart


class Journal(Protocol):
    """One record for each claim. A write is atomic and outlasts the process, but not the boot."""

    def load(self) -> tuple[Sequence[Record], Sequence[str]]:
        """This boot's records, and the UIDs of claims whose files cannot be read and have been set aside.

        Records of earlier boots are dropped, but for leases, whose pods come back unannounced.
        """

    def write(self, record: Record) -> None: ...

    def delete(self, uid: str) -> None: ...


class CardFile(Protocol):
    """A save is atomic and outlasts a power cut."""

    def load(self) -> KnownCards | None:
        """None if the file was damaged and has been set aside."""

    def save(self, known: KnownCards) -> None: ...


class HealthFile(Protocol):
    """A save is atomic and outlasts a power cut."""

    def load(self) -> Mapping[str, Chart] | None:
        """By UUID. None if the file was damaged and has been set aside."""

    def save(self, charts: Mapping[str, Chart]) -> None: ...


class CdiSpecs(Protocol):
    """The files that tell the container runtime what each claim's containers get."""

    def write(
        self, record: Record, common: ContainerEdits, devices: Mapping[str, ContainerEdits]
    ) -> Mapping[str, str]:
        """Atomically. Returns each device's CDI id, which depends only on the UID and the device's name."""

    def delete(self, uid: str) -> None:
        """If it fails, the spec is marked as ended for the next agent, as far as the disk allows."""

    def uids(self) -> Sequence[str]:
        """The claims that have a spec written by gpudra, or the mark of one."""

    def record(self, uid: str) -> Record | None:
        """The live part of the record that it was written for.

        It is None if the spec is missing, damaged, marked as ended or of an earlier boot.
        """

    def recover(self) -> None:
        """Read the last agent's marks, and delete the drafts that it left. Call it before all else."""
