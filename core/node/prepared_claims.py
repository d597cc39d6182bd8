"""Who holds what on this node: the journal, indexed in memory."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import chain

from core.concurrency import NamedLocks
from core.errors import Unreachable
from core.model.checkpoint import ClaimCheckpoint, DeviceHold, MpsLimits
from core.ports.storage import CheckpointStore


class PreparedClaims:
    """Whoever changes a GPU, or who holds it, does so inside `locking` it. Admin access needs no lock."""

    def __init__(self, checkpoint_store: CheckpointStore) -> None:
        self._checkpoint_store = checkpoint_store
        self._gpu_locks = NamedLocks()
        self._checkpoint_locks = NamedLocks()
        self._index_lock = threading.Lock()
        self._checkpoints: dict[str, ClaimCheckpoint] = {}
        self._by_gpu: defaultdict[str, dict[str, list[tuple[ClaimCheckpoint, DeviceHold]]]] = defaultdict(
            dict
        )
        self._alike: defaultdict[str, dict[Hashable, dict[str, tuple[ClaimCheckpoint, DeviceHold]]]] = (
            defaultdict(dict)
        )
        """By GPU, then by likeness, then by claim UID."""
        self._shares = Counter[tuple[str, str]]()
        self._pod_usage: list[list[ClaimCheckpoint]] = []
        self._unsaved: dict[str, set[str]] = {}
        """The UIDs whose files are out of date, each with the GPUs that its file may name."""

    def load(self) -> Sequence[str]:
        """Read the journal. Returns the UIDs of claims whose records were damaged."""
        checkpoints, damaged = self._checkpoint_store.load()
        for checkpoint in checkpoints:
            self._index(checkpoint)
        return damaged

    def locking(self, uuids: Iterable[str]) -> AbstractContextManager[None]:
        return self._gpu_locks.hold(uuids)

    def get(self, uid: str) -> ClaimCheckpoint | None:
        return self._checkpoints.get(uid)

    def checkpoints(self) -> list[ClaimCheckpoint]:
        with self._index_lock:
            return list(self._checkpoints.values())

    def holds_on(self, uuid: str) -> list[tuple[ClaimCheckpoint, DeviceHold]]:
        with self._index_lock:
            return list(chain.from_iterable(self._by_gpu[uuid].values()))

    def distinct_holds_on(self, uuid: str) -> list[tuple[ClaimCheckpoint, DeviceHold]]:
        """Return the GPU's released holds, and one of each set of live holds that are alike.

        The hundreds of holders of a shared GPU differ only in their replicas and amounts, so few are left.
        """
        with self._index_lock:
            return [next(iter(alike.values())) for alike in self._alike[uuid].values()]

    def shares_held(self, uuid: str, device: str) -> int:
        """Return how many of a shared device's replicas claims have, by name or as shares."""
        with self._index_lock:
            return self._shares[uuid, device]

    def put(self, checkpoint: ClaimCheckpoint) -> None:
        """An intent, which counts only once it is on disk."""
        # Else the next agent could find two holders of one device, or undo this one's work for the other.
        gpus = {hold.uuid for hold in checkpoint.holds}
        for uid, its_gpus in self._unsaved.copy().items():
            if uid == checkpoint.claim.uid or gpus & its_gpus:
                self.save(uid)
        with self._checkpoint_locks.hold([checkpoint.claim.uid]):
            if checkpoint != self.get(checkpoint.claim.uid):
                self._checkpoint_store.write(checkpoint)
            self._index(checkpoint)

    def note(self, checkpoint: ClaimCheckpoint) -> None:
        """A fact, which counts even if the disk is full. A record with no holds is deleted."""
        with self._checkpoint_locks.hold([checkpoint.claim.uid]):
            self._note(checkpoint)

    def save(self, uid: str) -> None:
        """Raises unless all that has been noted of the claim is on disk."""
        if uid in self._unsaved:
            with self._checkpoint_locks.hold([uid]):
                self._save(uid)

    def unsaved(self) -> list[str]:
        return list(self._unsaved)

    def update(self, uid: str, change: Callable[[ClaimCheckpoint], ClaimCheckpoint]) -> None:
        """Note a change to the record as it then is, if there is one. It needs no GPU's lock."""
        with self._checkpoint_locks.hold([uid]):
            if checkpoint := self.get(uid):
                self._note(change(checkpoint))

    def amend(self, uuid: str, change: Callable[[DeviceHold], DeviceHold | None]) -> None:
        """Replace the GPU's released holds, or drop those for which `change` gives None."""

        def amended(checkpoint: ClaimCheckpoint) -> ClaimCheckpoint:
            holds = (
                change(hold) if hold.released and hold.uuid == uuid else hold for hold in checkpoint.holds
            )
            return replace(checkpoint, holds=tuple(filter(None, holds)))

        for uid in {
            checkpoint.claim.uid for checkpoint, hold in self.distinct_holds_on(uuid) if hold.released
        }:
            # The record may name other GPUs too, whose locks the caller does not have.
            self.update(uid, amended)

    @contextmanager
    def witnessing(self) -> Iterator[list[ClaimCheckpoint]]:
        """Gives a list of every record that exists at some moment of the block, complete once it ends."""
        with self._index_lock:
            self._pod_usage.append(seen := list(self._checkpoints.values()))
        try:
            yield seen
        finally:
            with self._index_lock:
                self._pod_usage = [other for other in self._pod_usage if other is not seen]

    def _note(self, checkpoint: ClaimCheckpoint) -> None:
        uid, old = checkpoint.claim.uid, self.get(checkpoint.claim.uid)
        if checkpoint != old:
            gpus = {hold.uuid for hold in (old or checkpoint).holds}
            self._unsaved[uid] = self._unsaved.get(uid, set()) | gpus
            self._index(checkpoint)
            with suppress(Unreachable):
                self._save(uid)

    def _save(self, uid: str) -> None:
        if checkpoint := self.get(uid):
            self._checkpoint_store.write(checkpoint)
        else:
            self._checkpoint_store.delete(uid)
        self._unsaved.pop(uid, None)

    def _index(self, checkpoint: ClaimCheckpoint) -> None:
        uid = checkpoint.claim.uid
        with self._index_lock:
            for seen in self._pod_usage:
                seen.append(checkpoint)
            for hold in old.holds if (old := self._checkpoints.get(uid)) else ():
                self._unlist(uid, hold)
            for hold in checkpoint.holds:
                self._list(checkpoint, hold)
            if checkpoint.holds:
                self._checkpoints[uid] = checkpoint
            else:
                self._checkpoints.pop(uid, None)

    def _list(self, checkpoint: ClaimCheckpoint, hold: DeviceHold) -> None:
        uid = checkpoint.claim.uid
        self._by_gpu[hold.uuid].setdefault(uid, []).append((checkpoint, hold))
        self._alike[hold.uuid].setdefault(_likeness(uid, hold), {}).setdefault(uid, (checkpoint, hold))
        self._shares[hold.uuid, hold.device] += _shares(hold)

    def _unlist(self, uid: str, hold: DeviceHold) -> None:
        self._by_gpu[hold.uuid].pop(uid, None)
        sets, likeness = self._alike[hold.uuid], _likeness(uid, hold)
        if sets.get(likeness, {}).pop(uid, None) and not sets[likeness]:
            del sets[likeness]
        self._shares[hold.uuid, hold.device] -= _shares(hold)


def _likeness(uid: str, hold: DeviceHold) -> Hashable:
    if hold.released:
        return uid, hold
    return hold.is_limited, replace(hold, allocated=None, shares=None, own_limits=MpsLimits())


def _shares(hold: DeviceHold) -> int:
    return (hold.shares or 1) if hold.is_claims_share else 0
