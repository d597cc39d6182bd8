"""Carries Xids from the event sets of the child processes to whoever waits for them."""

import threading
import time
from collections import deque
from collections.abc import Sequence

from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.device import Device, Handle
from adapters.nvml.errors import Interrupted, TimedOut
from core.cards import Card, Xid
from core.problems import GpuCallFailed, GpudraError, NotSupported

_XID_EVENTS = 0x8
_WHOLE_CARD = 0xFFFFFFFF
# Shorter than a card's deadline, in case a driver makes a registration queue behind a wait.
_WAIT_SECONDS = 10
# While the set holds a lost card every wait may fail at once, until a survey ends the process.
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
    """One child's, for its one card."""

    def __init__(self, child: Child, deadlines: Deadlines) -> None:
        self._child = child
        self._deadlines = deadlines
        self._set: Handle | None = None
        self._card: Card | None = None
        self._listener: threading.Thread | None = None

    def register(self, device: Device, card: Card) -> bool:
        """Whether the card will report. A switch of MIG mode may unbind it, so then it is asked again."""
        if self._card and self._card.mig_enabled == card.mig_enabled:
            return True
        try:
            self._set = self._set or self._child.call(
                "nvmlEventSetCreate", about=f"GPU {device.index}", seconds=self._deadlines.card_seconds
            )
            device.call("nvmlDeviceRegisterEvents", _XID_EVENTS, self._set)
        except Interrupted:
            raise
        except (NotSupported, GpuCallFailed):
            return False
        self._card = card
        return True

    def forward_to(self, inbox: Inbox) -> None:
        """From now until the process ends."""
        if self._card and not self._listener:
            self._listener = threading.Thread(
                target=self._listen, args=(self._card.uuid, inbox), name="nvml-events", daemon=True
            )
            self._listener.start()

    def _listen(self, uuid: str, inbox: Inbox) -> None:
        while self._child.alive:
            try:
                self._forward_one(uuid, inbox)
            except TimedOut:
                pass
            except Interrupted:
                self._child.end()  # A deaf process must not pass for a sound one.
            except GpudraError:
                time.sleep(_PAUSE_SECONDS)

    def _forward_one(self, uuid: str, inbox: Inbox) -> None:
        # A switch of MIG mode may hold up the answer for as long as a start takes.
        seconds = _WAIT_SECONDS + self._deadlines.start_seconds
        event = self._child.call(
            "nvmlEventSetWait_v2",
            self._set,
            _WAIT_SECONDS * 1000,
            about="NVML",
            seconds=seconds,
            idle_seconds=_WAIT_SECONDS,
        )
        if event["eventType"] == _XID_EVENTS:
            instance_id = event["gpuInstanceId"]
            inbox.put(Xid(uuid, event["eventData"], None if instance_id == _WHOLE_CARD else instance_id))
