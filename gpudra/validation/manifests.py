"""Finds what an API server would refuse in a manifest, or an agent in a claim's parameters.

Manifests of the retired DRA APIs are converted first, for `simulate` as well as for `validate`.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from adapters.cel.selectors import CelSelectors
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.pci_ids import pci_ids_of
from adapters.k8s import api
from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.claim_specs import built_in_classes, decode_claim_spec, decode_class
from adapters.k8s.codecs.parameters import read_parameters
from adapters.k8s.codecs.pods import fractional_resources
from adapters.k8s.codecs.resource_slices import CLAIM_SPEC, CLASS_SPEC, RULE_SPEC, unknown_fields
from adapters.k8s.conversion.manifests import Converted, convert
from adapters.k8s.memory.api_server import MemoryApi
from core.diagnostics.validation.claims import ClaimToCheck, ConfigEntry, check_claim
from core.diagnostics.validation.sample_devices import SampleDevices
from core.diagnostics.validation.sample_nodes import ValidationFinding, ValidationResult
from core.errors import BadInput, Code, Problem
from core.model.claim import ConfigSource, DeviceConfig, MpsConfig
from core.model.claim_spec import DeviceRequest, SubRequest
from core.model.document import Document, FieldError, FieldPath
from core.model.gpu import Gpu
from core.model.quantity import MEBIBYTE
from core.model.resource_slice import DRIVER_NAME
from core.ports.selectors import Selectors
from core.text import printable
from gpudra.validation.fake_load import fake_load_warnings

# This loads the Kubernetes client's models, which is slow, so only the checks that need it import it.
if TYPE_CHECKING:
    from adapters.k8s.memory.admission import Admission

KNOWN_GPUS = tuple(
    Gpu(
        uuid="GPU-",
        index=0,
        minor=0,
        product_name=model.product_name,
        brand=model.brand,
        architecture=model.architecture,
        compute_capability=model.compute_capability,
        memory_bytes=model.memory_mib and model.memory_mib * MEBIBYTE,
        mig_capable=bool(model.mig_profiles),
        mig_profiles=model.mig_profiles,
        pci_device_id=pci_ids_of(model).device,
        pci_subsystem_id=pci_ids_of(model).subsystem,
    )
    for model in MODELS.values()
)
"""Configs and claims are tried on these GPUs, one of each simulated model."""

_DEVICES_AT = {api.CLAIM.name: ("spec", "devices"), api.CLAIM_TEMPLATE.name: ("spec", "spec", "devices")}
_SPECS = {
    api.DEVICE_CLASS.name: (("spec",), CLASS_SPEC),
    api.CLAIM.name: (("spec",), CLAIM_SPEC),
    api.CLAIM_TEMPLATE.name: (("spec", "spec"), CLAIM_SPEC),
    api.TAINT_RULE.name: (("spec",), RULE_SPEC),
}
# The chart makes these for deviceClasses.extraMigProfiles.
_EXTRA_PROFILE_CLASS = re.compile(
    r"profile-(?P<size>[0-9]+g\.[0-9]+gb)(?P<variant>([-.][a-z.]+)?)\.mig\.nvidia\.com"
)


@dataclass
class CheckedFile:
    """Collects what `validate` finds in one file."""

    source: str
    kind: str
    """It is config, values, layouts, manifests or unreadable."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """They do not fail the file, whatever their codes."""
    unchecked: Counter[str] = field(default_factory=Counter)
    """This counts the objects of each unrelated kind, and those that were checked only in part."""

    def add(self, document: Document, findings: ValidationResult, noun: str) -> None:
        for finding in findings.found:
            problem = document.refusal(finding.code, finding.fault).problem
            (self.problems if finding.is_certain else self.warnings).append(problem)
        if not findings.is_complete:
            self.unchecked[f"{noun} against its GPUs"] += 1


class ManifestChecks:
    """Checks manifests against an API server in memory.

    `context` holds the objects of all files, since a claim may need a class or a namespace from another.
    """

    def __init__(self, context: Sequence[Document], is_mps_off: bool) -> None:
        from adapters.k8s.operators.expansion import Expander

        self.has_only_config_maps = all(dig(it.data, "kind") in ("ConfigMap", "Namespace") for it in context)
        self._expander = Expander(list(filter(_is_object, context)))
        self._selectors = CelSelectors()
        self._unchecked_selectors: list[Problem] = []
        self._namespaces = [each for each in context if dig(each.data, "kind") == "Namespace"]
        classes = (each for each in context if dig(each.data, "kind") == api.DEVICE_CLASS.name)
        self._claims = ClaimChecks(
            [each.data for each in classes if self._is_admitted(each)], self._selectors, is_mps_off
        )

    def check(self, documents: Sequence[Document], checked: CheckedFile) -> list[Document]:
        """Add the findings to `checked`, and return the objects of other kinds."""
        admission = self._new_admission()
        for namespace in self._namespaces:
            with suppress(BadInput):  # Reported with its own file.
                admission.apply([namespace])
        unrelated = []
        for document in documents:
            self._unchecked_selectors.clear()
            try:
                for made in self._expanded(document, checked):
                    if admission.apply([made]):
                        unrelated.append(document)
                    else:
                        self._check_admitted(made, checked)
            except BadInput as error:
                checked.problems.append(error.problem)
            place = f"{document.place()}: a selector was not checked"
            checked.problems += (
                replace(it, cause=f"{place}. {it.cause}", location=document.location())
                for it in self._unchecked_selectors
            )
        return unrelated

    def _expanded(self, document: Document, checked: CheckedFile) -> list[Document]:
        """Return the object or, for an operator's, one pod of each of its templates."""
        if not _is_object(document):
            return [document]  # Admission says what it lacks.
        gaps = self._expander.new_gaps()
        self._expander.require_within_limits([document])
        made = self._expander.expand(document, gaps, sample=True)
        checked.problems += (it.problem for it in gaps.not_simulated)
        return made

    def _check_admitted(self, document: Document, checked: CheckedFile) -> None:
        checked.add(document, self._claims.check(document.data), document.data["kind"])
        # An operator's pods may share a template.
        found = (*_fraction_warnings(document), *_unsupported_warnings(document))
        checked.problems += [it for it in found if it not in checked.problems]
        checked.warnings += [it for it in fake_load_warnings(document) if it not in checked.warnings]

    def _new_admission(self) -> "Admission":
        from adapters.k8s.memory.admission import Admission

        return Admission(MemoryApi(), self._check_selector)

    def _is_admitted(self, document: Document) -> bool:
        try:
            return not self._new_admission().apply([document])
        except BadInput:  # Reported with its own file.
            return False

    def _check_selector(self, expression: str) -> None:
        """Raise for a wrong selector. One that gpudra cannot evaluate may be right, so only note it."""
        try:
            self._selectors.check(expression)
        except BadInput as error:
            if error.problem.code is not Code.FEATURE_UNSUPPORTED:
                raise
            self._unchecked_selectors.append(error.problem)


