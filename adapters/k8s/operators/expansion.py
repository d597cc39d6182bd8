"""Turns manifests into what a cluster with their operators would run, and says what had to be left out."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from adapters.k8s.api import DEVICE_CLASS, DRA_GROUP, POD, dig
from adapters.k8s.memory.admission import is_built_in
from adapters.k8s.memory.workloads import WORKLOADS, pod_totals, require_totals_within_limits
from adapters.k8s.operators import kueue
from adapters.k8s.operators.autoscalers import Autoscaler, is_autoscaler, read_autoscaler
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.gaps import Gaps
from adapters.k8s.operators.gpu_requests import stated_requests
from adapters.k8s.operators.objects import ObjectIndex, ObjectKey, group_of, key_of, name_of, namespace_of
from adapters.k8s.operators.ownership import Ownership
from adapters.k8s.operators.pods import claim_templates_of, pods_of
from adapters.k8s.operators.table import OPERATOR_KINDS
from adapters.k8s.operators.workload import Owner, UnknownPodsError, Workload
from core.errors import BadInput
from core.model.document import Document

_WITH_PODS = {(kind.group, kind.name) for kind in (POD, *WORKLOADS)}


@dataclass(frozen=True)
class Expansion:
    documents: Sequence[Document]
    gaps: Gaps


def expand(documents: Sequence[Document], earlier: Sequence[Document] = ()) -> Expansion:
    """Return the objects to apply. Raise BadInput for one that its operator would refuse.

    They may refer to the `earlier` objects, which are already applied.
    """
    expander = Expander([*earlier, *documents])
    expander.require_within_limits(documents)
    gaps = expander.new_gaps()
    return Expansion([made for it in documents for made in expander.expand(it, gaps)], gaps)


@dataclass
class _Planned:
    """This is an operator's object with its pods, or with the reason that it has none."""

    owner: Owner
    workload: Workload = field(default_factory=lambda: Workload(()))
    error: BadInput | UnknownPodsError | None = None


