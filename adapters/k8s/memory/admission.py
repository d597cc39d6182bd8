"""Applies manifests to the in-memory cluster, and refuses what a real API server would refuse."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from adapters.k8s.api import (
    BUDGET,
    CLAIM,
    CLAIM_TEMPLATE,
    DAEMON_SET,
    DEVICE_CLASS,
    DRA_GROUP,
    DRA_VERSIONS,
    LIMIT_RANGE,
    NAMESPACE,
    POD,
    PRIORITY_CLASS,
    QUOTA,
    RUNTIME_CLASS,
    TAINT_RULE,
    Json,
    Kind,
    dig,
    ref_of,
)
from adapters.k8s.codecs.pods import pod_extended_resources
from adapters.k8s.memory.api_server import DRA_VERSION_FROM, MemoryApi, gates_on, merge, without_gated_fields
from adapters.k8s.memory.budgets import budget_faults
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.gangs import POD_GROUPS, member_faults, pod_group_faults, pod_group_kind
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.validation.fields import scheduling_faults
from adapters.k8s.memory.validation.manifests import (
    CheckSelector,
    claim_faults,
    config_faults,
    name_faults,
    pod_faults,
    selector_faults,
    taint_rule_faults,
)
from adapters.k8s.memory.validation.quotas import quota_faults
from adapters.k8s.memory.validation.schema import field_faults, shape_faults
from adapters.k8s.memory.validation.writes import InvalidObject
from adapters.k8s.memory.workloads import (
    MAX_PODS,
    WORKLOADS,
    is_batch,
    is_operators_pod,
    owner_uid,
    spec_of,
    spec_path,
    wanted_pods,
)
from adapters.k8s.operators.objects import qualified_kind
from core.errors import BadInput, Code, Problem, Refusal
from core.model.document import Document, FieldError, FieldPath
from core.model.resource_slice import Feature
from core.text import release_name

_POD_DEFAULTS = (LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS)
_POLICIES = (BUDGET, QUOTA, *_POD_DEFAULTS)
_KINDS = (NAMESPACE, DEVICE_CLASS, CLAIM_TEMPLATE, CLAIM, TAINT_RULE, *_POLICIES, POD, *WORKLOADS)
_BY_NAME = {kind.name: kind for kind in _KINDS}
_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")
# As with `helm upgrade`, a field that the new manifest leaves out is gone.
_REPLACED_WHOLE = (DEVICE_CLASS, TAINT_RULE, *_POLICIES, *POD_GROUPS, *WORKLOADS)
# Kubernetes 1.35 took these out of a rule's deviceSelector, so the client's models lack them.
_ALPHA_RULE_FIELDS = {"deviceClassName": "str", "selectors": "list[V1DeviceSelector]"}
_RULE_SELECTOR = ("spec", "deviceSelector")
_IMMUTABLE_FIELDS = {
    CLAIM: ("spec",),
    CLAIM_TEMPLATE: ("spec",),
    POD: ("spec", "resourceClaims"),
}


class Admission:
    """Admission checks manifests as `kubectl apply` would, and stores those that bear on GPUs."""

    def __init__(self, store: MemoryApi, check_selector: CheckSelector, simulating: bool = False) -> None:
        """With `simulating`, also refuse what the release does not serve.

        Without it, policies and PodGroups are skipped, and so are DaemonSets: one that is given to
        `gpudra validate` is most likely a plugin's own manifest, mistaken for its config.
        """
        self._skipped_kinds = () if simulating else (DAEMON_SET, *_POLICIES, *POD_GROUPS)
        self._store = store
        self._check_selector = check_selector
        self._simulating = simulating
        self._name_numbers = count(10_000)  # No workload's pods are likely to reach these.
        self.dropped: dict[str, str] = {}
        """This holds a note for each field that the API server dropped because its feature is off."""

    def apply(self, documents: Iterable[Document]) -> Counter[str]:
        """Store the objects, and count the skipped ones by kind. Raise BadInput at the first fault."""
        skipped: Counter[str] = Counter()
        known = []
        for document in objects_in(documents):
            if (kind := kind_of(document)) and kind not in self._skipped_kinds:
                known.append((kind, document))
            else:
                skipped[qualified_kind(document.data)] += 1
        uids = {str(dig(document.data, "metadata", "uid")) for _, document in known}
        now = self._now()
        # These go first, because they decide what the rest may ask for, and get.
        for kind, document in sorted(known, key=lambda entry: entry[0] not in (NAMESPACE, *_POD_DEFAULTS)):
            body = document.data
            if fault := next(_shape_faults(kind, body), None) or next(self._faults(kind, body), None):
                raise document.refusal(Code.BAD_MANIFEST, fault)
            if self._simulating and (fault := next(_release_faults(kind, body, self._store), None)):
                raise document.refusal(Code.DRA_NOT_SERVED, fault)
            # A pod or a ReplicaSet that was exported beside its owner would be made twice.
            if kind is CLAIM or owner_uid(body) not in uids:
                try:
                    self._put(kind, body, now)
                except InvalidObject as error:
                    raise document.refusal(Code.BAD_MANIFEST, error.fault) from error
        return skipped

    def _faults(self, kind: Kind, body: Json) -> Iterator[FieldError]:
        if not dig(body, "metadata", "name") and not dig(body, "metadata", "generateName"):
            yield FieldError(("metadata", "name"), "is missing", "Add it")
        yield from name_faults(body)
        yield from self._change_faults(kind, body)
        if kind is DEVICE_CLASS:
            yield from config_faults(body.get("spec") or {}, ("spec",))
            yield from selector_faults(body.get("spec") or {}, ("spec",), self._check_selector)
        elif kind in (CLAIM, CLAIM_TEMPLATE):
            path = ("spec", "devices") if kind is CLAIM else ("spec", "spec", "devices")
            devices = dig(body, *path) or {}
            yield from claim_faults(devices, path, self._check_selector, self._allows_admin_access(body))
        elif kind is TAINT_RULE:
            yield from taint_rule_faults(body)
            selector = dig(body, *_RULE_SELECTOR) or {}
            yield from selector_faults(selector, _RULE_SELECTOR, self._check_selector)
        elif kind is BUDGET:
            yield from budget_faults(body)
        elif kind is RUNTIME_CLASS:
            yield from scheduling_faults(body.get("scheduling") or {}, ("scheduling",))
        elif kind is QUOTA:
            yield from quota_faults(body)
        elif kind is POD or kind in WORKLOADS:
            yield from _workload_faults(kind, body)

    def _change_faults(self, kind: Kind, body: Json) -> Iterator[FieldError]:
        name, path = dig(body, "metadata", "name") or "", _IMMUTABLE_FIELDS.get(kind)
        old = self._store.lookup(kind, name, _namespace_of(body))
        # Stored objects have been through a merge, which drops nulls. A real server has added defaults.
        kept = without_gated_fields(kind, body, None, gates_on(self._store.release, self._store.features))
        if old and path and not is_recorded(old) and dig(old, *path) != merge(None, dig(kept, *path)):
            complaint = f"differs from that of the existing {kind.name} {name}, and cannot be changed"
            yield FieldError(path, complaint, "Give each its own name")
        if (
            old
            and kind is POD
            and body.get("spec")
            and pod_extended_resources(old) != pod_extended_resources(body)
        ):
            complaint = f"has other limits than the existing Pod {name}, and they cannot be changed"
            yield FieldError(("spec",), complaint, "Give each its own name")

    def _allows_admin_access(self, body: Json) -> bool:
        namespace = self._store.lookup(NAMESPACE, _namespace_of(body))
        return bool(dig(namespace, "metadata", "labels", "resource.kubernetes.io/admin-access") == "true")

    def _now(self) -> str:
        """Return a time after every class was made, since the newer of two gets an extended resource."""
        times = (dig(body, "metadata", "creationTimestamp") for body in stored(self._store, DEVICE_CLASS))
        latest = datetime.fromisoformat(max(filter(None, times), default="1970-01-01T00:00:00Z"))
        return (latest + timedelta(seconds=1)).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _put(self, kind: Kind, body: Json, now: str) -> None:
        name = body["metadata"].get("name") or self._generated_name(kind, body)
        namespace = _namespace_of(body) if kind.namespaced else None
        # The cluster that a manifest was exported from says nothing about this one.
        server_set = dict.fromkeys(("resourceVersion", "uid", "ownerReferences", "deletionTimestamp"))
        if is_operators_pod(body):
            del server_set["ownerReferences"]
        body = merge(body, {"metadata": {"name": name, "namespace": namespace, **server_set}, "status": None})
        body["metadata"].pop("creationTimestamp", None)
        old = self._store.lookup(kind, name, namespace or "")
        if old and kind in _REPLACED_WHOLE:
            age = {"creationTimestamp": old["metadata"].get("creationTimestamp")}
            kept = self._store.replace(kind, merge(body, {"metadata": age}))
        elif old:
            kept = self._store.patch(kind, name, namespace or "", body)
        else:
            created = {"creationTimestamp": now} if kind is DEVICE_CLASS else {}
            kept = self._store.create(kind, merge(body, {"metadata": created}))
        if kind.group == DRA_GROUP:
            self._note_dropped(kind, body, kept)

    def _generated_name(self, kind: Kind, body: Json) -> str:
        names = (f"{body['metadata']['generateName']}{number}" for number in self._name_numbers)
        return next(name for name in names if not self._store.lookup(kind, name, _namespace_of(body)))

    def _note_dropped(self, kind: Kind, given: Json, kept: Json) -> None:
        for field in _dropped_fields(given.get("spec"), kept.get("spec")):
            note = f"`{field}`, as in {kind.name} {ref_of(kept)}, is dropped by this release's API server"
            self.dropped.setdefault(field, f"{note}, which has its feature gate off")


def objects_in(documents: Iterable[Document]) -> Iterator[Document]:
    """Yield each Kubernetes object, with Lists unpacked. Raise BadInput for any other document."""
    for document in documents:
        for field in "apiVersion", "kind":
            if not isinstance(dig(document.data, field), str):
                remedy = f"Give only manifests, and spell {field} in just that letter case"
                fault = FieldError((), f"has no {field}, so it is not a Kubernetes object", remedy)
                raise document.refusal(Code.BAD_MANIFEST, fault)
        if document.data["kind"] == "List" and isinstance(document.data.get("items"), list):
            yield from objects_in(document.parts("items"))
        else:
            yield document


def is_built_in(document: Document) -> bool:
    """Return whether admission knows the object's kind, and so will store it or refuse it."""
    try:
        return kind_of(document) is not None
    except BadInput:
        return True


