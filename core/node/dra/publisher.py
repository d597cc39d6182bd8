"""Keeps the node's ResourceSlices in step with what it offers through DRA."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from core.concurrency import BackOff, Trigger, Triggers
from core.errors import Problem
from core.model.checkpoint import ClaimCheckpoint, DeviceHold
from core.model.claim import Claim
from core.model.resource_slice import replica_name, without_replica
from core.node.advertisement import AdvertisementReconciler
from core.node.allocatable.devices import AllocatableDevices, PublishedGpus
from core.node.allocatable.resource_slices import SharesTaken, taken_by
from core.node.config_manager import ConfigManager
from core.node.inventory import Withdrawal
from core.node.prepared_claims import PreparedClaims
from core.ports.clock import Clock
from core.ports.cluster import NodeReader, ResourceSliceWriter

_LONGEST_RETRY_SECONDS = 300


class ShareCounter:
    """Counts what claims have of the node's shared devices, where the checkpoints alone count too little.

    After a reboot there are none for the claims that the kubelet is about to prepare again. And the first
    release did not record whether a claim has a replica or shares.

    One thread refreshes it, which may block. `taken` never does.
    """

    def __init__(
        self,
        advertisement: AdvertisementReconciler,
        prepared_claims: PreparedClaims,
        node: NodeReader,
        clock: Clock,
        triggers: Triggers,
    ) -> None:
        self._advertisement = advertisement
        self._prepared_claims = prepared_claims
        self._node = node
        self._clock = clock
        self._triggers = triggers
        self._unprepared: dict[str, list[DeviceHold]] | None = None
        """These claims, by UID, were used by the node's pods at the first count, and have no checkpoint."""
        self._retry = BackOff()

    def taken(self) -> dict[str, SharesTaken] | None:
        """Return what is taken of each shared device, or None until the node's claims have been read."""
        if (unprepared := self._unprepared) is None:
            return None
        holds = {
            **unprepared,
            **{checkpoint.claim.uid: checkpoint.holds for checkpoint in self._prepared_claims.checkpoints()},
        }
        return taken_by(hold for its in holds.values() for hold in its)

    def refresh(self) -> None:
        """Read the node's claims once it shares a device, and again while any is awaited."""
        if not ((allocatable := self._advertisement.allocatable) and allocatable.has_shared_devices):
            return
        before = unprepared = self._unprepared
        if unprepared is None or self._retry.is_due(self._clock.seconds()):
            unprepared = self._read_claims()
            self._retry.lengthen(self._clock.seconds(), _LONGEST_RETRY_SECONDS)
        self._unprepared = {
            uid: holds for uid, holds in unprepared.items() if not self._prepared_claims.get(uid)
        }
        if not self._unprepared:
            self._retry = BackOff()
        if self._unprepared != before:
            self._triggers.fire(Trigger.SHARE_COUNTS)

    def seconds_until_due(self) -> float | None:
        return self._retry.seconds_until_due(self._clock.seconds())

    def _read_claims(self) -> dict[str, list[DeviceHold]]:
        checkpoints = self._prepared_claims.checkpoints()
        claims = self._node.claims(
            excluding=[checkpoint.claim for checkpoint in checkpoints if _is_complete(checkpoint)]
        )
        found = {claim.ref.uid: holds for claim in claims if (holds := list(_shared_holds(claim)))}
        for uid in (checkpoint.claim.uid for checkpoint in checkpoints if not _is_complete(checkpoint)):
            self._prepared_claims.update(uid, partial(_completed, known=found.get(uid, ())))
        before = found if self._unprepared is None else self._unprepared
        return {uid: holds for uid, holds in found.items() if uid in before}


def _is_complete(checkpoint: ClaimCheckpoint) -> bool:
    """Return whether the checkpoint says which replicas or shares its claim has."""
    return all(hold.allocated for hold in checkpoint.holds if hold.is_dra_share)


