"""Validates the manifests that bear on GPUs as the API server does, beyond their fields and types."""

from collections.abc import Callable, Sequence, Set

from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.pods import resource_faults
from adapters.k8s.memory.validation.compute import compute_faults
from adapters.k8s.memory.validation.fields import (
    ATTRIBUTE_NAME,
    DRIVER,
    FULL_ATTRIBUTE_NAME,
    LABEL_KEY,
    LONG_NAME,
    POOL_NAME,
    SHORT_NAME,
    Faults,
    Key,
    device_taint_faults,
    device_toleration_faults,
    embedded_object_faults,
    named_list_faults,
    repeats,
    too_long,
    too_many,
)
from adapters.k8s.memory.validation.pod_rules import pod_rule_faults
from core.errors import BadInput
from core.model.document import FieldError, FieldPath
from core.model.releases import NEWEST, Release

CheckSelector = Callable[[str], None]
"""A check raises BadInput for a CEL expression that the API server would refuse."""


def name_faults(body: Json) -> Faults:
    for field, syntax in ("name", LONG_NAME), ("namespace", SHORT_NAME):
        if value := dig(body, "metadata", field):
            yield from syntax.faults(value, "metadata", field)
    if (prefix := dig(body, "metadata", "generateName")) and LONG_NAME.faults(f"{prefix}0"):
        yield from LONG_NAME.faults(prefix, "metadata", "generateName")


def selector_faults(parent: Json, path: FieldPath, check: CheckSelector) -> Faults:
    selectors = parent.get("selectors") or ()
    yield from too_many(selectors, 32, *path, "selectors")
    for index, selector in enumerate(selectors):
        if not selector.get("cel"):
            yield FieldError((*path, "selectors", index, "cel"), "is missing", "Add it")
            continue
        where, expression = (*path, "selectors", index, "cel", "expression"), selector["cel"]["expression"]
        try:
            check(expression)
            yield from too_long(expression, 10 * 1024, *where)
        except BadInput as error:
            yield FieldError(where, f"is refused: {error.problem.cause}", error.problem.remedy)


def config_faults(parent: Json, path: FieldPath, most: int = 32) -> Faults:
    configs = parent.get("config") or ()
    yield from too_many(configs, most, *path, "config")
    for index, config in enumerate(configs):
        here = (*path, "config", index, "opaque")
        if opaque := config.get("opaque"):
            yield from DRIVER.faults(opaque.get("driver"), *here, "driver")
            yield from embedded_object_faults(opaque.get("parameters"), *here, "parameters")
        else:
            yield FieldError(here, "is missing", "Add it")


def class_faults(body: Json, check: CheckSelector) -> Faults:
    spec = body.get("spec") or {}
    yield from config_faults(spec, ("spec",))
    yield from selector_faults(spec, ("spec",), check)
    if (name := spec.get("extendedResourceName")) is not None and not _is_extended_resource(name):
        remedy = "Write a domain other than kubernetes.io, a slash and a name, as in nvidia.com/gpu"
        yield FieldError(
            ("spec", "extendedResourceName"), f"is {name!r}, which is no extended resource", remedy
        )


def taint_rule_faults(body: Json, release: Release = NEWEST) -> Faults:
    path = ("spec", "deviceSelector")
    for field, syntax in ("driver", DRIVER), ("pool", POOL_NAME), ("device", SHORT_NAME):
        if (value := dig(body, *path, field)) is not None:
            yield from syntax.faults(value, *path, field)
    yield from device_taint_faults(dig(body, "spec", "taint") or {}, ("spec", "taint"), release)


def claim_faults(
    devices: Json, path: FieldPath, check: CheckSelector, allows_admin_access: bool, release: Release = NEWEST
) -> Faults:
    requests = devices.get("requests") or []
    yield from named_list_faults(requests, (*path, "requests"), most=32)
    for index, request in enumerate(requests):
        here, subrequests = (*path, "requests", index), request.get("firstAvailable") or []
        exact = request.get("exactly") or (request if request.get("deviceClassName") else None)
        if bool(exact) == bool(subrequests):
            yield FieldError(here, "must name a device class in just one of `exactly` and `firstAvailable`")
        elif exact:
            yield from _subrequest_faults(
                exact, here if exact is request else (*here, "exactly"), check, release
            )
            if exact.get("adminAccess") and not allows_admin_access:
                remedy = 'Label the namespace resource.kubernetes.io/admin-access: "true"'
                yield FieldError(here, "asks for admin access, which its namespace does not allow", remedy)
        yield from named_list_faults(subrequests, (*here, "firstAvailable"), most=8)
        for number, subrequest in enumerate(subrequests):
            yield from _subrequest_faults(subrequest, (*here, "firstAvailable", number), check, release)
    yield from _constraint_faults(devices.get("constraints") or (), (*path, "constraints"))
    yield from config_faults(devices, path)
    for section in "constraints", "config":
        for index, entry in enumerate(devices.get(section) or ()):
            yield from reference_faults(entry, (*path, section, index), request_names(devices))


