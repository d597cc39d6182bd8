"""What one release's API server makes of manifests that another would take as they are."""

from collections.abc import Iterator
from typing import Any

from adapters.k8s.api import CLAIM, DRA_GROUP, NAMESPACE, POD, TAINT_RULE, Json, Kind, dig
from adapters.k8s.memory.control_plane import DRA_VERSION_FROM
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.memory.workloads import spec_path
from core.devices import Feature
from core.documents import Fault
from core.explain.wording import release_name
from core.problems import Problem, Refusal


def release_faults(kind: Kind, body: Json, store: MemoryApi) -> Iterator[Fault]:
    if kind.group == DRA_GROUP:
        if why := _why_unserved(kind, store):
            yield Fault(("kind",), f"is {kind.name}, but {why.cause}", why.remedy)
        elif kind is not TAINT_RULE:
            yield from _too_new(kind, body, store)
    elif kind is not NAMESPACE:
        path = (*(() if kind is POD else (*spec_path(body), "template")), "spec", "resourceClaims")
        if dig(body, *map(str, path)) and (why := _why_unserved(CLAIM, store)):
            yield Fault(path, f"would be dropped, and the pod get no GPU, because {why.cause}", why.remedy)


def _why_unserved(kind: Kind, store: MemoryApi) -> Problem | None:
    try:
        store.version_of(kind)
    except Refusal as refusal:
        return refusal.problem
    return None


def _too_new(kind: Kind, body: Json, store: MemoryApi) -> Iterator[Fault]:
    """An older version, which an administrator could switch on, counts as served."""
    version, name = body["apiVersion"], f"Kubernetes {release_name(store.release[:2])}"
    if store.release < DRA_VERSION_FROM[version.rpartition("/")[2]]:
        remedy = f"Use {store.version_of(kind)}"
        yield Fault(("apiVersion",), f"is {version}, which {name} does not serve", remedy)
    requests = dig(dig(body, "spec", "spec") or body.get("spec"), "devices", "requests") or ()
    if Feature.PRIORITIZED_LISTS not in store.features and any(it.get("firstAvailable") for it in requests):
        yield Fault(("spec",), f"has `firstAvailable`, which is off in {name}", "Ask for one kind of device")


def dropped_fields(given: Any, kept: Any) -> Iterator[str]:
    if isinstance(given, list) and isinstance(kept, list):
        for pair in zip(given, kept, strict=False):
            yield from dropped_fields(*pair)
    elif isinstance(given, dict) and isinstance(kept, dict):
        for name, value in given.items():
            yield from dropped_fields(value, kept[name]) if name in kept else [name] * bool(value)