def _shared_holds(claim: Claim) -> Iterator[DeviceHold]:
    for it in (device for device in claim.devices if device.shared):
        shares = claim.requested_shares(it)
        yield DeviceHold(without_replica(it.device), uuid="", shared=True, allocated=it.device, shares=shares)


def _completed(checkpoint: ClaimCheckpoint, known: Sequence[DeviceHold]) -> ClaimCheckpoint:
    unmatched = list(known)

    def completed(hold: DeviceHold) -> DeviceHold:
        found = next((it for it in unmatched if it.device == hold.device), None)
        if found is None:
            # Its claim is gone. As a replica that is never listed, it takes room from both forms.
            return replace(hold, allocated=replica_name(hold.device, -1))
        unmatched.remove(found)
        return replace(hold, allocated=found.allocated, shares=found.shares)

    return replace(
        checkpoint, holds=tuple(completed(it) if it.is_dra_share else it for it in checkpoint.holds)
    )


class ResourceSlicePublisher:
    """Publishes the allocatable devices as ResourceSlices. Only one thread may call it."""

    def __init__(
        self,
        advertisement: AdvertisementReconciler,
        config_manager: ConfigManager,
        share_counter: ShareCounter,
        published: PublishedGpus,
        slices: ResourceSliceWriter,
        clock: Clock,
    ) -> None:
        self._advertisement = advertisement
        self._config_manager = config_manager
        self._share_counter = share_counter
        self._published = published
        self._slices = slices
        self._clock = clock
        self._retry = BackOff()
        self._withdrawals: Sequence[Withdrawal] = ()
        """The last write took account of these."""

    def seconds_to_retry(self) -> float | None:
        """Return when to publish again if nothing changes, which is only for a refused GPU."""
        return self._retry.seconds_until_due(self._clock.seconds())

    def publish(self, is_registered: bool = True) -> None:
        """Write the ResourceSlices, or withdraw them if no device is offered through DRA.

        Call it whenever the allocatable devices change, as they do once the cluster's DRA features are known.
        It writes nothing until the kubelet has registered the driver, since a pod that arrived before then
        would wait long for its retry.
        """
        allocatable = self._advertisement.allocatable
        if allocatable is None or not allocatable.effective_config.dra_served:
            return
        if not allocatable.uses_dra:
            self._slices.withdraw()
            self._published.confirm(())
            self._note_refused({})
        elif is_registered:
            self._config_manager.learn(self._slices.support())
            # A GPU that has just failed does not wait for the others to be set up.
            is_due = not allocatable.is_provisional or allocatable.inventory.withdrawals != self._withdrawals
            if is_due and allocatable.effective_config.server == self._slices.support():
                self._write(self._counted(allocatable))

    def _counted(self, allocatable: AllocatableDevices) -> AllocatableDevices:
        taken = self._share_counter.taken() if allocatable.has_shared_devices else allocatable.taken
        if taken is None:
            # The other GPUs must not wait, least of all a faulty one that is to be withdrawn.
            return replace(allocatable, offers=tuple(it for it in allocatable.offers if not it.shared))
        return allocatable if taken == allocatable.taken else replace(allocatable, taken=taken)

    def _write(self, allocatable: AllocatableDevices) -> None:
        if not self._published.begin_write(allocatable.published_gpus):
            return  # Newer devices are on their way.
        if self._retry.is_due(now := self._clock.seconds()):
            self._retry.lengthen(now, _LONGEST_RETRY_SECONDS)
            self._slices.recheck_refused()
        self._note_refused(self._slices.publish(allocatable.devices, allocatable.counters))
        self._published.confirm(allocatable.published_gpus)
        self._withdrawals = allocatable.inventory.withdrawals

    def _note_refused(self, refused: Mapping[str, Problem]) -> None:
        if not refused:
            self._retry = BackOff()
        elif not self._retry.seconds:
            self._retry.lengthen(self._clock.seconds(), _LONGEST_RETRY_SECONDS)
        self._advertisement.note_refused(refused)