def containers_in(body: Json) -> Iterator[tuple[FieldPath, Json]]:
    """Yield each container of an admitted pod or workload, with its path."""
    if (kind := _BY_NAME[body["kind"]]) is POD or kind in WORKLOADS:
        path = _pod_spec_path(kind, body)
        for section in "initContainers", "containers":
            for index, container in enumerate(dig(body, *map(str, path), section) or ()):
                yield (*path, section, index), container


def kind_of(document: Document) -> Kind | None:
    """Return the document's kind, or None if it is unrelated. Raise BadInput for a wrong kind or version."""
    name, api_version = document.data["kind"], document.data["apiVersion"]
    group, _, version = api_version.rpartition("/")
    if kind := pod_group_kind(name, group):
        return kind
    kind = _BY_NAME.get(name)
    if kind is None and (meant := _intended_kind(name, group)):
        fault = FieldError(
            ("kind",), f"is {name!r}, which is not a kind in {api_version}", f"Change it to {meant}"
        )
        raise document.refusal(Code.BAD_MANIFEST, fault)
    is_custom_group = "." in group and not group.endswith(".k8s.io")
    # A budget of policy/v1beta1 has other rules, and does not keep the rest from being simulated.
    is_old_budget = kind is BUDGET and api_version == "policy/v1beta1"
    if kind is None or is_old_budget or (group != kind.group and is_custom_group):
        return None
    dra_versions = _RULE_VERSIONS if kind is TAINT_RULE else DRA_VERSIONS
    served = dra_versions if kind.group == DRA_GROUP else ("v1",)
    if group != kind.group or version not in served:
        remedy = f"Use {f'{kind.group}/v1'.lstrip('/')}"
        fault = FieldError(
            ("apiVersion",), f"is {api_version}, in which no current cluster serves a {name}", remedy
        )
        raise document.refusal(Code.BAD_MANIFEST, fault)
    return kind


