"""Decides how a node's devices get into containers, and whether they can at all.

There are two routes. Under CDI the runtime applies our spec, whatever the pod's RuntimeClass. Under `envvar`
and `volume-mounts` we only name the GPUs, and NVIDIA's container runtime adds them if it runs the pod.
Answers have three values: None is "not known", and nothing is withdrawn on that.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from core.concurrency import Trigger, Triggers
from core.errors import Code, Problem, Unreachable
from core.model.config import ListStrategy, PluginOptions, ServingApi
from core.model.releases import release
from core.ports.clock import Clock
from core.ports.cluster import NodeReader
from core.ports.container_runtime import CONTAINERD, FIRST_WITH_CDI, ContainerRuntime, RuntimeInfo

# A silent runtime's last answer is trusted for far longer than its restart takes.
_TRUSTED_SECONDS = 120

_ENVVAR, _ANNOTATIONS, _CRI = ListStrategy.ENVVAR, ListStrategy.CDI_ANNOTATIONS, ListStrategy.CDI_CRI
_CDI_PREFIX = PluginOptions().cdi_annotation_prefix
# The kubelet's gate DevicePluginCDIDevices: when it came, was turned on, and could no longer be turned off.
_GATE_ALPHA, _GATE_ON, _GATE_LOCKED = (1, 28), (1, 29), (1, 31)
# Earlier releases take CDI devices from annotations only.
_CONTAINERD_READS_CRI_FIELD = (1, 7, 2)


@dataclass(frozen=True)
class RuntimeAndKubelet:
    """The node's container runtime and kubelet, as far as they are known."""

    runtime: RuntimeInfo = field(default_factory=RuntimeInfo)
    kubelet_version: str = ""
    doubt: Problem | None = None
    """This says why the runtime's facts are missing, or may be out of date."""


class RuntimeTracker:
    """Follows the container runtime's config, which the GPU Operator changes while the agent runs.

    One thread refreshes it. Others read `software`, which is replaced whole.
    """

    def __init__(self, runtime: ContainerRuntime, node: NodeReader, clock: Clock, triggers: Triggers) -> None:
        self._runtime = runtime
        self._node = node
        self._clock = clock
        self._triggers = triggers
        self._has_answered = False
        self._silent_since: float | None = None
        self.software = RuntimeAndKubelet()

    def refresh(self) -> None:
        """Ask again. A runtime that does not answer keeps its last answer, so a restart changes nothing."""
        before, node_says = self.software, self._node.runtime_version()
        try:
            now = RuntimeAndKubelet(self._runtime.describe(node_says))
            self._has_answered, self._silent_since = True, None
        except Unreachable as error:
            now = self._without_answer(node_says, error.problem)
        self.software = replace(now, kubelet_version=self._node.kubelet_version())
        if self.software != before:
            self._triggers.fire(Trigger.RUNTIME)

    def _without_answer(self, node_says: str, why: Problem) -> RuntimeAndKubelet:
        if not self._has_answered:
            return RuntimeAndKubelet(RuntimeInfo.named(node_says), doubt=why)
        if self._silent_since is None:
            self._silent_since = self._clock.seconds()
        is_old = self._clock.seconds() - self._silent_since >= _TRUSTED_SECONDS
        return RuntimeAndKubelet(self.software.runtime, doubt=why if is_old else None)


@dataclass(frozen=True)
class DeviceInjection:
    """Says how devices get into this node's containers, and through which API they cannot."""

    software: RuntimeAndKubelet = field(default_factory=RuntimeAndKubelet)
    options: PluginOptions = field(default_factory=PluginOptions)
    """These are the config's options, with the list strategies that are in force."""
    reason: str = ""
    """This names those strategies, and says why."""
    blocked: Mapping[ServingApi, Problem] = field(default_factory=dict)
    """No pod would get its devices through these APIs."""
    warnings: Mapping[ServingApi, Problem] = field(default_factory=dict)
    """Through these a pod with no RuntimeClass would not, or it is not known whether it would."""

    @property
    def by_cdi(self) -> bool | None:
        """Return whether the runtime applies our spec to containers of the device-plugin API."""
        return _by_cdi(self.options, self.software)

    @property
    def by_cdi_alone(self) -> bool:
        """Return whether such a container gets either our spec or nothing."""
        return _is_cdi_alone(self.options) and self.by_cdi is not False

    def reaches(self, handler: str) -> bool | None:
        """Return whether a pod of the device-plugin API that this handler runs gets its real GPUs."""
        return _reaches(self.options, self.software, handler)