class Expander:
    """An expander knows all the manifests, since the pods of one object may depend on others."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._index, self._ownership = ObjectIndex(documents), Ownership(documents)
        self._autoscalers = _autoscalers(documents)
        self._names = {id(it): _unique_name(it, position) for position, it in enumerate(documents)}
        self._planned = {id(it): self._plan(it) for it in documents if _kind(it) in OPERATOR_KINDS}
        plans = self._planned
        self._children = self._ownership.descendants(
            it for it in documents if id(it) in plans and not plans[id(it)].error
        )
        self._of_built_in = self._ownership.descendants(filter(_has_pods, documents))
        references = (it for plan in plans.values() for it in plan.workload.references)
        self._referenced = {id(it.document) for it in references if not it.path}
        pods = (it.data for it in documents if _kind(it) == ("", POD.name) and id(it) not in self._children)
        self._pod_names = {(namespace_of(pod), name_of(pod)) for pod in pods}

    def new_gaps(self) -> Gaps:
        classes = self._index.of_kind(DRA_GROUP, DEVICE_CLASS.name).values()
        return Gaps({str(name) for it in classes if (name := dig(it.data, "spec", "extendedResourceName"))})

    def require_within_limits(self, documents: Iterable[Document]) -> None:
        """Raise BadInput if the operators' pods are too many, before any is made."""
        planned = (
            (it, self._planned[id(it)]) for it in documents if id(it) in self._planned and self._counts(it)
        )
        require_totals_within_limits(
            (document, pod_totals((it.count, it.template.spec) for it in plan.workload.pod_sets))
            for document, plan in planned
            if not plan.workload.suspended
        )

    def expand(self, document: Document, gaps: Gaps, sample: bool = False) -> list[Document]:
        """Return what to apply for one object, and add what is left out to `gaps`.

        A sample has one pod of each template, even of one with no replicas. It serves to check them.
        """
        if id(document) in self._children or id(document) in self._referenced:
            return []
        if plan := self._planned.get(id(document)):
            return self._operators_objects(document, plan, gaps, sample)
        if is_autoscaler(document):
            return self._autoscaler(document, gaps)
        if _has_pods(document):
            return [self._built_in(document, gaps)]
        if not is_built_in(document):
            gaps.add_skipped(document, is_covered=self._is_covered(document))
        return [document]

    def _plan(self, document: Document) -> _Planned:
        plan = _Planned(Owner(Field.root(self._scaled(document)), self._names[id(document)], self._index))
        try:
            metadata = plan.owner.root["metadata"].checked("V1ObjectMeta")
            (metadata["generateName"] or metadata["name"]).required()
            plan.workload = OPERATOR_KINDS[_kind(document)].workload(plan.owner)
            if kueue.queue_of(plan.owner.root):
                plan.workload = replace(plan.workload, suspended=False, is_gang=True, gang_minimum=None)
        except (BadInput, UnknownPodsError) as error:
            plan.error = error
        return plan

    def _operators_objects(
        self, document: Document, plan: _Planned, gaps: Gaps, sample: bool
    ) -> list[Document]:
        if isinstance(plan.error, BadInput):
            raise plan.error
        if not (sample or self._counts(document)):
            return []
        if plan.error:
            if not self._is_covered(document):
                gaps.add_unknown_pods(document, plan.error)
            return []
        owner, workload = plan.owner, plan.workload
        gaps.add_workload(owner, workload)
        if sample:
            workload = replace(workload, pod_sets=[replace(it, count=1) for it in workload.pod_sets])
        elif workload.suspended:
            return []
        return [*claim_templates_of(owner, workload), *pods_of(owner, workload, self._pod_names)]

    def _autoscaler(self, document: Document, gaps: Gaps) -> list[Document]:
        autoscaler = read_autoscaler(document)
        if not (autoscaler.can_scale and self._index.get(autoscaler.target)):
            gaps.add_autoscaler_without_target(document, autoscaler.target)
        return []

    def _built_in(self, document: Document, gaps: Gaps) -> Document:
        scaled = self._scaled(document)
        with suppress(BadInput):  # A workload that cannot be read here is left for admission to refuse.
            if kueue.queue_of(kueue.queued_part(Field.root(scaled))):
                scaled = kueue.admitted(scaled, self._names[id(document)])
            gaps.add_built_in(Field.root(scaled))
        return scaled

    def _scaled(self, document: Document) -> Document:
        autoscaler = self._autoscalers.get(key_of(document.data))
        return autoscaler.scaled(document) if autoscaler else document

    def _counts(self, document: Document) -> bool:
        """Return False for a child, and for an object that a later manifest replaces."""
        is_replaced = (
            dig(document.data, "metadata", "name") and self._index.get(key_of(document.data)) is not document
        )
        return not (is_replaced or id(document) in self._children)

    def _is_covered(self, document: Document) -> bool:
        """Return whether an object that was exported with this one already stands for its pods."""
        children = self._ownership.descendants([document]).values()
        simulated = (it for it in children if _has_pods(it) or id(it) in self._planned)
        return id(document) in self._of_built_in or any(any(stated_requests(it.data)) for it in simulated)


def _kind(document: Document) -> tuple[str, str]:
    return group_of(document.data), document.data["kind"]


def _unique_name(document: Document, position: int) -> str:
    """Return the object's name. Its position stands in for the suffix that follows a `generateName`."""
    return name_of(document.data) + ("" if dig(document.data, "metadata", "name") else str(position))


def _has_pods(document: Document) -> bool:
    return _kind(document) in _WITH_PODS


def _autoscalers(documents: Iterable[Document]) -> dict[ObjectKey, Autoscaler]:
    found = {}
    for document in filter(is_autoscaler, documents):
        with suppress(BadInput):  # It is reported when its own turn comes.
            if (autoscaler := read_autoscaler(document)).can_scale:
                found[autoscaler.target] = autoscaler
    return found
