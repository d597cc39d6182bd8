"""Sets GPUs up as a record says, and takes them down: settings, partitions, daemons and the CDI spec."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from core.concurrency import NamedLocks
from core.errors import Code, GpuCallFailed, GpudraError, NotSupported, Problem, Refusal, Unreachable, refusal
from core.model.checkpoint import (
    ClaimCheckpoint,
    DeviceHold,
    MigMode,
    MpsLimits,
    Setting,
    SettingChange,
    overlap,
)
from core.model.container_edits import ONLY_THESE_GPUS, ContainerEdits, ExtraDevices, channels_in
from core.model.gpu import ComputeMode, MigModeStuck, MigPartition, TimeSlice
from core.model.mps import MpsDaemon
from core.model.quantity import MEBIBYTE
from core.model.resource_slice import gpu_name_of, replica_name
from core.node.config_manager import ConfigManager
from core.node.device_config.device_kinds import HANDLERS, time_slice_unsupported
from core.node.discovery import DeviceDiscovery
from core.node.inventory import NodeDevice
from core.node.prepared_claims import PreparedClaims
from core.ports.events import EventRecorder
from core.ports.gpus import GpuBackend
from core.ports.mps import MpsDaemons
from core.ports.storage import CdiSpecs

# MERGED: The one way a GPU's settings change: towards what the ledger says its holders want.


_NAMES = {TimeSlice: "time slice", ComputeMode: "compute mode", MigMode: "MIG mode"}


def targets(holds: Iterable[DeviceHold]) -> list[Setting]:
    """For each setting that has been changed: what a holder still needs, or else its original value."""
    changes = [(not hold.released or hold.made, change) for hold in holds for change in hold.changes]
    originals = {type(change.original): change.original for _, change in changes}
    wanted = {type(change.wanted): change.wanted for needed, change in changes if needed}
    # In MIG mode a GPU takes no other setting.
    return sorted((originals | wanted).values(), key=lambda it: (it is MigMode.ON) - (it is MigMode.OFF))


class GpuSettingsReconciler:
    """Call it with the GPU locked. Raises only if the GPU or its driver is gone."""

    def __init__(
        self, backend: GpuBackend, prepared_claims: PreparedClaims, discovery: DeviceDiscovery
    ) -> None:
        self._backend = backend
        self._prepared_claims = prepared_claims
        self._discovery = discovery

    def intend(self, device: NodeDevice, wanted: Setting) -> SettingChange:
        """What to write down before changing a setting."""
        for _, hold in self._prepared_claims.distinct_holds_on(device.gpu.uuid):
            for earlier in hold.changes:
                if type(earlier.original) is type(wanted):
                    # The GPU may no longer show its original value.
                    return SettingChange(wanted, earlier.original)
        usual = _mig_mode(device.gpu.mig_enabled) if isinstance(wanted, MigMode) else type(wanted)("Default")
        return SettingChange(wanted, self._read(device, type(wanted)) or usual)

    def converge(self, device: NodeDevice) -> list[Problem]:
        """Returns what could not be done. With no change in the ledger, the GPU is not even asked."""
        holds = [hold for _, hold in self._prepared_claims.distinct_holds_on(device.gpu.uuid)]
        wanted = {change.wanted for hold in holds if not hold.released for change in hold.changes}
        problems = [
            _graded(problem, target, holds)
            for target in targets(holds)
            if (problem := self._apply(device, target, target in wanted))
        ]
        if all(problem.code is Code.TIME_SLICE_UNSUPPORTED for problem in problems):
            self._prepared_claims.amend(device.gpu.uuid, lambda hold: hold if hold.has_resources else None)
        return problems

    def _apply(self, device: NodeDevice, target: Setting, is_wanted: bool) -> Problem | None:
        if self._read(device, type(target)) is target:
            return None
        try:
            if isinstance(target, ComputeMode):
                self._backend.set_compute_mode(device.gpu.uuid, target)
            elif isinstance(target, TimeSlice):
                self._backend.set_time_slice(device.gpu.uuid, target)
                if not device.time_slice_configurable:
                    self._discovery.learn(device.gpu, time_slice_configurable=True)
            # A partition that someone has made by hand meanwhile keeps the mode on.
            elif is_wanted or not self._backend.partitions(device.gpu.uuid):
                self._backend.set_mig_mode(device.gpu.uuid, target is MigMode.ON)
                self._discovery.look_at(device.gpu.uuid)  # The GPU's minor may have changed.
        except NotSupported as error:
            return self._unsupported(device, target, error.problem)
        except (GpuCallFailed, MigModeStuck) as error:
            return _failed(device, target, error.problem)
        return None

    def _unsupported(self, device: NodeDevice, target: Setting, refusal: Problem) -> Problem | None:
        if isinstance(target, TimeSlice):
            self._discovery.learn(device.gpu, time_slice_configurable=False)
        if target in (TimeSlice.DEFAULT, ComputeMode.DEFAULT):
            return None  # A GPU that cannot change a setting has never left the default.
        if isinstance(target, TimeSlice):
            return time_slice_unsupported(device, target)
        return _failed(device, target, refusal)

    def _read(self, device: NodeDevice, kind: type[Setting]) -> Setting | None:
        with suppress(NotSupported, GpuCallFailed):
            if kind is MigMode:
                return _mig_mode(self._backend.mig_enabled(device.gpu.uuid))
            return (self._backend.time_slice if kind is TimeSlice else self._backend.compute_mode)(
                device.gpu.uuid
            )
        return None


def _mig_mode(enabled: bool) -> MigMode:
    return MigMode.ON if enabled else MigMode.OFF


def _graded(problem: Problem, target: Setting, holds: Iterable[DeviceHold]) -> Problem:
    """On a GPU that any process may open, one can step round its MPS limits. That is more than tuning."""
    if target is ComputeMode.EXCLUSIVE_PROCESS and any(it.is_limited and not it.released for it in holds):
        return replace(problem, code=Code.MPS_FAILED)
    return problem


def _failed(device: NodeDevice, target: Setting, problem: Problem) -> Problem:
    cause = f"The {_NAMES[type(target)]} of {device.gpu} could not be set to {target.value}: {problem.cause}"
    return Problem(
        Code.MIG_MODE_STUCK if isinstance(target, MigMode) else Code.TUNING_FAILED, cause, problem.remedy
    )


# MERGED: Deletes the CDI specs of claims that have ended, and keeps trying those that the disk will not let go.


class LeftoverSpecs:
    """Any thread may call it."""

    def __init__(self, cdi: CdiSpecs) -> None:
        self._cdi = cdi
        self._locks = NamedLocks()
        self._gpus: dict[str, set[str]] = {}
        """By UID, the GPUs that the next agent might take each leftover spec to hold."""

    def delete(self, uid: str, gpus: set[str]) -> None:
        with self._locks.hold([uid]):
            try:
                self._cdi.delete(uid)
            except Unreachable:
                self._gpus[uid] = self._gpus.get(uid, set()) | gpus
            else:
                self._gpus.pop(uid, None)

    def retry(self) -> None:
        for uid in self._gpus.copy():
            with suppress(Unreachable):
                self._retry(uid)

    def require_none_in_the_way(self, checkpoint: ClaimCheckpoint) -> None:
        """Raise while a spec remains by which the next agent could find two holders of one device."""
        for uid, gpus in self._gpus.copy().items():
            if gpus and (
                uid == checkpoint.claim.uid or any(hold.uuid in gpus for hold in checkpoint.live_holds)
            ):
                self._retry(uid)

    @contextmanager
    def replacing(self, uid: str) -> Iterator[None]:
        """Write a claim's spec inside this block, so that it is not deleted in place of a leftover one."""
        with self._locks.hold([uid]):
            yield
            self._gpus.pop(uid, None)

    def _retry(self, uid: str) -> None:
        with self._locks.hold([uid]):
            if uid in self._gpus:
                self._cdi.delete(uid)
                del self._gpus[uid]


