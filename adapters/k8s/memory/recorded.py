"""Copies a real fleet into the in-memory cluster.

No agent runs on the copied nodes: what they offered is taken as given, and their pods always start.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    DRA_GROUP,
    LIMIT_RANGE,
    NAMESPACE,
    NODE,
    POD,
    PRIORITY_CLASS,
    QUOTA,
    RUNTIME_CLASS,
    SLICE,
    TAINT_RULE,
    Api,
    Json,
    Kind,
    dig,
    ref_of,
)
from adapters.k8s.codecs.claim_specs import decode_claim_spec, decode_class
from adapters.k8s.codecs.claims import allocated_devices, extended_requests, pods_of
from adapters.k8s.codecs.pods import decode_node_info, decode_requirements
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from adapters.k8s.memory.api_server import DRA_VERSION_FROM, RECORDED, MemoryApi, merge
from adapters.k8s.memory.control_plane import DRA_ON_FROM, ControlPlane, stored
from adapters.k8s.memory.quota_ledger import QuotaLedger
from adapters.k8s.memory.quota_usage import amounts
from adapters.k8s.readers.explain import read_lists, read_taint_rules
from adapters.k8s.readers.explain.access import unless_forbidden
from core.errors import Code
from core.model.claim import ObjectRef, PreparedDevice
from core.model.device_plugin import ContainerAllocation
from core.model.document import Document, FieldError
from core.model.releases import NEWEST, Release, release
from core.model.resource_slice import DRIVER_NAME, Feature

_POLICIES = (QUOTA, LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS)
KINDS = {
    kind.name: kind
    for kind in (NAMESPACE, NODE, SLICE, DEVICE_CLASS, CLAIM_TEMPLATE, CLAIM, POD, TAINT_RULE, *_POLICIES)
}

_DEVICE_FIELDS = {
    "allowMultipleAllocations": Feature.CONSUMABLE_CAPACITY,
    "consumesCounters": Feature.PARTITIONABLE_DEVICES,
    "taints": Feature.DEVICE_TAINTS,
}
# Each is called only to find out whether it raises.


def _decode_limit_range(body: Json) -> object:
    items = dig(body, "spec", "limits") or ()
    return [(item["type"], [amounts(item[name]) for name in item if name != "type"]) for item in items]


def _decode_runtime_class(body: Json) -> object:
    spec = {**(body.get("scheduling") or {}), "overhead": dig(body, "overhead", "podFixed")}
    return hash(decode_requirements({"spec": spec}))


_DECODERS: dict[Kind, Callable[[Json], object]] = {
    NODE: lambda body: decode_node_info(body, (), {}),
    SLICE: lambda body: pools_by_node([body]),
    DEVICE_CLASS: lambda body: (
        datetime.fromisoformat(decode_class(body).created or "1970-01-01") + timedelta(1)
    ),
    TAINT_RULE: lambda body: decode_taint_rules([body]),
    CLAIM: lambda body: (decode_claim_spec(body), allocated_devices(body), pods_of(body)),
    QUOTA: lambda body: (QuotaLedger(body), amounts(dig(body, "status", "used"))),
    LIMIT_RANGE: _decode_limit_range,
    PRIORITY_CLASS: lambda body: operator.index(body["value"]),
    RUNTIME_CLASS: _decode_runtime_class,
    POD: lambda body: (hash(decode_requirements(body)), extended_requests(body)),
}


def is_recorded(body: Json) -> bool:
    return dig(body, "metadata", "annotations", RECORDED) is not None


def from_cluster(api: Api) -> tuple[list[tuple[Kind, Json]], list[str]]:
    """Return a cluster's objects, and a note for each kind that may be left unread and was."""
    lists = read_lists(api, [kind for kind in KINDS.values() if kind not in (TAINT_RULE, *_POLICIES)])
    lists[TAINT_RULE], unread = read_taint_rules(api)
    notes = [unread.cause] if unread else []
    for kind in _POLICIES:
        if (bodies := unless_forbidden(partial(api.find, kind))) is None:
            notes.append(f"You may not list {kind.plural}, so those of the cluster were not applied")
        lists[kind] = bodies or []
    # The items of a list have no apiVersion or kind.
    objects = [
        (kind, _as_recorded({"apiVersion": api.version_of(kind), "kind": kind.name, **body}))
        for kind, bodies in lists.items()
        for body in bodies
    ]
    return objects, notes


