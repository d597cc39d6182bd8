"""How long the adapter waits for things that may never answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Deadlines:
    start_seconds: float = 120
    """For NVML to start. That boots the firmware of a card that nobody holds, and cards may take turns."""
    lag_seconds: float = 15
    """For a survey to wait for the next card, once one has answered."""
    card_seconds: float = 15
    """For all the NVML calls of one operation on an attached card."""
    program_seconds: float = 20
    """For nvidia-smi, nvidia-modprobe or the hook."""
    retry_seconds: float = 30
    """Before a faulty card is first tried again."""
