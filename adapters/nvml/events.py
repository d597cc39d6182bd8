"""Carries Xids from the event set of whichever child process is current to whoever waits for them."""

import threading
import time
from collections import deque
from collections.abc import Sequence

from adapters.nvml.child import Child
from adapters.nvml.device import Device, Handle
from adapters.nvml.errors import Interrupted, TimedOut
from core.cards import Card, Xid
from core.problems import GpuCallFailed, GpudraError, NotSupported

_XID_EVENTS = 0x8
_WHOLE_CARD = 0xFFFFFFFF
# Shorter than a card's deadline, in case a driver makes a registration queue behind a wait.
_WAIT_SECONDS = 5
# While the set holds a lost card every wait may fail at once, until a survey replaces the process.
_PAUSE_SECONDS = 0.5
_MOST_UNREAD = 4096


class Inbox:
    """Outlives the child processes."""

    def __init__(self) -> None:
        self._arrival = threading.Condition()
        self._unread: deque[Xid] = deque(maxlen=_MOST_UNREAD)

    def put(self, xid: Xid) -> None:
        with self._arrival:
            self._unread.append(xid)
            self._arrival.notify_all()

    def take(self, seconds: float) -> Sequence[Xid]:
        with self._arrival:
            self._arrival.wait_for(lambda: self._unread, seconds)
            return [self._unread.popleft() for _ in range(len(self._unread))]


class EventSet:
    """One child's. A successor registers its cards before the process that it replaces ends."""

    def __init__(self, child: Child, seconds: float) -> None:
        self._child = child
        self._seconds = seconds
        self._set: Handle | None = None
        self._cards: dict[int, Card] = {}
        """By the address of the handle."""
        self._listener: threading.Thread | None = None

    def register(self, device: Device, card: Card) -> bool:
        """Whether the card will report. A switch of MIG mode may unbind it, so then it is asked again."""
        known = self._cards.get(device.handle["handle"])
        if known and known.mig_enabled == card.mig_enabled:
            return True
        try:
            self._set = self._set or self._child.call(
                "nvmlEventSetCreate", about="NVML", seconds=self._seconds
            )
            device.call("nvmlDeviceRegisterEvents", _XID_EVENTS, self._set)
        except Interrupted:
            raise
        except (NotSupported, GpuCallFailed):
            return False
        self._cards[device.handle["handle"]] = card
        return True

    def forward_to(self, inbox: Inbox) -> None:
        """From now until the process ends."""
        if self._cards and not self._listener:
            self._listener = threading.Thread(
                target=self._listen, args=(inbox,), name="nvml-events", daemon=True
            )
            self._listener.start()

    def _listen(self, inbox: Inbox) -> None:
        while self._child.alive:
            try:
                self._forward_one(inbox)
            except TimedOut:
                pass
            except Interrupted:
                return
            except GpudraError:
                time.sleep(_PAUSE_SECONDS)

    def _forward_one(self, inbox: Inbox) -> None:
        seconds = _WAIT_SECONDS + self._seconds
        event = self._child.call(
            "nvmlEventSetWait_v2", self._set, _WAIT_SECONDS * 1000, about="NVML", seconds=seconds, idle=True
        )
        card, instance_id = self._cards.get(event["device"]["handle"]), event["gpuInstanceId"]
        if card and event["eventType"] == _XID_EVENTS:
            inbox.put(Xid(card.uuid, event["eventData"], None if instance_id == _WHOLE_CARD else instance_id))
