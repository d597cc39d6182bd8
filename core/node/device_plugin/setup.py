"""Prepares each reserved device before the kubelet asks for it, so that Allocate only has to answer.

The advertisement reconciler submits an `GpuSetupPlan` to the `GpuSetupQueue`. Each GPU's worker then updates
that GPU's reservations, prepares its devices, and reports an `DeviceSetupResult` for each.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from core.concurrency import GpuUuids, Trigger, Triggers
from core.errors import GpudraError, Problem
from core.model.config import PluginOptions, ServingApi
from core.model.container_edits import ContainerEdits, channels_in
from core.model.device_plugin import PodDevice
from core.model.gpu import DriverInfo
from core.node.allocatable.offers import DeviceOffer
from core.node.device_config.configurator import ConfiguredDevice, DeviceConfigurator
from core.node.device_plugin.allocate import CDI_STRATEGIES, RUNTIME_STRATEGIES, PreparedPluginDevice
from core.node.device_plugin.reservations import Offers, Reservations, reservation_uid
from core.node.prepared_claims import PreparedClaims
from core.ports.clock import Clock
from core.ports.events import EventRecorder
from core.ports.gpus import GpuBackend

# A daemon that cannot start takes seconds to say so, and the GPU's worker has other work too.
_RETRY_SECONDS = 5


@dataclass(frozen=True)
class HostSetupInputs:
    """Holds all that a device's preparation depends on, apart from its offer."""

    driver: DriverInfo
    options: PluginOptions
    common: ContainerEdits | None
    """These edits give every container the host's driver files. They are None if some files are missing."""
    by_cdi_alone: bool


@dataclass(frozen=True)
class GpuSetupPlan:
    """Says how the node's GPUs are to be offered."""

    offers: Offers
    servable: frozenset[str]
    """These name the devices that neither a fault nor the host keeps from pods."""
    host: HostSetupInputs | None
    pod_devices: Sequence[PodDevice]
    dra_served: bool

    def gpus_changed_since(self, before: "GpuSetupPlan | None") -> GpuUuids:
        """Return the UUIDs of the GPUs whose part of the plan has changed, or None for all of them."""
        if before is None or replace(self, offers=before.offers, servable=before.servable) != before:
            return None
        return {
            offer.device.gpu.uuid
            for one, other in ((self, before), (before, self))
            for name, offer in one.offers.items()
            if offer != other.offers.get(name) or (name in one.servable) != (name in other.servable)
        }


@dataclass(frozen=True)
class DeviceSetupResult:
    """Says what a GPU's worker has made of one offer. A DRA device is ready if it has no problem."""

    terms: object
    awaits: Problem | None = None
    """This is set while the offer waits for the device's current holders, or for an answer about them."""
    failure: Problem | None = None
    prepared_device: PreparedPluginDevice | None = None


@dataclass(frozen=True)
class _Attempt:
    inputs: tuple[DeviceOffer, HostSetupInputs]
    outcome: PreparedPluginDevice | Problem
    ended_at: float


class DevicePluginPreparer:
    """Configures reserved devices and writes their CDI specs. Each GPU's own worker calls it for that GPU."""

    def __init__(
        self,
        prepared_claims: PreparedClaims,
        configurator: DeviceConfigurator,
        backend: GpuBackend,
        recorder: EventRecorder,
        clock: Clock,
    ) -> None:
        self._prepared_claims = prepared_claims
        self._configurator = configurator
        self._backend = backend
        self._recorder = recorder
        self._clock = clock
        self._attempts: dict[str, dict[str, _Attempt]] = {}
        """The keys are the GPU's UUID, and then the device's name."""

    def prepare(
        self, uuid: str, offers: Sequence[DeviceOffer], host: HostSetupInputs | None
    ) -> dict[str, PreparedPluginDevice | Problem]:
        """Return each device's result by name. One that was prepared from the same inputs is not touched."""
        before, attempts = self._attempts.pop(uuid, {}), {}
        if host is None:
            return {}
        for offer in offers:
            last = before.get(offer.device.name)
            if not last or last.inputs != (offer, host) or self._is_retry_due(last):
                last = _Attempt((offer, host), self._attempt(offer, host), self._clock.seconds())
            attempts[offer.device.name] = last
        self._attempts[uuid] = attempts
        return {name: it.outcome for name, it in attempts.items()}

    def _is_retry_due(self, last: _Attempt) -> bool:
        return isinstance(last.outcome, Problem) and self._clock.seconds() - last.ended_at >= _RETRY_SECONDS

    def _attempt(self, offer: DeviceOffer, host: HostSetupInputs) -> PreparedPluginDevice | Problem:
        with self._prepared_claims.locking([offer.device.gpu.uuid]):
            reservation = self._prepared_claims.get(reservation_uid(offer))
            assert reservation, "only a reserved device is prepared"
            try:
                (configured,), problems = self._configurator.set_up(reservation)
                for problem in problems:
                    self._recorder.warn_node(problem)
                prepared_device = self._prepared_device(offer, configured, host.options)
            except GpudraError as error:
                return error.problem
        # A CDI spec displaces only the first mount at each path. That must be the pod's, not a copy of ours.
        if host.by_cdi_alone:
            return replace(prepared_device, direct=replace(prepared_device.direct, mounts=()))
        return prepared_device

    def _prepared_device(
        self, offer: DeviceOffer, configured: ConfiguredDevice, options: PluginOptions
    ) -> PreparedPluginDevice:
        """Write the device's CDI spec, and return what Allocate needs.

        Every strategy gets a spec, because after a reboot the kubelet replays its old Allocate responses.
        """
        strategies, simulated = set(options.list_strategies), not self._backend.needs_nvidia_runtime
        pass_nodes = options.pass_device_specs and bool(strategies & RUNTIME_STRATEGIES)
        extras = self._configurator.extra_edits()
        direct, channels = ContainerEdits(env=extras.env) + configured.mps_edits, channels_in(extras)
        try:
            common = self._configurator.common_edits()
            (cdi_id,) = self._configurator.write_spec(reservation_uid(offer), common, [configured])
            edits = common + self._configurator.own_edits(configured)
        except GpudraError:
            if simulated or pass_nodes or strategies & CDI_STRATEGIES:
                raise
            # NVIDIA's runtime finds the driver without a spec.
            return PreparedPluginDevice(offer, options, direct=direct, imex_channels=channels)
        nodes = ContainerEdits(device_nodes=edits.device_nodes if pass_nodes else ())
        return PreparedPluginDevice(
            offer, options, cdi_id, direct=edits if simulated else nodes + direct, imex_channels=channels
        )


