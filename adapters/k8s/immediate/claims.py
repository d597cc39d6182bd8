"""Claims and templates, as the controller sees them."""

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.claims import allocated_devices, pods_of
from adapters.k8s.requests import decode_demand
from core.allocation.requests import Demand
from core.immediate.claims import MODE_ANNOTATION, WatchedClaim
from core.immediate.notices import is_immediate, mode_fault
from core.immediate.outdated import UnscheduledPod
from core.problems import Problem, bug

_PIN_KIND = {"apiGroup": "gpudra.dev", "resource": "immediateallocations"}


def decode_watched(body: Json) -> WatchedClaim:
    metadata, entries = body["metadata"], dig(body, "status", "reservedFor") or ()
    # A claim that was made for pods must go where they can run, and end with them: the scheduler's job.
    for_pod = any(owner["kind"] in ("Pod", "PodGroup") for owner in metadata.get("ownerReferences") or ())
    wish = None if for_pod else _wish_of(body)
    return WatchedClaim(
        ref_of(body),
        int(metadata["resourceVersion"]),
        metadata.get("creationTimestamp") or "",
        demand=wish if isinstance(wish, Demand) else None,
        devices=None if dig(body, "status", "allocation") is None else allocated_devices(body),
        timestamped=bool(dig(body, "status", "allocation", "allocationTimestamp")),
        ending="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
        pinned=any(map(is_pin, entries)),
        in_use=not all(map(is_pin, entries)),
        pods=pods_of(body),
        fault=wish if isinstance(wish, Problem) else None,
    )


def _wish_of(claim: Json) -> Demand | Problem | None:
    if (mode := mode_of(claim)) is None:
        return None
    try:
        return decode_demand(claim) if is_immediate(mode) else mode_fault(mode)
    except Exception as error:  # A newer release may allow a request that we cannot read.
        return bug(error)


def mode_of(body: Json) -> str | None:
    """A template may have the annotation itself, or give it to its claims."""
    modes = (dig(holder, "metadata", "annotations", MODE_ANNOTATION) for holder in (body, body.get("spec")))
    return next((str(mode) for mode in modes if mode is not None), None)


def pin_for(claim: WatchedClaim) -> Json:
    """Our entry in `reservedFor`. It names no real object, and Kubernetes never looks for one."""
    return {**_PIN_KIND, "name": claim.ref.name, "uid": claim.ref.uid}


def is_pin(entry: Json) -> bool:
    return _PIN_KIND.items() <= entry.items()


def decode_unscheduled(pod: Json) -> UnscheduledPod | None:
    """Return None unless the scheduler is trying to place the pod, and it may need devices."""
    ref, spec = ref_of(pod), pod.get("spec") or {}
    ending = "deletionTimestamp" in pod["metadata"] or has_finished(pod)
    if ending or spec.get("nodeName") or spec.get("schedulingGates"):
        return None
    names = [entry.get("resourceClaimName") for entry in spec.get("resourceClaims") or ()]
    containers = *(spec.get("initContainers") or ()), *(spec.get("containers") or ())
    extended = any("/" in name for each in containers for name in dig(each, "resources", "limits") or ())
    claims = tuple(f"{ref.namespace}/{name}" for name in names if name)
    return UnscheduledPod(ref, claims, extended or not all(names)) if names or extended else None


def has_finished(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")
