"""A pause between tries that doubles each time."""

from dataclasses import dataclass


@dataclass
class BackOff:
    seconds: float = 0
    """It is zero until a try has failed."""
    until: float = 0

    def lengthen(self, now: float, longest_seconds: float) -> None:
        self.seconds = min(2 * self.seconds or 1, longest_seconds)
        self.until = now + self.seconds

    def is_due(self, now: float) -> bool:
        return bool(self.seconds) and now >= self.until
