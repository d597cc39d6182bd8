"""What one release's API server makes of manifests that another would take as they are."""

from collections.abc import Iterator
from typing import Any

from adapters.k8s.api import CLAIM, DRA_GROUP, NAMESPACE, POD, TAINT_RULE, Json, Kind, dig
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.memory.workloads import spec_path
from core.devices import Feature
from core.documents import Fault
from core.explain.wording import release_name
from core.problems import Refusal

_VERSION_FROM = {"v1": (1, 34), "v1beta2": (1, 33)}
_EFFECTS = ("NoSchedule", "NoExecute", "None")


def release_faults(kind: Kind, body: Json, store: MemoryApi) -> Iterator[Fault]:
    """A version that an administrator could switch on counts as served, and so does any of a taint rule."""
    if kind.group == DRA_GROUP:
        yield from _unserved(kind, ("kind",), f"is {kind.name}", store)
        served, name = store.version_of(kind), f"Kubernetes {release_name(store.release[:2])}"
        if (
            store.release < _VERSION_FROM.get(body["apiVersion"].rpartition("/")[2], ())
            and kind != TAINT_RULE
        ):
            yield Fault(
                ("apiVersion",), f"is {body['apiVersion']}, which {name} does not serve", f"Use {served}"
            )
        spec = dig(body, "spec", "spec") or body.get("spec")
        requests = dig(spec, "devices", "requests") or ()
        if Feature.PRIORITIZED_LISTS not in store.features and any(
            it.get("firstAvailable") for it in requests
        ):
            yield Fault(
                ("spec",), f"has `firstAvailable`, which is off in {name}", "Ask for one kind of device"
            )
    elif kind is not NAMESPACE:
        path = (*(() if kind is POD else (*spec_path(body), "template")), "spec", "resourceClaims")
        if dig(body, *map(str, path)):
            yield from _unserved(CLAIM, path, "would be dropped, and the pod run without its GPUs", store)


def _unserved(kind: Kind, path: tuple[str | int, ...], complaint: str, store: MemoryApi) -> Iterator[Fault]:
    try:
        store.version_of(kind)
    except Refusal as refusal:
        yield Fault(path, f"{complaint}: {refusal.problem.cause}", refusal.problem.remedy)


def taint_rule_faults(body: Json) -> Iterator[Fault]:
    if (effect := body["spec"]["taint"]["effect"]) not in _EFFECTS:
        yield Fault(("spec", "taint", "effect"), f"is {effect!r}", f"Use one of {', '.join(_EFFECTS)}")


def dropped_fields(given: Any, kept: Any) -> Iterator[str]:
    if isinstance(given, list) and isinstance(kept, list):
        for pair in zip(given, kept, strict=False):
            yield from dropped_fields(*pair)
    elif isinstance(given, dict) and isinstance(kept, dict):
        for name, value in given.items():
            yield from dropped_fields(value, kept[name]) if name in kept else [name] * bool(value)
