"""Reads what Helm values say of the agents: gpudra's own, the device plugin's or the GPU Operator's."""

import re

from adapters.files.config.overrides import value_at
from core.model.config import MigPolicy, ServingApi
from core.model.document import Document, FieldPath
from core.node.config_manager import ConfigFlags

CHART_OVERRIDES = {
    "compatWithCPUManager": "plugin.passDeviceSpecs",
    "deviceIDStrategy": "plugin.deviceIDStrategy",
    "deviceListStrategy": "plugin.deviceListStrategy",
    "failOnInitError": "failOnInitError",
    "gdrcopyEnabled": "gdrcopyEnabled",
    "gdsEnabled": "gdsEnabled",
    "migStrategy": "migStrategy",
    "mofedEnabled": "mofedEnabled",
    "nvidiaDevRoot": "nvidiaDevRoot",
}
"""Each of these chart values overrides a key under `flags` in every config."""

_CONFIG_KEYS = frozenset({"version", "flags", "sharing", "imex", "gpus"})
_VALUES_KEYS = frozenset({
    "affinity", "api", "daemonsets", "dcgmExporter", "deviceClasses", "devicePlugin", "driver", "env",
    "fakeGpus", "featureGates", "gfd", "httpPort", "image", "imagePullSecrets", "immediateClaims",
    "kubeletPlugin", "kubeletRoot", "logLevel", "metrics", "mig", "migManager", "mpsSupervisor", "nfd",
    "nodeSelector", "nvidiaDriverRoot", "operator", "podAnnotations", "priorityClassName",
    "runtimeClassName", "securityContext", "tolerations", "toolkit", "updateStrategy", "validator",
    *CHART_OVERRIDES,
})  # fmt: skip
_APIS = {api.value: api for api in (ServingApi.DRA, ServingApi.DEVICE_PLUGIN)}
_POLICIES = {policy.value: policy for policy in MigPolicy}
_OPERATOR_CONFIG = ("devicePlugin", "config")
_GPU_CHART = re.compile("gpudra|nvidia|nvdp|gpu-operator")
_CHART_NAMES = ("spec", "chart", "spec", "chart"), ("spec", "chartRef", "name")


def is_chart_values(document: Document) -> bool:
    """Return whether it has a chart's section of configs, or a chart's keys and none of a config's."""
    if not isinstance(data := document.data, dict) or "kind" in data:
        return False
    if any(isinstance(data.get(key), dict) for key in ("config", "migLayouts")):
        return True
    return not _VALUES_KEYS.isdisjoint(data) and _CONFIG_KEYS.isdisjoint(str(key).lower() for key in data)


def released_values(document: Document) -> Document | None:
    """Return the values of a Flux HelmRelease of one of these charts."""
    if value_at(document.data, ("kind",)) != "HelmRelease":
        return None
    is_ours = any(_GPU_CHART.search(str(value_at(document.data, path))) for path in _CHART_NAMES)
    has_values = isinstance(value_at(document.data, ("spec", "values")), dict)
    return document.part(("spec", "values")) if is_ours and has_values else None


def configs_path(values: Document) -> FieldPath:
    """Return where the values keep their configs. The keys `name` and `default` are beside them."""
    return (*_OPERATOR_CONFIG, "data") if value_at(values.data, _OPERATOR_CONFIG) else ("config", "map")


def beside_configs(values: Document, key: str) -> object:
    return value_at(values.data, (*configs_path(values)[:-1], key))


def flags_in(values: Document) -> ConfigFlags:
    default = beside_configs(values, "default")
    return ConfigFlags(
        _APIS.get(str(values.data.get("api"))),
        _POLICIES.get(str(values.data.get("mig")), MigPolicy.STATIC),
        str(default) if default else None,
    )


def overrides_in(values: Document) -> dict[str, str]:
    given = {key: values.data.get(name) for name, key in CHART_OVERRIDES.items()}
    given["migStrategy"] = given["migStrategy"] or value_at(values.data, ("mig", "strategy"))
    return {key: _text(value) for key, value in given.items() if value is not None}


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
