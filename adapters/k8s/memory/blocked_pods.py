"""Tries pods again within one scheduling cycle, when their affinity or spread waits for other pods.

Two workloads can let each other on by a few pods at a time. A round for each such step would take minutes.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from adapters.k8s.api import Json


class BlockedPods:
    """Holds the waiting pods in queues of alike ones, of which only the first need be tried."""

    def __init__(self) -> None:
        self._queues = defaultdict[Hashable, deque[Json]](deque)

    def add(self, shape: Hashable, pod: Json) -> None:
        self._queues[shape].append(pod)

    def retry(self, schedule: Callable[[Json], bool]) -> None:
        """Offer the pods to `schedule`, which says whether it bound one, until it binds no more."""
        has_bound = True
        while has_bound:
            has_bound = False
            for queue in self._queues.values():
                while queue and schedule(queue[0]):
                    queue.popleft()
                    has_bound = True
