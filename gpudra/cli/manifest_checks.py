"""For `validate`: what an API server would refuse in a manifest, or the agent in its parameters."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from adapters.cel.selectors import CelSelectors
from adapters.k8s import api
from adapters.k8s.api import Json, dig
from adapters.k8s.known_fields import CLAIM_SPEC, CLASS_SPEC, RULE_SPEC, unknown_fields
from adapters.k8s.memory.admission import Admission, containers_in
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.parameters import read_parameters
from adapters.k8s.resources import fractional_resources
from core.devices import DRIVER_NAME
from core.documents import Document, Fault
from core.problems import BadInput, Code, Problem
from gpudra.cli.sharing_checks import asks_of, config_faults, profile_faults

_CONFIG_HOLDERS = {
    api.DEVICE_CLASS.name: ("spec",),
    api.CLAIM.name: ("spec", "devices"),
    api.CLAIM_TEMPLATE.name: ("spec", "spec", "devices"),
}
_SPECS = {
    api.DEVICE_CLASS.name: (("spec",), CLASS_SPEC),
    api.CLAIM.name: (("spec",), CLAIM_SPEC),
    api.CLAIM_TEMPLATE.name: (("spec", "spec"), CLAIM_SPEC),
    api.TAINT_RULE.name: (("spec",), RULE_SPEC),
}


def check_manifests(
    documents: Sequence[Document], namespaces: Sequence[Document]
) -> tuple[list[Problem], list[Document]]:
    """The problems, and the objects of other kinds. `namespaces` may come from other files."""
    selectors, lacking = CelSelectors(), []

    def check_selector(expression: str) -> None:
        """A selector that gpudra cannot evaluate may well be right, so it does not fail its manifest."""
        try:
            selectors.check(expression)
        except BadInput as error:
            if error.problem.code is not Code.FEATURE_UNSUPPORTED:
                raise
            lacking.append(error.problem)

    admission = Admission(MemoryApi(), check_selector)
    for namespace in namespaces:
        with suppress(BadInput):  # Reported with its own file.
            admission.apply([namespace])
    problems: list[Problem] = []
    unrelated = []
    for document in documents:
        try:
            if admission.apply([document]):
                unrelated.append(document)
            else:
                problems += (*_parameter_problems(document), *_fraction_warnings(document))
                problems += _unsupported_warnings(document)
        except BadInput as error:
            problems.append(error.problem)
        place = f"{document.place()}: a selector was not checked"
        problems += (replace(problem, cause=f"{place}. {problem.cause}") for problem in lacking)
        lacking.clear()
    return problems, unrelated


def _unsupported_warnings(document: Document) -> Iterator[Problem]:
    if document.data["kind"] not in _SPECS:
        return
    path, shape = _SPECS[document.data["kind"]]
    for field in unknown_fields(dig(document.data, *path), shape):
        complaint = f"has `{field}`, which gpudra's `simulate`, `explain` and immediate claims do not support"
        remedy = "Check that your Kubernetes release has the field, and leave such claims to its scheduler"
        yield document.refusal(Code.FEATURE_UNSUPPORTED, Fault(path, complaint, remedy)).problem


def _fraction_warnings(document: Document) -> Iterator[Problem]:
    for path, container in containers_in(document.data):
        for resource in fractional_resources(container):
            complaint = f"has a fraction of {resource}, for which the scheduler gives no device"
            fault = Fault((*path, "resources"), complaint, "Ask for a whole number")
            yield document.refusal(Code.RESOURCE_NOT_SERVED, fault).problem


def _parameter_problems(document: Document) -> Iterator[Problem]:
    if (path := _CONFIG_HOLDERS.get(document.data["kind"])) is None:
        return
    holder = dig(document.data, *path) or {}

    def problem(code: Code, fault: Fault, *steps: str | int) -> Problem:
        return document.refusal(code, replace(fault, path=(*path, *steps, *fault.path))).problem

    yield from (problem(Code.BAD_SELECTOR, fault) for fault in profile_faults(holder))
    for position, entry in enumerate(holder.get("config") or ()):
        for fault in _entry_faults(entry, holder) if entry["opaque"]["driver"] == DRIVER_NAME else ():
            yield problem(Code.BAD_CLAIM_CONFIG, fault, "config", position)


def _entry_faults(entry: Json, holder: Json) -> Iterable[Fault]:
    read = read_parameters(entry["opaque"]["parameters"])
    if isinstance(read, Fault):
        return [replace(read, path=("opaque", "parameters", *read.path))]
    return config_faults(entry, *read, asks_of(holder))
