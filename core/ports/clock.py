"""Declares the clock by which the core measures time."""

from typing import Protocol


class Clock(Protocol):
    def seconds(self) -> float:
        """Return the time since some moment before this process began. It is above 0, and never goes back."""