def _intended_kind(name: str, group: str) -> str | None:
    """Return the kind that `name` misspells, if any. No other real kind of these groups is this close."""
    ours = {kind.name.lower(): kind.name for kind in _KINDS if kind.group == group}
    alike = difflib.get_close_matches(unicodedata.normalize("NFKC", name).lower(), ours, 1, cutoff=0.85)
    return ours[alike[0]] if alike and not name.endswith("List") else None


def _shape_faults(kind: Kind, body: Json) -> Iterator[FieldError]:
    if kind in POD_GROUPS:
        return pod_group_faults(kind, body)
    return _rule_shape_faults(body) if kind is TAINT_RULE else shape_faults(body)


def _rule_shape_faults(body: Json) -> Iterator[FieldError]:
    """Check a DeviceTaintRule, which is the same in every version except for two fields of v1alpha3."""
    selector = dig(body, *_RULE_SELECTOR)
    for field, type_name in _ALPHA_RULE_FIELDS.items():
        if isinstance(selector, dict) and field in selector:
            path = (*_RULE_SELECTOR, field)
            if not body["apiVersion"].endswith("/v1alpha3"):
                remedy = "Select by driver, pool and device instead"
                yield FieldError(path, "exists only in v1alpha3, on Kubernetes 1.33 and 1.34", remedy)
            yield from field_faults(selector[field], type_name, path)
            body = merge(body, {"spec": {"deviceSelector": {field: None}}})
    yield from shape_faults({**body, "apiVersion": f"{DRA_GROUP}/v1"})


