"""Loses nodes of a settled simulation, and finds where their pods go."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from adapters.k8s.api import NODE, dig, ref_of
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.restarts import PodRestarter, StoppedPod
from core.errors import BadInput, Code
from core.text import counted, some_of
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.fleet import parse_node_flag
from gpudra.simulation.outcomes import Outcome, PodOutcome, outcome_of


@dataclass(frozen=True)
class NodeFailure:
    nodes: Sequence[str] = ()
    pods: Sequence[PodOutcome] = ()
    notes: Sequence[str] = ()


def nodes_to_fail(names: Sequence[str], node_flags: Sequence[str], cluster: MemoryCluster) -> list[str]:
    """Return the nodes that --fail-node names, each by itself or by the name of its --node flag."""
    groups = {
        name: nodes for name, nodes, _ in map(parse_node_flag, node_flags, range(1, len(node_flags) + 1))
    }
    known = groups | {ref_of(node).name: [ref_of(node).name] for node in cluster.api.find(NODE)}
    for name in (name for name in names if name.strip() not in known):
        nearest = difflib.get_close_matches(name.strip().lower(), known)
        remedy = f"Did you mean {' or '.join(nearest)}" if nearest else f"Name one of {some_of(list(known))}"
        raise BadInput(Code.BAD_FLAG, f"--fail-node {name[:253]!r} names no node", remedy)
    return list(dict.fromkeys(node for name in names for node in known[name.strip()]))


def fail_nodes(embedded: EmbeddedCluster, restarter: PodRestarter, nodes: Sequence[str]) -> NodeFailure:
    lost = dict.fromkeys(nodes)
    notes = []
    stopped = restarter.stop(lost)
    unknown = [
        PodOutcome(pod, node, Outcome.UNKNOWN) for pod, node in dict(restarter.free_claims(lost)).items()
    ]
    for name in nodes:
        embedded.remove_node(name)
    fates = [(pod, _why_not_made_again(pod)) for pod in stopped]
    started = [(pod, restarter.start(pod)) for pod, fate in fates if not fate]
    embedded.settle()
    if bare := [str(ref) for pod, ref in started if not pod.has_controller]:
        notes.append(f"No controller owns {some_of(bare)}, so the manifests are assumed to be applied again")
    outcomes = [outcome_of(ref, pod.node, embedded.cluster.api) for pod, ref in started]
    gone = [PodOutcome(ref_of(pod.body), pod.node, fate) for pod, fate in fates if fate]
    return NodeFailure(nodes, [*outcomes, *gone, *unknown], notes)


def notes_on_copy(cluster: MemoryCluster, failing: Sequence[str]) -> Iterator[str]:
    """Name the copied nodes that are down and whose pods are counted, and say if none has a pod to lose."""
    pods = Counter(pod["spec"]["nodeName"] for pod in cluster.scheduler.recorded_pods())
    if not pods and cluster.recorded.keys() & failing:
        yield "The copy of the fleet has no running pods. If the fleet has some, save `pods -A` with it"
    down = [name for name in sorted(pods.keys() - failing) if _is_not_ready(name, cluster)]
    if down:
        existing = counted(sum(pods[name] for name in down), "existing pod")
        yield (
            f"Not Ready, with {existing} counted as running: {some_of(down)}. "
            f"`--fail-node {down[0]}` shows where that node's pods would go"
        )


def _is_not_ready(name: str, cluster: MemoryCluster) -> bool:
    conditions = dig(cluster.api.lookup(NODE, name), "status", "conditions") or ()
    return any(dig(it, "type") == "Ready" and dig(it, "status") != "True" for it in conditions)


def _why_not_made_again(pod: StoppedPod) -> Outcome | None:
    if pod.is_tied_to_node:
        return Outcome.TIED_TO_NODE
    return Outcome.LOST if is_recorded(pod.body) and not pod.has_controller else None
