"""The driver's device nodes while they are open."""

import select
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

NVIDIA_MAJOR = 195
CONTROL_MINOR = 255
# The real numbers are dynamic. These are reserved for local use, so no driver of this machine has them.
UVM_MAJOR = 120
CAPS_MAJOR = 121


@dataclass(eq=False)
class OpenFile:
    connection: socket.socket
    inode: int
    """The inode of the caller's end of the connection, by which its descriptors are recognised."""
    node: str
    """The name under /dev."""
    driver_load: int
    gpu: str | None = None
    capability: str | None = None
    release: Callable[[], None] = lambda: None
    _events: deque[Any] = field(default_factory=deque)
    _posting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_closed(self) -> bool:
        """This is true as soon as the last descriptor has gone, before the server has noticed."""
        poller = select.poll()
        with suppress(ValueError):
            poller.register(self.connection, select.POLLRDHUP)
            return bool(poller.poll(0))
        return True

    def post(self, event: Any) -> None:
        with self._posting, suppress(OSError):
            self.connection.send(b"!", socket.MSG_DONTWAIT)
            self._events.append(event)

    def take_event(self) -> tuple[Any, bool]:
        """Return the oldest event, or None, and whether more are waiting."""
        with self._posting:
            return self._events.popleft() if self._events else None, bool(self._events)
