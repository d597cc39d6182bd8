"""Changes or refuses a new pod, as the API server's admission plugins do. Quotas come after these."""

from collections.abc import Hashable, Iterable, Iterator

from adapters.k8s.api import LIMIT_RANGE, NODE, PRIORITY_CLASS, RUNTIME_CLASS, Json, dig, ref_of
from adapters.k8s.codecs.pods import pod_extended_resources
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.limit_ranges import limit_range_refusal, with_default_resources
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.replicas import template_key
from core.errors import Code, Problem

# GKE, EKS and AKS run the plugin ExtendedResourceToleration, and label their nodes under these domains.
_MANAGED_LABELS = ("cloud.google.com/gke-", "eks.amazonaws.com/", "kubernetes.azure.com/")
# These classes, as the GPU Operator creates them, only choose the runtime.
_PLAIN_RUNTIME_CLASSES = ("nvidia", "nvidia-cdi", "nvidia-legacy")


class PodAdmission:
    """Applies LimitRanges, RuntimeClasses, the default PriorityClass, and a managed cluster's tolerations."""

    def __init__(self, store: MemoryApi) -> None:
        self._store = store
        self._is_managed = False
        self._outcomes: dict[Hashable, tuple[Json, Problem | None, Json]] = {}
        """Replicas share their changed fields and their refusal. The first is kept for its key's sake."""
        self.refusals: dict[str, Problem] = {}
        """This holds by UID the pods that a real API server would not have stored."""
        store.admit_pod = self._admit
        store.observe(NODE, self._on_node)
        for kind in LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS:
            store.observe(kind, lambda old, new: self._outcomes.clear())

    def _on_node(self, _old: Json | None, new: Json | None) -> None:
        labels = dig(new, "metadata", "labels") or ()
        if not self._is_managed and any(label.startswith(_MANAGED_LABELS) for label in labels):
            self._is_managed = True
            self._outcomes.clear()

    def _admit(self, pod: Json) -> Json:
        if is_recorded(pod) or not pod.get("spec"):
            return pod
        if (key := template_key(pod)) not in self._outcomes:
            self._outcomes[key] = *self._outcome(pod), pod
        changes, refusal, _ = self._outcomes[key]
        if refusal:
            self.refusals[pod["metadata"]["uid"]] = refusal
        return {**pod, "spec": pod["spec"] | changes} if changes else pod

    def _outcome(self, pod: Json) -> tuple[Json, Problem | None]:
        limit_ranges = self._store.find(LIMIT_RANGE, ref_of(pod).namespace)
        spec = with_default_resources(pod["spec"], limit_ranges)
        refusal = limit_range_refusal(spec, limit_ranges)
        if not spec.get("priorityClassName") and (name := self._default_priority_class()):
            spec = spec | {"priorityClassName": name}
        if self._is_managed:
            resources = pod_extended_resources({"spec": spec})
            tolerations = ({"key": it, "operator": "Exists", "effect": "NoSchedule"} for it in resources)
            spec = _tolerating(spec, tolerations)
        if runtime_class := self._store.lookup(RUNTIME_CLASS, spec.get("runtimeClassName") or ""):
            refusal = refusal or _selector_conflict(spec, runtime_class)
            spec = _with_runtime_class(spec, runtime_class)
        return {name: part for name, part in spec.items() if part is not pod["spec"].get(name)}, refusal

    def _default_priority_class(self) -> str | None:
        defaults = [it for it in self._store.find(PRIORITY_CLASS) if it.get("globalDefault")]
        return ref_of(min(defaults, key=lambda it: it.get("value") or 0)).name if defaults else None


def unknown_runtime_class_notes(store: MemoryApi, pods: Iterable[Json]) -> Iterator[str]:
    first_user: dict[str, Json] = {}
    for pod in (pod for pod in pods if not is_recorded(pod)):
        if (name := pod["spec"].get("runtimeClassName")) and name not in _PLAIN_RUNTIME_CLASSES:
            first_user.setdefault(name, pod)
    for name, pod in first_user.items():
        if not store.lookup(RUNTIME_CLASS, name):
            yield (
                f"RuntimeClass {name}, as in pod {ref_of(pod)}, was not given, "
                "so its overhead, node selector and tolerations are not simulated"
            )


def _tolerating(spec: Json, tolerations: Iterable[Json]) -> Json:
    own = spec.get("tolerations") or []
    added = [it for it in tolerations if it not in own]
    return spec | {"tolerations": [*own, *added]} if added else spec


def _with_runtime_class(spec: Json, runtime_class: Json) -> Json:
    if overhead := dig(runtime_class, "overhead", "podFixed"):
        spec = spec | {"overhead": overhead}
    if selector := dig(runtime_class, "scheduling", "nodeSelector"):
        spec = spec | {"nodeSelector": selector | (spec.get("nodeSelector") or {})}
    return _tolerating(spec, dig(runtime_class, "scheduling", "tolerations") or ())


def _selector_conflict(spec: Json, runtime_class: Json) -> Problem | None:
    for label, value in (dig(runtime_class, "scheduling", "nodeSelector") or {}).items():
        if (own := (spec.get("nodeSelector") or {}).get(label, value)) != value:
            name = ref_of(runtime_class).name
            cause = f"RuntimeClass {name} selects {label}={value}, and the pod selects {label}={own}"
            return Problem(Code.POD_REFUSED, cause, "Take that label out of the pod's nodeSelector")
    return None
