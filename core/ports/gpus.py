"""The cards of one machine."""

from typing import Protocol

from core.cards import Card, ComputeMode, Driver, Survey, TimeSlice, Usage
from core.edits import ContainerEdits


class Gpus(Protocol):
    """Safe to call from any thread, and every call ends within a deadline.

    A call about one card may raise GpuLost (also for a UUID that is not there), GpuCallFailed or
    DriverUnavailable. A card that fails or hangs does not fail calls about others. Writes can be repeated.
    """

    @property
    def needs_nvidia_runtime(self) -> bool:
        """Whether a container that is only told its cards' names needs NVIDIA's runtime to get them."""

    def survey(self) -> Survey:
        """Describe the driver and its cards, by index. Changes no setting.

        An optional query that fails leaves its field empty. A card that cannot be identified or reached is
        listed as faulty and let go of, so that it can be reset. The others stay attached until `close`, so
        they keep their settings even without persistence mode.

        Raises DriverUnavailable; a later call tries afresh.
        """

    def any_installed(self) -> bool:
        """Whether an NVIDIA card is on the bus, with or without a driver. Never raises."""

    def usage(self, uuid: str) -> Usage: ...

    def time_slice(self, uuid: str) -> TimeSlice:
        """Raises NotSupported if it cannot be read. Some cards let it be read and yet refuse to set it."""

    def set_time_slice(self, uuid: str, value: TimeSlice) -> None:
        """Lasts until a reboot or a driver reload. Raises NotSupported, even for the current value."""

    def compute_mode(self, uuid: str) -> ComputeMode:
        """Raises NotSupported if it cannot be read."""

    def set_compute_mode(self, uuid: str, value: ComputeMode) -> None:
        """Lasts until a reboot or a driver reload. Raises NotSupported for a card in MIG mode."""

    def driver_edits(self, driver: Driver) -> ContainerEdits:
        """What every GPU container needs: control devices, libraries, programs and firmware.

        This and `card_edits` are on the path of every prepare, so they only look at files: no NVML call and
        no child process. They name only what exists now, and raise Unreachable (DriverFilesMissing) rather
        than leave out something essential.
        """

    def card_edits(self, card: Card) -> ContainerEdits:
        """What a container needs for this card, beyond `driver_edits`."""

    def close(self) -> None:
        """Let go of every card, and end any helper process."""
