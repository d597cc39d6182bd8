"""Defines everything that gpudra can refuse or warn about, as a stable code with a cause and a remedy."""

from dataclasses import dataclass, field
from enum import StrEnum


class Code(StrEnum):
    """A code names a kind of problem.

    It never changes: Events, metrics and docs/guides/troubleshooting.md all carry it.
    """

    # Input
    BAD_FILE = "BadFile"
    BAD_FLAG = "BadFlag"
    BAD_GPU_SPEC = "BadGpuSpec"
    BAD_KUBECONFIG = "BadKubeconfig"
    BAD_MANIFEST = "BadManifest"
    OLD_MANIFEST = "OldManifest"
    NOT_CONVERTED = "NotConverted"
    NOT_SIMULATED = "NotSimulated"
    NOT_MODELLED = "NotModelled"
    REPEATED_KEY = "RepeatedKey"
    BAD_SCENARIO = "BadScenario"
    STEP_REFUSED = "StepRefused"
    NO_SIMULATED_GPUS = "NoSimulatedGpus"
    BAD_FAKE_LOAD = "BadFakeLoad"
    SOLVER_MISSING = "SolverMissing"

    # Hardware
    DRIVER_UNAVAILABLE = "DriverUnavailable"
    DRIVER_FILES_MISSING = "DriverFilesMissing"
    DRIVER_TOO_OLD = "DriverTooOld"
    DRIVER_CLOSING = "DriverClosing"
    DRIVER_PAUSED = "DriverPaused"
    NO_CDI_HOOK = "NoCdiHook"
    EXTRA_DEVICE_MISSING = "ExtraDeviceMissing"
    EXTRA_DEVICE_OFF = "ExtraDeviceOff"
    GPUS_NOT_ISOLATED = "GpusNotIsolated"
    PROCESSES_UNKNOWN = "ProcessesUnknown"
    FABRIC_NOT_READY = "FabricNotReady"
    COMPUTE_MODE_CONFLICT = "ComputeModeConflict"
    NO_GPUS = "NoGpus"
    GPU_LOST = "GpuLost"
    GPU_HIDDEN = "GpuHidden"
    GPU_IN_USE = "GpuInUse"
    GPU_CALL_FAILED = "GpuCallFailed"
    GPU_CALL_UNSUPPORTED = "GpuCallUnsupported"
    GPU_IN_MIG_MODE = "GpuInMigMode"
    MPS_FAILED = "MpsFailed"
    PARTITION_FAILED = "PartitionFailed"
    PARTITION_IN_USE = "PartitionInUse"
    MIG_MODE_STUCK = "MigModeStuck"
    RESET_REFUSED = "ResetRefused"
    RESET_UNSUPPORTED = "ResetUnsupported"

    # Health
    GPU_XID = "GpuXid"
    GPU_NEEDS_RESET = "GpuNeedsReset"
    GPU_WORN_OUT = "GpuWornOut"
    GPU_FLAPPING = "GpuFlapping"
    GPU_CORDONED = "GpuCordoned"
    CORDON_RESTORED = "CordonRestored"

    # Repair
    REPAIR_EVICTING = "RepairEvicting"
    REPAIR_WAITING = "RepairWaiting"
    REPAIR_RESETTING = "RepairResetting"
    REPAIR_CHECKING = "RepairChecking"
    REPAIR_BACKING_OFF = "RepairBackingOff"
    REPAIR_ESCALATED = "RepairEscalated"
    GPU_REPAIRED = "GpuRepaired"
    GPU_AWAITS_RESET = "GpuAwaitsReset"

    # Evictions
    POD_EVICTED = "PodEvicted"
    POD_NOT_EVICTED = "PodNotEvicted"
    EVICTION_QUEUED = "EvictionQueued"
    EVICTION_BLOCKED = "EvictionBlocked"
    EVICTIONS_HALTED = "EvictionsHalted"

    # Declared MIG layouts
    BAD_MIG_LAYOUTS = "BadMigLayouts"
    MIG_LAYOUT_UNKNOWN = "MigLayoutUnknown"
    MIG_LAYOUT_UNFIT = "MigLayoutUnfit"
    MIG_LAYOUT_PENDING = "MigLayoutPending"
    MIG_LAYOUT_IGNORED = "MigLayoutIgnored"
    MIG_LAYOUT_APPLIED = "MigLayoutApplied"
    GPU_REPARTITIONED = "GpuRepartitioned"

    # Preparing a claim
    CLAIM_NOT_FOUND = "ClaimNotFound"
    CLAIM_NOT_ALLOCATED = "ClaimNotAllocated"
    CLAIM_VANISHED = "ClaimVanished"
    PREPARE_OVERTAKEN = "PrepareOvertaken"
    BAD_CLAIM_CONFIG = "BadClaimConfig"
    SHARING_UNSUPPORTED = "SharingUnsupported"
    SHARING_CONFLICT = "SharingConflict"
    DEVICE_UNKNOWN = "DeviceUnknown"
    DEVICE_HELD = "DeviceHeld"
    DEVICE_NOT_READY = "DeviceNotReady"
    TIME_SLICE_UNSUPPORTED = "TimeSliceUnsupported"
    TUNING_FAILED = "TuningFailed"
    TUNING_NOT_RESTORED = "TuningNotRestored"
    ADMIN_CONFIG_IGNORED = "AdminConfigIgnored"
    MEMORY_NOT_CAPPED = "MemoryNotCapped"

    # The config file and the device-plugin API
    BAD_CONFIG = "BadConfig"
    CONFIG_NOT_FOUND = "ConfigNotFound"
    CONFIG_NOT_CURRENT = "ConfigNotCurrent"
    CONFIG_KEY_UNKNOWN = "ConfigKeyUnknown"
    CONFIG_KEY_UNSUPPORTED = "ConfigKeyUnsupported"
    CONFIG_UNMET = "ConfigUnmet"
    GPU_AWAITS_HOLDERS = "GpuAwaitsHolders"
    GPU_NOT_OFFERED = "GpuNotOffered"
    TOO_MANY_REPLICAS = "TooManyReplicas"
    NVIDIA_RUNTIME_MISSING = "NvidiaRuntimeMissing"
    HOLDERS_UNKNOWN = "HoldersUnknown"
    GRANT_OVERRIDDEN = "GrantOverridden"

    # Allocating a claim
    DEVICE_CLASS_NOT_FOUND = "DeviceClassNotFound"
    BAD_SELECTOR = "BadSelector"
    NO_DEVICES_FIT = "NoDevicesFit"
    ALLOCATION_TOO_HARD = "AllocationTooHard"
    SELECTOR_TOO_COSTLY = "SelectorTooCostly"
    ALLOCATION_DEFERRED = "AllocationDeferred"
    NO_NODE_FITS = "NoNodeFits"
    GANG_DOES_NOT_FIT = "GangDoesNotFit"
    GANG_INCOMPLETE = "GangIncomplete"
    QUOTA_EXCEEDED = "QuotaExceeded"
    POD_REFUSED = "PodRefused"
    BAD_ALLOCATION_MODE = "BadAllocationMode"
    TEMPLATE_RESERVES_NOTHING = "TemplateReservesNothing"
    ALLOCATION_COLLIDED = "AllocationCollided"
    ALLOCATION_OUTDATED = "AllocationOutdated"
    DEVICE_TAINTED = "DeviceTainted"
    DEVICE_LOST = "DeviceLost"
    CLAIM_CLOSED = "ClaimClosed"
    FEATURE_UNSUPPORTED = "FeatureUnsupported"
    RESOURCE_NOT_SERVED = "ResourceNotServed"
    SCHEDULER_FAULT = "SchedulerFault"
    CONTROLLER_RUNNING = "ControllerRunning"
    NO_CONTROLLER = "NoController"
    SEVERAL_CONTROLLERS = "SeveralControllers"
    NOT_SCHEDULED = "NotScheduled"
    POD_NOT_STARTED = "PodNotStarted"
    POD_TERMINATING = "PodTerminating"
    POD_NOT_FOUND = "PodNotFound"
    PODS_NOT_CREATED = "PodsNotCreated"
    WORKLOAD_NOT_FOUND = "WorkloadNotFound"

    # The node and the cluster
    DISK_FAILED = "DiskFailed"
    STATE_DAMAGED = "StateDamaged"
    REGISTRATION_FAILED = "RegistrationFailed"
    API_UNREACHABLE = "ApiUnreachable"
    API_FORBIDDEN = "ApiForbidden"
    API_REFUSED = "ApiRefused"
    DRA_NOT_SERVED = "DraNotServed"
    SLICE_REFUSED = "SliceRefused"
    OTHER_PLUGIN_RUNNING = "OtherPluginRunning"
    OTHER_PLUGIN_CLAIMS = "OtherPluginClaims"
    CDI_DISABLED = "CdiDisabled"
    STARTING = "Starting"
    AGENT_STALLED = "AgentStalled"
    FROM_NEWER_AGENT = "FromNewerAgent"
    INTERNAL_ERROR = "InternalError"

    # Draining and resetting one GPU
    GPU_NOT_DRAINED = "GpuNotDrained"
    CLAIM_KEEPS_GPU = "ClaimKeepsGpu"
    RESET_UNFINISHED = "ResetUnfinished"

    # Uninstalling
    CLAIMS_IN_USE = "ClaimsInUse"
    STILL_INSTALLED = "StillInstalled"

    # Seen from outside, by `doctor` and `status`
    NOT_INSTALLED = "NotInstalled"
    NO_NODE_SELECTED = "NoNodeSelected"
    AGENT_PODS_MISSING = "AgentPodsMissing"
    NO_AGENT = "NoAgent"
    AGENT_DISABLED = "AgentDisabled"
    AGENT_NOT_RUNNING = "AgentNotRunning"
    AGENT_NOT_READY = "AgentNotReady"
    AGENT_SILENT = "AgentSilent"
    AGENT_UNREACHABLE = "AgentUnreachable"
    USAGE_NOT_SERVED = "UsageNotServed"
    BAD_USAGE_REPORT = "BadUsageReport"
    MIXED_VERSIONS = "MixedVersions"
    NODE_NOT_READY = "NodeNotReady"
    NODE_NOT_FOUND = "NodeNotFound"
    NOT_PUBLISHED = "NotPublished"
    DEVICE_CLASS_WRONG = "DeviceClassWrong"
    CDI_UNSUPPORTED = "CdiUnsupported"
    RUNTIME_UNKNOWN = "RuntimeUnknown"
    OTHER_PLUGIN_RESOURCE = "OtherPluginResource"
    OPERATOR_COMPONENT_RUNNING = "OperatorComponentRunning"
    KUBELET_TOO_OLD = "KubeletTooOld"
    KUBELET_IDLE_DEADLOCK = "KubeletIdleDeadlock"
    KUBELET_SKIPS_CLAIMS = "KubeletSkipsClaims"
    NO_CONFIGS = "NoConfigs"
    EVICTION_UNANSWERED = "EvictionUnanswered"
    REBOOT_NEEDED = "RebootNeeded"
    ATTENTION_NEEDED = "AttentionNeeded"


