"""Publishes one node's devices as ResourceSlices, and notices when they are changed or deleted."""

import hashlib
import logging
from collections.abc import Callable, Sequence

from adapters.k8s.api import SLICE, Api, Json, WatchableApi, dig
from adapters.k8s.devices import decode_device, encode_device
from adapters.k8s.own_node import OwnNode
from core.devices import DRIVER_NAME, Device

_log = logging.getLogger(__name__)

MOST_DEVICES_PER_SLICE = 128
_LONGEST_NODE_PART = 200


class SlicePublisher:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name
        self._ours = {"spec.driver": DRIVER_NAME, "spec.nodeName": node_name}
        self._published: Sequence[Device] | None = None
        self._in_doubt = False

    def publish(self, devices: Sequence[Device]) -> None:
        if devices == self._published and not self._in_doubt:
            return
        # Cleared before reading, so that a change made meanwhile is not lost.
        self._published, self._in_doubt = None, False
        found = {body["metadata"]["name"]: body for body in self._api.find(SLICE, fields=self._ours)}
        wanted = self._split(devices)
        if not self._lists(found, wanted):
            self._write(found, wanted)
            _log.info("Published devices: %s", ", ".join(device.name for device in devices) or "none")
        self._published = devices

    def withdraw(self) -> None:
        self._published = None
        for body in self._api.find(SLICE, fields=self._ours):
            self._api.delete(SLICE, body["metadata"]["name"])

    def doubt(self) -> None:
        """Have the next `publish` look at the server, even if the devices are the same."""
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

    def _split(self, devices: Sequence[Device]) -> dict[str, list[Device]]:
        """Fixed names, so that a create which is retried cannot make a duplicate. No devices is one slice."""
        node = self._node_name
        if len(node) > _LONGEST_NODE_PART:
            node = node[:_LONGEST_NODE_PART] + hashlib.sha256(node.encode()).hexdigest()[:16]
        starts = range(0, len(devices) or 1, MOST_DEVICES_PER_SLICE)
        return {
            f"{node}-{DRIVER_NAME}-{number:03}": list(devices[start : start + MOST_DEVICES_PER_SLICE])
            for number, start in enumerate(starts)
        }

    def _lists(self, found: dict[str, Json], wanted: dict[str, list[Device]]) -> bool:
        """Compares by value, because the server respells quantities."""
        pool = self._pool(_generation(found), len(wanted))
        return found.keys() == wanted.keys() and all(
            body["spec"]["pool"] == pool
            and [decode_device(entry) for entry in body["spec"].get("devices") or ()] == wanted[name]
            for name, body in found.items()
        )

    def _write(self, found: dict[str, Json], wanted: dict[str, list[Device]]) -> None:
        version, owner = self._api.version_of(SLICE), self._owner()
        pool = self._pool(_generation(found) + 1, len(wanted))
        for name in found.keys() - wanted.keys():
            self._api.delete(SLICE, name)
        for name, devices in wanted.items():
            entries = [encode_device(device, version) for device in devices]
            metadata = {**(dig(found, name, "metadata") or {"name": name}), "ownerReferences": [owner]}
            spec = {"driver": DRIVER_NAME, "nodeName": self._node_name, "pool": pool, "devices": entries}
            write = self._api.replace if name in found else self._api.create
            write(SLICE, {"apiVersion": version, "kind": SLICE.name, "metadata": metadata, "spec": spec})

    def _pool(self, generation: int, slices: int) -> Json:
        return {"name": self._node_name, "generation": generation, "resourceSliceCount": slices}

    def _owner(self) -> Json:
        uid = OwnNode(self._api, self._node_name).read()["metadata"]["uid"]
        return {"apiVersion": "v1", "kind": "Node", "name": self._node_name, "uid": uid, "controller": True}


def _generation(slices: dict[str, Json]) -> int:
    return max((int(body["spec"]["pool"]["generation"]) for body in slices.values()), default=0)
