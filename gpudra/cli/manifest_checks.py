"""For `validate`: what an API server would refuse in a manifest, or the agent in its parameters."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from adapters.cel.selectors import CelSelectors
from adapters.k8s import api
from adapters.k8s.api import dig
from adapters.k8s.known_fields import CLAIM_SPEC, CLASS_SPEC, RULE_SPEC, unknown_fields
from adapters.k8s.memory.admission import Admission, containers_in
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.resources import fractional_resources
from core.documents import Document, Fault
from core.problems import BadInput, Code, Problem
from gpudra.cli.checked import Checked
from gpudra.cli.claim_checks import ClaimChecks

_SPECS = {
    api.DEVICE_CLASS.name: (("spec",), CLASS_SPEC),
    api.CLAIM.name: (("spec",), CLAIM_SPEC),
    api.CLAIM_TEMPLATE.name: (("spec", "spec"), CLAIM_SPEC),
    api.TAINT_RULE.name: (("spec",), RULE_SPEC),
}


class ManifestChecks:
    """`context` holds the objects of all files, since a claim may need a class or a namespace of another."""

    def __init__(self, context: Sequence[Document], is_mps_off: bool) -> None:
        self._selectors = CelSelectors()
        self._lacking: list[Problem] = []
        self._namespaces = [each for each in context if dig(each.data, "kind") == "Namespace"]
        classes = (each for each in context if dig(each.data, "kind") == api.DEVICE_CLASS.name)
        self._claims = ClaimChecks(
            [each.data for each in classes if self._is_admitted(each)], self._selectors, is_mps_off
        )

    def check(self, documents: Sequence[Document], checked: Checked) -> list[Document]:
        """Add the findings to `checked`, and return the objects of other kinds."""
        admission = Admission(MemoryApi(), self._check_selector)
        for namespace in self._namespaces:
            with suppress(BadInput):  # Reported with its own file.
                admission.apply([namespace])
        unrelated = []
        for document in documents:
            self._lacking.clear()
            try:
                if admission.apply([document]):
                    unrelated.append(document)
                else:
                    checked.add(document, self._claims.check(document.data), document.data["kind"])
                    checked.problems += (*_fraction_warnings(document), *_unsupported_warnings(document))
            except BadInput as error:
                checked.problems.append(error.problem)
            place = f"{document.place()}: a selector was not checked"
            checked.problems += (
                replace(it, cause=f"{place}. {it.cause}", location=document.location())
                for it in self._lacking
            )
        return unrelated

    def _is_admitted(self, document: Document) -> bool:
        try:
            return not Admission(MemoryApi(), self._check_selector).apply([document])
        except BadInput:  # Reported with its own file.
            return False

    def _check_selector(self, expression: str) -> None:
        """A selector that gpudra cannot evaluate may well be right, so it does not fail its manifest."""
        try:
            self._selectors.check(expression)
        except BadInput as error:
            if error.problem.code is not Code.FEATURE_UNSUPPORTED:
                raise
            self._lacking.append(error.problem)


def _unsupported_warnings(document: Document) -> Iterator[Problem]:
    if document.data["kind"] not in _SPECS:
        return
    path, shape = _SPECS[document.data["kind"]]
    for name in unknown_fields(dig(document.data, *path), shape):
        complaint = f"has `{name}`, which gpudra's `simulate`, `explain` and immediate claims do not support"
        remedy = "Check that your Kubernetes release has the field, and leave such claims to its scheduler"
        yield document.refusal(Code.FEATURE_UNSUPPORTED, Fault(path, complaint, remedy)).problem


def _fraction_warnings(document: Document) -> Iterator[Problem]:
    for path, container in containers_in(document.data):
        for resource in fractional_resources(container):
            complaint = f"has a fraction of {resource}, for which the scheduler gives no device"
            fault = Fault((*path, "resources"), complaint, "Ask for a whole number")
            yield document.refusal(Code.RESOURCE_NOT_SERVED, fault).problem
