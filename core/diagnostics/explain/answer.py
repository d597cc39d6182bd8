"""Defines the answer of `gpudra explain`."""

from dataclasses import dataclass
from enum import StrEnum

from core.errors import Problem
from core.model.node_status import Holder
from core.model.repair import Intervention, RepairReport
from core.planning.moves import MoveAdvice
from core.scheduling.filter.node_filter import FilterResult


@dataclass(frozen=True)
class ClusterMessage:
    """What the scheduler, a kubelet or gpudra has said, in an Event or a status."""

    reason: str
    message: str


@dataclass(frozen=True)
class SchedulingStatus:
    """Where a pod, a claim or a workload stands."""

    summary: str
    """The summary follows the subject's name, as in "is Pending"."""
    waits: bool = True
    problem: Problem | None = None
    """This is what blocks it, unless the reasons are those of each node in `filter_result`."""
    filter_result: FilterResult | None = None
    undecided: tuple[str, ...] = ()
    """Nothing that could be read rules these nodes out, which does not show that it fits on them."""
    claim_faults: tuple[Problem, ...] = ()
    """These would stop one of its claims on any node."""
    advice: MoveAdvice | None = None


class HeldGpuHealth(StrEnum):
    HEALTHY = "healthy"
    WITHDRAWN = "withdrawn"
    """It takes no new pods because an operator asked for that, as with a cordon. This is no fault."""
    FAULTY = "faulty"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Neighbour:
    """Another holder of the same GPU. Its device is the GPU, or a partition of it."""

    device: str
    holder: Holder


@dataclass(frozen=True)
class Neighbours:
    named: tuple[Neighbour, ...] = ()
    hidden: int = 0
    """This many more holders are in other namespaces, and the user may not know their names."""
    is_complete: bool = True
    """It is false if the holders in other namespaces could not even be counted."""


@dataclass(frozen=True)
class DeviceDescription:
    """What is known of a GPU or a partition, apart from its health."""

    uuid: str | None = None
    product_name: str | None = None
    profile: str | None = None
    sharing: str | None = None


@dataclass(frozen=True)
class HeldGpu:
    """A GPU or a MIG partition, or a share of either, that a pod or a claim holds."""

    node: str
    device: str
    holder: Holder
    description: DeviceDescription
    health: HeldGpuHealth
    problem: Problem | None
    """This is its fault, why it is withdrawn, or why its health is not known."""
    neighbours: Neighbours
    repair: RepairReport | None = None
    needs: Intervention | None = None
    eviction: Problem | None = None
    """This says whether the pod that is explained is evicted from it, and why or why not."""


@dataclass(frozen=True)
class HeldGpus:
    """The GPUs of a pod or a claim."""

    named: tuple[HeldGpu, ...] = ()
    unnamed: Problem | None = None
    """This is why it may have GPUs that are not in `named`."""
    fault: Problem | None = None
    """This is a fault of one of its GPUs, when it is not known of which."""

    @property
    def faults(self) -> list[Problem]:
        of_named = (gpu.problem for gpu in self.named if gpu.health is HeldGpuHealth.FAULTY)
        return [problem for problem in (*of_named, self.fault) if problem]

    @property
    def is_faulty(self) -> bool | None:
        """It is None if no fault is known, but the health of some GPU is not known either."""
        if self.faults:
            return True
        is_unknown = self.unnamed or any(gpu.health is HeldGpuHealth.UNKNOWN for gpu in self.named)
        return None if is_unknown else False


@dataclass(frozen=True)
class Explanation:
    """The answer for one pod, claim or workload, with the cluster's own messages unless all is well."""

    kind: str
    name: str
    """The name includes the namespace."""
    status: SchedulingStatus
    cluster_messages: tuple[ClusterMessage, ...] = ()
    gpus: HeldGpus = HeldGpus()
    not_checked: tuple[Problem, ...] = ()
    """These name what the user may not read, and the roles that would allow it."""
    alike_pods: tuple[tuple["Explanation", ...], ...] = ()
    """These are a workload's pods, in groups that have the same answer. The worst group is first."""

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def pods(self) -> list["Explanation"]:
        return [pod for group in self.alike_pods for pod in group]

    @property
    def is_faulty(self) -> bool | None:
        """It says whether one of its GPUs, or of its pods' GPUs, is faulty. It is None if that is unknown."""
        answers = {it.gpus.is_faulty for it in (self, *self.pods)}
        if True in answers:
            return True
        return None if None in answers else False

    @property
    def summary(self) -> str:
        health = {
            True: ", and has a faulty GPU",
            None: ", and the health of its GPUs is not known",
            False: "",
        }
        return f"{self.subject} {self.status.summary}{health[self.is_faulty]}"
