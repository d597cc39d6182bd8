"""The Kubernetes API, as one node's agent uses it."""

from collections.abc import Sequence
from typing import Protocol

from core.claims import Claim, Ref
from core.devices import Device
from core.problems import Problem


class Claims(Protocol):
    def fetch(self, ref: Ref) -> Claim:
        """The claim as it is now, never from a cache.

        Raises Refusal if it is gone, has another UID or is not allocated, and Unreachable if the API server
        does not say.
        """


class Slices(Protocol):
    def publish(self, devices: Sequence[Device]) -> None:
        """Make the node's ResourceSlices list exactly these devices. Writes nothing if they already do.

        Raises GpudraError, perhaps with the work half done; calling again finishes it.
        """


class Reporter(Protocol):
    """Puts a problem where its reader looks. Never blocks or raises. A repeat is counted, not listed."""

    def warn_claim(self, claim: Ref, pods: Sequence[Ref], problem: Problem) -> None:
        """On the claim's pods, or on the claim itself if it has none."""

    def warn_node(self, problem: Problem) -> None: ...
