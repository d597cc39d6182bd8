"""Moves cards between the two APIs, and between shared and whole, without ever letting two holders clash.

The device-plugin API has no release call, and a refused Allocate fails its pod for good. So that API holds a
device in the ledger from before it is advertised until its last pod has ended: a lease. Allocate then has
nothing to write, and a claim finds a leased device held like any other.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from core.claims import Ref
from core.device_plugin.terms import LEASE_PREFIX, Offers, awaits, is_in_place, is_in_the_way, lease_uid
from core.device_plugin.witnesses import Witnesses
from core.devices import card_name_of, without_replica
from core.fitting.fitter import Fitter
from core.fitting.plan import mps_settings
from core.fitting.tuner import Tuner
from core.node.ledger import Ledger
from core.offering.offers import Offer
from core.ports.clock import Clock
from core.ports.cluster import NodeView
from core.ports.kubelet import Assignments
from core.problems import GpudraError, Problem
from core.records import Hold, Record
from core.report import Door
from core.units import Assignment, card_of

# Long enough for a choice that the kubelet or the scheduler has just made to show in its records.
SETTLING_SECONDS = 2


@dataclass
class _Closing:
    """A lease whose device is no longer advertised."""

    since: float
    suspects: set[Ref] | None = None
    """The pods that may hold it. No later pod can."""


class Leases:
    """For one thread."""

    def __init__(
        self, ledger: Ledger, tuner: Tuner, fitter: Fitter, kubelet: Assignments, node: NodeView, clock: Clock
    ) -> None:
        self._ledger = ledger
        self._tuner = tuner
        self._fitter = fitter
        self._kubelet = kubelet
        self._node = node
        self._clock = clock
        self._closing: dict[str, _Closing] = {}
        self._last_on_dra: dict[str, float | None] = {}
        """By card, when DRA stopped offering it; None while it still does."""
        self._shared_on_dra: dict[str, bool] = {}
        """By device, whether DRA last offered it as shared."""

    @property
    def any_closing(self) -> bool:
        return bool(self._closing)

    def settle(
        self, offers: Offers, assignments: Sequence[Assignment], dra_served: bool
    ) -> dict[str, Problem]:
        """Take and end leases as far as is safe. Returns, by device, why each offer that must wait does."""
        witnesses, waiting = Witnesses(self._kubelet, self._node), {}
        if self._unleased(offers, assignments):
            self._adopt(self._unleased(offers, witnesses.assignments or ()))
        doubt = self._end_misplaced(offers, witnesses)
        for name, offer in offers.items():
            try:
                holder = self._holder_in_the_way(offer, offers)
                holder = holder or self._begin(offer, offers, witnesses, dra_served)
            except GpudraError as error:
                waiting[name] = awaits(offer, f"an answer ({error.problem.cause})")
                continue
            if holder:
                unsure = f", of whom nothing is known: {doubt.cause}" if doubt else ""
                waiting[name] = awaits(offer, holder + unsure)
        return waiting

    def _unleased(self, offers: Offers, assignments: Sequence[Assignment]) -> list[Offer]:
        """Devices that pods have from another plugin, or whose lease was lost, on the terms they have."""
        by_uuid, found = {offer.gpu.uuid: offer for offer in offers.values()}, {}
        for held in assignments:
            if (offer := by_uuid.get(card_of(held.unit))) and not self._ledger.get(lease_uid(offer)):
                shared = held.unit != offer.gpu.uuid
                terms = offer if shared == offer.shared else Offer(offer.gpu, offer.door, replicas=1 + shared)
                found[offer.gpu.name] = replace(terms, resource=held.resource)
        return list(found.values())

    def _adopt(self, offers: Sequence[Offer]) -> None:
        for offer in offers:
            with self._ledger.locking([offer.gpu.card.uuid]):
                self._write(offer)

    def _end_misplaced(self, offers: Offers, witnesses: Witnesses) -> Problem | None:
        """Returns why it is not known whether they have ended, if it is not."""
        leases = (record for record in self._ledger.records() if record.is_lease and record.live_holds)
        misplaced = [lease for lease in leases if not is_in_place(lease, lease.holds[0], offers)]
        now, before = self._clock.seconds(), self._closing
        self._closing = {it.claim.uid: before.get(it.claim.uid) or _Closing(now) for it in misplaced}
        try:
            for lease in misplaced:
                uid, closing = lease.claim.uid, self._closing[lease.claim.uid]
                if self._is_settled(closing.since) and not _may_be_held(uid, closing, witnesses):
                    with self._ledger.locking([lease.holds[0].uuid]):
                        self._fitter.take_down(uid)
                    del self._closing[uid]
        except GpudraError as error:
            return error.problem
        return None

    def _begin(self, offer: Offer, offers: Offers, witnesses: Witnesses, dra_served: bool) -> str | None:
        uuid = offer.gpu.card.uuid
        if offer.door is Door.DRA:
            self._last_on_dra[uuid] = None
            return self._claim_to_other_form(offer, witnesses) if dra_served else None
        lease = self._ledger.get(lease_uid(offer))
        if offer.door is not Door.DEVICE_PLUGIN or (lease and lease.live_holds):
            return None
        if self._has_arriving_claim(offer, witnesses, dra_served):
            return "a claim that it was allocated to"
        with self._ledger.locking([uuid]):
            if not (holder := self._holder_in_the_way(offer, offers)):
                self._write(offer)
                self._last_on_dra.pop(uuid, None)
        return holder

    def _holder_in_the_way(self, offer: Offer, offers: Offers) -> str | None:
        for record, hold in self._ledger.holds_on(offer.gpu.card.uuid):
            if is_in_the_way(record, hold, offer, offers):
                return (
                    f"the pods that have it as {hold.resource}" if hold.resource else f"claim {record.claim}"
                )
        return None

    def _claim_to_other_form(self, offer: Offer, witnesses: Witnesses) -> str | None:
        """After a reboot it is in no ledger, and the scheduler does not know that the forms are one card."""
        name = offer.gpu.name
        if self._shared_on_dra.get(name) != offer.shared:
            for claim in witnesses.claims_if_known:
                if any(
                    without_replica(it.device) == name and it.shared != offer.shared for it in claim.devices
                ):
                    return f"claim {claim.ref}"
            self._shared_on_dra[name] = offer.shared
        return None

    def _has_arriving_claim(self, offer: Offer, witnesses: Witnesses, dra_served: bool) -> bool:
        """One that is allocated but not prepared is in no ledger, and could never start after the move."""
        uuid, name = offer.gpu.card.uuid, card_name_of(offer.gpu.name)
        if uuid in self._last_on_dra:
            since = self._last_on_dra[uuid] = self._last_on_dra[uuid] or self._clock.seconds()
            return not self._is_settled(since) or name in witnesses.claimed_cards
        # At start there is seldom such a claim, so an API server that is down holds nothing up.
        with suppress(GpudraError):
            return dra_served and name in witnesses.claimed_cards
        return False

    def _is_settled(self, since: float) -> bool:
        return self._clock.seconds() - since >= SETTLING_SECONDS

    def _write(self, offer: Offer) -> None:
        gpu, uid = offer.gpu, lease_uid(offer)
        changes = tuple(self._tuner.intend(gpu, setting) for setting in mps_settings(gpu) if offer.mps)
        hold = Hold(
            gpu.name,
            gpu.card.uuid,
            changes=changes,
            shared=offer.shared,
            resource=offer.resource,
            slices=gpu.slices,
            mps=offer.mps,
        )
        owed = earlier.holds if (earlier := self._ledger.get(uid)) else ()
        self._ledger.put(Record(Ref("", uid, uid), (hold, *owed)))


def _may_be_held(uid: str, closing: _Closing, witnesses: Witnesses) -> bool:
    # Pods first: one that leaves its init containers between the two questions then shows in the second.
    pods, assignments = witnesses.pods, witnesses.assignments
    if closing.suspects is None:
        closing.suspects = {pod.ref for pod in pods}
    # A kubelet that is restarting lists no pods, or only those that it has heard of so far.
    listed = {(held.namespace, held.pod) for held in assignments or ()}
    hidden = {pod.ref for pod in pods if pod.has_init_gpus or (pod.ref.namespace, pod.ref.name) not in listed}
    held = {LEASE_PREFIX + card_of(assignment.unit) for assignment in assignments or ()}
    return bool(closing.suspects & hidden) or uid in held
