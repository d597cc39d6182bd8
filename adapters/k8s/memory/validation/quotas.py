"""Checks a ResourceQuota as the API server does, and tells which of its keys limit nothing here."""

from collections.abc import Iterator

from adapters.k8s.api import QUOTA, Json, dig, ref_of
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.quota_usage import CLAIM_COUNT, COMPUTE, DEVICES_SUFFIX, POD_COUNT, amounts
from adapters.k8s.memory.recorded import is_recorded
from core.model.document import FieldError, FieldPath, unknown_field

_POD_KEYS = {"pods", *(f"{prefix}{it}" for prefix in ("", "requests.", "limits.") for it in COMPUTE)}
_OTHER_KEYS = {
    *("configmaps", "persistentvolumeclaims", "replicationcontrollers", "requests.storage", "secrets"),
    *("resourcequotas", "services", "services.loadbalancers", "services.nodeports"),
}
_HUGE_PAGES = ("hugepages-", "requests.hugepages-")
_PLAIN_SCOPES = ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity")
_SCOPES = (*_PLAIN_SCOPES, "PriorityClass", "VolumeAttributesClass")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def quota_faults(quota: Json) -> Iterator[FieldError]:
    for key, amount in amounts(dig(quota, "spec", "hard")).items():
        path = ("spec", "hard", key)
        if "/" not in str(key) and not (key in _POD_KEYS | _OTHER_KEYS or str(key).startswith(_HUGE_PAGES)):
            yield unknown_field(path, {*_POD_KEYS, *_OTHER_KEYS, "requests.nvidia.com/gpu"})
        if amount < 0:
            yield FieldError(path, "must not be negative")
    for index, name in enumerate(dig(quota, "spec", "scopes") or ()):
        yield from _choice_faults(name, _SCOPES, ("spec", "scopes", index))
    for index, each in enumerate(dig(quota, "spec", "scopeSelector", "matchExpressions") or ()):
        yield from _expression_faults(each, ("spec", "scopeSelector", "matchExpressions", index))


def quota_warnings(store: MemoryApi) -> list[str]:
    """Name each key that a real cluster accepts and that never counts anything."""
    return [
        f"In ResourceQuota {ref_of(quota)}, {key} has no effect. Write requests.{key.removeprefix('limits.')}"
        for quota, key in _uncounted_keys(store)
        if _names_extended_resource(key)
    ]


def unsimulated_quota_notes(store: MemoryApi) -> list[str]:
    first_user: dict[str, Json] = {}
    for quota, key in _uncounted_keys(store):
        if not _names_extended_resource(key):
            first_user.setdefault(key, quota)
    return [f"`{key}`, as in ResourceQuota {ref_of(it)}, is not simulated" for key, it in first_user.items()]


def _uncounted_keys(store: MemoryApi) -> Iterator[tuple[Json, str]]:
    for quota in (quota for quota in store.find(QUOTA) if not is_recorded(quota)):
        yield from ((quota, key) for key in dig(quota, "spec", "hard") or () if not _is_counted(key))


def _is_counted(key: str) -> bool:
    if key in _POD_KEYS or key in (POD_COUNT, CLAIM_COUNT) or key.endswith(DEVICES_SUFFIX):
        return True
    return key.startswith(_HUGE_PAGES) or (key.startswith("requests.") and "/" in key)


def _names_extended_resource(key: str) -> bool:
    return "/" in key and not key.startswith("count/") and ".storageclass.storage.k8s.io/" not in key


def _expression_faults(expression: Json, path: FieldPath) -> Iterator[FieldError]:
    name, operator = expression["scopeName"], expression["operator"]
    yield from _choice_faults(name, _SCOPES, (*path, "scopeName"))
    operators = ("Exists",) if name in _PLAIN_SCOPES else _OPERATORS
    yield from _choice_faults(operator, operators, (*path, "operator"))
    if (needs_values := operator in ("In", "NotIn")) != bool(expression.get("values")):
        yield FieldError((*path, "values"), f"must {'not ' * needs_values}be empty with {operator}")


def _choice_faults(value: str, choices: tuple[str, ...], path: FieldPath) -> Iterator[FieldError]:
    if value not in choices:
        yield FieldError(path, f"is {value[:40]!r}, which is not allowed", f"Use {' or '.join(choices)}")
