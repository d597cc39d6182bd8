"""The kinds of cluster that tests run on, and the gates and APIs that each release needs to be one."""

from collections.abc import Mapping, Set
from typing import Any

GATES_ON_IN_1_36 = (
    "DRAConsumableCapacity",
    "DRAPartitionableDevices",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRADeviceBindingConditions",
    "ResourceHealthStatus",
)
MAIN_GATES = dict.fromkeys((*GATES_ON_IN_1_36, "DRADeviceTaintRules"), True)

# Arguments for Node. The kinds without a version follow GPUDRA_KUBERNETES_BIN.
CLUSTERS: dict[str, dict[str, Any]] = {
    "main": {"feature_gates": MAIN_GATES},
    "default": {},
    "1.34": {"version": "1.34.3"},
    "1.33": {"version": "1.33.4"},
    "1.32": {"version": "1.32.3"},
}

# Any other gate is passed as it is, so that the programs refuse a misspelt one.
_ONLY_WHERE_OFF = {*MAIN_GATES, "DynamicResourceAllocation", "KubeletInUserNamespace"}


def gates_to_pass(wanted: Mapping[str, bool], off_by_default: Set[str]) -> dict[str, bool]:
    """Leave out the wishes that this release grants unasked, or has no gate for."""
    return {
        name: on
        for name, on in wanted.items()
        if not on or name in off_by_default or name not in _ONLY_WHERE_OFF
    }


def optional_apis(minor: int, gates: Mapping[str, bool]) -> set[str]:
    """Return only what the passed gates call for, so that the cluster serves what a real one would."""
    versions = set()
    if gates.get("DynamicResourceAllocation"):
        versions |= {32: {"v1beta1"}, 33: {"v1beta1", "v1beta2"}}.get(minor, set())
    # DeviceTaintRules have had a gate of their own since 1.35, and are in v1 from 1.37.
    if minor <= 36 and gates.get("DRADeviceTaints" if minor <= 34 else "DRADeviceTaintRules"):
        versions.add("v1beta2" if minor == 36 else "v1alpha3")
    return {f"resource.k8s.io/{version}" for version in versions}
