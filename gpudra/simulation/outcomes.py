"""Describes what has become of a pod whose node was lost, or was given another config."""

from dataclasses import dataclass
from enum import StrEnum

from adapters.k8s.api import POD, dig
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.workloads import reason_of
from core.model.claim import ObjectRef


class Outcome(StrEnum):
    STAYS = "stays"
    MOVES = "moves"
    DOES_NOT_RUN = "doesNotRun"
    TIED_TO_NODE = "tiedToNode"
    """It is a DaemonSet's pod or a static pod, which is not needed without its node."""
    LOST = "lost"
    """It is a real fleet's pod, and no controller would create it again."""
    UNKNOWN = "unknown"
    """A claim names the pod, but the copy of the fleet lacks it."""

    @property
    def is_fine(self) -> bool:
        return self in (Outcome.STAYS, Outcome.MOVES, Outcome.TIED_TO_NODE)


@dataclass(frozen=True)
class PodOutcome:
    pod: ObjectRef
    old_node: str
    outcome: Outcome
    new_node: str | None = None
    reason: str | None = None


def outcome_of(ref: ObjectRef, old_node: str, api: MemoryApi) -> PodOutcome:
    """Return the outcome of a pod that was started again, once the cluster has settled."""
    pod = api.lookup(POD, ref.name, ref.namespace)
    if dig(pod, "status", "phase") == "Running":
        node = dig(pod, "spec", "nodeName")
        return PodOutcome(ref, old_node, Outcome.STAYS if node == old_node else Outcome.MOVES, node)
    return PodOutcome(ref, old_node, Outcome.DOES_NOT_RUN, reason=reason_of(pod))
