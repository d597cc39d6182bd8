"""What can change in a running program, and the one way that its loops are told."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto

# MERGED: What can change in a running program, and the one way that its loops are told.


class Trigger(Enum):
    NODE = auto()
    """The Node's labels or annotations have changed."""
    CONFIG = auto()
    """The config in force has changed, or what the cluster's DRA can do."""
    RUNTIME = auto()
    """The container runtime has changed, or its config."""
    HARDWARE = auto()
    """The GPUs may have changed, so they should be looked at again."""
    RESET = auto()
    """A GPU may have been reset. Only simulated GPUs can tell; real ones have to be asked."""
    INVENTORY = auto()
    """A GPU has come, gone, changed or been withdrawn."""
    XID = auto()
    """A GPU has reported an Xid that may count against it."""
    HEALTH = auto()
    """There is news of a GPU's health to store."""
    FILES = auto()
    """The host's files for containers have changed, or whether its disk can be written."""
    HOLDERS = auto()
    """The kubelet lists other pods as holding devices."""
    PLAN = auto()
    """The GPUs' workers have new work."""
    RESTORE = auto()
    """A claim that is not one GPU's alone has to be set up again."""
    SET_UP = auto()
    """A GPU's worker has news of its devices."""
    ALLOCATABLE = auto()
    """What the node offers has changed."""
    SHARES = auto()
    """The claims of shared devices have been counted."""
    SLICES = auto()
    """The node's ResourceSlices may no longer be as they were written."""
    REFUSAL = auto()
    """The API server refuses the devices of other GPUs than before."""
    CLAIMS = auto()
    """A prepare or an unprepare has ended, or a GPU has answered for a claim's status."""
    STATUS_QUERY = auto()
    """A claim's status needs what only its GPU can tell."""
    EVENT = auto()
    """An Event is waiting to be sent."""
    PROBLEMS = auto()
    """A problem has begun or ended."""
    LEADER = auto()
    """Another controller has the lease."""


GpuUuids = Collection[str] | None
"""The UUIDs of the GPUs that a trigger is about. None is all of them."""
Listener = Callable[[Trigger, GpuUuids], None]


class Triggers:
    """Passes each trigger on to its listeners. Any thread may fire one, and that never blocks."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()

    def subscribe(self, listener: Listener) -> None:
        self._listeners += (listener,)

    def unsubscribe(self, listener: Listener) -> None:
        self._listeners = tuple(it for it in self._listeners if it != listener)

    def fire(self, trigger: Trigger, gpus: GpuUuids = None) -> None:
        for listener in self._listeners:
            listener(trigger, gpus)


# MERGED: Locks by name, so that work on one GPU or claim never waits for another.


cooperative_wait = ContextVar[Callable[[Callable[[], bool]], None] | None]("cooperative_wait", default=None)
"""A runner whose steps share one thread sets this, so that one can wait for a lock while the others go on."""


class NamedLocks:
    """These are the only locks that the core holds across a call to a port. Others guard memory alone."""

    def __init__(self) -> None:
        self._freed = threading.Condition(threading.Lock())
        self._held: set[str] = set()

    @contextmanager
    def hold(self, names: Iterable[str]) -> Iterator[None]:
        """All at once, so that whoever waits for one name keeps nobody from the others."""
        wanted = set(names)
        if wait_until := cooperative_wait.get():
            wait_until(lambda: self._held.isdisjoint(wanted))
        with self._freed:
            self._freed.wait_for(lambda: self._held.isdisjoint(wanted))
            self._held |= wanted
        try:
            yield
        finally:
            with self._freed:
                self._held -= wanted
                self._freed.notify_all()


# MERGED: A pause between tries that doubles each time.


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