def oldest_possible_release(objects: Sequence[tuple[Kind, Json]]) -> Release:
    """Return the oldest release that serves these API versions and is no older than any kubelet."""
    nodes = (body for kind, body in objects if kind is NODE)
    newest_kubelet = max(
        (release(str(dig(it, "status", "nodeInfo", "kubeletVersion"))) for it in nodes), default=()
    )
    versions = {body["apiVersion"] for kind, body in objects if kind in (SLICE, DEVICE_CLASS, CLAIM)}
    served_from = [(*DRA_VERSION_FROM.get(each.rpartition("/")[2], (0, 0)), 0) for each in versions]
    return max([newest_kubelet, *served_from]) if newest_kubelet else NEWEST


def control_plane_of(objects: Sequence[tuple[Kind, Json]], version: Release) -> ControlPlane:
    """Return a control plane with each feature that the objects use: a server drops the others' fields."""
    has_dra = any(kind.group == DRA_GROUP for kind, _ in objects)
    features = frozenset(_features_in_use(objects))
    return ControlPlane(version, features, opts_into_dra=has_dra and version < DRA_ON_FROM)


def _features_in_use(objects: Iterable[tuple[Kind, Json]]) -> Iterator[Feature]:
    for kind, body in objects:
        if kind is DEVICE_CLASS and dig(body, "spec", "extendedResourceName"):
            yield Feature.EXTENDED_RESOURCES
        elif kind is TAINT_RULE:
            yield from (Feature.TAINT_RULES, Feature.DEVICE_TAINTS)
        elif kind is SLICE:
            for device in (it.get("basic") or it for it in body["spec"].get("devices") or ()):
                yield from (feature for field, feature in _DEVICE_FIELDS.items() if device.get(field))


def from_documents(documents: Iterable[Document]) -> list[tuple[Kind, Json]]:
    """Return the objects of saved manifests, unchecked by the schema: a newer cluster has more fields."""
    found = []
    for document in documents:
        kind = KINDS[document.data["kind"]]
        try:
            if not all(isinstance(part, str) for part in vars(ref_of(document.data)).values()):
                raise TypeError("a name is not text")
            _DECODERS.get(kind, ref_of)(document.data)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = FieldError(
                (),
                f"is not a {kind.name} as the API server returns it",
                "Save `kubectl get -o yaml` unedited",
            )
            raise document.refusal(Code.BAD_MANIFEST, fault) from error
        found.append((kind, _as_recorded(document.data)))
    return found


def _as_recorded(body: Json) -> Json:
    metadata = {"annotations": {RECORDED: "true"}, "resourceVersion": None, "managedFields": None}
    marked: Json = merge(body, {"metadata": metadata})
    return marked


class RecordedHost:
    """A recorded host gives a claim the devices of its allocation.

    It cannot know which GPUs a device plugin would give.
    """

    def __init__(self, store: MemoryApi, node_name: str) -> None:
        self._store = store
        self._node_name = node_name

    def gpus(self) -> dict[str, tuple[str, str | None]]:
        """Return each device's UUID and product, by its name."""
        slices = (
            it for it in stored(self._store, SLICE, self._node_name) if it["spec"]["driver"] == DRIVER_NAME
        )
        pools = pools_by_node(slices).get(self._node_name, ())
        return {
            device.name: (
                str(device.attributes.get("uuid") or f"{self._node_name}/{device.name}"),
                str(device.attributes.get("productName", "")) or None,
            )
            for pool in pools
            for device in pool.devices
        }

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]:
        claim, gpus = self._store.get(CLAIM, ref.name, ref.namespace), self.gpus()
        return [
            PreparedDevice(each.parent_request, each.pool, each.device, cdi_id=gpus[each.device][0])
            for each in allocated_devices(claim)
            if each.driver == DRIVER_NAME and each.device in gpus
        ]

    def unprepare(self, uid: str) -> None:
        """Do nothing, since `prepare` sets nothing up."""

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> list[str]:
        return []

    def allocate(self, resource: str, device_ids: Sequence[str]) -> ContainerAllocation:
        return ContainerAllocation()

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        return list(dict.fromkeys(device.cdi_id for _, device in devices))

    def granted_gpus(self, grant: ContainerAllocation) -> list[str]:
        return []