def request_names(devices: Json) -> set[str]:
    """Return the names by which a constraint, a config or a result may refer to the claim's requests."""
    return {
        f"{request.get('name')}{suffix}"
        for request in devices.get("requests") or ()
        for suffix in ("", *(f"/{each.get('name')}" for each in request.get("firstAvailable") or ()))
    }


def reference_faults(entry: Json, path: FieldPath, known: Set[str]) -> Faults:
    """Check that the `requests` of a constraint or a config are among the claim's."""
    names = entry.get("requests") or ()
    yield from too_many(names, 32, *path, "requests")
    yield from repeats(names, *path, "requests")
    yield from (_no_such((*path, "requests"), "request", name, known) for name in names if name not in known)


def pod_faults(spec: Json, path: FieldPath) -> Faults:
    claims = spec.get("resourceClaims") or []
    yield from named_list_faults(claims, (*path, "resourceClaims"))
    for index, claim in enumerate(claims):
        if bool(claim.get("resourceClaimName")) == bool(claim.get("resourceClaimTemplateName")):
            complaint = "must have just one of resourceClaimName and resourceClaimTemplateName"
            yield FieldError((*path, "resourceClaims", index), complaint)
    if not spec["containers"]:
        yield FieldError((*path, "containers"), "is empty", "Add a container")
    names = {claim["name"] for claim in claims}
    for section in "initContainers", "containers":
        yield from named_list_faults(spec.get(section) or [], (*path, section))
        for index, container in enumerate(spec.get(section) or ()):
            yield from _resource_name_faults(container, (*path, section, index))
            yield from resource_faults(container, (*path, section, index))
            for use in dig(container, "resources", "claims") or ():
                if use["name"] not in names:
                    where = (*path, section, index, "resources", "claims")
                    yield _no_such(where, "entry of resourceClaims", use["name"], names)
    yield from compute_faults(spec, path)
    yield from pod_rule_faults(spec, path)


def _resource_name_faults(container: Json, path: FieldPath) -> Faults:
    for section in "limits", "requests":
        for name in map(str, dig(container, "resources", section) or ()):
            if not _is_container_resource(name):
                remedy = (
                    "Write a domain, a slash, and at most 63 letters, digits, dashes, dots and underscores"
                )
                if _is_container_resource(dotted := name.replace("+", ".")):
                    remedy = f"Write {dotted}"
                yield FieldError((*path, "resources", section, name), "is not a valid resource name", remedy)


def _is_container_resource(name: str) -> bool:
    if "/" not in name:
        return name in ("cpu", "memory", "ephemeral-storage") or name.startswith("hugepages-")
    return not LABEL_KEY.faults(name) if "kubernetes.io/" in name else _is_extended_resource(name)


def _is_extended_resource(name: str) -> bool:
    """Return whether the name is an extended resource's. Its quota, requests.<name>, must be a valid key."""
    reserved = "kubernetes.io/" in name or name.startswith("requests.")
    return "/" in name and not reserved and not LABEL_KEY.faults(f"requests.{name}")


def _subrequest_faults(subrequest: Json, path: FieldPath, check: CheckSelector, release: Release) -> Faults:
    """Check a request's `exactly`, or one entry of its `firstAvailable`."""
    mode, count = subrequest.get("allocationMode") or "ExactCount", subrequest.get("count") or 0
    yield from LONG_NAME.faults(subrequest.get("deviceClassName"), *path, "deviceClassName")
    if mode not in ("ExactCount", "All"):
        yield FieldError((*path, "allocationMode"), f"must be ExactCount or All, not {mode!r}")
    if count < 0 or (count and mode == "All"):
        yield FieldError((*path, "count"), "must be above zero, and absent with allocationMode All")
    yield from selector_faults(subrequest, path, check)
    yield from device_toleration_faults(subrequest, path, release)
    if release >= (1, 37):
        for name in dig(subrequest, "capacity", "requests") or ():
            yield from ATTRIBUTE_NAME.faults(name, *path, "capacity", "requests", Key(name))


def _constraint_faults(constraints: Sequence[Json], path: FieldPath) -> Faults:
    yield from too_many(constraints, 32, *path)
    for index, constraint in enumerate(constraints):
        given = [name for name in ("matchAttribute", "distinctAttribute") if constraint.get(name)]
        if len(given) != 1:
            yield FieldError((*path, index), "must have just one of matchAttribute and distinctAttribute")
        elif "/" not in (attribute := constraint[given[0]]):
            remedy = f"Write gpu.nvidia.com/{attribute}"
            yield FieldError((*path, index, given[0]), "must include its domain", remedy)
        else:
            yield from FULL_ATTRIBUTE_NAME.faults(attribute, *path, index, given[0])


def _no_such(path: FieldPath, what: str, name: str, names: Set[str]) -> FieldError:
    return FieldError(
        path, f"names {name!r}, which is no {what}", f"Use one of: {', '.join(sorted(names)) or 'none'}"
    )
