"""Gives a new pod's containers the default requests and limits of its namespace's LimitRanges."""

from collections.abc import Iterable, Iterator, Sequence

from adapters.k8s.api import Json, dig, ref_of

_BOUNDS = ("min", "max", "maxLimitRequestRatio")


def with_default_resources(pod: Json, limit_ranges: Sequence[Json]) -> Json:
    """Return the pod with each request and limit that it lacks. The first LimitRange to give one counts."""
    spec = dict(pod["spec"])
    for limits, requests in map(defaults_of, limit_ranges):
        for section in (section for section in ("initContainers", "containers") if spec.get(section)):
            spec[section] = [_with_defaults(container, limits, requests) for container in spec[section]]
    return {**pod, "spec": spec}


def defaults_of(limit_range: Json) -> tuple[Json, Json]:
    """Return the default limits and requests. A limit falls back to `max`, and a request to the limit."""
    limits: Json = {}
    requests: Json = {}
    for item in (item for item in _items(limit_range) if item["type"] == "Container"):
        own_limits = _first_of(item.get("default"), item.get("max"))
        limits |= own_limits
        requests |= _first_of(item.get("defaultRequest"), own_limits, item.get("min"))
    return limits, requests


def unsimulated_bound_notes(limit_ranges: Iterable[Json]) -> Iterator[str]:
    for limit_range in limit_ranges:
        items = (item for item in _items(limit_range) if item["type"] in ("Container", "Pod"))
        if bound := next((name for item in items for name in _BOUNDS if item.get(name)), None):
            yield f"Refusal by `{bound}`, as in LimitRange {ref_of(limit_range)}, is not simulated"
            return


def _with_defaults(container: Json, limits: Json, requests: Json) -> Json:
    """A container's own limit has become its request before any default applies."""
    own = container.get("resources") or {}
    filled = {
        "limits": _first_of(own.get("limits"), limits),
        "requests": _first_of(own.get("requests"), own.get("limits"), requests),
    }
    return {**container, "resources": {**own, **filled}}


def _first_of(*amounts: Json | None) -> Json:
    return {name: amount for each in reversed(amounts) for name, amount in (each or {}).items()}


def _items(limit_range: Json) -> Sequence[Json]:
    return dig(limit_range, "spec", "limits") or ()
