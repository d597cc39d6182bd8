"""What can change in a running program, and the one way that its loops are told."""

from collections.abc import Callable, Collection
from enum import Enum, auto


class Trigger(Enum):
    NODE = auto()
    """The Node's labels or annotations have changed."""
    POLICY = auto()
    """The config in force has changed, or what the cluster's DRA can do."""
    RUNTIME = auto()
    """The container runtime has changed, or its config."""
    HARDWARE = auto()
    """The cards may have changed, so they should be looked at again."""
    RESET = auto()
    """A card may have been reset. Only simulated cards can tell; real ones have to be asked."""
    INVENTORY = auto()
    """A card has come, gone, changed or been withdrawn."""
    XID = auto()
    """A card has reported an Xid that may count against it."""
    HEALTH = auto()
    """There is news of a card's health to store."""
    FILES = auto()
    """The host's files for containers have changed, or whether its disk can be written."""
    HOLDERS = auto()
    """The kubelet lists other pods as holding devices."""
    PLAN = auto()
    """The cards' workers have new work."""
    RESTORE = auto()
    """A claim that is not one card's alone has to be set up again."""
    SET_UP = auto()
    """A card's worker has news of its devices."""
    LISTING = auto()
    """What the node offers has changed."""
    SHARES = auto()
    """The claims of shared devices have been counted."""
    SLICES = auto()
    """The node's ResourceSlices may no longer be as they were written."""
    REFUSAL = auto()
    """The API server refuses the devices of other cards than before."""
    CLAIMS = auto()
    """A prepare or an unprepare has ended, or a card has answered for a claim's status."""
    STATUS_QUERY = auto()
    """A claim's status needs what only its card can tell."""
    EVENT = auto()
    """An Event is waiting to be sent."""
    PROBLEMS = auto()
    """A problem has begun or ended."""
    LEADER = auto()
    """Another controller has the lease."""


Cards = Collection[str] | None
"""The UUIDs of the cards that a trigger is about. None is all of them."""
Listener = Callable[[Trigger, Cards], None]


class Triggers:
    """Passes each trigger on to its listeners. Any thread may fire one, and that never blocks."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()

    def subscribe(self, listener: Listener) -> None:
        self._listeners += (listener,)

    def unsubscribe(self, listener: Listener) -> None:
        self._listeners = tuple(it for it in self._listeners if it != listener)

    def fire(self, trigger: Trigger, cards: Cards = None) -> None:
        for listener in self._listeners:
            listener(trigger, cards)
