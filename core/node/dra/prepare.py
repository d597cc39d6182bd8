"""Prepare and unprepare: the two things that the kubelet asks of a DRA driver."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from core.concurrency import NamedLocks, Trigger, Triggers
from core.errors import Code, GpudraError, Problem, Refusal, Unreachable
from core.model.checkpoint import ClaimCheckpoint, DeviceHold
from core.model.claim import AllocatedDevice, Claim, ObjectRef, PreparedDevice
from core.model.config import ServingApi
from core.node.advertisement import AdvertisementReconciler
from core.node.device_config.configurator import DeviceConfigurator, GpuSettingsReconciler
from core.node.device_config.device_kinds import ALLOCATE_AFRESH, HANDLERS
from core.node.device_config.plan import (
    DevicePlan,
    own_devices,
    plan_claim,
    require_free,
    require_room,
    why_no_multi_user,
)
from core.node.device_plugin.reservations import Offers, reservation_uid
from core.node.discovery import DeviceDiscovery
from core.node.inventory import NodeDevice
from core.node.prepared_claims import PreparedClaims
from core.ports.cluster import ClaimReader
from core.ports.events import EventRecorder

# MERGED: The calls that are under way for each claim, so that a later one can call off those that came before it.
# MERGED: The kubelet gives up on a slow prepare, and unprepares only once. Work that ended later would stay for good.
# MERGED: It also gives up on a slow unprepare, which must not undo what has been prepared for a later pod.


@dataclass(eq=False)
class InFlightUnprepare:
    uid: str
    overtaken: bool = False


@dataclass(eq=False)
class InFlightPrepare:
    claim: ObjectRef
    earlier_departures: list[InFlightUnprepare]
    overtaken: bool = False

    def note_prepared(self) -> None:
        for departure in self.earlier_departures:
            departure.overtaken = True

    def require_wanted(self) -> None:
        if self.overtaken:
            cause = f"Claim {self.claim} was unprepared while this prepare was waiting"
            raise Refusal(Code.PREPARE_OVERTAKEN, cause, "Nothing is needed: a new pod prepares it again")


class InFlightCalls:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: set[InFlightPrepare] = set()
        self._departures: set[InFlightUnprepare] = set()

    @contextmanager
    def of(self, claim: ObjectRef) -> Iterator[InFlightPrepare]:
        with self._lock:
            earlier = [departure for departure in self._departures if departure.uid == claim.uid]
            self._under_way.add(arrival := InFlightPrepare(claim, earlier))
        try:
            yield arrival
        finally:
            with self._lock:
                self._under_way.remove(arrival)

    @contextmanager
    def overtaking(self, uid: str) -> Iterator[InFlightUnprepare]:
        with self._lock:
            for arrival in self._under_way:
                arrival.overtaken |= arrival.claim.uid == uid
            self._departures.add(departure := InFlightUnprepare(uid))
        try:
            yield departure
        finally:
            with self._lock:
                self._departures.remove(departure)


# MERGED: Prepare and unprepare: the two things that the kubelet asks of a DRA driver.


_STRICT_CODES = (Code.TIME_SLICE_UNSUPPORTED, Code.TUNING_FAILED)

_Devices = Sequence[tuple[AllocatedDevice, NodeDevice]]


class ClaimPreparer:
    """Every call can be repeated, from any thread, and after a crash at any point."""

    def __init__(
        self,
        node_name: str,
        strict_tuning: bool,
        claims: ClaimReader,
        discovery: DeviceDiscovery,
        prepared_claims: PreparedClaims,
        advertisement: AdvertisementReconciler,
        gpu_settings: GpuSettingsReconciler,
        configurator: DeviceConfigurator,
        recorder: EventRecorder,
    ) -> None:
        self._node_name = node_name
        self._strict_tuning = strict_tuning
        self._claims = claims
        self._discovery = discovery
        self._prepared_claims = prepared_claims
        self._advertisement = advertisement
        self._gpu_settings = gpu_settings
        self._configurator = configurator
        self._recorder = recorder
        self._claim_locks = NamedLocks()
        self._arrivals = InFlightCalls()

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]:
        """A repeat checks the GPUs and writes the spec again: a record proves nothing about either."""
        with self._arrivals.of(ref) as arrival:
            claim = self._claims.fetch(ref)
            with self._claim_locks.hold([ref.uid]):
                arrival.require_wanted()
                try:
                    devices = self._prepare(claim)
                except GpudraError as error:
                    self._recorder.warn_claim(ref, claim.pods, error.problem)
                    raise
                arrival.note_prepared()
                return devices

    def unprepare(self, uid: str) -> None:
        """Needs neither the API server nor the GPU driver, so that a pod can always end."""
        with self._arrivals.overtaking(uid) as departure, self._claim_locks.hold([uid]):
            if not departure.overtaken:
                with self._prepared_claims.locking(self._gpus_of(uid)):
                    self._configurator.take_down(uid)

    def abandon(self, checkpoint: ClaimCheckpoint) -> bool:
        """Unprepare in the kubelet's place, unless it has asked for the claim since this record was read."""
        uid = checkpoint.claim.uid
        with self._claim_locks.hold([uid]), self._prepared_claims.locking(self._gpus_of(uid)):
            if is_untouched := self._prepared_claims.get(uid) is checkpoint:
                self._configurator.take_down(uid)
            return is_untouched

    def restore(self, uid: str) -> list[Problem]:
        """Redo what a reset or a new driver has undone, for the sake of containers that restart."""
        with self._claim_locks.hold([uid]), self._prepared_claims.locking(self._gpus_of(uid)):
            checkpoint = self._prepared_claims.get(uid)
            if not checkpoint or not checkpoint.live_holds:
                return []
            configured_devices, problems = self._configurator.set_up(checkpoint)
            self._configurator.write_spec(uid, self._configurator.common_edits(), configured_devices)
            self._warn_of_older_driver(checkpoint)
            return problems

    def _warn_of_older_driver(self, checkpoint: ClaimCheckpoint) -> None:
        """A claim that was prepared under a newer driver keeps its daemon, which now serves one user."""
        asked = any(it.mps and it.mps.multi_user and not it.shared for it in checkpoint.live_holds)
        if asked and (problem := why_no_multi_user(self._discovery.inventory.working_driver())):
            self._recorder.warn_claim(checkpoint.claim, checkpoint.pods, problem)

    def _prepare(self, claim: Claim) -> list[PreparedDevice]:
        uid = claim.ref.uid
        if not (devices := self._sound_devices(claim)):
            return []
        common = self._configurator.common_edits()
        gpus = [device.gpu.uuid for allocated, device in devices if not allocated.admin_access]
        with self._prepared_claims.locking([*self._gpus_of(uid), *gpus]):
            devices = self._sound_devices(claim)  # A GPU may have failed while its lock was awaited.
            repeat = self._repeat(claim, devices)
            checkpoint = repeat or self._intent(claim, devices)
            self._prepared_claims.put(checkpoint)
            try:
                configured_devices, problems = self._configurator.set_up(checkpoint)
                self._degrade(claim, problems)
                self._sound_devices(claim)  # From here on, a fault finds the record and warns its pods.
                cdi_ids = self._configurator.write_spec(uid, common, configured_devices)
            except GpudraError:
                # A claim that was prepared before may have containers running, so it keeps its GPUs.
                if not repeat:
                    with suppress(GpudraError):
                        self._configurator.take_down(uid)
                raise
        return [
            PreparedDevice(
                allocated.parent_request, allocated.pool, allocated.device, cdi_id, allocated.share_id
            )
            for (allocated, _), cdi_id in zip(devices, cdi_ids, strict=True)
        ]

    def _sound_devices(self, claim: Claim) -> _Devices:
        """Return the claim's devices of this node. Raises if any is unknown or withdrawn."""
        inventory = self._discovery.inventory
        return [(it, inventory.device_named(it.device)) for it in own_devices(claim, self._node_name)]

    def _repeat(self, claim: Claim, devices: _Devices) -> ClaimCheckpoint | None:
        """A claim that has these devices already keeps its terms, whatever the node's config has become."""
        earlier = self._prepared_claims.get(claim.ref.uid)
        if earlier and _stands_for(earlier, devices):
            # The first release did not record which replica or shares a claim has.
            holds = (
                replace(hold, allocated=it.device, shares=claim.shares_named(it)) if it.shared else hold
                for hold, (it, _) in zip(earlier.live_holds, devices, strict=True)
            )
            return ClaimCheckpoint(
                claim.ref, (*holds, *(it for it in earlier.holds if it.released)), claim.pods
            )
        return None

    def _intent(self, claim: Claim, devices: _Devices) -> ClaimCheckpoint:
        uid, allocatable = claim.ref.uid, self._advertisement.allocatable
        driver = self._discovery.inventory.working_driver()
        offers = allocatable.by_name if allocatable else {}
        for allocated, device in (pair for pair in devices if not pair[0].admin_access):
            _require_known_terms(allocated, device, offers)
            self._require_not_moved(device, offers)
        steps = plan_claim(claim, devices, offers, driver)
        self._degrade(claim, [warning for step in steps for warning in step.warnings])
        if self._prepared_claims.get(uid):
            self._configurator.take_down(uid)  # It was allocated afresh, or still owes a GPU something.
        for step in (step for step in steps if not step.allocated.admin_access):
            self._configurator.clean_up(uuid := step.device.gpu.uuid)
            require_free(step, self._prepared_claims.distinct_holds_on(uuid))
            require_room(step, steps, self._prepared_claims.shares_held(uuid, step.device.name))
        left_over = self._prepared_claims.get(uid)
        owed = left_over.holds if left_over else ()
        return ClaimCheckpoint(claim.ref, (*(self._hold(claim, step) for step in steps), *owed), claim.pods)

    def _require_not_moved(self, device: NodeDevice, offers: Offers) -> None:
        offer = offers.get(device.name)
        reservation = (
            self._prepared_claims.get(reservation_uid(offer))
            if offer and offer.serving_api is ServingApi.DEVICE_PLUGIN
            else None
        )
        if reservation and reservation.live_holds:
            raise Refusal(
                Code.DEVICE_HELD,
                f"{device.name} has been offered as {reservation.holds[0].resource} since the claim was allocated",
                ALLOCATE_AFRESH,
            )

    def _hold(self, claim: Claim, step: DevicePlan) -> DeviceHold:
        device = step.device
        return DeviceHold(
            device.name,
            device.gpu.uuid,
            step.allocated.admin_access,
            tuple(self._gpu_settings.intend(device, setting) for setting in step.settings),
            shared=step.allocated.shared,
            slices=device.slices,
            made=step.on_demand and self._configurator.must_create(device),
            mps=step.mps,
            own_limits=step.own_limits,
            allocated=step.allocated.device if step.allocated.shared else None,
            shares=claim.shares_named(step.allocated) if step.allocated.shared else None,
        )

    def _degrade(self, claim: Claim, problems: Sequence[Problem]) -> None:
        if self._strict_tuning and (fatal := [p for p in problems if p.code in _STRICT_CODES]):
            raise Refusal(fatal[0].code, f"{fatal[0].cause}, and --strict-tuning is on", fatal[0].remedy)
        for problem in problems:
            self._recorder.warn_claim(claim.ref, claim.pods, problem)

    def _gpus_of(self, uid: str) -> list[str]:
        """Return those to lock. Admin access changes no GPU, and a monitor has it to all of them."""
        checkpoint = self._prepared_claims.get(uid)
        return [hold.uuid for hold in checkpoint.holds if not hold.admin_access] if checkpoint else []


