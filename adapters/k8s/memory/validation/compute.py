"""Holds the API server's rules for requests and limits of CPU, memory, ephemeral storage and huge pages."""

from collections.abc import Mapping
from contextlib import suppress

from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.compute import (
    HUGE_PAGES_PREFIX,
    container_requests,
    in_units,
    is_extended,
    pod_level_requests,
    thousandths,
)
from adapters.k8s.memory.validation.fields import Faults
from core.model.document import FieldError, FieldPath
from core.model.quantity import parse_quantity
from core.scheduling.filter.compute import format_amount
from core.scheduling.filter.requirements import CPU, MEMORY, PODS

_SECTIONS = ("limits", "requests")


def compute_faults(spec: Json, path: FieldPath) -> Faults:
    """Check a pod's spec, whose quantities are known to parse."""
    for section in "initContainers", "containers":
        for index, container in enumerate(spec.get(section) or ()):
            if resources := container.get("resources"):
                yield from _requirements_faults(resources, (*path, section, index, "resources"))
    yield from _negative(thousandths(spec.get("overhead")), (*path, "overhead"))
    if spec.get("resources"):
        yield from _pod_level_faults(spec, path)


def node_amount_faults(node: Json) -> Faults:
    for section in "capacity", "allocatable":
        for resource, text in (dig(node, "status", section) or {}).items():
            amount, where = parse_quantity(str(text or 0)), ("status", section, resource)
            if amount < 0:
                yield FieldError(where, "must be 0 or more")
            elif amount.denominator != 1 and (resource == PODS or is_extended(resource)):
                yield FieldError(where, "must be a whole number")


def _requirements_faults(resources: Json, path: FieldPath) -> Faults:
    limits, requests = (thousandths(resources.get(section)) for section in _SECTIONS)
    yield from _negative(limits, (*path, "limits"))
    yield from _negative(requests, (*path, "requests"))
    for resource, amount in requests.items():
        where = (*path, "requests", resource)
        if resource.startswith(HUGE_PAGES_PREFIX) and amount != limits.get(resource):
            complaint = "must equal its limit" if resource in limits else "has no limit"
            yield FieldError(where, complaint, "Give it under limits alone")
        elif amount > limits.get(resource, amount):
            complaint = f"is more than its limit of {resources['limits'][resource]}"
            yield FieldError(where, complaint, "Lower the request, or raise the limit")
    for resource in (name for name in limits if name.startswith(HUGE_PAGES_PREFIX)):
        if not _is_whole_pages(resource, limits[resource]):
            remedy = "Give a multiple of the page size that its name ends in"
            yield FieldError((*path, "limits", resource), "is not a whole number of pages", remedy)
        if {CPU, MEMORY}.isdisjoint({*limits, *requests}):
            yield FieldError(path, "has huge pages but neither cpu nor memory", "Add one of those")


def _pod_level_faults(spec: Json, path: FieldPath) -> Faults:
    given, here = spec["resources"], (*path, "resources")
    if given.get("claims"):
        yield FieldError((*here, "claims"), "cannot be set for a whole pod", "Move it to a container")
    for section in _SECTIONS:
        for name in given.get(section) or ():
            if name not in (CPU, MEMORY) and not name.startswith(HUGE_PAGES_PREFIX):
                yield FieldError(
                    (*here, section, name), "cannot be set for a whole pod", "Move it to a container"
                )
    of_containers, limits = container_requests(spec), thousandths(given.get("limits"))
    requests = pod_level_requests(spec, of_containers)
    # The server has by now copied the containers' requests up, so theirs may be the cpu or memory.
    inherited = {name: "0" for name in (CPU, MEMORY) if limits and name in of_containers}
    yield from _requirements_faults({**given, "requests": inherited | (given.get("requests") or {})}, here)
    for resource, needed in of_containers.items():
        for section, amounts in ("limits", limits), ("requests", requests):
            if needed > amounts.get(resource, needed):
                total = format_amount(resource, in_units(resource, needed))
                complaint = f"is less than the {total} that the containers request"
                yield FieldError((*here, section, resource), complaint, "Raise it")
    for index, container in enumerate(spec["containers"]):
        for resource, amount in thousandths(dig(container, "resources", "limits")).items():
            if amount > limits.get(resource, amount):
                where = (*path, "containers", index, "resources", "limits", resource)
                yield FieldError(
                    where, f"is more than the pod's limit of {given['limits'][resource]}", "Lower it"
                )


def _negative(amounts: Mapping[str, int], path: FieldPath) -> Faults:
    return (FieldError((*path, name), "must be 0 or more") for name, amount in amounts.items() if amount < 0)


def _is_whole_pages(resource: str, amount: int) -> bool:
    with suppress(ValueError):
        page_bytes = parse_quantity(resource.removeprefix(HUGE_PAGES_PREFIX))
        return page_bytes > 0 and page_bytes.denominator == 1 and in_units(resource, amount) % page_bytes == 0
    return False
