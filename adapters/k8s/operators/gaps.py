"""Collects what a simulation of some manifests leaves out: GPU work, constraints, and pods not yet wanted."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from adapters.k8s.api import POD, dig
from adapters.k8s.memory.workloads import spec_path
from adapters.k8s.operators import kueue
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.gpu_requests import FRACTION_ANNOTATIONS, GPU, gpu_request_in, stated_requests
from adapters.k8s.operators.objects import NotSimulated, ObjectKey, group_of, name_of, qualified_kind
from adapters.k8s.operators.workload import Owner, UnknownPodsError, Workload
from core.model.document import Document, FieldPath

_AS_PODS = "Give its pods as a Deployment or a Job instead"
_REMOVED_RESOURCE = "alpha.kubernetes.io/nvidia-gpu"
_AT_ZERO = "has pods that ask for GPUs but start at zero replicas, so those are not placed"
# Where admission skips one of these, the pods of a real cluster may differ from the simulated ones.
_CONSTRAINING_KINDS = {
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicy"): "may change pods",
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): "may change pods",
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"): "may refuse pods",
    ("argoproj.io", "Application"): "deploys other manifests",
    ("argoproj.io", "ApplicationSet"): "deploys other manifests",
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): "changes the requests of pods",
    ("helm.toolkit.fluxcd.io", "HelmRelease"): "deploys other manifests",
    ("kyverno.io", "ClusterPolicy"): "may change or refuse pods",
    ("kyverno.io", "Policy"): "may change or refuse pods",
    ("scheduling.x-k8s.io", "ElasticQuota"): "limits what pods may ask for",
}


@dataclass
class Gaps:
    class_resources: Collection[str] = ()
    """These are the extended resources that the manifests' own DeviceClasses serve."""
    not_simulated: list[NotSimulated] = field(default_factory=list)
    _ignored: dict[str, list[str]] = field(default_factory=dict)
    _notes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def ignored(self) -> list[str]:
        """Return a sentence for each constraint that is not modelled."""
        return list(_sentences(self._ignored))

    @property
    def notes(self) -> list[str]:
        return list(_sentences(self._notes))

    def add_skipped(self, document: Document, is_covered: bool) -> None:
        """Add an object of a kind that is not simulated. A covered one has its pods among the manifests."""
        body = document.data
        if not is_covered and (path := gpu_request_in(body, self.class_resources)):
            reason = "asks for GPUs, and its kind is not simulated"
            self.not_simulated.append(NotSimulated(document, path, reason, _AS_PODS))
        elif effect := _CONSTRAINING_KINDS.get((group_of(body), body["kind"])):
            _add(self._ignored, document, f"{effect}, which is not simulated")
        elif not is_covered and _has_containers(body.get("spec")) and not _is_template(body["kind"]):
            _add(self._ignored, document, "has pods without GPUs, whose CPU and memory are not counted")

    def add_unknown_pods(self, document: Document, error: UnknownPodsError) -> None:
        path = error.source.path if error.source.document.data is document.data else ()
        self.not_simulated.append(NotSimulated(document, path, error.reason, error.remedy))

    def add_autoscaler_without_target(self, document: Document, target: ObjectKey) -> None:
        text = f"scales {target.kind} {target.name}, whose replicas are not among the manifests"
        _add(self._ignored, document, text)

    def add_built_in(self, root: Field) -> None:
        spec = root if root.value["kind"] == POD.name else _at(root, spec_path(root.value))
        self._add_fractions(root.document, spec if spec is root else spec["template"])
        self._add_removed_resource(root.document)
        self._add_queue(root.document, kueue.queued_part(root))
        if root["spec"]["suspend"].is_true() or spec["suspend"].is_true():
            _add(self._notes, root.document, "is suspended, so it has no pods")
        elif 0 in (spec["replicas"].value, spec["parallelism"].value) and any(stated_requests(spec.value)):
            _add(self._notes, root.document, _AT_ZERO)
        if root.value["kind"] == "StatefulSet" and spec["volumeClaimTemplates"].value:
            _add(self._ignored, root.document, "has `volumeClaimTemplates`, which is not simulated")

    def add_workload(self, owner: Owner, workload: Workload) -> None:
        document, templates = owner.root.document, [it.template for it in workload.pod_sets]
        sources = [source for template in templates for _, source in template.sources]
        self._add_unread(document, [*sources, *workload.references])
        for template in templates:
            for name in FRACTION_ANNOTATIONS:
                if dig(template.data, "metadata", "annotations", name):
                    origin = template.origin(("metadata", "annotations", name))
                    self._add_fraction(document, () if origin is None else origin.path)
        if workload.suspended:
            _add(self._notes, document, "is suspended, so it has no pods")
            return
        self._add_queue(document, owner.root)
        for text in workload.ignored:
            _add(self._ignored, document, text)
        for text in workload.notes:
            _add(self._notes, document, text)
        if any(it.template.asks_for_gpus for it in workload.pod_sets if not (it.count or it.is_unused)):
            _add(self._notes, document, _AT_ZERO)

    def _add_unread(self, document: Document, sources: list[Field]) -> None:
        """Name a request that went into no pod, as one does under a misspelt or a newer field."""
        read = {it.path for it in sources if it.document.data is document.data}
        for path in stated_requests(document.data, self.class_resources):
            if not any(path[:length] in read for length in range(1, len(path) + 1)):
                reason = "asks for GPUs in a field that is not simulated"
                remedy = "Check the field's spelling and indentation, or give those pods as a Deployment"
                self.not_simulated.append(NotSimulated(document, path, reason, remedy))
                return

    def _add_removed_resource(self, document: Document) -> None:
        """It would pass for one of the resources that a simulated node does not state."""
        paths = stated_requests(document.data, [_REMOVED_RESOURCE])
        if path := next((it for it in paths if it[-1] == _REMOVED_RESOURCE), None):
            reason = f"asks for {_REMOVED_RESOURCE}, which no current cluster serves"
            self.not_simulated.append(NotSimulated(document, path, reason, f"Ask for {GPU} instead"))

    def _add_fractions(self, document: Document, pod: Field) -> None:
        annotations = pod["metadata"]["annotations"]
        if given := next(filter(None, (annotations[name] for name in FRACTION_ANNOTATIONS)), None):
            self._add_fraction(document, given.path)

    def _add_fraction(self, document: Document, path: FieldPath) -> None:
        reason = "asks another scheduler for a part of a GPU, which is not simulated"
        self.not_simulated.append(NotSimulated(document, path, reason, "Ask for a share in a claim instead"))

    def _add_queue(self, document: Document, queued: Field) -> None:
        if kueue.queue_of(queued):
            text = "is placed as if Kueue had admitted it, without Kueue's quotas, flavors and topology"
            _add(self._ignored, document, text)


def _add(found: dict[str, list[str]], document: Document, text: str) -> None:
    subject = f"{document.place()}: {qualified_kind(document.data)} {name_of(document.data)}"
    if subject not in (subjects := found.setdefault(text, []))[-1:]:
        subjects.append(subject)


def _sentences(found: dict[str, list[str]]) -> Iterator[str]:
    for text, (first, *others) in found.items():
        yield f"{first} {text}" + (f". The same goes for {len(others)} more" if others else "")


def _at(root: Field, path: FieldPath) -> Field:
    return _at(root[str(path[0])], path[1:]) if path else root


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_has_containers, value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))


def _is_template(kind: str) -> bool:
    return kind.endswith(("Runtime", "Config", "Template"))