def _pod_spec_path(kind: Kind, body: Json) -> FieldPath:
    return ("spec",) if kind is POD else (*spec_path(body), "template", "spec")


def _workload_faults(kind: Kind, body: Json) -> Iterator[FieldError]:
    path = _pod_spec_path(kind, body)
    if not (spec := dig(body, *map(str, path))):
        yield FieldError(path, "is missing", "Add it")
        return
    yield from pod_faults(spec, path)
    yield from scheduling_faults(spec, path)
    yield from member_faults(dig(body, *map(str, path[:-1])), path[:-1])
    if kind is not POD and not 0 <= wanted_pods(body) <= MAX_PODS:
        yield FieldError(("spec",), f"asks for {wanted_pods(body)} pods", f"Ask for 0 to {MAX_PODS:,}")
    if is_batch(body) and spec.get("restartPolicy") not in ("Never", "OnFailure"):
        yield FieldError((*path, "restartPolicy"), "must be Never or OnFailure in a Job")
    labels = dig(spec_of(body), "template", "metadata", "labels") or {}
    if not (dig(spec_of(body), "selector", "matchLabels") or {}).items() <= labels.items():
        yield FieldError(("spec", "selector"), "does not match the template's labels")


def _release_faults(kind: Kind, body: Json, store: MemoryApi) -> Iterator[FieldError]:
    """Yield the faults that this release finds in a manifest that another release would accept."""
    if kind.group == DRA_GROUP:
        if why := _why_unserved(kind, store):
            yield FieldError(("kind",), f"is {kind.name}, but {why.cause}", why.remedy)
        elif kind is not TAINT_RULE:
            yield from _too_new_faults(kind, body, store)
    elif kind is POD or kind in WORKLOADS:
        path = (*_pod_spec_path(kind, body), "resourceClaims")
        if dig(body, *map(str, path)) and (why := _why_unserved(CLAIM, store)):
            yield FieldError(
                path, f"would be dropped, and the pod would get no GPU, because {why.cause}", why.remedy
            )


def _why_unserved(kind: Kind, store: MemoryApi) -> Problem | None:
    try:
        store.version_of(kind)
    except Refusal as refusal:
        return refusal.problem
    return None


def _too_new_faults(kind: Kind, body: Json, store: MemoryApi) -> Iterator[FieldError]:
    """Yield what the release is too old for. An older version that can be switched on counts as served."""
    version, name = body["apiVersion"], f"Kubernetes {release_name(store.release[:2])}"
    if store.release < DRA_VERSION_FROM[version.rpartition("/")[2]]:
        remedy = f"Use {store.version_of(kind)}"
        yield FieldError(("apiVersion",), f"is {version}, which {name} does not serve", remedy)
    requests = dig(dig(body, "spec", "spec") or body.get("spec"), "devices", "requests") or ()
    if Feature.PRIORITIZED_LISTS not in store.features and any(it.get("firstAvailable") for it in requests):
        yield FieldError(
            ("spec",), f"has `firstAvailable`, which is off in {name}", "Ask for one kind of device"
        )


def _dropped_fields(given: Any, kept: Any) -> Iterator[str]:
    """Yield the name of each field that was given a value and that the server did not keep."""
    if isinstance(given, list) and isinstance(kept, list):
        for pair in zip(given, kept, strict=False):
            yield from _dropped_fields(*pair)
    elif isinstance(given, dict) and isinstance(kept, dict):
        for name, value in given.items():
            if name in kept:
                yield from _dropped_fields(value, kept[name])
            elif value:
                yield name


def _namespace_of(body: Json) -> str:
    return dig(body, "metadata", "namespace") or "default"
