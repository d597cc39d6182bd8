"""The answer to `gpudra explain`: where a pod or a claim stands and, if it waits, why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from core.explain.disagreement import despite_room
from core.explain.judge import Survey
from core.explain.wants import Site
from core.explain.wording import first_few
from core.fleet.wording import nodes
from core.immediate.claims import IMMEDIATE, MODE_ANNOTATION
from core.problems import Code, Problem, Refusal
from core.report import Readiness

_MOST_NAMED = 3
_SEE_REMARKS = "Mend what the cluster says about it; the kubelet keeps trying"


@dataclass(frozen=True)
class Remark:
    """What the scheduler, a kubelet or gpudra has said, in an Event or a status."""

    reason: str
    message: str


@dataclass(frozen=True)
class Verdict:
    summary: str
    """Reads on from the subject's name."""
    waits: bool = True
    problem: Problem | None = None
    """What holds it up, if that is not a matter of each node."""
    survey: Survey | None = None


def unscheduled_pod(survey: Callable[[], Survey], gates: Sequence[str], said: str) -> Verdict:
    """`said` is what the scheduler has written in the pod's condition."""
    if gates:
        cause = f"It has the scheduling gate {', '.join(gates)}, so the scheduler has not tried it"
        remedy = "Ask the controller that added the gate, such as a job queue"
        return Verdict("is Pending", problem=Problem(Code.NOT_SCHEDULED, cause, remedy))
    return _surveyed(
        "is Pending", survey, lambda found: despite_room(found.evidence, said, not found.rules_unread)
    )


def unallocated_claim(survey: Callable[[], Survey], immediate: bool) -> Verdict:
    return _surveyed("is not allocated", survey, lambda _: _NO_CONTROLLER if immediate else _NO_POD)


def allocated_claim(devices: Sequence[str], node: str | None, pods: Sequence[str]) -> Verdict:
    holds = f"holds {', '.join(devices) or 'no device'}" + (f" on {node}" if node else "")
    return Verdict(f"{holds}, for {first_few(pods, _MOST_NAMED) or 'no pod'}", waits=False)


def started_pod(phase: str, node: str, unserved: Sequence[str]) -> Verdict:
    """`unserved` are the names of classes in its limits for which the scheduler has made no claim."""
    if not unserved:
        return Verdict(f"is {phase} on {node}", waits=False)
    cause = f"No claim was made for {unserved[0]}, as when a pod names its node or Kubernetes is before 1.35"
    problem = Problem(Code.RESOURCE_NOT_SERVED, cause, "Ask for the class with a ResourceClaim")
    return Verdict(f"is {phase} on {node}, without the devices that it asks for", False, problem)


def unstarted_pod(
    state: str, node: str, site: Site | None, unallocated: Sequence[str], uses_devices: bool
) -> Verdict:
    report = site.report if site and uses_devices else None
    if state == "Failed":
        problem = Problem(Code.POD_NOT_STARTED, "A pod that has failed is not tried again", "Make a new one")
    elif site is None:
        problem = Problem(Code.NO_NODE_FITS, f"There is no node {node}", "Change the pod's nodeName")
    elif unallocated:
        cause = f"The pod names its own node, so no scheduler allocates its claim {unallocated[0]}"
        problem = Problem(Code.CLAIM_NOT_ALLOCATED, cause, "Replace nodeName with a nodeSelector")
    elif report and report.readiness is Readiness.NOT_READY and report.problems:
        problem = report.problems[0]
    else:
        problem = Problem(Code.POD_NOT_STARTED, "It has its node, but is not ready there", _SEE_REMARKS)
    return Verdict(f"is {state} on {node}", problem=problem)


def _surveyed(state: str, survey: Callable[[], Survey], why_not: Callable[[Survey], Problem]) -> Verdict:
    try:
        found = survey()
    except Refusal as refusal:
        return Verdict(state, problem=refusal.problem)
    if found.fitting:
        room = f"{nodes(len(found.fitting))} ({first_few(found.fitting, _MOST_NAMED)})"
        return Verdict(f"{state}, though it would fit on {room}", problem=why_not(found), survey=found)
    if not found.groups:
        return Verdict(state, problem=found.problem)
    if given_up := sum(len(group.nodes) for group in found.groups if group.is_given_up):
        return Verdict(f"{state}, and gpudra gave up trying it on {nodes(given_up)}", survey=found)
    return Verdict(f"{state}, and fits on no node", survey=found)


_NO_POD = Problem(
    Code.CLAIM_NOT_ALLOCATED,
    "A claim is allocated only when a pod that uses it is scheduled",
    f"Explain that pod or, to reserve devices with no pod, annotate it {MODE_ANNOTATION}: {IMMEDIATE}",
)
_NO_CONTROLLER = Problem(
    Code.CLAIM_NOT_ALLOCATED,
    "It is an immediate claim, and `gpudra controller` has not allocated it",
    "Check that the controller runs, and that its --node-selector covers one of those nodes",
)
