"""Up to Kubernetes 1.30, a pod named its claim or template one level down, under `source`."""

from typing import Any

from adapters.k8s.api import Json
from adapters.k8s.conversion.spot import Spot


def with_current_pods(spot: Spot) -> Any:
    """Pod specs are known by their shape, so those inside custom workloads are found too."""
    # A quick look spares the walk through the thousands of pods that a simulation may have.
    if "'source'" not in repr(spot.value):
        return spot.value
    if isinstance(spot.value, list):
        return [with_current_pods(item) for item in spot.items()]
    if not isinstance(spot.value, dict):
        return spot.value
    new = {name: with_current_pods(spot[name]) for name in spot.value}
    if isinstance(new.get("resourceClaims"), list):
        new["resourceClaims"] = [
            _entry(entry) if _is_old(entry, "containers" in new) else entry.value
            for entry in spot["resourceClaims"].items()
        ]
    return new


def _is_old(entry: Spot, in_pod: bool) -> bool:
    """A patch of a workload may have no containers, and a custom kind may mean something else by `source`."""
    names = (entry["source"][name].value for name in ("resourceClaimName", "resourceClaimTemplateName"))
    return any(names) or (in_pod and isinstance(entry.value, dict) and "source" in entry.value)


def _entry(entry: Spot) -> Json:
    fields = {name: value for name, value in entry.fields().items() if name != "source"}
    source = entry["source"].fields("resourceClaimName", "resourceClaimTemplateName")
    if any(fields.get(name, value) != value for name, value in source.items()):
        entry["source"].refuse("contradicts the field beside it", "Remove one of them")
    return fields | source
