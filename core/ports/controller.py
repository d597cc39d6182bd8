"""The Kubernetes API and the log, as the controller of immediate claims uses them."""

from collections.abc import Sequence
from typing import Protocol

from core.claims import Ref
from core.immediate.claims import Change, WatchedClaim
from core.problems import GpudraError, Problem


class ImmediateClaims(Protocol):
    """Calls raise StaleObject if the claim is gone or has another version, and otherwise any GpudraError."""

    def make(self, change: Change) -> WatchedClaim:
        """Make the change, and return the claim as it then is. Threads may call this for different claims.

        A change that fails, or is cut short by a crash, may be half made. The claim then shows how far it
        got, and no device is stranded.
        """

    def server_keeps_timestamps(self, claim: WatchedClaim) -> bool:
        """Try `allocationTimestamp` on an allocated claim that has none. Its devices stay as they are."""


class ClaimTemplates(Protocol):
    def is_used(self, template: Ref) -> bool:
        """Return whether any pod names the template. Raises GpudraError."""


class ControllerReporter(Protocol):
    """It queues the controller's Events. Only `flush` blocks or raises."""

    def warn_claim(self, claim: Ref, pods: Sequence[Ref], problem: Problem) -> None: ...

    def warn_template(self, template: Ref, problem: Problem) -> None: ...

    def flush(self) -> None:
        """Send what is queued. If some must wait, raise Unreachable and keep them for the next call."""


class ControllerLog(Protocol):
    def changed(self, change: Change) -> None:
        """Record a change that has been written."""

    def probe_failed(self, claim: Ref, error: GpudraError) -> None:
        """Record that `server_keeps_timestamps` gave no answer."""