DRIVER_PAUSE_CODES = frozenset({Code.DRIVER_CLOSING, Code.DRIVER_PAUSED})
"""These codes mean that the GPU Operator has asked the driver's clients to close it."""

PRECAUTION_CODES = frozenset(
    {
        Code.GPU_CORDONED,
        Code.CORDON_RESTORED,
        Code.GPU_FLAPPING,
        Code.GPU_AWAITS_HOLDERS,
        Code.GPU_AWAITS_RESET,
        Code.MIG_LAYOUT_PENDING,
        *DRIVER_PAUSE_CODES,
    }
)
"""These codes keep new pods away from a GPU that works."""

CHECK_ROOT = "check that --nvidia-driver-root, or the chart's nvidiaDriverRoot, names its root"
"""This ends the remedy for a driver whose files are not found."""


@dataclass(frozen=True)
class Location:
    """A location is a file, and a line of it if that is known."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


@dataclass(frozen=True)
class Problem:
    """A problem is a code, and a cause and a remedy that are each one sentence without its full stop.

    The sentences are for people, and code reads the other fields. Those after `remedy` are never stored or
    printed, and do not tell two problems apart.
    """

    code: Code
    cause: str
    remedy: str
    location: Location | None = field(default=None, kw_only=True, compare=False, repr=False)
    """This is where the input is wrong."""
    transient: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """It keeps a node or a device from a pod or a claim, but may end with no action."""

    @property
    def message(self) -> str:
        return f"{self.cause}. {self.remedy}."

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


STARTING = Problem(Code.STARTING, "The agent is starting", "Wait a moment")


def bug(error: Exception) -> Problem:
    return Problem(Code.INTERNAL_ERROR, f"gpudra has a bug: {error!r}", "Report it with the agent's log")


class GpudraError(Exception):
    """This is the only kind of exception that crosses a port. Subclasses tell the caller what it can do."""

    def __init__(self, code: Code, cause: str, remedy: str, location: Location | None = None) -> None:
        self.problem = Problem(code, cause, remedy, location=location)
        super().__init__(code, cause, remedy)

    def __str__(self) -> str:
        return str(self.problem)


class BadInput(GpudraError):
    """A file, flag or manifest is wrong. Trying again cannot help."""

    def __init__(self, code: Code, cause: str, remedy: str, location: Location | None = None) -> None:
        super().__init__(code, _abridged(cause), _abridged(remedy), location)


def _abridged(text: str) -> str:
    """Cut the middle out of a message that quotes a long input. The place and complaint are at the ends."""
    return text if len(text) <= 1000 else f"{text[:400]} ... {text[-200:]}"


class Refusal(GpudraError):
    """The request was understood, and the answer is no."""


class StaleObject(Refusal):
    """An object in the cluster has been created, deleted or changed since the caller last saw it."""


def refusal(problem: Problem) -> Refusal:
    return Refusal(problem.code, problem.cause, problem.remedy, problem.location)


class Unreachable(GpudraError):
    """The cluster, the disk or the hardware did not do its part. Trying again may help."""


class NotSupported(Refusal):
    """The GPU lacks the feature. It will answer the same until its driver changes."""

    def __init__(self, cause: str) -> None:
        super().__init__(Code.GPU_CALL_UNSUPPORTED, cause, "Use a GPU that has this feature")


class DriverUnavailable(Unreachable):
    def __init__(
        self, cause: str, remedy: str = f"Install or load the NVIDIA driver, and {CHECK_ROOT}"
    ) -> None:
        super().__init__(Code.DRIVER_UNAVAILABLE, cause, remedy)


class DriverClosed(DriverUnavailable):
    def __init__(self) -> None:
        super().__init__(
            "gpudra has closed the driver, so that it can be replaced", "Wait for the new driver"
        )


class GpuLost(Unreachable):
    def __init__(self, cause: str) -> None:
        super().__init__(
            Code.GPU_LOST, cause, "Look for an Xid in the kernel log, then reset the GPU or reboot"
        )


class GpuCallFailed(Unreachable):
    """A call failed or missed its deadline. A write that ends this way may or may not have happened."""

    def __init__(self, cause: str, remedy: str = "Check the GPU with nvidia-smi on its node") -> None:
        super().__init__(Code.GPU_CALL_FAILED, cause, remedy)
