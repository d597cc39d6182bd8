"""A live API server's version and feature gates. Its metrics list the gates, so nothing is written."""

import re

from adapters.k8s.api import TAINT_RULE
from adapters.k8s.discovery import served_version
from adapters.k8s.live import LiveApi
from core.devices import Feature
from core.fleet.snapshot import Server
from core.problems import Code, GpudraError, Problem
from core.releases import GATES, default_features, release

_GATE_METRIC = re.compile(r'\nkubernetes_feature_enabled\{name="(\w+)"[^}\n]*\} ([01])')
_NO_GATES = Problem(Code.API_REFUSED, "The API server's metrics list no feature gates", "Ask its provider")


def describe_server(api: LiveApi) -> Server:
    version = api.server_version()
    try:
        metrics, serves_rules = api.read_text("/metrics"), served_version(api, TAINT_RULE) is not None
        return Server(api.address, version, read_features(metrics, version, serves_rules))
    except GpudraError as error:
        return Server(api.address, version, error.problem)


def read_features(metrics: str, version: str, serves_rules: bool) -> dict[Feature, bool] | Problem:
    """A feature is left out if neither the metrics nor the version tell of it."""
    if not (gates := {name: value == "1" for name, value in _GATE_METRIC.findall(metrics)}):
        return _NO_GATES
    # A gate that is not listed has either yet to come, or has been dropped because it is always on.
    numbers = release(version)
    features = {
        feature: gates.get(gate.name, feature in default_features(numbers))
        for feature, gate in GATES.items()
        if numbers or gate.name in gates
    }
    # Until rules had a gate of their own, they came with that of taints. Their API is a switch apart.
    rules_gate_on = gates.get(GATES[Feature.TAINT_RULES].name, True)
    features[Feature.TAINT_RULES] = (
        serves_rules and rules_gate_on and features.get(Feature.DEVICE_TAINTS, True)
    )
    return features