def _require_known_terms(allocated: AllocatedDevice, device: NodeDevice, offers: Offers) -> None:
    """Only the config says what limits a shared device has, and whether a partition may be made."""
    needs_config = allocated.shared or HANDLERS[device.kind].needs_offer(device)
    if needs_config and all(offer.device.gpu.uuid != device.gpu.uuid for offer in offers.values()):
        raise Unreachable(
            Code.DEVICE_NOT_READY,
            f"The agent does not yet know how {device.gpu} is to be divided, so {allocated.device} must wait",
            "The kubelet keeps trying; if this lasts, `gpudra status` shows what the node lacks",
        )


def _stands_for(checkpoint: ClaimCheckpoint, devices: _Devices) -> bool:
    held = [(hold.device, hold.admin_access, hold.shared) for hold in checkpoint.live_holds]
    if held != [(device.name, it.admin_access, it.shared) for it, device in devices]:
        return False
    pairs = zip(checkpoint.live_holds, devices, strict=True)
    return all(hold.allocated in (None, allocated.device) for hold, (allocated, _) in pairs)


# MERGED: The kubelet's calls to prepare and unprepare, on their way to the preparer.


class DraService:
    """Passes the kubelet's calls on, and knows which are under way, since their records are only intents."""

    def __init__(self, preparer: ClaimPreparer, triggers: Triggers) -> None:
        self._preparer = preparer
        self._triggers = triggers
        self._lock = threading.Lock()
        self._under_way = Counter[str]()
        self.begun = 0
        """How many calls there have been."""

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]:
        with self._call(ref.uid):
            return self._preparer.prepare(ref)

    def unprepare(self, uid: str) -> None:
        with self._call(uid):
            self._preparer.unprepare(uid)

    def is_under_way(self, uid: str) -> bool:
        return uid in self._under_way

    @contextmanager
    def _call(self, uid: str) -> Iterator[None]:
        with self._lock:
            self._under_way[uid] += 1
            self.begun += 1
        try:
            yield
        finally:
            with self._lock:
                self._under_way[uid] -= 1
                if not self._under_way[uid]:
                    del self._under_way[uid]
            self._triggers.fire(Trigger.CLAIMS)
