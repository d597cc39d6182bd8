"""Publishes one node's devices as ResourceSlices, and notices when they are changed or deleted."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from adapters.k8s.api import SLICE, Api, Conflict, Json, WatchableApi, dig
from adapters.k8s.devices import decode_counters, decode_device, encode_counters, encode_device
from adapters.k8s.own_node import OwnNode
from adapters.k8s.placeholders import FIXED_IN, with_placeholders
from adapters.k8s.slice_layout import Part, lay_out
from core.devices import DRIVER_NAME, CounterId, Device, Feature, Taint
from core.problems import Code, Refusal
from core.releases import release

_log = logging.getLogger(__name__)

_LONGEST_NODE_PART = 200
_COUNTER = {("probe", "probe"): Fraction(1)}
_PROBE = Device("probe", shareable=True, taints=(Taint("gpudra.dev/probe"),), counters=_COUNTER)


class SlicePublisher:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name
        self._ours = {"spec.driver": DRIVER_NAME, "spec.nodeName": node_name}
        self._published: object = None
        self._in_doubt = False
        self._features: frozenset[Feature] | None = None
        self._counters_apart = False

    def features(self) -> frozenset[Feature]:
        if self._features is None:
            (kept,) = self._probe().devices
            fields = {
                Feature.CONSUMABLE_CAPACITY: kept.shareable,
                Feature.PARTITIONABLE_DEVICES: kept.counters,
                Feature.DEVICE_TAINTS: kept.taints,
            }
            self._features = frozenset(feature for feature, value in fields.items() if value)
        return self._features

    def publish(
        self, devices: Sequence[Device], counters: Mapping[CounterId, Fraction] | None = None
    ) -> None:
        if (devices, counters) == self._published and not self._in_doubt:
            return
        # Cleared before reading, so that a change made meanwhile is not lost.
        self._published, self._in_doubt = None, False
        found = self._found()
        parts = self._guarded(lay_out(devices, counters or {}, self._counters_apart))
        wanted = {self._name(number): part for number, part in enumerate(parts)}
        if not self._lists(found, wanted):
            self._write(found, wanted)
            _log.info("Published devices: %d", len(devices))
        self._published = devices, counters

    def withdraw(self) -> None:
        if self._published != () or self._in_doubt:
            self._published, self._in_doubt = None, False
            for name in self._found():
                self._api.delete(SLICE, name)
            self._published = ()

    def doubt(self) -> None:
        """Have the next call look at the server, even if the devices are the same."""
        self._in_doubt = True

    def watch(self, api: WatchableApi, on_change: Callable[[], None]) -> None:
        """Blocks for the length of one watch."""
        changes = api.watch(SLICE, self._ours)
        # A deletion between two watches makes no event.
        self.doubt()
        on_change()
        for _ in changes:
            self.doubt()
            on_change()

    def _probe(self) -> Part:
        """A server drops the fields of features that are off, and a dry run shows which."""

        def stored(part: Part) -> Part:
            body = self._body({"name": self._name(999)}, self._pool(1, 2), part)
            return _part_of(self._api.try_create(SLICE, body))

        self._counters_apart = False
        try:
            return stored(Part((_PROBE,), _COUNTER))
        except Refusal:
            self._counters_apart = True
            return stored(Part((_PROBE,)))

    def _guarded(self, parts: list[Part]) -> list[Part]:
        at_risk = len(parts) > 1 or any(device.shareable for device in parts[0].devices)
        if not (at_risk and Feature.CONSUMABLE_CAPACITY in self.features()):
            return parts
        # The scheduler's release is not to be had, but it is never older than a kubelet's.
        node = OwnNode(self._api, self._node_name).read()
        affected = () < release(dig(node, "status", "nodeInfo", "kubeletVersion") or "") < FIXED_IN
        return with_placeholders(parts, Feature.DEVICE_TAINTS in self.features()) if affected else parts

    def _found(self) -> dict[str, Json]:
        return {body["metadata"]["name"]: body for body in self._api.find(SLICE, fields=self._ours)}

    def _name(self, number: int) -> str:
        """Fixed, so that a create which is retried cannot make a duplicate."""
        node = self._node_name
        if len(node) > _LONGEST_NODE_PART:
            node = node[:_LONGEST_NODE_PART] + hashlib.sha256(node.encode()).hexdigest()[:16]
        return f"{node}-{DRIVER_NAME}-{number:03}"

    def _lists(self, found: dict[str, Json], wanted: dict[str, Part]) -> bool:
        """Compares by value, because the server respells quantities."""
        pool = self._pool(_generation(found), len(wanted))
        return found.keys() == wanted.keys() and all(
            body["spec"]["pool"] == pool and _part_of(body) == wanted[name] for name, body in found.items()
        )

    def _write(self, found: dict[str, Json], wanted: dict[str, Part]) -> None:
        owner, pool = self._owner(), self._pool(_generation(found) + 1, len(wanted))
        for name in found.keys() - wanted.keys():
            self._api.delete(SLICE, name)
        for name, part in wanted.items():
            metadata = {**(dig(found, name, "metadata") or {"name": name}), "ownerReferences": [owner]}
            write = self._api.replace if name in found else self._api.create
            try:
                _require_kept(part, write(SLICE, self._body(metadata, pool, part)))
            except Refusal as error:
                if not isinstance(error, Conflict):
                    self._features = None  # The server has been upgraded, or its gates have changed.
                raise

    def _body(self, metadata: Json, pool: Json, part: Part) -> Json:
        version = self._api.version_of(SLICE)
        entries = [encode_device(device, version) for device in part.devices]
        spec = {"driver": DRIVER_NAME, "nodeName": self._node_name, "pool": pool}
        # From 1.35 a slice may not have both keys, even if one of them is an empty list.
        if entries or not part.counters:
            spec["devices"] = entries
        if part.counters:
            spec["sharedCounters"] = encode_counters(part.counters, "name")
        return {"apiVersion": version, "kind": SLICE.name, "metadata": metadata, "spec": spec}

    def _pool(self, generation: int, slices: int) -> Json:
        return {"name": self._node_name, "generation": generation, "resourceSliceCount": slices}

    def _owner(self) -> Json:
        uid = OwnNode(self._api, self._node_name).read()["metadata"]["uid"]
        return {"apiVersion": "v1", "kind": "Node", "name": self._node_name, "uid": uid, "controller": True}


def _part_of(body: Json) -> Part:
    devices, counters = (body["spec"].get(field) or () for field in ("devices", "sharedCounters"))
    return Part(tuple(map(decode_device, devices)), decode_counters(counters, "name"))


def _require_kept(part: Part, stored: Json) -> None:
    def optional(device: Json) -> set[str]:
        fields = device.get("basic") or device
        return {
            name for name in ("allowMultipleAllocations", "taints", "consumesCounters") if fields.get(name)
        }

    for device, entry in zip(part.devices, stored["spec"].get("devices") or (), strict=False):
        if len(optional(entry)) < sum(map(bool, (device.shareable, device.taints, device.counters))):
            cause = (
                f"The API server dropped fields of device {device.name}, so a feature has been switched off"
            )
            raise Refusal(
                Code.API_REFUSED, cause, "Nothing is needed: the devices are published again without it"
            )


def _generation(slices: dict[str, Json]) -> int:
    return max((int(body["spec"]["pool"]["generation"]) for body in slices.values()), default=0)
