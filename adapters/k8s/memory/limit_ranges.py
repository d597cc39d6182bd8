"""Gives a new pod's containers the defaults of its namespace's LimitRanges, and checks their bounds."""

from collections.abc import Iterator, Sequence

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.codecs.compute import in_starting_order, peak_amounts, stated
from adapters.k8s.memory.quota_usage import Usage, amounts, format_billionths
from core.errors import Code, Problem
from core.scheduling.allocator.counters import NANO

_SECTIONS = ("requests", "limits")


def with_default_resources(spec: Json, limit_ranges: Sequence[Json]) -> Json:
    """Return a pod's spec with each request and limit that it lacks. The first to give one counts."""
    spec = dict(spec)
    for limits, requests in map(_defaults_of, limit_ranges):
        for section in (section for section in ("initContainers", "containers") if spec.get(section)):
            spec[section] = [_with_defaults(container, limits, requests) for container in spec[section]]
    return spec


def limit_range_refusal(spec: Json, limit_ranges: Sequence[Json]) -> Problem | None:
    """Return why the API server refuses a pod with this spec, which has its defaults already."""
    for limit_range in limit_ranges:
        if breach := next(_breaches(spec, limit_range), None):
            cause = f"LimitRange {ref_of(limit_range).name} refuses the pod, because {breach}"
            return Problem(Code.POD_REFUSED, cause, "Change the pod's resources, or the LimitRange")
    return None


def _breaches(spec: Json, limit_range: Json) -> Iterator[str]:
    default_limits = amounts(_defaults_of(limit_range)[0])
    for container, _ in in_starting_order({"spec": spec}):
        subject = f"container {container['name']}"
        requests, limits = (amounts(stated(container, section)) for section in _SECTIONS)
        for name, limit in default_limits.items():
            if requests[name] > limit == limits[name]:
                asked, most = map(format_billionths, (requests[name], limit))
                yield f"{subject} requests {asked} of {name}, and its default limit is {most}"
        for item in _items(limit_range, "Container"):
            yield from _out_of_bounds(subject, requests, limits, item)
    for item in _items(limit_range, "Pod"):
        yield from _out_of_bounds("the pod", _pod_total(spec, "requests"), _pod_total(spec, "limits"), item)


def _out_of_bounds(subject: str, requests: Usage, limits: Usage, item: Json) -> Iterator[str]:
    def breach(name: str, bound: str, amount: int) -> str:
        request, limit = (format_billionths(it[name]) if name in it else "none" for it in (requests, limits))
        figures = f"a request of {request} and a limit of {limit}"
        return f"for {name} {subject} has {figures}, and the {bound} is {format_billionths(amount)}"

    for name, least in amounts(item.get("min")).items():
        if name not in requests or min(requests[name], limits.get(name, least)) < least:
            yield breach(name, "min", least)
    for name, most in amounts(item.get("max")).items():
        if name not in limits or max(limits[name], requests.get(name, 0)) > most:
            yield breach(name, "max", most)
    for name, ratio in amounts(item.get("maxLimitRequestRatio")).items():
        if not 0 < limits.get(name, 0) * NANO <= ratio * requests.get(name, 0):
            yield breach(name, "maxLimitRequestRatio", ratio)


def _pod_total(spec: Json, section: str) -> Usage:
    of_containers = peak_amounts(spec, lambda container: amounts(stated(container, section)))
    return of_containers | amounts(dig(spec, "resources", section))


def _defaults_of(limit_range: Json) -> tuple[Json, Json]:
    """Return the default limits and requests. A limit falls back to `max`, and a request to the limit."""
    limits: Json = {}
    requests: Json = {}
    for item in _items(limit_range, "Container"):
        own_limits = _first_of(item.get("default"), item.get("max"))
        limits |= own_limits
        requests |= _first_of(item.get("defaultRequest"), own_limits, item.get("min"))
    return limits, requests


def _with_defaults(container: Json, limits: Json, requests: Json) -> Json:
    """A container's own limit has become its request before any default applies."""
    own = container.get("resources") or {}
    filled = {
        "limits": _first_of(own.get("limits"), limits),
        "requests": _first_of(stated(container, "requests"), requests),
    }
    return {**container, "resources": {**own, **filled}}


def _first_of(*quantities: Json | None) -> Json:
    return {name: amount for each in reversed(quantities) for name, amount in (each or {}).items()}


def _items(limit_range: Json, item_type: str) -> list[Json]:
    return [item for item in dig(limit_range, "spec", "limits") or () if item["type"] == item_type]
