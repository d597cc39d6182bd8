"""A live API server's version and feature gates. Its metrics list the gates, so nothing is written."""

import re

from adapters.k8s.live import LiveApi
from core.devices import Feature
from core.fleet.snapshot import Server
from core.problems import Code, GpudraError, Problem
from core.releases import release

# Each gate, and the release that brought it.
_GATES = {
    Feature.CONSUMABLE_CAPACITY: ("DRAConsumableCapacity", (1, 34)),
    Feature.PARTITIONABLE_DEVICES: ("DRAPartitionableDevices", (1, 33)),
    Feature.DEVICE_TAINTS: ("DRADeviceTaints", (1, 33)),
    Feature.ADMIN_ACCESS: ("DRAAdminAccess", (1, 32)),
    Feature.PRIORITIZED_LISTS: ("DRAPrioritizedList", (1, 33)),
}
_GATE_METRIC = re.compile(r'\nkubernetes_feature_enabled\{name="(\w+)"[^}\n]*\} ([01])')
_NO_GATES = Problem(Code.API_REFUSED, "The API server's metrics list no feature gates", "Ask its provider")


def describe_server(api: LiveApi) -> Server:
    version = api.server_version()
    try:
        return Server(api.address, version, read_features(api.read_text("/metrics"), version))
    except GpudraError as error:
        return Server(api.address, version, error.problem)


def read_features(metrics: str, version: str) -> dict[Feature, bool] | Problem:
    gates = {name: value == "1" for name, value in _GATE_METRIC.findall(metrics)}
    # A gate that is not listed has either yet to come, or has been dropped because it is always on.
    features = {
        feature: gates.get(gate, release(version) >= first) for feature, (gate, first) in _GATES.items()
    }
    return features if gates else _NO_GATES
