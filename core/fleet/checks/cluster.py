"""The API server, its features and the device classes."""

from collections.abc import Iterator

from core.allocation.requests import DeviceClass
from core.devices import DRIVER_NAME
from core.fleet.checks.reported import API, reported
from core.fleet.findings import Finding, Outcome, Verdict, failure, judged, skipped, warning
from core.fleet.presence import doors
from core.fleet.snapshot import Fleet, Server
from core.fleet.wording import NO_DRA
from core.ports.selectors import Selectors
from core.problems import BadInput, Code, Problem
from core.report import Door

_MIG_CLASS = "mig.nvidia.com"
_RESTORE = "Put it back with `helm upgrade`, or apply deploy/device-classes.yaml"


def check_api(fleet: Fleet, server: Server) -> Verdict:
    dra = f"DRA {fleet.dra_version}" if fleet.dra_version else "no DRA"
    return judged(f"Kubernetes {server.version} at {server.address} serves {dra}", reported(fleet, API))


def check_features(fleet: Fleet, server: Server) -> Verdict:
    if not fleet.dra_version:
        return skipped(NO_DRA)
    if isinstance(features := server.features, Problem):
        return skipped(f"Unknown. {features.cause}")
    groups = {
        word: ", ".join(feature for feature in features if features[feature] is state)
        for word, state in (("On", True), ("Off", False))
    }
    return judged(". ".join(f"{word}: {names}" for word, names in groups.items() if names))


def check_classes(fleet: Fleet, selectors: Selectors) -> Verdict:
    if not fleet.dra_version:
        return skipped(NO_DRA)
    ours = {found.name: found for found in fleet.classes if found.name in (DRIVER_NAME, _MIG_CLASS)}
    findings = list(_missing_classes(fleet, ours))
    if DRIVER_NAME in ours:
        findings += _class_faults(fleet, ours[DRIVER_NAME], selectors)
    return judged(f"Found {' and '.join(sorted(ours)) or 'none of ours'}", findings)


def _missing_classes(fleet: Fleet, ours: dict[str, DeviceClass]) -> Iterator[Finding]:
    for name in (name for name in (DRIVER_NAME, _MIG_CLASS) if name not in ours):
        cause = f"There is no DeviceClass {name}, so pods whose claims name it stay Pending"
        needed = name == DRIVER_NAME and doors(fleet) != {Door.DEVICE_PLUGIN}
        problem = Problem(Code.DEVICE_CLASS_NOT_FOUND, cause, _RESTORE)
        yield Finding(Outcome.FAIL if needed else Outcome.WARN, problem)


def _class_faults(fleet: Fleet, found: DeviceClass, selectors: Selectors) -> Iterator[Finding]:
    def wrong(complaint: str) -> Problem:
        return Problem(Code.DEVICE_CLASS_WRONG, f"DeviceClass {found.name} {complaint}", _RESTORE)

    if not found.selectors:
        yield warning(wrong("has no selector, so it also hands out other drivers' devices"))
    cards = [device for device in fleet.sample_devices if device.attributes.get("type") == "gpu"]
    fits = (all(selectors.matches(text, DRIVER_NAME, card) for text in found.selectors) for card in cards)
    try:
        if cards and not any(fits):
            yield failure(wrong(f"selects none of the cards that {DRIVER_NAME} publishes"))
    except BadInput as error:
        yield failure(wrong(f"has a selector that fails on our cards: {error.problem.cause}"))
