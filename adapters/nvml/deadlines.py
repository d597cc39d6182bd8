"""How long the adapter waits for things that may never answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Deadlines:
    start_seconds: float = 120
    """For NVML to start. Without persistence mode, a large node can take over a minute."""
    attach_seconds: float = 60
    """For the first contact with one card, which boots the card's firmware if nobody else holds it."""
    card_seconds: float = 15
    """For all the NVML calls of one operation on an attached card."""
    program_seconds: float = 20
    """For nvidia-smi, nvidia-modprobe or the hook."""
    retry_seconds: float = 30
    """Before a faulty card is first tried again."""