# MERGED: Sets GPUs up as a record says, and takes them down: settings, partitions, daemons and the CDI spec.


@dataclass(frozen=True)
class ConfiguredDevice:
    """One device that is ready."""

    hold: DeviceHold
    device: NodeDevice
    partition: MigPartition | None = None
    mps_edits: ContainerEdits = field(default_factory=ContainerEdits)

    @property
    def uuid(self) -> str:
        return (self.partition and self.partition.uuid) or self.device.gpu.uuid


class DeviceConfigurator:
    """Call it with the GPUs locked, and with the record in the ledger. Every call can be repeated."""

    def __init__(
        self,
        discovery: DeviceDiscovery,
        config_manager: ConfigManager,
        prepared_claims: PreparedClaims,
        gpu_settings: GpuSettingsReconciler,
        backend: GpuBackend,
        mps: MpsDaemons,
        cdi: CdiSpecs,
        recorder: EventRecorder,
    ) -> None:
        self._discovery = discovery
        self._config_manager = config_manager
        self._prepared_claims = prepared_claims
        self._gpu_settings = gpu_settings
        self._backend = backend
        self._mps = mps
        self._cdi = cdi
        self._recorder = recorder
        self._daemon_locks = NamedLocks()
        self.leftover_specs = LeftoverSpecs(cdi)

    def set_up(self, checkpoint: ClaimCheckpoint) -> tuple[list[ConfiguredDevice], list[Problem]]:
        """A fitting for each live hold, and the tuning that could not be done. Raises for anything else."""
        self.leftover_specs.require_none_in_the_way(checkpoint)
        self._require_sole_holder(checkpoint)
        problems: list[Problem] = []
        for hold in {hold.uuid: hold for hold in checkpoint.live_holds if not hold.admin_access}.values():
            problems += self._gpu_settings.converge(self._discovery.inventory.find(hold.device))
        for problem in problems:
            if problem.code in (Code.MIG_MODE_STUCK, Code.MPS_FAILED):
                raise refusal(problem)
        configured_devices = [self._fit(hold) for hold in checkpoint.live_holds]
        return [self._served(configured, configured_devices) for configured in configured_devices], problems

    def common_edits(self) -> ContainerEdits:
        """Return what every container gets. Raises while something essential is missing."""
        return self._backend.driver_edits(self._discovery.inventory.working_driver()) + self.extra_edits()

    def extra_edits(self) -> ContainerEdits:
        """Return the part of `common_edits` that the config asks for. Raises for a required IMEX channel."""
        extras = self._extras()
        edits, _ = self._backend.extra_edits(extras)
        if extras.imex_required and channels_in(edits) != extras.imex_channels:
            channels_alone = replace(extras, gds=False, gdrcopy=False, mofed=False)
            for problem in self._backend.extra_edits(channels_alone)[1]:
                raise Unreachable(problem.code, problem.cause, problem.remedy)
            return self.extra_edits()  # The channel has just appeared.
        return edits

    def extra_problems(self) -> Sequence[Problem]:
        return self._backend.extra_edits(self._extras())[1]

    def own_edits(self, configured: ConfiguredDevice) -> ContainerEdits:
        handler = HANDLERS[configured.device.kind]
        return (
            handler.container_edits(self._backend, configured.device, configured.partition)
            + configured.mps_edits
        )

    def write_spec(
        self, uid: str, common: ContainerEdits, configured_devices: Sequence[ConfiguredDevice]
    ) -> list[str]:
        """Returns the CDI id of each fitting."""
        devices: dict[str, ContainerEdits] = {}
        for position, configured in enumerate(configured_devices):
            # Two shares of one device may differ in their limits.
            name = configured.device.name
            devices[replica_name(name, position) if name in devices else name] = self.own_edits(configured)
        checkpoint = self._prepared_claims.get(uid)
        assert checkpoint, "the intent comes first"
        with self.leftover_specs.replacing(uid):
            ids = self._cdi.write(checkpoint, common + ONLY_THESE_GPUS, devices)
        return [ids[name] for name in devices]

    def take_down(self, uid: str) -> None:
        """Needs neither the GPU driver nor the disk. What cannot be undone or written now is done later."""
        checkpoint = self._prepared_claims.get(uid)
        self.leftover_specs.delete(
            uid, {hold.uuid for hold in checkpoint.live_holds} if checkpoint else set()
        )
        if checkpoint:
            self._prepared_claims.note(released := checkpoint.released())
            for hold in {hold.uuid: hold for hold in released.holds}.values():
                for problem in self.clean_up(hold.uuid):
                    cause = f"{hold.device} is not yet as it was before {checkpoint.claim}: {problem.cause}"
                    remedy = "gpudra keeps trying, and finishes as soon as the GPU allows"
                    self._recorder.warn_node(Problem(Code.TUNING_NOT_RESTORED, cause, remedy))

    def clean_up(self, uuid: str) -> list[Problem]:
        """Undo what the GPU's released holds brought about. Returns what could not be."""
        problems = []
        for checkpoint, hold in self._prepared_claims.distinct_holds_on(uuid):
            try:
                if hold.released and hold.has_resources:
                    self._dismantle(checkpoint, hold)
            except GpudraError as error:
                problems.append(error.problem)
        owing = next(
            (hold for _, hold in self._prepared_claims.distinct_holds_on(uuid) if hold.released), None
        )
        try:
            return problems + (self._gpu_settings.converge(self._gpu_of(owing)) if owing else [])
        except GpudraError as error:
            return problems or [error.problem]

    def stop_orphans(self, daemons: Collection[str]) -> None:
        """Those of these daemons that no hold names. Takes no GPU's lock, so a slow GPU delays nothing."""
        for name in set(daemons) - self._daemons_held():
            with self._daemon_locks.hold([name]):
                if name not in self._daemons_held():
                    self._mps.stop(name)

    def must_create(self, device: NodeDevice) -> bool:
        """Return whether a device that is offered on demand has yet to be made."""
        return HANDLERS[device.kind].must_create(self._backend, device)

    def _require_sole_holder(self, checkpoint: ClaimCheckpoint) -> None:
        """Two claims' records clash only if one is stale, and neither is acted on until it is known which."""
        for hold in () if checkpoint.is_reservation else checkpoint.live_holds:
            holds_on = (
                self._prepared_claims.distinct_holds_on if hold.shared else self._prepared_claims.holds_on
            )
            for other, its in holds_on(hold.uuid):
                is_rival = other.claim.uid != checkpoint.claim.uid and not (its.released or its.resource)
                if is_rival and hold.clashes_with(its):
                    cause = (
                        f"The node's records give {hold.device} to both {checkpoint.claim} and {other.claim}"
                    )
                    remedy = "The stale record is dropped once the API server says that its claim has ended"
                    raise Refusal(Code.DEVICE_HELD, cause, remedy)

    def _extras(self) -> ExtraDevices:
        return (
            effective_config.config.options.extras
            if (effective_config := self._config_manager.effective_config)
            else ExtraDevices()
        )

    def _gpu_of(self, hold: DeviceHold) -> NodeDevice:
        return self._discovery.inventory.find(gpu_name_of(hold.device))

    def _daemons_held(self) -> set[str]:
        return {
            hold.mps.daemon
            for checkpoint in self._prepared_claims.checkpoints()
            for hold in checkpoint.holds
            if hold.mps
        }

    def _fit(self, hold: DeviceHold) -> ConfiguredDevice:
        device = self._discovery.inventory.find(hold.device)
        return ConfiguredDevice(hold, device, HANDLERS[device.kind].set_up(self._backend, device, hold))

    def _served(
        self, configured: ConfiguredDevice, all_configured: Sequence[ConfiguredDevice]
    ) -> ConfiguredDevice:
        """With its MPS daemon running, if it has one."""
        if not (use := configured.hold.mps):
            return configured
        served = {
            it.uuid: it.hold.mps for it in all_configured if it.hold.mps and it.hold.mps.daemon == use.daemon
        }
        memory = tuple(
            (uuid, its.limits.memory_bytes) for uuid, its in served.items() if its.limits.memory_bytes
        )
        daemon = MpsDaemon(use.daemon, tuple(served), use.limits.thread_percentage, memory, use.multi_user)
        with self._daemon_locks.hold([daemon.name]):
            edits = self._mps.start(daemon)
        return replace(configured, mps_edits=edits + _client_limits(configured.hold.own_limits))

    def _dismantle(self, checkpoint: ClaimCheckpoint, hold: DeviceHold) -> None:
        # A claim that is allocated afresh gives its daemon the same name on another GPU.
        others = (*checkpoint.holds, *(it for _, it in self._prepared_claims.distinct_holds_on(hold.uuid)))
        users = (it.mps.daemon for it in others if it.mps and not it.released)
        if hold.mps and hold.mps.daemon not in users:
            self._mps.stop(hold.mps.daemon)
        # If a live holder has the place, this hold is stale, and the partition there is not its own.
        live = (it for it in others if it.uuid == hold.uuid and not (it.released or it.admin_access))
        if not any(overlap(it.slices, hold.slices) for it in live):
            HANDLERS[hold.kind].tear_down(self._backend, self._discovery.inventory, hold)
        bare = replace(hold, made=False, mps=None) if hold.changes else None
        self._prepared_claims.amend(hold.uuid, lambda it: bare if it == hold else it)


def _client_limits(limits: MpsLimits) -> ContainerEdits:
    """A shared daemon serves one device, which its clients number 0."""
    threads, memory = limits.thread_percentage, limits.memory_bytes
    settings = {
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": threads,
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": memory and f"0={memory // MEBIBYTE}M",
    }
    return ContainerEdits(
        env=tuple(f"{name}={value}" for name, value in settings.items() if value is not None)
    )
