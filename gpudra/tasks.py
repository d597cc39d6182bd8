"""Tasks on greenlets, which let a search pause at any depth."""

from collections.abc import Callable

from greenlet import getcurrent, greenlet


class GreenletTask:
    def __init__(self, work: Callable[[Callable[[], None]], None]) -> None:
        self._greenlet = greenlet(lambda: work(_pause))

    def resume(self) -> bool:
        self._greenlet.parent = getcurrent()
        self._greenlet.switch()
        return self._greenlet.dead

    def cancel(self) -> None:
        if self._greenlet:
            self._greenlet.parent = getcurrent()
            self._greenlet.throw()


def _pause() -> None:
    if parent := getcurrent().parent:
        parent.switch()
