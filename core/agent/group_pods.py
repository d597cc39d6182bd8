"""Finds the pods of claims that are reserved for a PodGroup, which names none of them."""

from collections.abc import Mapping, Sequence

from core.claims import Ref
from core.node.ledger import Ledger
from core.ports.clock import Clock
from core.ports.cluster import NodeView
from core.records import Record

# A group's later pods start without a call to the agent.
_LOOK_EVERY_SECONDS = 30


class GroupPods:
    def __init__(self, ledger: Ledger, node: NodeView, clock: Clock) -> None:
        self._ledger = ledger
        self._node = node
        self._clock = clock
        self._pods: Mapping[Ref, Sequence[Ref]] = {}
        self._looked_at = 0.0

    def of(self, record: Record) -> Sequence[Ref]:
        """Return the pods of any claim, as last seen."""
        return record.pods or self._pods.get(record.claim, ())

    def seconds_until_due(self) -> float | None:
        return _LOOK_EVERY_SECONDS if self._pods else None

    def refresh(self) -> None:
        """List the node's pods, but only while it has such a claim. Raises if they cannot be listed."""
        held = (it for it in self._ledger.records() if it.claim.namespace and it.live_holds)
        claims, now = {it.claim for it in held if not it.pods}, self._clock.seconds()
        if not claims:
            self._pods = {}
        elif claims - self._pods.keys() or now - self._looked_at >= _LOOK_EVERY_SECONDS:
            self._pods, self._looked_at = self._node.pods_using(claims), now