def choose_injection(
    options: PluginOptions, software: RuntimeAndKubelet, simulated: bool, has_files: bool
) -> DeviceInjection:
    """Choose the list strategies, and judge each API. `has_files` says if the driver's files were found."""
    if options.list_strategies:
        why = "it is set"
    else:
        strategies, why = _choose(software, simulated, has_files)
        options = replace(options, list_strategies=strategies, cdi_annotation_prefix=_CDI_PREFIX)
    findings = {
        ServingApi.DRA: _judge_dra(software),
        ServingApi.DEVICE_PLUGIN: _judge_device_plugin(options, software, simulated),
    }
    return DeviceInjection(
        software,
        options,
        reason=f"{_names(options)}, because {why}",
        blocked={api: problem for api, (problem, blocks) in findings.items() if problem and blocks},
        warnings={api: problem for api, (problem, blocks) in findings.items() if problem and not blocks},
    )


def predates_cdi(runtime: RuntimeInfo) -> Problem | None:
    first = FIRST_WITH_CDI.get(runtime.name)
    if first and _is_known_to_predate(runtime.version, release(first)):
        remedy = f"Upgrade {runtime.name} to {first} or newer"
        return Problem(Code.CDI_UNSUPPORTED, f"{runtime} has no CDI", remedy)
    return None


def cdi_fault(runtime: RuntimeInfo) -> Problem | None:
    """Return why the runtime is known not to apply our CDI specs."""
    if too_old := predates_cdi(runtime):
        return too_old
    if runtime.cdi_enabled is False:
        remedy = "Set enable_cdi = true in the CRI section of containerd's config, and restart it"
        return Problem(Code.CDI_DISABLED, f"{runtime} runs with CDI off", remedy)
    if runtime.reads_our_specs is False:
        places = " and ".join(runtime.spec_dirs) or "no directory"
        cause = f"{runtime} reads CDI specs from {places}, and gpudra writes them elsewhere"
        remedy = "Give --cdi-root, or the chart's cdiRoot, one of the runtime's cdi_spec_dirs"
        return Problem(Code.CDI_DISABLED, cause, remedy)
    return None


def applies_cdi(runtime: RuntimeInfo) -> bool | None:
    return False if cdi_fault(runtime) else runtime.cdi_enabled and runtime.reads_our_specs


def _choose(
    software: RuntimeAndKubelet, simulated: bool, has_files: bool
) -> tuple[tuple[ListStrategy, ...], str]:
    runtime, cdi = software.runtime, applies_cdi(software.runtime)
    if simulated:
        return (_ENVVAR,), "the kubelet itself gives containers their simulated GPUs"
    if runtime.handlers.get(runtime.default_handler):
        return (_ENVVAR,), f"NVIDIA's runtime is the default of {runtime}"
    if fault := cdi_fault(runtime):
        return (_ENVVAR,), fault.cause
    is_sure = release(software.kubelet_version) >= _GATE_LOCKED and _reads_cri_field(runtime)
    strategy = _CRI if is_sure else _ANNOTATIONS
    if cdi:
        return (strategy,), f"{runtime} has CDI on, and NVIDIA's runtime is not its default"
    if not has_files and _has_nvidia(runtime) is not False:
        return (_ENVVAR,), "CDI needs the driver's files, and some were not found"
    if runtime.name in FIRST_WITH_CDI:
        # With CDI off the request is ignored. With it on, our spec sets the variable to `void`.
        return (_ENVVAR, strategy), f"it is not known which of them {runtime} acts on"
    return (_ENVVAR,), f"it is not known whether {runtime} has CDI"


def _judge_dra(software: RuntimeAndKubelet) -> tuple[Problem | None, bool]:
    """Return what is wrong, and whether it stops every pod."""
    if fault := cdi_fault(software.runtime):
        return replace(fault, cause=f"{fault.cause}, so no claim could be served"), True
    if not _reads_cri_field(software.runtime):
        # Kubelets before 1.31 also wrote annotations, but those have no DRA that gpudra serves.
        cause = f"{software.runtime} ignores the CDI devices that the kubelet names for a claim"
        return Problem(Code.CDI_UNSUPPORTED, cause, "Upgrade containerd to 1.7.2 or newer"), True
    return _unknown(software, applies_cdi(software.runtime)), False


def _judge_device_plugin(
    options: PluginOptions, software: RuntimeAndKubelet, simulated: bool
) -> tuple[Problem | None, bool]:
    runtime = software.runtime
    asks_for_cdi = any(_is_passed_on(it, options, software) for it in options.list_strategies)
    if asks_for_cdi and runtime.cdi_enabled and (fault := cdi_fault(runtime)):
        # The runtime refuses a container whose CDI device it cannot find, whatever else it is given.
        return replace(fault, cause=f"{fault.cause}, so no container with a GPU could start"), True
    if simulated:
        return None, False
    plain = _reaches(options, software, runtime.default_handler)
    if plain is not False:
        return _unknown(software, plain), False
    others = {name: _reaches(options, software, name) for name in runtime.handlers}
    if usable := sorted(name for name, reaches in others.items() if reaches is not False):
        return _needs_runtime_class(options, runtime, usable), False
    # With the device nodes alone, a pod that brings the driver's libraries itself works.
    passes_nodes = options.pass_device_specs and not _is_cdi_alone(options)
    return _no_route(options, software), not passes_nodes


