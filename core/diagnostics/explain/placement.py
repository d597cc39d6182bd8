"""Says why a pod or a claim has no node yet, as far as the user's rights let the nodes be tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from core.diagnostics.explain.answer import SchedulingStatus
from core.diagnostics.explain.cluster import (
    ClusterLists,
    ClusterReader,
    ExplainedClaim,
    ExplainedPod,
    ExplainListKind,
)
from core.diagnostics.explain.rights import Readable
from core.errors import Code, Problem, Refusal
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from core.model.releases import Release, default_features
from core.model.resource_slice import Feature, TaintRule, Toleration
from core.planning.moves import MoveAdvice, MoveAdvisor, may_be_fragmented
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.filter.extended_resources import CLASS_PREFIX
from core.scheduling.filter.node_filter import FilterResult, NodeFilter
from core.scheduling.filter.requirements import PodRequirements, depends_on_other_pods
from core.scheduling.filter.scheduler_mismatch import blames_other_pods, why_not_scheduled
from core.scheduling.filter.topology_checks import TopologyCheck
from core.scheduling.trial_fleet import TrialFleet
from core.text import count_nodes, first_few

_MAX_NAMED = 3
_DEVICE_LISTS = (ExplainListKind.SLICES, ExplainListKind.CLASSES)
# Pods are not here: a refusal to list them matters only if it leaves a node undecided.
_READABLE = {
    ExplainListKind.NODES: Readable.NODES,
    ExplainListKind.SLICES: Readable.SLICES,
    ExplainListKind.CLAIMS: Readable.CLAIMS,
    ExplainListKind.CLASSES: Readable.CLASSES,
}

_Checks = tuple[TopologyCheck, ...]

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


@dataclass(frozen=True)
class _NodeTrial:
    """The outcome of trying the nodes. `found` is None if they may not be listed."""

    found: FilterResult | None
    undecided: tuple[str, ...] = ()
    tried_devices: bool = False
    lacks_other_pods: bool = False
    """The undecided nodes have the devices. Only what other pods mean for it is not known."""


class PlacementCheck:
    """Tries pods and claims on the nodes. Those of one answer share its lists, and equal ones a trial."""

    def __init__(self, cluster: ClusterReader, allocator: Allocator) -> None:
        self._cluster = cluster
        self._allocator = allocator
        self._lists = cluster.lists()
        self._trials: dict[tuple[PodRequirements, bool, _Checks | None], _NodeTrial] = {}
        self._advised: dict[tuple[PodRequirements, _Checks], MoveAdvice | None] = {}

    def pod(self, pod: ExplainedPod) -> SchedulingStatus:
        if gates := pod.scheduling_gates:
            cause = f"It has the scheduling gate {', '.join(gates)}, so the scheduler has not tried it"
            remedy = "Ask the controller that added the gate, such as a job queue"
            return SchedulingStatus("is Pending", problem=Problem(Code.NOT_SCHEDULED, cause, remedy))

        def why_not(found: FilterResult) -> Problem:
            rules_checked = not found.rules_unread
            return why_not_scheduled(found.evidence, pod.scheduler_message, rules_checked)

        try:
            requirements = pod.requirements()
            has_unread_claims = pod.has_claims and Readable.OWN_CLAIMS in self._cluster.rights.denied
            trial = self._pod_trial(requirements, has_unread_claims, pod.scheduler_message)
        except Refusal as refusal:
            return SchedulingStatus("is Pending", problem=refusal.problem)
        status = _status("is Pending", trial, why_not)
        if trial.found and not (trial.found.fitting or trial.undecided or has_unread_claims):
            status = replace(status, advice=self._advice(requirements.nameless(), trial.found))
        return _with_faults(status, pod.claims(), trial)

    def claim(self, claim: ExplainedClaim) -> SchedulingStatus:
        # Node taints are ignored, since the pod that uses the claim may tolerate them.
        requirements = PodRequirements((claim.claim_spec(),), tolerations=(Toleration(),))
        try:
            trial = self._trial(requirements, has_unread_claims=False)
        except Refusal as refusal:
            return SchedulingStatus("is not allocated", problem=refusal.problem)
        status = _status(
            "is not allocated", trial, lambda _: _NO_CONTROLLER if claim.is_immediate else _NO_POD
        )
        if not claim.is_immediate and (trial.found is None or trial.undecided):
            status = replace(status, problem=_NO_POD)
        return _with_faults(status, [claim], trial)

    def _advise(self, requirements: PodRequirements, found: FilterResult) -> MoveAdvice | None:
        """Find pods to move, for a user who may see every pod and claim. A full fleet needs no more lists."""
        if self._cluster.rights.denied - {Readable.EVENTS} or not any(
            group.problem.transient for group in found.groups
        ):
            return None
        rules = self._lists.read_taint_rules()[0] if self._lists.has_slices() else ()
        if not may_be_fragmented(requirements, self._lists.node_infos(rules).values(), self._lists.usage()):
            return None
        if self._lists.read_allowed(list(ExplainListKind)):
            return None
        node_infos = self._lists.node_infos(rules)
        node_filter = node_filter_over(self._lists, self._allocator, self._cluster.release())
        fleet = TrialFleet(node_filter, node_infos.values())
        advisor = MoveAdvisor(fleet, lambda node: self._lists.movable_pods(node_infos[node]))
        advice = advisor.advise(requirements)
        return None if self._lists.namespaces_unread else advice

    def _advice(self, requirements: PodRequirements, found: FilterResult) -> MoveAdvice | None:
        if depends_on_other_pods(requirements) and not self._lists.has_every_pod:
            return None
        if (key := (requirements, self._lists.topology().checks(requirements))) not in self._advised:
            self._advised[key] = self._advise(requirements, found)
        return self._advised[key]

    def _pod_trial(self, requirements: PodRequirements, has_unread_claims: bool, message: str) -> _NodeTrial:
        """Try the pod by itself, and then among the other pods, which are listed only if they may decide."""
        alone = self._trial(replace(requirements, identity=None), has_unread_claims)
        if not (alone.found and (alone.found.fitting or alone.undecided)):
            return alone
        others_matter = depends_on_other_pods(requirements) or blames_other_pods(message)
        if not (others_matter or requirements.resources):
            return alone
        if self._lists.read_allowed([ExplainListKind.PODS]):
            if others_matter:
                self._cluster.rights.denied.add(Readable.PODS)
        elif self._lists.has_every_pod:
            checks = self._lists.topology().checks(requirements)
            if not self._lists.namespaces_unread:
                # The first trial of a pod with limits has counted the other pods already.
                is_done = requirements.resources and not checks
                return alone if is_done else self._trial(requirements, has_unread_claims, checks)
        if not others_matter:
            return alone
        undecided = tuple(sorted((*alone.found.fitting, *alone.undecided)))
        return _NodeTrial(
            replace(alone.found, fitting=()), undecided, alone.tried_devices, not alone.undecided
        )

    def _trial(
        self, requirements: PodRequirements, has_unread_claims: bool, checks: _Checks | None = None
    ) -> _NodeTrial:
        if (key := (requirements, has_unread_claims, checks)) not in self._trials:
            self._trials[key] = self._try_nodes(requirements, has_unread_claims)
        return self._trials[key]

    def _try_nodes(self, requirements: PodRequirements, has_unread_claims: bool) -> _NodeTrial:
        denied = self._cluster.rights.denied
        forbidden, needs_dra = self._read_needed_lists(requirements, has_unread_claims)
        rules, rules_unread = self._lists.read_taint_rules() if needs_dra else ((), None)
        denied.update(_READABLE[kind] for kind in forbidden & _READABLE.keys())
        if rules_unread:
            denied.add(Readable.TAINT_RULES)
        if ExplainListKind.NODES in forbidden:
            return _NodeTrial(None)
        if needs_dra and not forbidden.isdisjoint(_DEVICE_LISTS):
            # With no devices to try, only labels and taints can rule a node out.
            found, _ = self._filter(replace(requirements, claim_specs=(), resources=()), rules, set())
            return _NodeTrial(replace(found, fitting=()), found.fitting)
        found, unsure = self._filter(requirements, rules, forbidden)
        undecided = found.fitting if has_unread_claims else unsure
        fitting = tuple(sorted(set(found.fitting) - set(undecided)))
        return _NodeTrial(replace(found, fitting=fitting, rules_unread=rules_unread), undecided, True)

    def _read_needed_lists(
        self, requirements: PodRequirements, has_unread_claims: bool
    ) -> tuple[set[ExplainListKind], bool]:
        """Read the lists that bear on it. Return the forbidden ones, and whether DRA may serve it."""
        for_claims = (ExplainListKind.CLAIMS, ExplainListKind.CLASSES)
        has_claims = bool(requirements.claim_specs) or has_unread_claims
        kinds = [ExplainListKind.NODES, ExplainListKind.SLICES]
        if has_claims:
            kinds += for_claims
        if requirements.resources:
            kinds.append(ExplainListKind.PODS)
        forbidden = self._lists.read_allowed(kinds)
        if has_claims:
            return forbidden, True
        may_have_slices = self._lists.has_slices() or ExplainListKind.SLICES in forbidden
        if any(may_have_slices or name.startswith(CLASS_PREFIX) for name, _ in requirements.resources):
            return forbidden | self._lists.read_allowed(for_claims), True
        return forbidden - {ExplainListKind.SLICES}, False

    def _filter(
        self, requirements: PodRequirements, rules: Sequence[TaintRule], forbidden: set[ExplainListKind]
    ) -> tuple[FilterResult, tuple[str, ...]]:
        """Try the nodes. Also return those that seem to fit, but may have holders that cannot be seen."""
        node_infos = self._lists.node_infos(rules)
        node_filter = node_filter_over(self._lists, self._allocator, self._cluster.release())
        found, unsure = node_filter.filter_nodes(requirements, node_infos), []
        for node in (node_infos[name] for name in found.fitting if forbidden):
            by_claim = requirements.claim_specs or node_filter.resource_classes.claim_for(requirements, node)
            by_plugin = any(node.allocatable.get(resource) for resource, _ in requirements.resources)
            if by_plugin and ExplainListKind.PODS in forbidden:
                self._cluster.rights.denied.add(Readable.PODS)
                unsure.append(node.name)
            elif by_claim and ExplainListKind.CLAIMS in forbidden:
                unsure.append(node.name)
        return found, tuple(unsure)


def node_filter_over(lists: ClusterLists, allocator: Allocator, release: Release) -> NodeFilter:
    classes = lists.classes()
    # A server drops the field while the feature is off, so a class that has it shows that it is on.
    serves_limits = Feature.EXTENDED_RESOURCES in default_features(release) or any(
        each.extended_resource for each in classes.values()
    )
    return NodeFilter(
        allocator, classes, lists.usage(), lists.holders(), release, serves_limits, lists.topology()
    )


def _status(state: str, trial: _NodeTrial, why_not: Callable[[FilterResult], Problem]) -> SchedulingStatus:
    """Return the status after a trial. `why_not` gives the problem if some node fits."""
    if (found := trial.found) is None:
        return SchedulingStatus(f"{state}, and could not be tried on the nodes")
    if found.fitting:
        summary = f"{state}, though it would fit on {_some_nodes(found.fitting)}"
        return SchedulingStatus(
            summary, problem=why_not(found), filter_result=found, undecided=trial.undecided
        )
    if trial.lacks_other_pods:
        nodes = _some_nodes(trial.undecided)
        summary = f"{state}, and whether other pods leave it room on {nodes} could not be checked"
        return SchedulingStatus(
            summary, problem=why_not(found), filter_result=found, undecided=trial.undecided
        )
    if trial.undecided:
        summary = f"{state}, and whether there is room on {_some_nodes(trial.undecided)} could not be checked"
        return SchedulingStatus(summary, filter_result=found, undecided=trial.undecided)
    if not found.groups:
        return SchedulingStatus(state, problem=found.problem)
    if given_up := sum(len(group.nodes) for group in found.groups if group.is_given_up):
        summary = f"{state}, and gpudra gave up trying it on {count_nodes(given_up)}"
        return SchedulingStatus(summary, filter_result=found)
    return SchedulingStatus(f"{state}, and fits on no node", filter_result=found)


def _some_nodes(names: Sequence[str]) -> str:
    return f"{count_nodes(len(names))} ({first_few(names, _MAX_NAMED)})"


def _with_faults(
    status: SchedulingStatus, claims: Sequence[ExplainedClaim], trial: _NodeTrial
) -> SchedulingStatus:
    """Add the claims' own faults. Their selectors need no samples if the cluster's devices were tried."""
    unallocated = (claim for claim in claims if not claim.is_allocated)
    faults = (fault for claim in unallocated for fault in claim.faults(try_selectors=not trial.tried_devices))
    return replace(status, claim_faults=tuple(faults))