class GpuSetupQueue:
    """Passes the plan from the advertisement reconciler to each GPU's worker, and the outcomes back.

    Neither side waits for the other.
    """

    def __init__(
        self, reservations: Reservations, plugin_preparer: DevicePluginPreparer, triggers: Triggers
    ) -> None:
        self._reservations = reservations
        self._plugin_preparer = plugin_preparer
        self._triggers = triggers
        self._lock = threading.Lock()
        self.plan: GpuSetupPlan | None = None
        self.outcomes: Mapping[str, Mapping[str, DeviceSetupResult]] = {}
        """The keys are the GPU's UUID, and then the device's name. The mapping is replaced whole."""

    def submit(self, plan: GpuSetupPlan) -> None:
        if plan != self.plan:
            before, self.plan = self.plan, plan
            self._triggers.fire(Trigger.GPU_SETUP_QUEUED, plan.gpus_changed_since(before))

    def is_waiting(self, uuid: str) -> bool:
        """Return whether something on the GPU waits for its holders to end, or for another try."""
        outcomes = self.outcomes.get(uuid, {}).values()
        return self._reservations.is_closing(uuid) or any(it.awaits or it.failure for it in outcomes)

    def reconcile(self, uuid: str) -> None:
        """Make one GPU's reservations and prepared devices match the plan. Only its own worker calls this."""
        if not (plan := self.plan):
            return
        offers = {name: offer for name, offer in plan.offers.items() if offer.device.gpu.uuid == uuid}
        # What is about to be taken down must not be allocated, even if the plan changes back meanwhile.
        before = self.outcomes.get(uuid, {})
        self._report(uuid, {name: it for name, it in before.items() if _is_current(it, offers.get(name))})
        waiting = self._reservations.reconcile(uuid, offers, plan.pod_devices, plan.dra_served)
        ready = [it for name, it in offers.items() if name in plan.servable and name not in waiting]
        to_prepare = [it for it in ready if it.serving_api is ServingApi.DEVICE_PLUGIN]
        prepared = self._plugin_preparer.prepare(uuid, to_prepare, plan.host)
        self._report(
            uuid, {name: _outcome(it, waiting.get(name), prepared.get(name)) for name, it in offers.items()}
        )

    def _report(self, uuid: str, outcomes: Mapping[str, DeviceSetupResult]) -> None:
        with self._lock:
            if outcomes == self.outcomes.get(uuid, {}):
                return
            self.outcomes = {**self.outcomes, uuid: outcomes}
        self._triggers.fire(Trigger.GPU_SETUP_DONE)


def outcome_of(
    offer: DeviceOffer, outcomes: Mapping[str, Mapping[str, DeviceSetupResult]]
) -> DeviceSetupResult | None:
    """Return None until the GPU's worker has dealt with the offer on its present terms."""
    outcome = outcomes.get(offer.device.gpu.uuid, {}).get(offer.device.name)
    return outcome if outcome and _is_current(outcome, offer) else None


def _is_current(outcome: DeviceSetupResult, offer: DeviceOffer | None) -> bool:
    return offer is not None and outcome.terms == _terms(offer)


def _terms(offer: DeviceOffer) -> object:
    """Return what a holder is promised. While only other details change, a device stays on offer."""
    return offer.serving_api, offer.device.uuid, offer.resource, offer.shared, offer.mps


def _outcome(
    offer: DeviceOffer, awaits: Problem | None, prepared: PreparedPluginDevice | Problem | None
) -> DeviceSetupResult:
    if isinstance(prepared, Problem):
        return DeviceSetupResult(_terms(offer), failure=prepared)
    return DeviceSetupResult(_terms(offer), awaits, prepared_device=prepared)