def _is_object(document: Document) -> bool:
    return all(isinstance(dig(document.data, name), str) for name in ("apiVersion", "kind"))


def _unsupported_warnings(document: Document) -> Iterator[Problem]:
    if document.data["kind"] not in _SPECS:
        return
    path, shape = _SPECS[document.data["kind"]]
    for name in unknown_fields(dig(document.data, *path), shape):
        complaint = f"has `{name}`, which gpudra's `simulate`, `explain` and immediate claims do not support"
        remedy = "Check that your Kubernetes release has the field, and leave such claims to its scheduler"
        yield document.refusal(Code.FEATURE_UNSUPPORTED, FieldError(path, complaint, remedy)).problem


def _fraction_warnings(document: Document) -> Iterator[Problem]:
    from adapters.k8s.memory.admission import containers_in

    for path, container in containers_in(document.data):
        for resource in fractional_resources(container):
            complaint = f"has a fraction of {resource}, for which the scheduler gives no device"
            fault = FieldError((*path, "resources"), complaint, "Ask for a whole number")
            yield document.refusal(Code.RESOURCE_NOT_SERVED, fault).problem


class ClaimChecks:
    """Gives a claim or a class, with the classes that it names, to the core's check.

    Every body that it is given must have passed admission.
    """

    def __init__(self, classes: Iterable[Json], selectors: Selectors, is_mps_off: bool) -> None:
        self._is_mps_off = is_mps_off
        self._classes = {dig(body, "metadata", "name"): body for body in (*built_in_classes(), *classes)}
        self._devices = SampleDevices(KNOWN_GPUS, selectors)

    def check(self, body: Json) -> ValidationResult:
        is_class = body["kind"] == api.DEVICE_CLASS.name
        if not (path := ("spec",) if is_class else _DEVICES_AT.get(body["kind"])):
            return ValidationResult()
        parent = dig(body, *path) or {}
        source = ConfigSource.CLASS if is_class else ConfigSource.CLAIM
        read = list(_entries(parent, path, source))
        if faults := [it for it in read if isinstance(it, FieldError)]:
            return ValidationResult(
                tuple(ValidationFinding(Code.BAD_CLAIM_CONFIG, fault, is_certain=True) for fault in faults)
            )
        entries = [it for it in read if isinstance(it, ConfigEntry)]
        spec = _any_claim_of(body, entries) if is_class else self._claim(parent, path, entries)
        findings = check_claim(spec, self._devices)
        without_mps = _needing_mps(entries) if self._is_mps_off else ()
        return replace(findings, found=(*findings.found, *without_mps))

    def _claim(self, devices: Json, path: FieldPath, own: list[ConfigEntry]) -> ClaimToCheck:
        claim_spec = decode_claim_spec({"metadata": {"name": ""}, "spec": {"devices": devices}})
        positions = {request["name"]: at for at, request in enumerate(devices.get("requests") or ())}
        requests, inherited = {}, list[ConfigEntry]()
        for request in claim_spec.requests:
            at = *path, "requests", positions[request.name]
            requests[at] = DeviceRequest(
                request.name, tuple(map(self._with_class_selectors, request.alternatives))
            )
            inherited += (
                entry for subrequest in request.alternatives for entry in self._class_entries(subrequest, at)
            )
        return ClaimToCheck(requests, [*inherited, *own], claim_spec.constraints)

    def _with_class_selectors(self, subrequest: SubRequest) -> SubRequest:
        if body := self._classes.get(subrequest.device_class):
            return replace(subrequest, selectors=(*decode_class(body).selectors, *subrequest.selectors))
        if found := _EXTRA_PROFILE_CLASS.fullmatch(subrequest.device_class):
            profile = found["size"] + re.sub(r"^\.", "+", found["variant"])
            selector = f"device.attributes['{DRIVER_NAME}'].profile == '{profile}'"
            return replace(subrequest, selectors=(selector, *subrequest.selectors))
        return subrequest

    def _class_entries(self, subrequest: SubRequest, request: FieldPath) -> Iterator[ConfigEntry]:
        """Yield the config that a subrequest inherits. An unreadable entry is reported with its class."""
        for entry in _entries(
            dig(self._classes, subrequest.device_class, "spec") or {}, (), ConfigSource.CLASS
        ):
            if isinstance(entry, ConfigEntry):
                yield ConfigEntry(
                    replace(entry.config, requests=(subrequest.name,)), request, subrequest.device_class
                )


