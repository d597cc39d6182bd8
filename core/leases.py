"""Moves cards between the two APIs, and between shared and whole, without ever letting two holders clash.

The device-plugin API has no release call, and a refused Allocate fails its pod for good. So that API holds a
card in the ledger from before it is advertised until its last pod has ended: a lease. Allocate then has
nothing to write, and a claim finds a leased card held like any other.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from core.claims import Ref
from core.devices import card_name_of
from core.inventory import Gpu
from core.ledger import Ledger
from core.offers import Offer
from core.ports.clock import Clock
from core.ports.cluster import GpuPod, NodeView
from core.ports.kubelet import Assignments
from core.ports.node import CdiSpecs
from core.problems import Code, GpudraError, Problem, Unreachable
from core.records import Hold, Record
from core.report import Door
from core.units import Assignment, card_of

# Long enough for a choice that the kubelet or the scheduler has just made to show in its records.
SETTLING_SECONDS = 2
LEASE_PREFIX = "device-plugin-"


def lease_uid(uuid: str) -> str:
    return f"{LEASE_PREFIX}{uuid}"


def suits(hold: Hold, offer: Offer) -> bool:
    """Whether a card can be offered so while this hold lasts."""
    if hold.released or hold.admin_access:
        return True
    if hold.resource is None:
        return offer.door is Door.DRA and hold.shared == offer.shared
    same_terms = hold.shared == offer.shared and (hold.shared or hold.resource == offer.resource)
    return offer.door is Door.DEVICE_PLUGIN and same_terms


class _Witnesses:
    """What the kubelet and the API server say in one pass. Each is asked at most once, and only if needed."""

    def __init__(self, kubelet: Assignments, node: NodeView) -> None:
        self._kubelet = kubelet
        self._node = node

    @cached_property
    def assignments(self) -> Sequence[Assignment] | None:
        with suppress(Unreachable):
            return self._kubelet.assignments()
        return None

    @cached_property
    def pods(self) -> Sequence[GpuPod]:
        return self._node.gpu_pods()

    @cached_property
    def claimed_cards(self) -> set[str]:
        return set(map(card_name_of, self._node.claimed_devices()))


@dataclass
class _Closing:
    """A card that one API has stopped offering."""

    since: float
    suspects: set[Ref] | None = field(default=None)
    """The pods that may hold it. No later pod can."""


class Leases:
    """For one thread."""

    def __init__(
        self, ledger: Ledger, cdi: CdiSpecs, kubelet: Assignments, node: NodeView, clock: Clock
    ) -> None:
        self._ledger = ledger
        self._cdi = cdi
        self._kubelet = kubelet
        self._node = node
        self._clock = clock
        self._closing: dict[str, _Closing] = {}
        self._adopted: set[Assignment] = set()
        self._last_on_dra: dict[str, float | None] = {}
        """By UUID, when DRA stopped offering the card; None while it still does."""

    def adopt(self, gpus: Sequence[Gpu], assignments: Sequence[Assignment]) -> None:
        """Lease cards that pods have from another device plugin, or whose lease was lost."""
        by_uuid = {gpu.card.uuid: gpu for gpu in gpus}
        # Each counts once: the list may be older than the end of a lease.
        self._adopted.intersection_update(assignments)
        for held in assignments:
            if held not in self._adopted and (gpu := by_uuid.get(card_of(held.unit))):
                with self._ledger.locking([gpu.card.uuid]):
                    if not self._ledger.get(lease_uid(gpu.card.uuid)):
                        self._write(gpu, held.resource, shared=held.unit != gpu.card.uuid)
                self._adopted.add(held)

    def settle(self, offers: Sequence[Offer], dra_served: bool) -> dict[str, Problem]:
        """Take and end leases as far as is safe. Returns, by UUID, why each offer that must wait does."""
        witnesses, waiting = _Witnesses(self._kubelet, self._node), {}
        for offer in offers:
            try:
                holder = self._end_lease(offer, witnesses) or self._begin(offer, witnesses, dra_served)
            except GpudraError as error:
                holder = f"an answer ({error.problem.cause})"
            if holder:
                waiting[offer.gpu.card.uuid] = _awaits(offer, holder)
        return waiting

    def _end_lease(self, offer: Offer, witnesses: _Witnesses) -> str | None:
        uuid = offer.gpu.card.uuid
        lease = self._ledger.get(lease_uid(uuid))
        if lease and not suits(lease.holds[0], offer):
            closing = self._closing.setdefault(uuid, _Closing(self._clock.seconds()))
            if self._unsettled(closing.since) or _may_be_held(uuid, closing, witnesses):
                return f"the pods that have it as {lease.holds[0].resource}"
            with self._ledger.locking([uuid]):
                self._cdi.delete(lease.claim.uid)
                self._ledger.put(lease.released())
        self._closing.pop(uuid, None)
        return None

    def _begin(self, offer: Offer, witnesses: _Witnesses, dra_served: bool) -> str | None:
        uuid = offer.gpu.card.uuid
        if offer.door is Door.DRA:
            self._last_on_dra[uuid] = None
        if offer.door is not Door.DEVICE_PLUGIN or self._ledger.get(lease_uid(uuid)):
            return self._unsuited_claim(offer)
        if holder := self._unsuited_claim(offer) or self._arriving_claim(offer, witnesses, dra_served):
            return holder
        with self._ledger.locking([uuid]):
            if not (holder := self._unsuited_claim(offer)):
                self._write(offer.gpu, offer.resource, offer.shared)
                self._last_on_dra.pop(uuid, None)
        return holder

    def _unsuited_claim(self, offer: Offer) -> str | None:
        holds = self._ledger.holds_on(offer.gpu.card.uuid)
        return next((f"claim {record.claim}" for record, hold in holds if not suits(hold, offer)), None)

    def _arriving_claim(self, offer: Offer, witnesses: _Witnesses, dra_served: bool) -> str | None:
        """One that is allocated but not prepared is in no ledger, and could never start after the move."""
        uuid, arriving = offer.gpu.card.uuid, "a claim that it was allocated to"
        if uuid in self._last_on_dra:
            since = self._last_on_dra[uuid] = self._last_on_dra[uuid] or self._clock.seconds()
            return arriving if self._unsettled(since) or offer.gpu.name in witnesses.claimed_cards else None
        # At start there is seldom such a claim, so an API server that is down holds nothing up.
        with suppress(GpudraError):
            return arriving if dra_served and offer.gpu.name in witnesses.claimed_cards else None
        return None

    def _unsettled(self, since: float) -> bool:
        return self._clock.seconds() - since < SETTLING_SECONDS

    def _write(self, gpu: Gpu, resource: str, shared: bool) -> None:
        uid = lease_uid(gpu.card.uuid)
        self._ledger.put(
            Record(Ref("", uid, uid), (Hold(gpu.name, gpu.card.uuid, shared=shared, resource=resource),))
        )


def _may_be_held(uuid: str, closing: _Closing, witnesses: _Witnesses) -> bool:
    # Pods first: one that leaves its init containers between the two questions then shows in the second.
    pods, assignments = witnesses.pods, witnesses.assignments
    if closing.suspects is None:
        closing.suspects = {pod.ref for pod in pods}
    # A kubelet that is restarting lists no pods, or only those that it has heard of so far.
    listed = {(held.namespace, held.pod) for held in assignments or ()}
    hidden = {pod.ref for pod in pods if pod.has_init_gpus or (pod.ref.namespace, pod.ref.name) not in listed}
    return bool(closing.suspects & hidden) or any(card_of(held.unit) == uuid for held in assignments or ())


def _awaits(offer: Offer, holder: str) -> Problem:
    terms = {Door.DRA: "through DRA", Door.DEVICE_PLUGIN: f"as {offer.resource}"}.get(offer.door)
    aim = f"offered {'in shares' if offer.shared else 'whole'} {terms}" if terms else "excluded"
    return Problem(
        Code.GPU_AWAITS_HOLDERS,
        f"{offer.gpu.card} is to be {aim}, and waits for {holder}",
        "It changes over by itself once they have ended",
    )
