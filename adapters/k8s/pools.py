"""The pools that ResourceSlices add up to, in every served version."""

from collections import defaultdict
from collections.abc import Iterable

from adapters.k8s.api import Json, dig
from adapters.k8s.devices import decode_counters, decode_device
from core.devices import Pool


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
    counter_sets = [each for spec in specs for each in spec.get("sharedCounters") or ()]
    return Pool(
        driver,
        name,
        tuple(decode_device(entry) for spec in specs for entry in spec.get("devices") or ()),
        complete=len(specs) == (specs[0]["pool"].get("resourceSliceCount") or 1),
        counters=decode_counters(counter_sets, "name"),
    )
