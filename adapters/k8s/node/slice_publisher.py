"""Publishes one node's devices as ResourceSlices, and notices when they are changed or deleted."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from adapters.k8s.api import SLICE, Api, Conflict, Json, WatchableApi, dig
from adapters.k8s.node.own_node import OwnNode
from adapters.k8s.node.slice_layout import (
    SliceContent,
    decode_slice_content,
    encode_pool,
    encode_slice,
    features_in,
    lay_out,
    slice_name,
)
from core.errors import Code, GpudraError, Problem, Refusal
from core.model.releases import NEWEST, Release, SliceSupport, release
from core.model.resource_slice import DRIVER_NAME, CounterId, Device, Taint, gpu_name_of
from core.node.allocatable.resource_slices import (
    placeholders_needed,
    scheduler_checks_wrong_device,
    with_placeholders,
)

_log = logging.getLogger(__name__)

_Counters = Mapping[CounterId, Fraction]

_PROBE_COUNTERS = {("probe", "probe"): Fraction(1)}
# This device has the fields of every optional feature.
_PROBE_DEVICE = Device("probe", shareable=True, taints=(Taint("gpudra.dev/probe"),), counters=_PROBE_COUNTERS)


class ApiResourceSliceWriter:
    """Implements `ResourceSlices`. It caches the server's slices, and writes only those that differ."""

    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name
        self._dry_runs = _DryRuns(api, node_name)
        self._field_selector = {"spec.driver": DRIVER_NAME, "spec.nodeName": node_name}
        # The watch waits for a write to be answered, so that it can tell our changes from those of others.
        self._lock = threading.RLock()
        self._support: SliceSupport | None = None
        self._support_is_stale = False
        self._node: Json | None = None
        self._stored: dict[str, tuple[Json, SliceContent]] | None = None
        """It holds each slice on the server, with its content, by name. It is None while that is unknown."""
        self._own_writes: dict[str, str | None] = {}
        """It holds the resourceVersion of our last write to each slice by name, or None for a deletion."""
        self._published: object = None
        """It holds the arguments of the last `publish` that succeeded."""
        self._cache_is_stale = False
        self._refused: dict[str, tuple[SliceContent, Problem]] = {}
        """It holds, for each GPU that is left out, the content that the server refused and why."""

    def support(self) -> SliceSupport:
        with self._lock:
            if self._support is None or self._support_is_stale:
                try:
                    self._support = self._dry_runs.support()
                except GpudraError as error:
                    # A rule that refuses the probe may well accept the real devices.
                    if self._support is None or not _is_rejection(error):
                        raise
                self._support_is_stale = False
            return self._support

    def publish(self, devices: Sequence[Device], counters: _Counters | None = None) -> Mapping[str, Problem]:
        with self._lock:
            self._drop_stale_cache()
            if self._stored is None or (devices, counters) != self._published:
                self._published = None
                self._publish_accepted(devices, counters or {})
                self._published = devices, counters
            return {gpu: problem for gpu, (_, problem) in self._refused.items()}

    def gpus(self) -> set[str]:
        listed = self._api.find(SLICE, fields=self._field_selector)
        return {gpu_name_of(device.name) for body in listed for device in decode_slice_content(body).devices}

    def recheck_refused(self) -> None:
        with self._lock:
            before = self._refused
            self._refused = self._find_refused({gpu: part for gpu, (part, _) in before.items()})
            if self._refused.keys() != before.keys():
                self._published = None

    def withdraw(self) -> None:
        with self._lock:
            self._drop_stale_cache()
            self._published, self._refused = None, {}
            self._write({})

    def invalidate_cache(self) -> None:
        """Make the next call read the server, even if the devices are the same. This never blocks."""
        self._cache_is_stale = True

    def watch(self, api: WatchableApi, on_change: Callable[[], None]) -> None:
        """Call `on_change` whenever another writer may have changed a slice. Block until the watch ends."""
        changes = api.watch(SLICE, self._field_selector)
        with self._lock:
            # A deletion between two watches makes no event, and an upgrade of the server ends a watch.
            self._support_is_stale = True
            self.invalidate_cache()
        on_change()
        for change in changes:
            if not self._is_own_write(change):
                self.invalidate_cache()
                on_change()

    def _drop_stale_cache(self) -> None:
        if self._cache_is_stale:
            self._cache_is_stale = False
            self._stored = self._node = None

    def _is_own_write(self, change: Json) -> bool:
        with self._lock:
            metadata = change["object"].get("metadata") or {}
            version = None if change["type"] == "DELETED" else metadata.get("resourceVersion")
            return (metadata.get("name"), version) in self._own_writes.items()

    def _publish_accepted(self, devices: Sequence[Device], counters: _Counters) -> None:
        def write_all_but_refused() -> None:
            accepted = [device for device in devices if gpu_name_of(device.name) not in self._refused]
            parts = self._lay_out(accepted, counters)
            before = [len(part.devices) for _, part in (self._stored or {}).values()]
            if self._write({slice_name(self._node_name, number): part for number, part in enumerate(parts)}):
                # What is left of a shared GPU changes with every pod, which is not worth an INFO line.
                counts_changed = before != [len(part.devices) for part in parts]
                level = logging.INFO if counts_changed else logging.DEBUG
                _log.log(level, "Published devices: %d", len(accepted))

        gpus = _by_gpu(devices, counters)
        self._refused = {gpu: it for gpu, it in self._refused.items() if gpus.get(gpu) == it[0]}
        try:
            write_all_but_refused()
        except GpudraError as error:
            # If an empty slice is refused too, no GPU is to blame.
            if not _is_rejection(error) or self._dry_runs.why_rejected([SliceContent()]):
                raise
            before, self._refused = self._refused, self._find_refused(gpus)
            if self._refused.keys() <= before.keys():
                raise
            write_all_but_refused()

    def _find_refused(self, gpus: Mapping[str, SliceContent]) -> dict[str, tuple[SliceContent, Problem]]:
        refused = {}
        for gpu, part in gpus.items():
            slices = lay_out(part.devices, part.counters, self.support().release)
            if why := self._dry_runs.why_rejected(slices):
                remedy = "If an admission rule of yours refuses it, correct the rule; otherwise report it"
                cause = f"{gpu} is not offered, because its devices are refused. {why.cause}"
                refused[gpu] = part, Problem(Code.SLICE_REFUSED, cause, remedy)
        return refused

    def _lay_out(self, devices: Sequence[Device], counters: _Counters) -> list[SliceContent]:
        support = self.support()
        needs_placeholders = scheduler_checks_wrong_device(support, self._kubelet_release)
        spare = placeholders_needed(devices) if needs_placeholders else 0
        return [
            replace(part, devices=with_placeholders(part.devices, number, spare, support))
            for number, part in enumerate(lay_out(devices, counters, support.release, spare))
        ]

    def _kubelet_release(self) -> Release | None:
        return release(dig(self._own_node(), "status", "nodeInfo", "kubeletVersion") or "")

    def _write(self, wanted: Mapping[str, SliceContent]) -> bool:
        """Make the server's slices these, and return whether any had to be written."""
        stored, self._stored = self._stored, None
        if stored is None:
            listed = self._api.find(SLICE, fields=self._field_selector)
            stored = {body["metadata"]["name"]: (body, decode_slice_content(body)) for body in listed}
        pool = encode_pool(self._node_name, _generation_for(wanted, stored), len(wanted))
        for name in stored.keys() - wanted.keys():
            self._api.delete(SLICE, name)
            self._own_writes[name] = None
            del stored[name]
        current = {name: part for name, (body, part) in stored.items() if body["spec"]["pool"] == pool}
        stale = {name: part for name, part in wanted.items() if current.get(name) != part}
        for name, part in stale.items():
            old = stored[name][0] if name in stored else None
            stored[name] = self._put(name, old, pool, part), part
        self._stored = stored
        return bool(stale)

    def _put(self, name: str, old: Json | None, pool: Json, part: SliceContent) -> Json:
        uid = self._own_node()["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node_name, "uid": uid, "controller": True}
        metadata = {**(old["metadata"] if old else {"name": name}), "ownerReferences": [owner]}
        body = encode_slice(metadata, pool, part, self._api.version_of(SLICE))
        answer = self._api.replace(SLICE, body) if old else self._api.create(SLICE, body)
        self._own_writes[name] = answer["metadata"]["resourceVersion"]
        if features_in(body) - features_in(answer):
            self._support_is_stale = True
            cause = "The API server dropped fields of a slice, so a feature has been switched off"
            raise Refusal(Code.API_REFUSED, cause, "Nothing is needed: the devices are published without it")
        return {"metadata": answer["metadata"], "spec": {"pool": pool}}

    def _own_node(self) -> Json:
        self._node = self._node or OwnNode(self._api, self._node_name).read()
        return self._node


class _DryRuns:
    """Asks the API server what it would do with a slice, and stores nothing."""

    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name

    def support(self) -> SliceSupport:
        """Return what a slice can express. The server drops the fields of features that are off."""
        server = release(self._api.server_version()) or NEWEST
        probe = lay_out([_PROBE_DEVICE], _PROBE_COUNTERS, server)[0]
        return SliceSupport(features_in(self._try(probe)), server)

    def why_rejected(self, parts: Iterable[SliceContent]) -> Problem | None:
        try:
            for part in parts:
                self._try(part)
        except GpudraError as error:
            if not _is_rejection(error):
                raise
            return error.problem
        return None

    def _try(self, part: SliceContent) -> Json:
        metadata = {"name": slice_name(self._node_name, 999)}
        pool = encode_pool(self._node_name, generation=1, slices=2)
        return self._api.try_create(SLICE, encode_slice(metadata, pool, part, self._api.version_of(SLICE)))


def _is_rejection(error: GpudraError) -> bool:
    """Say whether validation found a slice invalid, or an admission policy forbade it."""
    return error.problem.code in (Code.API_REFUSED, Code.API_FORBIDDEN) and not isinstance(error, Conflict)


def _by_gpu(devices: Sequence[Device], counters: _Counters) -> dict[str, SliceContent]:
    gpus = defaultdict[str, list[Device]](list)
    for device in devices:
        gpus[gpu_name_of(device.name)].append(device)
    return {gpu: SliceContent(tuple(members), counters) for gpu, members in gpus.items()}


def _generation_for(
    wanted: Mapping[str, SliceContent], stored: Mapping[str, tuple[Json, SliceContent]]
) -> int:
    """Return the pool generation with which to write the wanted slices.

    A new generation means writing every slice, and the scheduler skips the node until that is done. So the
    current one is kept to finish an interrupted write, and to change one slice of several.
    """
    pools = {name: body["spec"]["pool"] for name, (body, _) in stored.items()}
    newest = max((int(pool["generation"]) for pool in pools.values()), default=0)
    current = [name for name, pool in pools.items() if int(pool["generation"]) == newest]
    is_same_pool = all(it in wanted and pools[it]["resourceSliceCount"] == len(wanted) for it in current)
    if not (current and is_same_pool):
        return newest + 1
    changed = sum(stored[name][1] != wanted[name] for name in current)
    is_complete = len(current) == len(wanted)
    changes_one_of_several = changed == 1 and is_complete and len(wanted) > 1
    return newest if not changed or changes_one_of_several else newest + 1
