"""For `validate`: what an API server would refuse in a manifest, or the agent in its parameters."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from adapters.cel.selectors import CelSelectors
from adapters.k8s import api
from adapters.k8s.api import dig
from adapters.k8s.memory.admission import Admission
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.parameters import read_parameters
from core.devices import DRIVER_NAME
from core.documents import Document, Fault
from core.problems import BadInput, Code, Problem

_CONFIG_LISTS = {
    api.DEVICE_CLASS.name: ("spec", "config"),
    api.CLAIM.name: ("spec", "devices", "config"),
    api.CLAIM_TEMPLATE.name: ("spec", "spec", "devices", "config"),
}


def check_manifests(
    documents: Sequence[Document], namespaces: Sequence[Document]
) -> tuple[list[Problem], list[Document]]:
    """The problems, and the objects of other kinds. `namespaces` may come from other files."""
    admission = Admission(MemoryApi(), CelSelectors().check)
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
                problems += _parameter_problems(document)
        except BadInput as error:
            problems.append(error.problem)
    return problems, unrelated


def _parameter_problems(document: Document) -> Iterator[Problem]:
    if (path := _CONFIG_LISTS.get(document.data["kind"])) is None:
        return
    for position, entry in enumerate(dig(document.data, *path) or ()):
        opaque = entry["opaque"]
        if opaque["driver"] == DRIVER_NAME and isinstance(
            fault := read_parameters(opaque["parameters"]), Fault
        ):
            placed = replace(fault, path=(*path, position, "opaque", "parameters", *fault.path))
            yield document.refusal(Code.BAD_CLAIM_CONFIG, placed).problem
