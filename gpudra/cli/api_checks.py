"""For `validate`: a config's rules that cannot work with the API that their cards would get."""

from collections.abc import Iterator

from adapters.files.config import read_config
from adapters.files.config_maps import readable_configs
from adapters.files.config_overrides import value_at
from core.config import MigLayout
from core.documents import Document, Fault
from core.node.policy import choose_door
from core.problems import BadInput, Code, Problem
from core.report import Door

_CHARTS_API = {door.value: door for door in (Door.DRA, Door.DEVICE_PLUGIN)}


def held_api_warnings(holder: Document) -> Iterator[Problem]:
    """Check each config in a ConfigMap, or in a chart's values, whose `api` the agents get as --api."""
    api = _CHARTS_API.get(str(value_at(holder.data, ("api",))))
    for document in readable_configs(holder):
        yield from api_warnings(document, api)


def api_warnings(document: Document, api: Door | None = None) -> Iterator[Problem]:
    try:
        config = read_config(document, None, {})
    except BadInput:
        return
    door, reason = choose_door(api, config, dra_served=True)
    # A rule that was left out for an error would put the others' positions wrong.
    if door is not Door.DEVICE_PLUGIN or len(config.rules) < len(value_at(document.data, ("gpus",)) or ()):
        return
    reason = reason.replace("--api", "the chart's `api`")
    remedy = "Add `api: dra` to the rule, or set the chart's `api` (the agent's --api) to dra"
    for position, rule in enumerate(config.rules):
        wishes = {"mig": rule.mig is MigLayout.DYNAMIC, "shareBy": rule.by_memory}
        for key in (key for key, wished in wishes.items() if wished and rule.api is None):
            complaint = f"needs DRA, but the API of the rule's cards would be {reason}"
            yield document.refusal(
                Code.CONFIG_UNMET, Fault(("gpus", position, key), complaint, remedy)
            ).problem
