"""Leader election on a Lease.

The client's own election sets no deadline on its calls, dies of a refused connection, cannot hand the lease
over, and loads the typed API.
"""

import math
from datetime import UTC, datetime

from adapters.k8s.api import LEASE, Api, Conflict, Json, NotFound, dig
from core.ports.clock import Clock

LEASE_NAME = "gpudra-controller"

# The rest of the lease's time is for writes that were already on their way.
_TRUSTED_SHARE = 2 / 3


class LeaderLease:
    """Time is measured on our own clock, from when a record was first seen, so clocks need not agree."""

    def __init__(self, api: Api, namespace: str, identity: str, seconds: float, clock: Clock) -> None:
        self._api = api
        self._namespace = namespace
        self._identity = identity
        self._seconds = seconds
        self._clock = clock
        self._record: Json = {}
        self._unchanged_since = 0.0
        self._held_until = 0.0

    @property
    def held(self) -> bool:
        return self._clock.seconds() < self._held_until

    @property
    def holder(self) -> str | None:
        return dig(self._record, "spec", "holderIdentity") or None

    def contend(self) -> None:
        """Take the lease or renew it, unless another holds it. Call it several times within its length."""
        began = self._clock.seconds()
        try:
            self._note(self._api.get(LEASE, LEASE_NAME, self._namespace))
        except NotFound:
            self._record = {}
        if self.holder not in (None, self._identity) and not self._has_lapsed():
            self._held_until = 0
            return
        try:
            self._note((self._api.replace if self._record else self._api.create)(LEASE, self._renewed()))
            self._held_until = began + self._seconds * _TRUSTED_SHARE
        except Conflict:
            self._held_until = 0

    def hand_over(self) -> None:
        """Saves the next leader from waiting for the lease to lapse."""
        if self.held:
            self._held_until = 0
            self._api.replace(
                LEASE, {**self._record, "spec": {**self._record["spec"], "holderIdentity": None}}
            )

    def delete(self) -> None:
        self._api.delete(LEASE, LEASE_NAME, self._namespace)

    def _note(self, record: Json) -> None:
        if record.get("spec") != self._record.get("spec"):
            self._unchanged_since = self._clock.seconds()
        self._record = record

    def _has_lapsed(self) -> bool:
        seconds: float = self._record["spec"].get("leaseDurationSeconds") or self._seconds
        return self._clock.seconds() - self._unchanged_since >= seconds

    def _renewed(self) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._seconds),
            "acquireTime": dig(self._record, "spec", "acquireTime") if self.holder == self._identity else now,
            "renewTime": now,
        }
        metadata = self._record.get("metadata") or {"name": LEASE_NAME, "namespace": self._namespace}
        return {
            "apiVersion": self._api.version_of(LEASE),
            "kind": LEASE.name,
            "metadata": metadata,
            "spec": spec,
        }
