"""Work that can be left half done and taken up again, all on one thread."""

from collections.abc import Callable
from typing import Protocol


class Task(Protocol):
    def resume(self) -> bool:
        """Run the work until it pauses or ends, and return whether it has ended. Raises what it raises."""

    def cancel(self) -> None:
        """Unwind work that has paused. It is not resumed again."""


NewTask = Callable[[Callable[[Callable[[], None]], None]], Task]
"""It takes the work, which will be called with the function that pauses it. Nothing runs until `resume`."""
