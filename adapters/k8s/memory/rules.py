"""The API server's validation, beyond fields and types, for what bears on GPUs."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from adapters.k8s.api import Json, dig
from adapters.k8s.resources import resource_faults
from core.documents import Fault, FieldPath
from core.problems import BadInput

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_ATTRIBUTE_NAME = re.compile(r"([a-z0-9.-]{1,63}/)?[A-Za-z_][A-Za-z0-9_]{0,31}")
_SEMVER = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}([-+][-+.0-9A-Za-z]+)?")
_LONGEST_PARAMETERS_BYTES = 10 * 1024

CheckSelector = Callable[[str], None]


def name_faults(body: Json) -> Iterator[Fault]:
    for field, syntax in ("name", _SUBDOMAIN), ("namespace", _LABEL):
        if (value := dig(body, "metadata", field)) and not syntax.fullmatch(value):
            yield _bad_name(("metadata", field), value)
    if (prefix := dig(body, "metadata", "generateName")) and not _SUBDOMAIN.fullmatch(f"{prefix}0"):
        yield _bad_name(("metadata", "generateName"), prefix)


def slice_faults(body: Json) -> Iterator[Fault]:
    devices, path = body["spec"].get("devices") or [], ("spec", "devices")
    yield from _list_faults(devices, path, most=128)
    for index, device in enumerate(devices):
        fields = device.get("basic") or device
        attributes, capacity = fields.get("attributes") or {}, fields.get("capacity") or {}
        if len(attributes) + len(capacity) > 32:
            yield Fault((*path, index), "has more than 32 attributes and capacities")
        for name in (name for name in (*attributes, *capacity) if not _ATTRIBUTE_NAME.fullmatch(name)):
            yield Fault((*path, index, name), "is not a valid name")
        for name, value in attributes.items():
            too_long = len(value.get("string", "").encode()) > 64
            if too_long or not _SEMVER.fullmatch(value.get("version", "0.0.0")):
                yield Fault((*path, index, "attributes", name), f"has the invalid value {value}")


def selector_faults(holder: Json, path: FieldPath, check: CheckSelector) -> Iterator[Fault]:
    for index, selector in enumerate(holder.get("selectors") or ()):
        if not selector.get("cel"):
            yield Fault((*path, "selectors", index, "cel"), "is missing", "Add it")
            continue
        try:
            check(selector["cel"]["expression"])
        except BadInput as error:
            where = (*path, "selectors", index, "cel", "expression")
            yield Fault(where, f"is refused: {error.problem.cause}", error.problem.remedy)


def config_faults(holder: Json, path: FieldPath) -> Iterator[Fault]:
    """What is inside the parameters is for their driver to judge."""
    for index, config in enumerate(holder.get("config") or ()):
        here, parameters = (*path, "config", index, "opaque"), dig(config, "opaque", "parameters")
        if not config.get("opaque"):
            yield Fault(here, "is missing", "Add it")
        elif not isinstance(parameters, dict):
            yield Fault((*here, "parameters"), "must hold named fields", "Check the indentation")
        elif len(json.dumps(parameters, separators=(",", ":"))) > _LONGEST_PARAMETERS_BYTES:
            yield Fault((*here, "parameters"), "is larger than 10 KiB", "Shorten it")


def claim_faults(
    devices: Json, path: FieldPath, check: CheckSelector, may_administer: bool
) -> Iterator[Fault]:
    requests = devices.get("requests") or []
    yield from _list_faults(requests, (*path, "requests"), most=32)
    names = {request["name"] for request in requests}
    for index, request in enumerate(requests):
        here, subrequests = (*path, "requests", index), request.get("firstAvailable") or []
        exact = request.get("exactly") or (request if request.get("deviceClassName") else None)
        if bool(exact) == bool(subrequests):
            yield Fault(here, "must name a device class in just one of `exactly` and `firstAvailable`")
        elif exact:
            yield from _ask_faults(exact, here if exact is request else (*here, "exactly"), check)
            if exact.get("adminAccess") and not may_administer:
                remedy = 'Label the namespace resource.kubernetes.io/admin-access: "true"'
                yield Fault(here, "asks for admin access, which its namespace does not allow", remedy)
        yield from _list_faults(subrequests, (*here, "firstAvailable"), most=8)
        for number, subrequest in enumerate(subrequests):
            names.add(f"{request['name']}/{subrequest['name']}")
            yield from _ask_faults(subrequest, (*here, "firstAvailable", number), check)
    yield from _constraint_faults(devices.get("constraints") or (), (*path, "constraints"))
    yield from config_faults(devices, path)
    for section in "constraints", "config":
        for index, entry in enumerate(devices.get(section) or ()):
            for name in (name for name in entry.get("requests") or () if name not in names):
                yield _no_such((*path, section, index, "requests"), "request", name, names)


def pod_faults(spec: Json, path: FieldPath) -> Iterator[Fault]:
    claims = spec.get("resourceClaims") or []
    yield from _list_faults(claims, (*path, "resourceClaims"))
    for index, claim in enumerate(claims):
        if bool(claim.get("resourceClaimName")) == bool(claim.get("resourceClaimTemplateName")):
            complaint = "must have just one of resourceClaimName and resourceClaimTemplateName"
            yield Fault((*path, "resourceClaims", index), complaint)
    if not spec["containers"]:
        yield Fault((*path, "containers"), "is empty", "Add a container")
    names = {claim["name"] for claim in claims}
    for section in "initContainers", "containers":
        yield from _list_faults(spec.get(section) or [], (*path, section))
        for index, container in enumerate(spec.get(section) or ()):
            yield from resource_faults(container, (*path, section, index))
            for use in (
                use for use in dig(container, "resources", "claims") or () if use["name"] not in names
            ):
                where = (*path, section, index, "resources", "claims")
                yield _no_such(where, "entry of resourceClaims", use["name"], names)


def _ask_faults(ask: Json, path: FieldPath, check: CheckSelector) -> Iterator[Fault]:
    mode, count = ask.get("allocationMode") or "ExactCount", ask.get("count") or 0
    if not _SUBDOMAIN.fullmatch(ask["deviceClassName"]):
        yield _bad_name((*path, "deviceClassName"), ask["deviceClassName"])
    if mode not in ("ExactCount", "All"):
        yield Fault((*path, "allocationMode"), f"must be ExactCount or All, not {mode!r}")
    if count < 0 or (count and mode == "All"):
        yield Fault((*path, "count"), "must be above zero, and absent with allocationMode All")
    yield from selector_faults(ask, path, check)


def _constraint_faults(constraints: Sequence[Json], path: FieldPath) -> Iterator[Fault]:
    for index, constraint in enumerate(constraints):
        given = [name for name in ("matchAttribute", "distinctAttribute") if constraint.get(name)]
        if len(given) != 1:
            yield Fault((*path, index), "must have just one of matchAttribute and distinctAttribute")
        elif "/" not in (attribute := constraint[given[0]]):
            yield Fault(
                (*path, index, given[0]), "must include its domain", f"Write gpu.nvidia.com/{attribute}"
            )


def _list_faults(items: Sequence[Json], path: FieldPath, most: int | None = None) -> Iterator[Fault]:
    if most and len(items) > most:
        yield Fault(path, f"has {len(items)} entries", f"Use at most {most}")
    seen = set()
    for index, name in enumerate(item["name"] for item in items):
        if not _LABEL.fullmatch(name):
            yield _bad_name((*path, index, "name"), name)
        elif name in seen:
            yield Fault((*path, index, "name"), f"repeats {name!r}", "Give each its own name")
        seen.add(name)


def _bad_name(path: FieldPath, name: str) -> Fault:
    return Fault(path, f"is {name!r}, which is not a valid name", "Use lower-case letters, digits and dashes")


def _no_such(path: FieldPath, what: str, name: str, names: set[str]) -> Fault:
    return Fault(
        path, f"names {name!r}, which is no {what}", f"Use one of: {', '.join(sorted(names)) or 'none'}"
    )
