"""Schedules the pods of a gang together: at least its minimum, or none.

As kube-scheduler does, it assumes each pod on its node in the scheduler's own accounts, and forgets them
again. The API server sees nothing of a gang that does not fit.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from adapters.k8s.api import CLAIM, POD, Json, Kind, ref_of
from adapters.k8s.codecs.pods import claims_of
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.gangs import Gang, gang_of
from adapters.k8s.memory.quotas import Quotas
from adapters.k8s.memory.workloads import has_failed, is_terminating, set_status
from core.errors import Code, Problem, Refusal
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.filter.extended_resources import ExtendedResourceClaim
from core.scheduling.filter.requirements import PodRequirements


@dataclass(frozen=True)
class Binding:
    """The node and the devices that were chosen for a pod."""

    pod: Json
    node: str
    allocation: Allocation
    limits: ExtendedResourceClaim | None


class PodScheduler(Protocol):
    """These are the steps by which one pod is scheduled."""

    def requirements_of(self, pod: Json, claims: Sequence[Json]) -> PodRequirements: ...

    def topology_checks(self, requirements: PodRequirements) -> Hashable:
        """Return what the placed pods mean for this one."""

    def choose(self, pod: Json, requirements: PodRequirements) -> Binding | Problem:
        """Choose a node, and write nothing. A problem is worded for `requirements.nameless()`."""

    def assuming(self, binding: Binding, claims: Sequence[Json]) -> AbstractContextManager[list[Json]]:
        """Count the pod as bound while in the context, and give its claims as they would then be."""

    def restart_cycle(self) -> None:
        """Forget which nodes refused which pods, because assumed pods have left."""

    def must_wait_for_agent(self, binding: Binding) -> bool: ...

    def bind(self, binding: Binding, claims: Sequence[Json]) -> None: ...


@dataclass(frozen=True)
class _Trial:
    """The outcome of trying a gang's pending pods. The keys are their positions."""

    bindings: dict[int, Binding]
    problems: dict[int, Problem]


