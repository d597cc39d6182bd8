"""Simulates the API server's storage: objects by kind, with UIDs and resource versions.

Like a real server, it validates each write of a DRA object, and drops the fields whose feature gates are off.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from functools import lru_cache
from typing import Any

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    DRA_GROUP,
    DRA_VERSIONS,
    NODE,
    POD,
    SLICE,
    TAINT_RULE,
    Conflict,
    Json,
    Kind,
    Labels,
    NotFound,
    dig,
    has_labels,
    label_managers,
    managed_fields,
    ref_of,
)
from adapters.k8s.memory.budgets import require_budget_allows
from adapters.k8s.memory.validation.writes import (
    validate,
    validate_metadata,
    validate_recorded,
    validate_status,
    without_freed_devices,
)
from core.errors import Code, Refusal
from core.model.claim import ObjectRef
from core.model.releases import GATES, NEWEST, Release, default_features
from core.model.resource_slice import Feature

Observer = Callable[[Json | None, Json | None], None]
"""An observer is called with an object before and after a change. None means that it does not exist."""

_UNNAMED_MANAGER = "kubectl"
_TERMINATING = {"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}}
DRA_VERSION_FROM: dict[str, Release] = {"v1": (1, 34), "v1beta2": (1, 33), "v1beta1": (1, 32)}
_TAINT_RULE_VERSION_FROM: dict[str, Release] = {"v1": (1, 37), "v1beta2": (1, 36), "v1alpha3": (1, 33)}

RECORDED = "gpudra.dev/recorded"
"""This annotation marks an object copied from a real server, which is accepted whatever its release."""

BINDING_CONDITIONS = "DRADeviceBindingConditions"
_DEVICE_STATUS = "DRAResourceClaimDeviceStatus"
_LIST_ATTRIBUTES = "DRAListTypeAttributes"
# List attributes are off by default, but are kept wherever they exist, so that they can be simulated.
_ON_FROM = {BINDING_CONDITIONS: (1, 36), _DEVICE_STATUS: (1, 33), _LIST_ATTRIBUTES: (1, 36)}

_CAPACITY = GATES[Feature.CONSUMABLE_CAPACITY].name
_PARTITIONS = GATES[Feature.PARTITIONABLE_DEVICES].name
_TAINTS = GATES[Feature.DEVICE_TAINTS].name
_ADMIN = GATES[Feature.ADMIN_ACCESS].name
_PRIORITIZED_LISTS = GATES[Feature.PRIORITIZED_LISTS].name
_EXTENDED = GATES[Feature.EXTENDED_RESOURCES].name


class MemoryApi:
    """This API server keeps its objects in memory. It is not thread-safe.

    UIDs come from a counter, so the same input always gives the same cluster.
    """

    def __init__(
        self, dra_version: str = "v1", release: Release = NEWEST, features: frozenset[Feature] | None = None
    ) -> None:
        """Start with the features that the release has on by default, unless others are given.

        DRA is served in `dra_version`, or in the best older version if the release lacks that one.
        """
        self._dra_version = dra_version
        self.release = release
        self.features = default_features(release) if features is None else features
        self.more_gates: set[str] = set()
        """These gates are switched on beyond the release's defaults, and have no `Feature`."""
        self._objects: defaultdict[Kind, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._on_node: defaultdict[tuple[Kind, str], dict[tuple[str, str], Json]] = defaultdict(dict)
        self._observers: defaultdict[Kind, list[Observer]] = defaultdict(list)
        self._valid_specs: dict[int, Json] = {}
        """This holds, by identity, claims' specs that passed validation. A template's claims share one."""
        self.admit_pod: Callable[[Json], Json] = lambda pod: pod
        """This is given each new pod, and returns what is to be stored."""
        self.revision = 0

    def observe(self, kind: Kind, observer: Observer) -> None:
        self._observers[kind].append(observer)

    def version_of(self, kind: Kind) -> str:
        if kind.group != DRA_GROUP:
            return f"{kind.group}/v1".lstrip("/")
        if kind is TAINT_RULE:
            versions = list(_TAINT_RULE_VERSION_FROM) if Feature.TAINT_RULES in self.features else []
            served_from, remedy = _TAINT_RULE_VERSION_FROM, self._how_to_get_rules()
        else:
            versions = list(DRA_VERSIONS[DRA_VERSIONS.index(self._dra_version) :])
            served_from, remedy = DRA_VERSION_FROM, "Use Kubernetes 1.34 or newer"
        for version in versions:
            if self.release >= served_from[version]:
                return f"{DRA_GROUP}/{version}"
        cause = f"Kubernetes {self.server_version()} does not serve {kind.plural}.{DRA_GROUP}"
        raise Refusal(Code.DRA_NOT_SERVED, cause, remedy)

    def server_version(self) -> str:
        return "v" + ".".join(map(str, self.release))

    def lookup(self, kind: Kind, name: str, namespace: str = "") -> Json | None:
        return self._objects[kind].get((namespace if kind.namespaced else "", name))

    def get(self, kind: Kind, name: str, namespace: str = "") -> Json:
        self._require_served(kind)
        if body := self.lookup(kind, name, namespace):
            return body
        raise NotFound(f'{kind.plural} "{name}" not found')

    def find(
        self,
        kind: Kind,
        namespace: str = "",
        fields: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> list[Json]:
        self._require_served(kind)
        fields = dict(fields or {})
        node = fields.pop("spec.nodeName") if fields.get("spec.nodeName") else None
        objects = self._on_node[kind, node] if node else self._objects[kind]
        if not (namespace or fields or labels):
            return list(objects.values())
        return [
            body
            for key, body in objects.items()
            if namespace in ("", key[0])
            and all(dig(body, *path.split(".")) == fields[path] for path in fields)
            and (not labels or has_labels(body, labels))
        ]

    def create(self, kind: Kind, body: Json) -> Json:
        return self._store(kind, None, self._created(kind, body))

    def try_create(self, kind: Kind, body: Json) -> Json:
        return self._created(kind, body)

    def put(self, kind: Kind, body: Json) -> Json:
        """Create or replace a copy of an object that the server has accepted, without checking it again."""
        old = self.lookup(kind, body["metadata"]["name"], body["metadata"].get("namespace", ""))
        uid = old["metadata"]["uid"] if old else self._new_uid()
        return self._store(kind, old, {**body, "metadata": {**body["metadata"], "uid": uid}}, manager=None)

    def replace(self, kind: Kind, body: Json, manager: str = "") -> Json:
        ref = ref_of(body)
        old = self.get(kind, ref.name, ref.namespace)
        if body["metadata"].get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
            raise Conflict(f'{kind.plural} "{ref.name}" has been modified')
        body = {**body, "metadata": {**body["metadata"], "uid": old["metadata"]["uid"]}}
        return self._store(kind, old, self._admitted(kind, old, body), manager)

    def patch(self, kind: Kind, name: str, namespace: str, merge_patch: Json, manager: str = "") -> Json:
        old = self.get(kind, name, namespace)
        body = merge(old, merge_patch)
        if "metadata" in merge_patch:
            return self.replace(kind, body, manager)
        body["metadata"] = dict(old["metadata"])
        return self._store(kind, old, self._admitted(kind, old, body), manager)

    def patch_status(self, kind: Kind, name: str, namespace: str, merge_patch: Json) -> Json:
        """Validate and patch the status. Unlike a real server's, the other calls write it too, unchecked."""
        metadata = {"resourceVersion": dig(merge_patch, "metadata", "resourceVersion")}
        old = self.get(kind, name, namespace)
        if kind is CLAIM and metadata["resourceVersion"] in (None, old["metadata"]["resourceVersion"]):
            new = self._admitted(kind, old, merge(old, {"status": merge_patch["status"]}))
            validate_status(new, old, self.release)
            if new == old:  # A real server, too, stores no write that changes nothing.
                return old
        return self.patch(kind, name, namespace, {"metadata": metadata, "status": merge_patch["status"]})

    def patch_conditions(self, node: str, changes: Mapping[str, Json | None]) -> Json:
        present = {it["type"]: it for it in dig(self.get(NODE, node), "status", "conditions") or ()}
        entries = [{"type": name, **entry} for name, entry in merge(present, dict(changes)).items()]
        return self.patch_status(NODE, node, "", {"status": {"conditions": entries or None}})

    def delete(self, kind: Kind, name: str, namespace: str = "") -> None:
        self._require_served(kind)
        if (old := self.lookup(kind, name, namespace)) and _has_own_finalizer(old):
            if "deletionTimestamp" not in old["metadata"]:
                self.patch(kind, name, namespace, _TERMINATING)
        elif old:
            del self._objects[kind][_key(old)]
            self._notify(kind, old, None)

    def evict(self, pod: ObjectRef, dry_run: bool = False) -> None:
        """Mark the pod as terminating. It stays until its kubelet has released it."""
        body = self.get(POD, pod.name, pod.namespace)
        require_budget_allows(self, body)  # A real server, too, asks the budget before it compares UIDs.
        if ref_of(body).uid != pod.uid:
            raise Conflict(f'pods "{pod.name}" has another UID than that in the precondition')
        if not dry_run and "deletionTimestamp" not in body["metadata"]:
            self.patch(POD, pod.name, pod.namespace, _TERMINATING)

    def _how_to_get_rules(self) -> str:
        remedy = "Use Kubernetes 1.37 or newer"
        gates = (GATES[each] for each in (Feature.DEVICE_TAINTS, Feature.TAINT_RULES))
        if off := [gate.name for gate in gates if gate.since <= self.release < gate.on_from]:
            version = next(it for it, first in _TAINT_RULE_VERSION_FROM.items() if self.release >= first)
            needs = f"{' and '.join(off)} and the API {DRA_GROUP}/{version}"
            remedy += f". A real cluster of this release serves them with {needs} switched on"
        return remedy

    def _require_served(self, kind: Kind) -> None:
        if kind.group == DRA_GROUP:
            MemoryApi.version_of(self, kind)

    def _new_uid(self) -> str:
        return f"00000000-0000-4000-8000-{self.revision + 1:012x}"

    def _created(self, kind: Kind, body: Json) -> Json:
        self._require_served(kind)
        metadata = {**body["metadata"], "uid": self._new_uid()}
        body = self._admitted(kind, None, {**body, "metadata": metadata})
        if self.lookup(kind, metadata["name"], metadata.get("namespace", "")):
            raise Conflict(f'{kind.plural} "{metadata["name"]}" already exists')
        return body

    def _admitted(self, kind: Kind, old: Json | None, body: Json) -> Json:
        """Return the object as it would be stored, or raise InvalidObject."""
        if kind is POD and not old:
            return self.admit_pod(body)
        if kind.group != DRA_GROUP:
            return body
        if dig(body, "metadata", "annotations", RECORDED) is not None:
            validate_recorded(kind, body)
            return body
        gates = gates_on(self.release, self.features) | self.more_gates
        body = without_gated_fields(kind, without_freed_devices(body, old), old, gates)
        if kind is CLAIM:
            self._validate_claim(body, old)
        else:
            validate(kind, body, old, self.release)
        return body

    def _validate_claim(self, claim: Json, old: Json | None) -> None:
        """Validate the claim's metadata and spec, except for what has passed before."""
        spec = claim.get("spec")
        if old and spec is old.get("spec") and claim["metadata"] == old["metadata"]:
            return
        if not old and id(spec) in self._valid_specs:
            validate_metadata(CLAIM, claim)
        else:
            validate(CLAIM, claim, old, self.release)
            if spec and not old:
                self._valid_specs[id(spec)] = spec

    def _store(self, kind: Kind, old: Json | None, body: Json, manager: str | None = "") -> Json:
        """Store the object. With None for a manager, a Node keeps the `managedFields` that it came with."""
        if kind is NODE and manager is not None:
            body["metadata"]["managedFields"] = _managed_fields(old, body, manager or _UNNAMED_MANAGER)
        body["metadata"]["resourceVersion"] = str(self.revision + 1)
        self._objects[kind][_key(body)] = body
        self._notify(kind, old, body)
        awaited_finalizer = old and "deletionTimestamp" in old["metadata"] and _has_own_finalizer(old)
        if awaited_finalizer and not _has_own_finalizer(body):
            self.delete(kind, ref_of(body).name, ref_of(body).namespace)
        return body

    def _notify(self, kind: Kind, old: Json | None, new: Json | None) -> None:
        self.revision += 1
        if old and not new and (node := dig(old, "spec", "nodeName")):
            del self._on_node[kind, node][_key(old)]
        if new and (node := dig(new, "spec", "nodeName")):
            self._on_node[kind, node][_key(new)] = new
        for observer in self._observers[kind]:
            observer(old, new)


def merge(body: Any, patch: Any) -> Any:
    """Apply a JSON merge patch, and leave `body` unchanged."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(body) if isinstance(body, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge(merged.get(name), value) if isinstance(value, dict) else value
    return merged


def _managed_fields(old: Json | None, new: Json, manager: str) -> list[Json]:
    """Return `managedFields` for the labels only, since nothing reads who wrote the other fields."""
    before, after = (dig(body, "metadata", "labels") or {} for body in (old, new))
    if old and before == after:
        return list(old["metadata"]["managedFields"])
    managers = label_managers(old)
    return managed_fields(
        {key: managers[key] if key in before and before[key] == after[key] else {manager} for key in after}
    )


def _has_own_finalizer(body: Json) -> bool:
    """Return whether a gpudra finalizer is set. Others are ignored: nothing here would remove them."""
    return any(name.startswith("gpudra.dev/") for name in body["metadata"].get("finalizers") or ())


def _key(body: Json) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def _device_paths(*fields: str) -> list[str]:
    return [f"spec.devices.*.{basic}{field}" for basic in ("", "basic.") for field in fields]


def _request_paths(spec: str, field: str) -> list[str]:
    return [f"{spec}.devices.requests.*.{parent}{field}" for parent in ("", "exactly.", "firstAvailable.*.")]


def _result_paths(*fields: str) -> list[str]:
    return [f"status.allocation.devices.results.*.{field}" for field in fields]


def _claim_spec_paths(spec: str) -> dict[str, list[str]]:
    return {
        _CAPACITY: [*_request_paths(spec, "capacity"), f"{spec}.devices.constraints.*.distinctAttribute"],
        _TAINTS: _request_paths(spec, "tolerations"),
        _ADMIN: _request_paths(spec, "adminAccess"),
        _PRIORITIZED_LISTS: [f"{spec}.devices.requests.*.firstAvailable"],
    }


_CLAIM_STATUS_PATHS = {
    _CAPACITY: [*_result_paths("shareID", "consumedCapacity"), "status.devices.*.shareID"],
    _TAINTS: _result_paths("tolerations"),
    _ADMIN: _result_paths("adminAccess"),
    BINDING_CONDITIONS: [
        *_result_paths("bindingConditions", "bindingFailureConditions"),
        "status.allocation.allocationTimestamp",
    ],
    _DEVICE_STATUS: ["status.devices"],
}
# For each kind and gate, the paths of its fields. A star stands for every entry of a list or a map.
_GATED_PATHS: dict[Kind, dict[str, list[str]]] = {
    SLICE: {
        _CAPACITY: _device_paths("allowMultipleAllocations", "capacity.*.requestPolicy"),
        _TAINTS: _device_paths("taints"),
        _PARTITIONS: [
            "spec.sharedCounters",
            "spec.perDeviceNodeSelection",
            *_device_paths("consumesCounters", "nodeName", "nodeSelector", "allNodes"),
        ],
        BINDING_CONDITIONS: _device_paths("bindingConditions", "bindingFailureConditions", "bindsToNode"),
        _LIST_ATTRIBUTES: _device_paths(
            *(f"attributes.*.{of}s" for of in ("bool", "int", "string", "version"))
        ),
    },
    DEVICE_CLASS: {_EXTENDED: ["spec.extendedResourceName"]},
    CLAIM_TEMPLATE: _claim_spec_paths("spec.spec"),
    CLAIM: {
        gate: _claim_spec_paths("spec").get(gate, []) + _CLAIM_STATUS_PATHS.get(gate, [])
        for gate in (*_CLAIM_STATUS_PATHS, _PRIORITIZED_LISTS)
    },
}


@lru_cache(64)
def gates_on(release: Release, features: frozenset[Feature]) -> frozenset[str]:
    """Return the names of the features' gates, and of the other gates that this release has on."""
    others = {name for name, first in _ON_FROM.items() if release >= first}
    return frozenset(others | {GATES[feature].name for feature in features})


def without_gated_fields(kind: Kind, body: Json, old: Json | None, gates: Set[str]) -> Json:
    """Return what a server with these gates keeps. A feature that the old object uses stays usable."""
    for gate, paths in _GATED_PATHS.get(kind, {}).items():
        if gate not in gates and _uses(body, paths) and not (old and _uses(old, paths)):
            for path in paths:
                body = _without(body, path.split("."))
    return body


def _without(value: Any, steps: list[str]) -> Any:
    """Return the value without the field at this path. Whatever does not have it is shared, not copied."""
    step, *rest = steps
    if not any(steps[-1] in parent for parent in _objects_at(value, steps[:-1])):
        return value
    if not rest:
        return {name: it for name, it in value.items() if name != step}
    if isinstance(value, list):
        return [_without(entry, rest) for entry in value]
    return {name: _without(it, rest) if step in ("*", name) else it for name, it in value.items()}


def _uses(body: Json, paths: list[str]) -> bool:
    steps = (path.split(".") for path in paths)
    return any(field in parent for *above, field in steps for parent in _objects_at(body, above))


def _objects_at(value: Any, steps: list[str]) -> Iterator[Json]:
    if not steps:
        if isinstance(value, dict):
            yield value
    elif steps[0] == "*" and isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _objects_at(entry, steps[1:])
    elif isinstance(value, dict):
        yield from _objects_at(value.get(steps[0]), steps[1:])
