"""For `validate`: what an API server would refuse in a manifest, or the agent in its parameters."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from adapters.cel.selectors import CelSelectors
from adapters.fake_gpu.models import MODELS
from adapters.k8s import api
from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.claim_specs import built_in_classes, decode_claim_spec, decode_class
from adapters.k8s.codecs.parameters import read_parameters
from adapters.k8s.codecs.pods import fractional_resources
from adapters.k8s.codecs.resource_slices import CLAIM_SPEC, CLASS_SPEC, RULE_SPEC, unknown_fields
from adapters.k8s.conversion.manifests import Converted, convert
from adapters.k8s.memory.admission import Admission, containers_in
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

# MERGED: For `validate`: what it has found in one file, and the GPUs that it tries things on.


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
    )
    for model in MODELS.values()
)


@dataclass
class CheckedFile:
    source: str
    kind: str
    """It is config, values, manifests or unreadable."""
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


# MERGED: For `validate`: gives a claim or a class, with the classes that it names, to the core's check.


_DEVICES_AT = {api.CLAIM.name: ("spec", "devices"), api.CLAIM_TEMPLATE.name: ("spec", "spec", "devices")}
# The chart makes these for deviceClasses.extraMigProfiles.
_EXTRA_PROFILE_CLASS = re.compile(
    r"profile-(?P<size>[0-9]+g\.[0-9]+gb)(?P<variant>([-.][a-z.]+)?)\.mig\.nvidia\.com"
)


class ClaimChecks:
    """All bodies that it is given have been admitted."""

    def __init__(self, classes: Iterable[Json], selectors: Selectors, is_mps_off: bool) -> None:
        self._is_mps_off = is_mps_off
        self._classes = {dig(body, "metadata", "name"): body for body in (*built_in_classes(), *classes)}
        self._devices = SampleDevices(KNOWN_GPUS, selectors)

    def check(self, body: Json) -> ValidationResult:
        is_class = body["kind"] == api.DEVICE_CLASS.name
        if not (path := ("spec",) if is_class else _DEVICES_AT.get(body["kind"])):
            return ValidationResult()
        holder = dig(body, *path) or {}
        source = ConfigSource.CLASS if is_class else ConfigSource.CLAIM
        read = list(_entries(holder, path, source))
        if faults := [it for it in read if isinstance(it, FieldError)]:
            return ValidationResult(
                tuple(ValidationFinding(Code.BAD_CLAIM_CONFIG, fault, True) for fault in faults)
            )
        entries = [it for it in read if isinstance(it, ConfigEntry)]
        spec = _any_claim_of(body, entries) if is_class else self._claim(holder, path, entries)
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
            inherited += (entry for ask in request.alternatives for entry in self._class_entries(ask, at))
        return ClaimToCheck(requests, [*inherited, *own], claim_spec.constraints)

    def _with_class_selectors(self, ask: SubRequest) -> SubRequest:
        if body := self._classes.get(ask.device_class):
            return replace(ask, selectors=(*decode_class(body).selectors, *ask.selectors))
        if found := _EXTRA_PROFILE_CLASS.fullmatch(ask.device_class):
            profile = found["size"] + re.sub(r"^\.", "+", found["variant"])
            return replace(
                ask, selectors=(f"device.attributes['{DRIVER_NAME}'].profile == '{profile}'", *ask.selectors)
            )
        return ask

    def _class_entries(self, ask: SubRequest, request: FieldPath) -> Iterator[ConfigEntry]:
        """One that cannot be read is reported with its class."""
        for entry in _entries(dig(self._classes, ask.device_class, "spec") or {}, (), ConfigSource.CLASS):
            if isinstance(entry, ConfigEntry):
                yield ConfigEntry(replace(entry.config, requests=(ask.name,)), request, ask.device_class)


def _any_claim_of(device_class: Json, entries: list[ConfigEntry]) -> ClaimToCheck:
    """The scheduler applies a class's config to the request that names the class, whatever its count."""
    decoded = decode_class({"metadata": {"name": ""}, "spec": device_class.get("spec")})
    ask = SubRequest("of this class", decoded.name, decoded.selectors, count=None)
    named = [replace(entry, config=replace(entry.config, requests=(ask.name,))) for entry in entries]
    return ClaimToCheck({("spec",): DeviceRequest(ask.name, (ask,))}, named)


def _needing_mps(entries: Iterable[ConfigEntry]) -> Iterator[ValidationFinding]:
    """It is not certain, since the values may be for another cluster than the manifests."""
    complaint = "needs MPS, but the chart's values have mpsSupervisor.enabled false"
    for entry in (entry for entry in entries if isinstance(entry.config.sharing, MpsConfig)):
        fault = FieldError((*entry.path, "sharing", "strategy"), complaint, "Set it to true")
        yield ValidationFinding(Code.MPS_FAILED, fault, is_certain=False)


def _entries(holder: Json, path: FieldPath, source: ConfigSource) -> Iterator[ConfigEntry | FieldError]:
    for position, entry in enumerate(holder.get("config") or ()):
        if dig(entry, "opaque", "driver") == DRIVER_NAME:
            at, read = (
                (*path, "config", position, "opaque", "parameters"),
                read_parameters(entry["opaque"]["parameters"]),
            )
            if isinstance(read, FieldError):
                yield replace(read, path=(*at, *read.path))
            else:
                yield ConfigEntry(DeviceConfig(source, tuple(entry.get("requests") or ()), *read), at)


# MERGED: For `validate`: what an API server would refuse in a manifest, or the agent in its parameters.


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

    def check(self, documents: Sequence[Document], checked: CheckedFile) -> list[Document]:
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
        yield document.refusal(Code.FEATURE_UNSUPPORTED, FieldError(path, complaint, remedy)).problem


def _fraction_warnings(document: Document) -> Iterator[Problem]:
    for path, container in containers_in(document.data):
        for resource in fractional_resources(container):
            complaint = f"has a fraction of {resource}, for which the scheduler gives no device"
            fault = FieldError((*path, "resources"), complaint, "Ask for a whole number")
            yield document.refusal(Code.RESOURCE_NOT_SERVED, fault).problem


# MERGED: Lets `simulate` and `validate` read manifests that no current cluster takes.


def modernized(documents: Iterable[Document]) -> list[Document]:
    """Notes go to standard error, which keeps a JSON report whole."""
    results = convert(list(documents), keep_betas=True)
    if fault := next((fault for result in results for fault in result.faults), None):
        raise BadInput(fault.code, fault.cause, fault.remedy)
    for note in notes_on(results):
        print(printable(f"note {note}"), file=sys.stderr)
    return [document for result in results for document in result.documents]


def notes_on(results: Sequence[Converted]) -> list[Problem]:
    changed = [result.original for result in results if result.changed]
    if not changed:
        return []
    subject = "this object is" if len(changed) == 1 else f"{len(changed)} objects are"
    cause = f"{changed[0].place()}: {subject} in a form that no current cluster takes"
    summary = Problem(
        Code.OLD_MANIFEST, cause, "Run `gpudra convert` before applying", location=changed[0].location()
    )
    return [summary, *dict.fromkeys(note for result in results for note in result.notes)]
