"""Real time for a live agent, and time that passes when told to for an embedded one."""

import time


class SystemClock:
    def seconds(self) -> float:
        return time.monotonic()


class VirtualClock:
    def __init__(self) -> None:
        self._seconds = 1.0

    def seconds(self) -> float:
        return self._seconds

    def advance(self, seconds: float) -> None:
        self._seconds += seconds