def _any_claim_of(device_class: Json, entries: list[ConfigEntry]) -> ClaimToCheck:
    """Return a claim that stands for every claim of this class.

    The scheduler applies a class's config to the request that names the class, whatever its count.
    """
    decoded = decode_class({"metadata": {"name": ""}, "spec": device_class.get("spec")})
    subrequest = SubRequest("of this class", decoded.name, decoded.selectors, count=None)
    named = [replace(entry, config=replace(entry.config, requests=(subrequest.name,))) for entry in entries]
    return ClaimToCheck({("spec",): DeviceRequest(subrequest.name, (subrequest,))}, named)


def _needing_mps(entries: Iterable[ConfigEntry]) -> Iterator[ValidationFinding]:
    """Yield a warning for each entry that needs MPS. It is no error: the values may be another cluster's."""
    complaint = "needs MPS, but the chart's values have mpsSupervisor.enabled false"
    for entry in (entry for entry in entries if isinstance(entry.config.sharing, MpsConfig)):
        fault = FieldError((*entry.path, "sharing", "strategy"), complaint, "Set it to true")
        yield ValidationFinding(Code.MPS_FAILED, fault, is_certain=False)


def _entries(parent: Json, path: FieldPath, source: ConfigSource) -> Iterator[ConfigEntry | FieldError]:
    """Yield each of gpudra's config entries in a claim or a class, or the error that makes it unreadable."""
    for position, entry in enumerate(parent.get("config") or ()):
        if dig(entry, "opaque", "driver") == DRIVER_NAME:
            at = *path, "config", position, "opaque", "parameters"
            read = read_parameters(entry["opaque"]["parameters"])
            if isinstance(read, FieldError):
                yield replace(read, path=(*at, *read.path))
            else:
                yield ConfigEntry(DeviceConfig(source, tuple(entry.get("requests") or ()), *read), at)


def modernized(documents: Iterable[Document]) -> list[Document]:
    """Return the documents with those of retired APIs converted.

    Notes go to standard error, so that a JSON report on standard output stays valid.
    """
    results = convert(list(documents), keep_betas=True)
    if fault := next((fault for result in results for fault in result.faults), None):
        raise BadInput(fault.code, fault.cause, fault.remedy)
    for note in notes_on(results):
        print(printable(f"note {note}"), file=sys.stderr)
    return [document for result in results for document in result.documents]


def notes_on(results: Sequence[Converted]) -> list[Problem]:
    """Return a warning that objects had to be converted, followed by the conversion's own notes."""
    changed = [result.original for result in results if result.changed]
    if not changed:
        return []
    subject = "this object is" if len(changed) == 1 else f"{len(changed)} objects are"
    cause = f"{changed[0].place()}: {subject} in a form that no current cluster takes"
    summary = Problem(
        Code.OLD_MANIFEST, cause, "Run `gpudra convert` before applying", location=changed[0].location()
    )
    return [summary, *dict.fromkeys(note for result in results for note in result.notes)]
