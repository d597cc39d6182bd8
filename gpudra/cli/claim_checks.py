"""For `validate`: gives a claim or a class, with the classes that it names, to the core's check."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from adapters.k8s import api
from adapters.k8s.api import Json, dig
from adapters.k8s.classes import built_in_classes
from adapters.k8s.parameters import read_parameters
from adapters.k8s.requests import decode_class, decode_demand
from core.allocation.requests import Ask, Request
from core.claims import ConfigSource, DeviceConfig, Mps
from core.devices import DRIVER_NAME
from core.documents import Fault, FieldPath
from core.ports.selectors import Selectors
from core.problems import Code
from core.validation.claims import ClaimSpec, Entry, check_claim
from core.validation.findings import Finding, Findings
from core.validation.sample_devices import SampleDevices
from gpudra.cli.checked import KNOWN_CARDS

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
        self._devices = SampleDevices(KNOWN_CARDS, selectors)

    def check(self, body: Json) -> Findings:
        is_class = body["kind"] == api.DEVICE_CLASS.name
        if not (path := ("spec",) if is_class else _DEVICES_AT.get(body["kind"])):
            return Findings()
        holder = dig(body, *path) or {}
        source = ConfigSource.CLASS if is_class else ConfigSource.CLAIM
        read = list(_entries(holder, path, source))
        if faults := [it for it in read if isinstance(it, Fault)]:
            return Findings(tuple(Finding(Code.BAD_CLAIM_CONFIG, fault, True) for fault in faults))
        entries = [it for it in read if isinstance(it, Entry)]
        spec = _any_claim_of(body, entries) if is_class else self._claim(holder, path, entries)
        findings = check_claim(spec, self._devices)
        without_mps = _needing_mps(entries) if self._is_mps_off else ()
        return replace(findings, found=(*findings.found, *without_mps))

    def _claim(self, devices: Json, path: FieldPath, own: list[Entry]) -> ClaimSpec:
        demand = decode_demand({"metadata": {"name": ""}, "spec": {"devices": devices}})
        positions = {request["name"]: at for at, request in enumerate(devices.get("requests") or ())}
        requests, inherited = {}, list[Entry]()
        for request in demand.requests:
            at = *path, "requests", positions[request.name]
            requests[at] = Request(request.name, tuple(map(self._with_class_selectors, request.alternatives)))
            inherited += (entry for ask in request.alternatives for entry in self._class_entries(ask, at))
        return ClaimSpec(requests, [*inherited, *own], demand.constraints)

    def _with_class_selectors(self, ask: Ask) -> Ask:
        if body := self._classes.get(ask.device_class):
            return replace(ask, selectors=(*decode_class(body).selectors, *ask.selectors))
        if found := _EXTRA_PROFILE_CLASS.fullmatch(ask.device_class):
            profile = found["size"] + re.sub(r"^\.", "+", found["variant"])
            return replace(
                ask, selectors=(f"device.attributes['{DRIVER_NAME}'].profile == '{profile}'", *ask.selectors)
            )
        return ask

    def _class_entries(self, ask: Ask, request: FieldPath) -> Iterator[Entry]:
        """One that cannot be read is reported with its class."""
        for entry in _entries(dig(self._classes, ask.device_class, "spec") or {}, (), ConfigSource.CLASS):
            if isinstance(entry, Entry):
                yield Entry(replace(entry.config, requests=(ask.name,)), request, ask.device_class)


def _any_claim_of(device_class: Json, entries: list[Entry]) -> ClaimSpec:
    """The scheduler applies a class's config to the request that names the class, whatever its count."""
    decoded = decode_class({"metadata": {"name": ""}, "spec": device_class.get("spec")})
    ask = Ask("of this class", decoded.name, decoded.selectors, count=None)
    named = [replace(entry, config=replace(entry.config, requests=(ask.name,))) for entry in entries]
    return ClaimSpec({("spec",): Request(ask.name, (ask,))}, named)


def _needing_mps(entries: Iterable[Entry]) -> Iterator[Finding]:
    """It is not certain, since the values may be for another cluster than the manifests."""
    complaint = "needs MPS, but the chart's values have mpsSupervisor.enabled false"
    for entry in (entry for entry in entries if isinstance(entry.config.sharing, Mps)):
        fault = Fault((*entry.path, "sharing", "strategy"), complaint, "Set it to true")
        yield Finding(Code.MPS_FAILED, fault, is_certain=False)


def _entries(holder: Json, path: FieldPath, source: ConfigSource) -> Iterator[Entry | Fault]:
    for position, entry in enumerate(holder.get("config") or ()):
        if dig(entry, "opaque", "driver") == DRIVER_NAME:
            at, read = (
                (*path, "config", position, "opaque", "parameters"),
                read_parameters(entry["opaque"]["parameters"]),
            )
            if isinstance(read, Fault):
                yield replace(read, path=(*at, *read.path))
            else:
                yield Entry(DeviceConfig(source, tuple(entry.get("requests") or ()), *read), at)
