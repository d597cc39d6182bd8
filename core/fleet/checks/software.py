"""What GPU pods need of a node's container runtime and kubelet."""

from collections.abc import Iterator

from core.fleet.checks.reported import RUNTIME, reported
from core.fleet.findings import Finding, Outcome, Verdict, failure, judged, skipped, unknown, warning
from core.fleet.presence import gpu_nodes, live_report
from core.fleet.snapshot import Fleet, Node
from core.fleet.wording import nodes, tally
from core.node.injection import predates_cdi
from core.problems import Code, Problem
from core.releases import FIRST_WITH_DRA, release
from core.report import Door, NodeReport, Readiness
from core.runtime import Runtime

_NO_GPU_NODES = "No node is known to have GPUs"
_DEADLOCKING = ((1, 34, 0), (1, 34, 1))
# Of each release that has the bug kubernetes#135901, the first without it.
_PREPARES_EVERY_CLAIM: dict[tuple[int, ...], str] = {(1, 34): "1.34.4", (1, 35): "1.35.1"}
_OR_DO_WITHOUT = "or serve the node's cards with `--api device-plugin`"
_NOT_ASKED = Problem(
    Code.RUNTIME_UNKNOWN,
    "The agent is of a release that does not ask the container runtime whether pods get their GPUs",
    "Upgrade gpudra, or run a GPU pod on the node and check that `nvidia-smi -L` works in it",
)


def check_cdi(fleet: Fleet) -> Verdict:
    if not (with_gpus := gpu_nodes(fleet)):
        return skipped(_NO_GPU_NODES)
    summary = tally(node.runtime.replace("://", " ") or "an unknown runtime" for node in with_gpus)
    reports = [(node, live_report(fleet, node)) for node in with_gpus]
    verdict = judged(summary, reported(fleet, RUNTIME), *(_runtime_faults(fleet, *each) for each in reports))
    # Other checks say what is wrong with these agents.
    unasked = sum(not (report and report.runtime) for _, report in reports)
    if unasked and verdict.outcome is Outcome.PASS:
        return Verdict(Outcome.UNKNOWN, f"{summary}; no agent has asked the runtime on {nodes(unasked)}")
    return verdict


def check_kubelets(fleet: Fleet) -> Verdict:
    if not (with_gpus := gpu_nodes(fleet)):
        return skipped(_NO_GPU_NODES)
    summary = tally(node.kubelet_version or "an unknown version" for node in with_gpus)
    return judged(summary, *(_kubelet_faults(node) for node in with_gpus if _needs_dra(fleet, node)))


def idle_deadlock(kubelet_version: str) -> Problem | None:
    """The agent warns of this too, since nothing else would tell why pods hang."""
    if release(kubelet_version) not in _DEADLOCKING:
        return None
    kubelet = f"Kubelet {kubelet_version}"
    cause = f"{kubelet} can deadlock on a DRA driver after 30 idle minutes, and GPU pods then hang"
    remedy = "Upgrade it to 1.34.2 or newer; until then, restart it when they do"
    return Problem(Code.KUBELET_IDLE_DEADLOCK, cause, remedy)


def _needs_dra(fleet: Fleet, node: Node) -> bool:
    """A node that has not said will use DRA where there is any, as that is the default."""
    if node.report and node.report.cards:
        return any(card.api is Door.DRA for card in node.report.cards)
    return fleet.dra_version is not None


def _runtime_faults(fleet: Fleet, node: Node, report: NodeReport | None) -> Iterator[Finding]:
    too_old = predates_cdi(Runtime.named(node.runtime))
    is_reported = report and any(problem.code is Code.CDI_UNSUPPORTED for problem in report.problems)
    if too_old and _needs_dra(fleet, node) and not is_reported:
        cause = f"{too_old.cause}, so containers with claims would start without their GPUs"
        yield failure(Problem(too_old.code, cause, f"{too_old.remedy}, {_OR_DO_WITHOUT}"), node.name)
    elif report and report.runtime:
        if report.runtime.unknown:
            yield unknown(report.runtime.unknown, node.name)
    elif report and report.readiness is Readiness.READY:
        yield unknown(_NOT_ASKED, node.name)


def _kubelet_faults(node: Node) -> Iterator[Finding]:
    kubelet, numbers = f"Kubelet {node.kubelet_version}", release(node.kubelet_version)
    if numbers and numbers < FIRST_WITH_DRA:
        remedy = f"Upgrade it to 1.32 or newer, {_OR_DO_WITHOUT}"
        yield failure(Problem(Code.KUBELET_TOO_OLD, f"{kubelet} cannot prepare claims", remedy), node.name)
    if deadlock := idle_deadlock(node.kubelet_version):
        yield warning(deadlock, node.name)
    if (mended := _PREPARES_EVERY_CLAIM.get(numbers[:2])) and numbers < release(mended):
        cause = f"{kubelet} may not start a pod with several claims, if another pod is using one of them"
        remedy = f"Upgrade it to {mended} or newer, if pods that share a claim also have others"
        yield warning(Problem(Code.KUBELET_SKIPS_CLAIMS, cause, remedy), node.name)