def _reaches(options: PluginOptions, software: RuntimeAndKubelet, handler: str) -> bool | None:
    nvidia = software.runtime.handlers.get(handler)
    # NVIDIA's runtime acts on annotations too, if its own config says so.
    acts_on = {
        _ENVVAR: nvidia,
        ListStrategy.VOLUME_MOUNTS: nvidia,
        _ANNOTATIONS: False if nvidia is False else None,
    }
    return _any([_by_cdi(options, software), *(acts_on.get(it, False) for it in options.list_strategies)])


def _by_cdi(options: PluginOptions, software: RuntimeAndKubelet) -> bool | None:
    passed_on = _any(_is_passed_on(it, options, software) for it in options.list_strategies)
    applied = applies_cdi(software.runtime)
    return False if False in (passed_on, applied) else passed_on and applied


def _is_passed_on(strategy: ListStrategy, options: PluginOptions, software: RuntimeAndKubelet) -> bool | None:
    """Return whether the strategy reaches the runtime as a request for a CDI device."""
    if strategy is _ANNOTATIONS:
        return options.cdi_annotation_prefix.startswith(_CDI_PREFIX)
    lacks_gate = _is_known_to_predate(software.kubelet_version, _GATE_ALPHA)
    if strategy is not _CRI or not _reads_cri_field(software.runtime) or lacks_gate:
        return False
    return True if release(software.kubelet_version) >= _GATE_ON else None


def _is_cdi_alone(options: PluginOptions) -> bool:
    return {_ANNOTATIONS, _CRI}.issuperset(options.list_strategies)


def _reads_cri_field(runtime: RuntimeInfo) -> bool:
    return runtime.name != CONTAINERD or not _is_known_to_predate(
        runtime.version, _CONTAINERD_READS_CRI_FIELD
    )


def _is_known_to_predate(version: str, first: tuple[int, ...]) -> bool:
    numbers = release(version)
    return bool(numbers) and numbers < first


def _has_nvidia(runtime: RuntimeInfo) -> bool | None:
    return _any(runtime.handlers.values()) if runtime.handlers else None


def _any(answers: Iterable[bool | None]) -> bool | None:
    """Return True if any answer is, or else None if any is not known."""
    given = set(answers)
    if True in given:
        return True
    return None if None in given else False


def _names(options: PluginOptions) -> str:
    return " and ".join(options.list_strategies)


def _unknown(software: RuntimeAndKubelet, works: bool | None) -> Problem | None:
    if software.doubt or works:
        return software.doubt
    cause = f"{software.runtime} does not report whether containers get their GPUs"
    remedy = "Run a GPU pod on the node, and check that `nvidia-smi -L` works in it"
    return Problem(Code.RUNTIME_UNKNOWN, cause, remedy)


def _needs_runtime_class(options: PluginOptions, runtime: RuntimeInfo, handlers: list[str]) -> Problem:
    cause = (
        f"Under the deviceListStrategy {_names(options)}, a pod starts without its GPUs unless its "
        f"RuntimeClass has the handler {' or '.join(handlers)}: the default of {runtime} is "
        f"{runtime.default_handler}"
    )
    return Problem(
        Code.NVIDIA_RUNTIME_MISSING, cause, f"{_use_cdi(runtime)}, or make NVIDIA's runtime the default"
    )


def _no_route(options: PluginOptions, software: RuntimeAndKubelet) -> Problem:
    runtime = software.runtime
    lead = f"Under the deviceListStrategy {_names(options)}, no pod would get its GPUs"
    fault = cdi_fault(runtime)
    if not _is_cdi_alone(options):
        cause = f"{lead}: {runtime} has no handler for NVIDIA's container runtime"
        remedy = f"{_use_cdi(runtime)}, or install the NVIDIA Container Toolkit"
        return Problem(Code.NVIDIA_RUNTIME_MISSING, cause, remedy)
    if fault:
        return replace(fault, cause=f"{lead}: {fault.cause}")
    cause = f"{lead}: it does not reach {runtime} from kubelet {software.kubelet_version} as a CDI request"
    return Problem(Code.CDI_UNSUPPORTED, cause, _use_cdi(runtime))


def _use_cdi(runtime: RuntimeInfo) -> str:
    """Return the steps after which gpudra would choose a CDI strategy, with no full stop."""
    if fault := cdi_fault(runtime):
        return f"{fault.remedy} (with deviceListStrategy unset)"
    return "Leave deviceListStrategy unset, so that gpudra uses CDI"