class GangScheduler:
    """Schedules gangs during one pass over the pending pods."""

    def __init__(self, store: MemoryApi, scheduler: PodScheduler, quotas: Quotas) -> None:
        self._store = store
        self._scheduler = scheduler
        self._quotas = quotas
        self._first_revision = store.revision
        self._tried: set[Gang] = set()
        self._failures: dict[Hashable, _Trial] = {}
        """A gang that does not fit is tried on every node, so gangs that are alike share the outcome."""
        self._assumed_claims: dict[tuple[str, str], Json] = {}

    def takes(self, pod: Json) -> bool:
        """Return whether the pod is in a gang. A gang is scheduled when its first pending pod comes up."""
        gang = gang_of(pod, self._store.release)
        if gang and gang not in self._tried:
            self._tried.add(gang)
            self._schedule(gang, self._members[gang])
        return gang is not None

    @cached_property
    def _members(self) -> dict[Gang, list[Json]]:
        members = defaultdict(list)
        for pod in self._store.find(POD):
            if (gang := gang_of(pod, self._store.release)) and not (is_terminating(pod) or has_failed(pod)):
                members[gang].append(pod)
        return members

    def _schedule(self, gang: Gang, pods: list[Json]) -> None:
        members = [pod for pod in pods if not self._quotas.holds(pod)]
        pending = [pod for pod in members if not pod["spec"].get("nodeName")]
        bound = len(members) - len(pending)
        try:
            minimum = max(gang.minimum(pod, self._store) for pod in members)
        except Refusal as refusal:
            return self._leave_pending(pending, refusal.problem)
        if len(members) < minimum:
            return self._leave_pending(pending, _too_few(gang, minimum, len(members), len(pods)))
        trial = self._outcome(pending, minimum - bound)
        if (fit := bound + len(trial.bindings)) < minimum:
            position, problem = next(iter(trial.problems.items()))
            why = _does_not_fit(gang, minimum, fit, self._named(problem, pending[position]))
            return self._leave_pending(pending, why)
        for position, problem in trial.problems.items():
            self._leave_pending([pending[position]], self._named(problem, pending[position]))
        return self._bind(list(trial.bindings.values()))

    def _outcome(self, pending: list[Json], needed: int) -> _Trial:
        shape = (needed, self._shape(pending)) if self._failures else None
        if known := self._failures.get(shape):
            return known
        trial = self._try(pending)
        if len(trial.bindings) < needed:
            self._failures[shape or (needed, self._shape(pending))] = trial
            if trial.bindings:
                self._scheduler.restart_cycle()
        return trial

    def _try(self, pending: list[Json]) -> _Trial:
        """Try each pod, and again while any more fit: one may have an affinity for a later one."""
        bindings: dict[int, Binding] = {}
        with ExitStack() as assumed:
            assumed.callback(self._assumed_claims.clear)
            while True:
                problems, placed = {}, len(bindings)
                for position, pod in enumerate(pending):
                    outcome = bindings.get(position) or self._assume(pod, assumed)
                    if isinstance(outcome, Problem):
                        problems[position] = outcome
                    else:
                        bindings[position] = outcome
                if not problems or len(bindings) == placed:
                    return _Trial(bindings, problems)

    def _assume(self, pod: Json, assumed: ExitStack) -> Binding | Problem:
        try:
            claims = claims_of(pod, self._lookup)
            outcome = self._scheduler.choose(pod, self._scheduler.requirements_of(pod, claims))
            if isinstance(outcome, Binding):
                for claim in assumed.enter_context(self._scheduler.assuming(outcome, claims)):
                    self._assumed_claims[ref_of(claim).name, ref_of(claim).namespace] = claim
        except Refusal as refusal:
            return refusal.problem
        return outcome

    def _lookup(self, kind: Kind, name: str, namespace: str) -> Json | None:
        assumed = self._assumed_claims.get((name, namespace)) if kind is CLAIM else None
        return assumed or self._store.lookup(kind, name, namespace)

    def _bind(self, bindings: list[Binding]) -> None:
        """Bind the pods. If one must wait for its node's agent, so do all, if another round will come."""
        ready = [binding for binding in bindings if not self._scheduler.must_wait_for_agent(binding)]
        if len(ready) == len(bindings) or self._store.revision == self._first_revision:
            for binding in ready:
                self._scheduler.bind(binding, claims_of(binding.pod, self._store.lookup))

    def _shape(self, pods: list[Json]) -> Hashable:
        """Return all that decides whether these pods fit, and as little else as possible."""
        try:
            claims = [claims_of(pod, self._store.lookup) for pod in pods]
        except Refusal:
            return tuple(map(ref_of, pods))
        needs = [self._scheduler.requirements_of(*pair).nameless() for pair in zip(pods, claims, strict=True)]
        numbers: dict[str, int] = {}
        shared = [numbers.setdefault(ref_of(it).name, len(numbers)) for own in claims for it in own]
        # The members' own rules may select each other by their labels.
        labels = [repr(it.identity) for it in needs] if any(it.pod_rules for it in needs) else []
        quotas = self._quotas.governs(pods[0]) and ref_of(pods[0]).namespace
        return quotas, *needs, *map(self._scheduler.topology_checks, needs), *shared, *labels

    def _named(self, problem: Problem, pod: Json) -> Problem:
        try:
            return self._scheduler.requirements_of(pod, claims_of(pod, self._store.lookup)).named(problem)
        except Refusal:
            return problem

    def _leave_pending(self, pods: list[Json], why: Problem) -> None:
        for pod in pods:
            set_status(self._store, pod, "Pending", why)


def _too_few(gang: Gang, minimum: int, admitted: int, total: int) -> Problem:
    cause = f"Gang {gang.name} needs {minimum} pods at once, and has only {admitted}"
    if total >= minimum:
        cause += f", because a quota or a LimitRange holds back {total - admitted}"
        return Problem(Code.GANG_INCOMPLETE, cause, "Raise the quota or limit, or lower the gang's minimum")
    return Problem(Code.GANG_INCOMPLETE, cause, "Add its other pods, or lower its minimum")


def _does_not_fit(gang: Gang, minimum: int, fit: int, why: Problem) -> Problem:
    needs = f"of the {minimum} pods that gang {gang.name} needs at once"
    cause = f"Only {fit} {needs} fit. The next does not" if fit else f"None {needs} fits"
    if minimum == 1:
        cause = f"No pod of gang {gang.name} fits"
    # Another code, such as that of a missing class, says better what to do.
    code = Code.GANG_DOES_NOT_FIT if why.code in (Code.NO_DEVICES_FIT, Code.NO_NODE_FITS) else why.code
    return replace(why, code=code, cause=f"{cause}: {why.cause}")
