"""Moves GPUs between the two APIs, and between shared and whole, without ever letting two holders clash.

The device-plugin API has no release call, and a refused Allocate fails its pod for good. So that API holds a
device in the ledger from before it is advertised until its last pod has ended: a lease. Allocate then has
nothing to write, and a claim finds a leased device held like any other.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Generic, TypeVar

from core.concurrency import NamedLocks
from core.errors import Code, GpudraError, Problem, Unreachable
from core.model.checkpoint import ClaimCheckpoint, DeviceHold, overlap
from core.model.claim import Claim, ObjectRef
from core.model.config import ServingApi
from core.model.device_plugin import PodDevice, gpu_of
from core.model.resource_slice import gpu_name_of, without_replica
from core.node.allocatable.devices import PublishedGpus
from core.node.allocatable.offers import DeviceOffer
from core.node.device_config.configurator import DeviceConfigurator, GpuSettingsReconciler
from core.node.device_config.device_kinds import HANDLERS
from core.node.prepared_claims import PreparedClaims
from core.ports.clock import Clock
from core.ports.cluster import GpuPod, NodeView, ResourceSlices
from core.ports.kubelet import PodResources

# MERGED: Whether a hold agrees with how its device is offered now, and what waits if it does not.


RESERVATION_PREFIX = "device-plugin-"

Offers = Mapping[str, DeviceOffer]
"""By device name."""


def reservation_uid(offer: DeviceOffer) -> str:
    return f"{RESERVATION_PREFIX}{offer.device.uuid}"


def is_in_place(checkpoint: ClaimCheckpoint, hold: DeviceHold, offers: Offers) -> bool:
    """Whether the device is still offered on the terms on which it is held."""
    offer = offers.get(hold.device)
    if offer is None or (hold.shared, hold.mps if hold.shared else None) != (offer.shared, offer.mps):
        return False
    if hold.resource is None:
        return offer.serving_api is ServingApi.DRA
    same_units = checkpoint.claim.uid == reservation_uid(offer) and (
        hold.shared or hold.resource == offer.resource
    )
    return offer.serving_api is ServingApi.DEVICE_PLUGIN and same_units


def is_in_the_way(checkpoint: ClaimCheckpoint, hold: DeviceHold, offer: DeviceOffer, offers: Offers) -> bool:
    if hold.released:
        return (
            offer.serving_api is ServingApi.DEVICE_PLUGIN
            and hold.obstructs
            and overlap(hold.slices, offer.device.slices)
        )
    if hold.admin_access or is_in_place(checkpoint, hold, offers):
        return False
    of_the_other_api = bool(hold.resource) != (offer.serving_api is ServingApi.DEVICE_PLUGIN)
    return of_the_other_api or overlap(hold.slices, offer.device.slices)


def awaits(offer: DeviceOffer, holder: str) -> Problem:
    terms = {ServingApi.DRA: "through DRA", ServingApi.DEVICE_PLUGIN: f"as {offer.resource}"}.get(
        offer.serving_api
    )
    fate = f"offered {_manner(offer)} {terms}" if terms else "excluded"
    return Problem(
        Code.GPU_AWAITS_HOLDERS,
        f"{offer.device.gpu} is to be {fate}, and waits for {holder}",
        "Nothing is needed: it then changes over by itself",
    )


def _manner(offer: DeviceOffer) -> str:
    if offer.shared:
        return "in shares"
    return "in partitions" if offer.device.placement else "whole"


# MERGED: What the kubelet and the API server say of a node's GPU pods, for all of its GPUs' workers.


_FRESH_SECONDS = 1

_Answer = TypeVar("_Answer")


class _SharedRead(Generic[_Answer]):
    """Asks once for all who want to know at about the same time. They share a failure too."""

    def __init__(self, read: Callable[[], _Answer], clock: Clock) -> None:
        self._read = read
        self._clock = clock
        self._turns = NamedLocks()
        self._asked_at = -inf
        self._answer: _Answer | GpudraError

    def __call__(self, not_before: float = -inf) -> _Answer:
        now = self._clock.seconds()
        with self._turns.hold(["read"]):
            if self._asked_at < not_before or now - self._asked_at >= _FRESH_SECONDS:
                asked_at = self._clock.seconds()
                try:
                    self._answer = self._read()
                except GpudraError as error:
                    self._answer = error
                self._asked_at = asked_at
            if isinstance(self._answer, GpudraError):
                raise self._answer.with_traceback(None)
            return self._answer


class PodUsageCache:
    """Each read of the API server may be given the time before which an answer is too old to count."""

    def __init__(self, kubelet: PodResources, node: NodeView, slices: ResourceSlices, clock: Clock) -> None:
        self._kubelet = kubelet
        self.pods = _SharedRead[Sequence[GpuPod]](node.gpu_pods, clock)
        self.claims = _SharedRead[Sequence[Claim]](node.claims, clock)
        self.gpus_in_slices = _SharedRead(slices.gpus, clock)

    def assignments(self) -> Sequence[PodDevice] | None:
        with suppress(Unreachable):
            return self._kubelet.assignments()
        return None


# MERGED: Moves GPUs between the two APIs, and between shared and whole, without ever letting two holders clash.
# MERGED: The device-plugin API has no release call, and a refused Allocate fails its pod for good. So that API holds a
# MERGED: device in the ledger from before it is advertised until its last pod has ended: a lease. Allocate then has
# MERGED: nothing to write, and a claim finds a leased device held like any other.


# Long enough for a choice that the kubelet or the scheduler has just made to show in its records.
SETTLING_SECONDS = 2
_CLAIMED = "a claim that it was allocated to"


@dataclass
class _Closing:
    """A lease whose device is no longer advertised."""

    since: float
    suspects: set[ObjectRef] | None = None
    """The pods that may hold it. No later pod can."""


class Reservations:
    """Each GPU is settled by its own worker."""

    def __init__(
        self,
        prepared_claims: PreparedClaims,
        gpu_settings: GpuSettingsReconciler,
        configurator: DeviceConfigurator,
        pod_usage: PodUsageCache,
        published: PublishedGpus,
        clock: Clock,
    ) -> None:
        self._prepared_claims = prepared_claims
        self._gpu_settings = gpu_settings
        self._configurator = configurator
        self._pod_usage = pod_usage
        self._published = published
        self._clock = clock
        self._closing: dict[str, dict[str, _Closing]] = {}
        """By GPU, and then by the lease's UID."""
        self._shared_on_dra: dict[str, bool] = {}
        """By device, whether DRA last offered it as shared."""

    def is_closing(self, uuid: str) -> bool:
        return bool(self._closing.get(uuid))

    def settle(
        self, uuid: str, offers: Offers, assignments: Sequence[PodDevice], dra_served: bool
    ) -> dict[str, Problem]:
        """Take and end the GPU's leases as far as is safe. Returns why each offer that must wait does."""
        waiting = {}
        try:
            if self._unleased(offers, assignments):
                self._adopt(self._unleased(offers, self._pod_usage.assignments() or ()))
        except GpudraError as error:
            return {name: _awaits_answer(offer, error.problem) for name, offer in offers.items()}
        doubt = self._end_misplaced(uuid, offers)
        for name, offer in offers.items():
            try:
                holder = self._holder_in_the_way(offer, offers) or self._begin(offer, offers, dra_served)
            except GpudraError as error:
                waiting[name] = _awaits_answer(offer, error.problem)
                continue
            if holder:
                unsure = f", of whom nothing is known: {doubt.cause}" if doubt else ""
                waiting[name] = awaits(offer, holder + unsure)
        return waiting

    def _unleased(self, offers: Offers, assignments: Sequence[PodDevice]) -> list[DeviceOffer]:
        """Devices that pods have from another plugin, or whose lease was lost, on the terms they have."""
        by_uuid, found = {offer.device.uuid: offer for offer in offers.values()}, {}
        for held in assignments:
            if (offer := by_uuid.get(gpu_of(held.unit))) and not self._prepared_claims.get(
                reservation_uid(offer)
            ):
                shared = held.unit != offer.device.uuid
                terms = (
                    offer
                    if shared == offer.shared
                    else DeviceOffer(offer.device, offer.serving_api, replicas=1 + shared)
                )
                found[offer.device.name] = replace(terms, resource=held.resource)
        return list(found.values())

    def _adopt(self, offers: Sequence[DeviceOffer]) -> None:
        for offer in offers:
            with self._prepared_claims.locking([offer.device.gpu.uuid]):
                self._write(offer)

    def _end_misplaced(self, uuid: str, offers: Offers) -> Problem | None:
        """Return why it is not known whether their pods have ended, if it is not."""
        reservations = (
            it
            for it, _ in self._prepared_claims.distinct_holds_on(uuid)
            if it.is_reservation and it.live_holds
        )
        misplaced = [
            reservation.claim.uid
            for reservation in reservations
            if not is_in_place(reservation, reservation.holds[0], offers)
        ]
        now, before = self._clock.seconds(), self._closing.get(uuid, {})
        self._closing[uuid] = closing = {uid: before.get(uid) or _Closing(now) for uid in misplaced}
        try:
            for uid, its in list(closing.items()):
                if self._is_settled(its.since) and not self._may_be_held(uid, its):
                    with self._prepared_claims.locking([uuid]):
                        self._configurator.take_down(uid)
                    del closing[uid]
        except GpudraError as error:
            return error.problem
        return None

    def _may_be_held(self, uid: str, closing: _Closing) -> bool:
        # Pods first: one that leaves its init containers between the two questions then shows in the second.
        pods = self._pod_usage.pods(not_before=closing.since + SETTLING_SECONDS)
        assignments = self._pod_usage.assignments() or ()
        if closing.suspects is None:
            closing.suspects = {pod.ref for pod in pods}
        # A kubelet that is restarting lists no pods, or only those that it has heard of so far.
        listed = {(held.namespace, held.pod) for held in assignments}
        hidden = {it.ref for it in pods if it.has_init_gpus or (it.ref.namespace, it.ref.name) not in listed}
        held = {RESERVATION_PREFIX + gpu_of(assignment.unit) for assignment in assignments}
        return bool(closing.suspects & hidden) or uid in held

    def _begin(self, offer: DeviceOffer, offers: Offers, dra_served: bool) -> str | None:
        """Return what the offer waits for, if anything."""
        if offer.serving_api is ServingApi.DRA:
            return self._claim_to_other_form(offer) if dra_served else None
        reservation = self._prepared_claims.get(reservation_uid(offer))
        if offer.serving_api is not ServingApi.DEVICE_PLUGIN or (reservation and reservation.live_holds):
            return None
        if dra_served and (awaited := self._arriving_claim(gpu_name_of(offer.device.name))):
            return awaited
        with self._prepared_claims.locking([offer.device.gpu.uuid]):
            if not (holder := self._holder_in_the_way(offer, offers)):
                self._write(offer)
        return holder

    def _holder_in_the_way(self, offer: DeviceOffer, offers: Offers) -> str | None:
        for checkpoint, hold in self._prepared_claims.distinct_holds_on(offer.device.gpu.uuid):
            if is_in_the_way(checkpoint, hold, offer, offers):
                return (
                    f"the pods that have it as {hold.resource}"
                    if hold.resource
                    else f"claim {checkpoint.claim}"
                )
        return None

    def _claim_to_other_form(self, offer: DeviceOffer) -> str | None:
        """After a reboot it is in no ledger, and the scheduler does not know that the forms are one GPU."""
        name = offer.device.name
        if self._shared_on_dra.get(name) != offer.shared:
            with suppress(GpudraError):
                for claim in self._pod_usage.claims():
                    devices = (it for it in claim.devices if without_replica(it.device) == name)
                    if any(it.shared != offer.shared for it in devices):
                        return f"claim {claim.ref}"
            self._shared_on_dra[name] = offer.shared
        return None

    def _arriving_claim(self, gpu: str) -> str | None:
        """A claim that is allocated but not prepared is in no ledger, and could never start after a move."""
        published = self._published
        try:
            if not published.is_known:
                published.note_found(self._pod_usage.gpus_in_slices())
        except GpudraError as error:
            # An agent that may not read slices has written none, and nor has one on a new node.
            if error.problem.code is Code.API_UNREACHABLE and gpu in published.inherited:
                raise
        if published.may_list(gpu):
            return "its removal from the node's ResourceSlices"
        if (removed_at := published.removed_at(gpu)) is None:
            with suppress(GpudraError):
                return _CLAIMED if _has(self._pod_usage.claims(), gpu) else None
            return None
        if not self._is_settled(removed_at):
            return "any claim that it has just been allocated to"
        return _CLAIMED if _has(self._pod_usage.claims(removed_at + SETTLING_SECONDS), gpu) else None

    def _is_settled(self, since: float) -> bool:
        return self._clock.seconds() >= since + SETTLING_SECONDS

    def _write(self, offer: DeviceOffer) -> None:
        device, uid = offer.device, reservation_uid(offer)
        settings = HANDLERS[device.kind].mps_settings if offer.mps else ()
        changes = tuple(self._gpu_settings.intend(device, setting) for setting in settings)
        hold = DeviceHold(
            device.name,
            device.gpu.uuid,
            changes=changes,
            shared=offer.shared,
            resource=offer.resource,
            slices=device.slices,
            mps=offer.mps,
        )
        owed = earlier.holds if (earlier := self._prepared_claims.get(uid)) else ()
        self._prepared_claims.put(ClaimCheckpoint(ObjectRef("", uid, uid), (hold, *owed)))


def _has(claims: Sequence[Claim], gpu: str) -> bool:
    return any(gpu_name_of(it.device) == gpu for claim in claims for it in claim.devices)


def _awaits_answer(offer: DeviceOffer, why: Problem) -> Problem:
    return why if why.code is Code.DISK_FAILED else awaits(offer, f"an answer ({why.cause})")
