"""What a check comes to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from core.diagnostics.nodes import reporting
from core.diagnostics.snapshot import FleetSnapshot
from core.errors import PAUSES, Code, Problem
from core.model.node_status import NodeReport, Readiness
from core.text import name_nodes

# MERGED: What a check comes to.


class CheckOutcome(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"
    UNKNOWN = "unknown"
    """It was tried, and what it asks could not be determined."""


_GRAVEST_FIRST = (CheckOutcome.FAIL, CheckOutcome.WARN, CheckOutcome.UNKNOWN)


@dataclass(frozen=True)
class CheckFinding:
    """The problem never names its node, so that alike nodes can share one finding."""

    outcome: CheckOutcome
    problem: Problem
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckResult:
    outcome: CheckOutcome
    summary: str
    """What was seen, true whatever the outcome; or why the check was skipped."""
    findings: tuple[CheckFinding, ...] = ()


def failure(problem: Problem, *nodes: str) -> CheckFinding:
    return CheckFinding(CheckOutcome.FAIL, problem, nodes)


def warning(problem: Problem, *nodes: str) -> CheckFinding:
    return CheckFinding(CheckOutcome.WARN, problem, nodes)


def unknown(problem: Problem, *nodes: str) -> CheckFinding:
    return CheckFinding(CheckOutcome.UNKNOWN, problem, nodes)


def skipped(reason: str) -> CheckResult:
    return CheckResult(CheckOutcome.SKIP, reason)


def judged(summary: str, *findings: Iterable[CheckFinding]) -> CheckResult:
    """Alike findings become one. The gravest come first, and then whatever touches the most nodes."""
    nodes: dict[tuple[CheckOutcome, Problem], dict[str, None]] = {}
    for finding in (finding for some in findings for finding in some):
        nodes.setdefault((finding.outcome, finding.problem), {}).update(dict.fromkeys(finding.nodes))
    grouped = [CheckFinding(*alike, tuple(names)) for alike, names in nodes.items()]
    grouped.sort(key=lambda finding: (_GRAVEST_FIRST.index(finding.outcome), -len(finding.nodes)))
    return CheckResult(grouped[0].outcome if grouped else CheckOutcome.PASS, summary, tuple(grouped))


# MERGED: The problems that agents report themselves, each handed to the check that it belongs under.


API = frozenset({Code.DRA_NOT_SERVED, Code.API_UNREACHABLE, Code.API_FORBIDDEN, Code.API_REFUSED})
REGISTRATION = frozenset({Code.REGISTRATION_FAILED})
RUNTIME = frozenset({Code.CDI_DISABLED, Code.CDI_UNSUPPORTED, Code.NVIDIA_RUNTIME_MISSING})
_DRIVER_NOTES = {
    *PAUSES,
    Code.NO_CDI_HOOK,
    Code.EXTRA_DEVICE_OFF,
    Code.GPUS_NOT_ISOLATED,
    Code.PROCESSES_UNKNOWN,
    Code.DRIVER_TOO_OLD,
}
_DRIVER_FAULTS = {Code.DRIVER_UNAVAILABLE, Code.DRIVER_FILES_MISSING, Code.NO_GPUS, Code.EXTRA_DEVICE_MISSING}
DRIVER = frozenset({*_DRIVER_FAULTS, *_DRIVER_NOTES})
_VERDICTS = {Code.GPU_XID, Code.GPU_NEEDS_RESET, Code.GPU_WORN_OUT, Code.GPU_FLAPPING, Code.GPU_CORDONED}
_UNFIT = {Code.GPU_IN_MIG_MODE, Code.FABRIC_NOT_READY, Code.COMPUTE_MODE_CONFLICT}
GPUS = frozenset({Code.GPU_LOST, Code.GPU_CALL_FAILED, Code.CORDON_RESTORED, *_UNFIT, *_VERDICTS})
PLUGINS = frozenset({Code.OTHER_PLUGIN_RUNNING, Code.OTHER_PLUGIN_CLAIMS})
CONFIG = frozenset({Code.BAD_CONFIG, Code.CONFIG_NOT_FOUND})
CONFIG_SLIPS = frozenset(
    {Code.CONFIG_NOT_CURRENT, Code.CONFIG_KEY_UNKNOWN, Code.CONFIG_KEY_UNSUPPORTED, Code.CONFIG_UNMET}
)

_GRAVE = API | REGISTRATION | RUNTIME | DRIVER | GPUS | PLUGINS | CONFIG
# An agent that reports its runtime withdraws its GPUs for these, if no pod could get them.
_WITHDRAWS_IF_GRAVE = RUNTIME | {Code.DRIVER_FILES_MISSING, Code.EXTRA_DEVICE_MISSING}
# The checks `kubelet` and `cdi` find these in their own ways.
_FOUND_FIRST_HAND = frozenset({Code.KUBELET_IDLE_DEADLOCK, Code.RUNTIME_UNKNOWN})
# These pass by themselves, are what someone asked for, or leave the GPUs in service.
_ONLY_WARN = frozenset(
    {
        Code.STARTING,
        Code.GPU_AWAITS_HOLDERS,
        Code.GPU_IN_MIG_MODE,
        Code.GPU_CORDONED,
        Code.CORDON_RESTORED,
        *_DRIVER_NOTES,
    }
)


def reported(fleet: FleetSnapshot, codes: frozenset[Code]) -> Iterator[CheckFinding]:
    for node, report in reporting(fleet):
        for problem in problems_of(report):
            if problem.code in codes:
                yield CheckFinding(gravity(problem, _stops_service(problem, report)), problem, (node.name,))


def check_other_reports(fleet: FleetSnapshot) -> CheckResult:
    if not (agents := len(reporting(fleet))):
        return skipped("No agent reports")
    others = frozenset(Code) - _GRAVE - CONFIG_SLIPS - _FOUND_FIRST_HAND
    return judged(f"Read the reports of {name_nodes(agents)}", reported(fleet, others))


def problems_of(report: NodeReport) -> list[Problem]:
    """The node's and its GPUs', each once. To have no GPU is no problem for a node that idles."""
    problems = dict.fromkeys([*report.problems, *(gpu.problem for gpu in report.gpus if gpu.problem)])
    idle = report.readiness is Readiness.IDLE
    return [problem for problem in problems if not (idle and problem.code is Code.NO_GPUS)]


def gravity(problem: Problem, stops_service: bool) -> CheckOutcome:
    return CheckOutcome.FAIL if stops_service and problem.code not in _ONLY_WARN else CheckOutcome.WARN


def _stops_service(problem: Problem, report: NodeReport) -> bool:
    why_not_ready = report.problems[:1] if report.readiness is Readiness.NOT_READY else ()
    withdraws_a_gpu = any(gpu.problem == problem for gpu in report.gpus)
    agent_decides = report.runtime and problem.code in _WITHDRAWS_IF_GRAVE
    is_grave = problem.code in _GRAVE and not agent_decides
    return is_grave or problem in why_not_ready or withdraws_a_gpu
