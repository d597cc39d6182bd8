"""The pools that ResourceSlices add up to, in every served version."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from adapters.k8s.api import Json, dig
from adapters.k8s.devices import decode_counters, decode_device
from adapters.k8s.known_fields import COUNTER_SET, SLICE_SPEC, unknown_fields
from core.devices import CounterId, Device, Pool


def pools_by_node(slices: Iterable[Json]) -> dict[str, list[Pool]]:
    """The newest generation of each pool, of any driver. Slices that name no node are passed over."""
    grouped: defaultdict[tuple[str, str, str], list[Json]] = defaultdict(list)
    for body in sorted(slices, key=lambda body: dig(body, "metadata", "name") or ""):
        spec = body["spec"]
        if node := spec.get("nodeName"):
            grouped[node, spec["driver"], spec["pool"]["name"]].append(spec)
    pools: dict[str, list[Pool]] = {}
    for (node, driver, name), specs in grouped.items():
        newest = max(map(_generation, specs))
        current = [spec for spec in specs if _generation(spec) == newest]
        pools.setdefault(node, []).append(_pool(driver, name, current))
    return pools


def _generation(spec: Json) -> int:
    return int(spec["pool"].get("generation") or 0)


def _pool(driver: str, name: str, specs: list[Json]) -> Pool:
    devices: list[Device] = []
    counters: dict[CounterId, Fraction] = {}
    of_sets: defaultdict[str, tuple[str, ...]] = defaultdict(tuple)
    for number, spec in enumerate(specs):
        own = decode_counters(spec.get("sharedCounters") or (), "name")
        of_slice = unknown_fields(spec, SLICE_SPEC)
        listed = [_marked(decode_device(entry), of_slice) for entry in spec.get("devices") or ()]
        for set_name, fields in _unknown_by_counter_set(spec, of_slice):
            of_sets[set_name] += fields
        # Up to 1.34 a counter set belongs to its slice, and another slice may use its name again.
        if listed and not counters.keys().isdisjoint(own):
            own = _set_apart(own, number)
            listed = [replace(device, counters=_set_apart(device.counters, number)) for device in listed]
        devices += listed
        counters |= own
    for set_name, fields in of_sets.items():
        devices = [_marked(each, fields) if _draws_on(each, set_name) else each for each in devices]
    complete = len(specs) == (specs[0]["pool"].get("resourceSliceCount") or 1)
    return Pool(driver, name, tuple(devices), complete, counters)


def _unknown_by_counter_set(spec: Json, of_slice: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """What one device says of a counter set, as with compatibilityGroups, binds all that draw on it."""
    for each in spec.get("sharedCounters") or ():
        if fields := (*of_slice, *(f"sharedCounters.{it}" for it in unknown_fields(each, COUNTER_SET))):
            yield each["name"], fields
    for entry in spec.get("devices") or ():
        for each in (entry.get("basic") or entry).get("consumesCounters") or ():
            if fields := tuple(f"consumesCounters.{it}" for it in unknown_fields(each, COUNTER_SET)):
                yield each["counterSet"], fields


def _draws_on(device: Device, set_name: str) -> bool:
    return any(name.partition("#")[0] == set_name for name, _ in device.counters)


def _marked(device: Device, fields: tuple[str, ...]) -> Device:
    return (
        replace(device, unsupported=tuple(dict.fromkeys(device.unsupported + fields))) if fields else device
    )


def _set_apart(counters: Mapping[CounterId, Fraction], slice_number: int) -> dict[CounterId, Fraction]:
    return {(f"{set_name}#{slice_number}", name): value for (set_name, name), value in counters.items()}
