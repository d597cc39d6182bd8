"""For `validate`: checks a config as the agents would run it, with the flags that chart values give them."""

from collections.abc import Mapping

from adapters.files.config import config_problems, read_config
from adapters.files.config_layout import respelt
from adapters.files.config_maps import held_problems, is_chart_values, is_config_map, readable_configs
from adapters.files.config_overrides import value_at
from core.config import Config, MigLayout
from core.documents import Document, Fault
from core.node.policy import PolicyFlags
from core.problems import BadInput, Code
from core.report import Door
from core.validation.configs import can_partition_on_demand, check_config, parts_needing_mps
from gpudra.cli.checked import KNOWN_CARDS, Checked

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
"""Each of these chart values beats a key under `flags` in every config."""

_CHART_APIS = {door.value: door for door in (Door.DRA, Door.DEVICE_PLUGIN)}


def turns_mps_off(document: Document) -> bool:
    return is_chart_values(document) and value_at(document.data, ("mpsSupervisor", "enabled")) is False


def check_config_file(document: Document, checked: Checked) -> None:
    checked.problems += config_problems(document)
    _try_on_nodes(document, PolicyFlags(), {}, checked)


def check_held_configs(holder: Document, checked: Checked) -> None:
    """Check each config in a ConfigMap or in a chart's values."""
    checked.problems += held_problems(holder)
    values = {} if is_config_map(holder) else holder.data
    mig = MigLayout.DYNAMIC if values.get("mig") == "dynamic" else MigLayout.STATIC
    flags = PolicyFlags(_CHART_APIS.get(str(values.get("api"))), mig)
    overrides = {
        key: _text(values[name]) for name, key in CHART_OVERRIDES.items() if values.get(name) is not None
    }
    configs = []
    for document in readable_configs(holder):
        if config := _try_on_nodes(document, flags, overrides, checked):
            configs.append(config)
            if turns_mps_off(holder):
                complaint, remedy = "needs MPS, but mpsSupervisor.enabled is false", "Set it to true"
                faults = (Fault(path, complaint, remedy) for path in parts_needing_mps(config))
                checked.problems += (
                    respelt(document).refusal(Code.MPS_FAILED, fault).problem for fault in faults
                )
    if (
        mig is MigLayout.DYNAMIC
        and configs
        and not any(can_partition_on_demand(it, flags, KNOWN_CARDS) for it in configs)
    ):
        complaint = "has no effect: only DRA can partition on demand, and no config leaves it a card for that"
        fault = Fault(("mig",), complaint, "Set `api: dra`, here or in a rule for the cards that have MIG")
        checked.warnings.append(holder.refusal(Code.CONFIG_UNMET, fault).problem)


def _try_on_nodes(
    document: Document, flags: PolicyFlags, overrides: Mapping[str, str], checked: Checked
) -> Config | None:
    """Return the config as the agent would have it, unless the file has errors that are already reported."""
    try:
        alone = read_config(document, None, {})
    except BadInput:
        return None
    document = respelt(document)
    # A rule that was left out for an error would put the others' positions wrong.
    if len(alone.rules) < len(value_at(document.data, ("gpus",)) or ()):
        return None
    try:
        config = read_config(document, None, overrides) if overrides else alone
    except BadInput as error:
        if error.problem not in checked.problems:
            checked.problems.append(error.problem)
        return None
    checked.warnings += (
        it for it in config.warnings if it not in alone.warnings and it not in checked.warnings
    )
    checked.add(document, check_config(config, flags, KNOWN_CARDS), "config")
    return config


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
