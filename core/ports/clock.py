"""The passing of time."""

from typing import Protocol


class Clock(Protocol):
    def seconds(self) -> float:
        """Since some moment before this process began. Above zero, and never goes back."""
