"""Which of the rules apply to a write of each DRA kind, and how the server words its refusal."""

from itertools import islice

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, SLICE, TAINT_RULE, Json, Kind, Rejected, dig
from adapters.k8s.memory import rules
from adapters.k8s.memory.field_rules import Faults, Key, changed, label_faults, metadata_faults, owner_faults
from adapters.k8s.memory.slice_rules import recorded_slice_faults, slice_faults
from adapters.k8s.memory.status_rules import status_faults
from core.documents import Fault
from core.releases import Release

_MOST_FAULTS_TOLD = 5


class Invalid(Rejected):
    """The object breaks a rule. `fault` is the first, for a caller that knows the document it came from."""

    def __init__(self, kind: Kind, name: str, faults: list[Fault]) -> None:
        told = ", ".join(map(_in_servers_form, faults))
        told = told if len(faults) == 1 else f"[{told}]"
        cause = f'{kind.name}.{kind.group} "{name}" is invalid: {told}'
        super().__init__(cause, answer=cause)
        self.fault = faults[0]


def validate(kind: Kind, body: Json, old: Json | None, release: Release) -> None:
    _require_none(kind, body, _faults(kind, body, old, release))


def validate_status(claim: Json, old: Json, release: Release) -> None:
    _require_none(CLAIM, claim, status_faults(claim, old, release))


def validate_recorded(kind: Kind, body: Json) -> None:
    if kind is SLICE:
        _require_none(kind, body, recorded_slice_faults(body))


def _require_none(kind: Kind, body: Json, faults: Faults) -> None:
    if found := list(islice(faults, _MOST_FAULTS_TOLD)):
        raise Invalid(kind, body["metadata"].get("name", ""), found)


def _faults(kind: Kind, body: Json, old: Json | None, release: Release) -> Faults:
    yield from metadata_faults(body["metadata"], old and old["metadata"])
    if kind is SLICE:
        yield from owner_faults(body["metadata"])
        yield from slice_faults(body, old, release)
    elif kind is DEVICE_CLASS:
        yield from rules.class_faults(body, _any_selector)
    elif kind is TAINT_RULE:
        yield from rules.taint_rule_faults(body, release)
    elif old:
        yield from changed(old, body, "spec")
    else:
        path = ("spec", "devices") if kind is CLAIM else ("spec", "spec", "devices")
        yield from rules.claim_faults(dig(body, *path) or {}, path, _any_selector, True, release)
    if kind is CLAIM_TEMPLATE:
        yield from label_faults(dig(body, "spec", "metadata") or {}, "spec", "metadata")


def _any_selector(expression: str) -> None:
    """Selectors, and the right to admin access, are checked where manifests are taken in."""


def _in_servers_form(fault: Fault) -> str:
    steps = (f"[{step}]" if isinstance(step, int | Key) else f".{step}" for step in fault.path)
    return f"{''.join(steps).removeprefix('.')}: {fault.complaint}"
