"""Plans the same manifests with whole GPUs, MIG and shares, for the claims that state their memory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, Json, dig
from adapters.k8s.codecs.claim_specs import MIG_CLASS, SHARED_CLASSES, UNSHARED_CLASS
from adapters.k8s.memory.api_server import merge
from core.model.config import MigPolicy, ServingApi, Sharing
from core.model.document import Document
from core.model.quantity import parse_quantity
from core.model.resource_slice import DRIVER_NAME
from core.node.config_manager import ConfigFlags
from gpudra.backends import read_spec
from gpudra.planning.catalog import Catalog
from gpudra.planning.setup import Setup

SHARES_CONFIG = "{version: v1, gpus: [{match: {}, shareBy: memory}]}"

_SHARES_CLASS = SHARED_CLASSES[Sharing.MEMORY]
_GENERAL_CLASSES = (DRIVER_NAME, MIG_CLASS, UNSHARED_CLASS, _SHARES_CLASS)
_PATHS = {CLAIM.name: ("spec", "devices"), CLAIM_TEMPLATE.name: ("spec", "spec", "devices")}

_MEMORY = rf"device\.capacity\[['\"]{re.escape(DRIVER_NAME)}['\"]\](?:\.memory|\[['\"]memory['\"]\])"
_QUANTITY = r"\(quantity\(['\"]([0-9.]+[A-Za-z]*)['\"]\)\)"
_AT_LEAST = re.compile(
    rf"{_MEMORY}\.(?:compareTo{_QUANTITY}(?:>=0|>0|>-1)|isGreaterThan{_QUANTITY})|!{_MEMORY}\.isLessThan{_QUANTITY}"
)


class SharingMode(StrEnum):
    WHOLE = "whole"
    MIG = "mig"
    SHARES = "shares"


@dataclass(frozen=True)
class ModeGuide:
    configuration: str
    claims: str


GUIDES = {
    SharingMode.WHOLE: ModeGuide(
        "The agent's defaults", f"the class {DRIVER_NAME}: a whole GPU with at least that memory"
    ),
    SharingMode.MIG: ModeGuide(
        "--mig dynamic. A type that ends in @mig has MIG mode turned on beforehand",
        f"firstAvailable of {MIG_CLASS} and {DRIVER_NAME}: the smallest free partition with that memory, "
        "or else a whole GPU",
    ),
    SharingMode.SHARES: ModeGuide(
        f"The config {SHARES_CONFIG}",
        f"firstAvailable of {_SHARES_CLASS} and {UNSHARED_CLASS}: that much of a GPU's memory, or a whole "
        "GPU that cannot be shared",
    ),
}
_CLASSES = {
    SharingMode.WHOLE: (DRIVER_NAME,),
    SharingMode.MIG: (MIG_CLASS, DRIVER_NAME),
    SharingMode.SHARES: (_SHARES_CLASS, UNSHARED_CLASS),
}


def states_memory(documents: Sequence[Document]) -> bool:
    return any(_stated_memory(request) for it in documents for request in _requests(it.data))


def in_mode(setup: Setup, mode: SharingMode, directory: Path) -> Setup:
    """Return the setup with the mode's configuration in place of the user's, and its claims read for it."""
    config = None
    if mode is SharingMode.SHARES:
        (config := directory / "shares.yaml").write_text(SHARES_CONFIG)
    flags = ConfigFlags(ServingApi.DRA, MigPolicy.DYNAMIC if mode is SharingMode.MIG else MigPolicy.STATIC)
    settings = replace(setup.settings, config_path=config, config_flags=flags, mig_layouts_path=None)
    setup = replace(setup, settings=settings, documents=[_read_for(mode, it) for it in setup.documents])
    return _with_mig_mode_on(setup) if mode is SharingMode.MIG else setup


def _requests(body: Json) -> list[Json]:
    return dig(body, *_PATHS[body["kind"]], "requests") or [] if body["kind"] in _PATHS else []


def _stated_memory(request: Json) -> str | None:
    """Return the memory that a request for one device of a general class needs, if it says."""
    exactly = request.get("exactly") or {}
    is_one = exactly.get("count") in (None, 1) and exactly.get("allocationMode") in (None, "ExactCount")
    if not is_one or exactly.get("adminAccess") or exactly.get("deviceClassName") not in _GENERAL_CLASSES:
        return None
    if amount := dig(exactly, "capacity", "requests", "memory"):
        return str(amount)
    expressions = (dig(it, "cel", "expression") or "" for it in exactly.get("selectors") or ())
    return max((it for each in expressions for it in _lower_bounds(each)), key=parse_quantity, default=None)


def _lower_bounds(expression: str) -> Iterator[str]:
    """Yield the least memory in each condition that the whole expression requires."""
    plain = "".join(expression.split())
    for condition in plain.split("&&") if not re.search(r"\|\||\?|!\(", plain) else ():
        while condition.startswith("(") and condition.endswith(")"):
            condition = condition[1:-1]
        if found := _AT_LEAST.fullmatch(condition):
            yield next(filter(None, found.groups()))


def _read_for(mode: SharingMode, document: Document) -> Document:
    if not any(map(_stated_memory, requests := _requests(document.data))):
        return document
    patch: Json = {"requests": [_request_for(mode, it) for it in requests]}
    for key in reversed(_PATHS[document.data["kind"]]):
        patch = {key: patch}
    return replace(document, data=merge(document.data, patch))


def _request_for(mode: SharingMode, request: Json) -> Json:
    if not (memory := _stated_memory(request)):
        return request
    exactly = {**request["exactly"], "capacity": {"requests": {"memory": memory}}}
    exactly.pop("adminAccess", None)
    if len(classes := _CLASSES[mode]) == 1:
        return {"name": request["name"], "exactly": {**exactly, "deviceClassName": classes[0]}}
    named = zip((mode.value, "whole"), classes, strict=True)
    alternatives = [{**exactly, "name": name, "deviceClassName": it} for name, it in named]
    return {"name": request["name"], "firstAvailable": alternatives}


def _with_mig_mode_on(setup: Setup) -> Setup:
    """Add a variant of each type whose GPUs need a reset to turn MIG on, as Ampere's do."""
    catalog: Catalog = setup.catalog
    documents, labels = list(setup.documents), list(setup.labels)
    for it in setup.catalog.types.values():
        if not _needs_mig_mode(it.spec):
            continue
        catalog = catalog.with_variant(it.name, name := f"{it.name}@mig", f"{it.spec}@mig")
        renamed = {"metadata": {"name": catalog.types[name].node_name}}
        nodes = (each for each in setup.documents if each.data["kind"] == "Node")
        own = (each for each in nodes if dig(each.data, "metadata", "name") == it.node_name)
        documents += (replace(each, data=merge(each.data, renamed)) for each in own)
        labels += (
            name + flag.removeprefix(it.name) for flag in setup.labels if flag.startswith(f"{it.name}:")
        )
    return replace(setup, catalog=catalog, documents=documents, labels=labels)


def _needs_mig_mode(spec: str) -> bool:
    gpus = read_spec(spec)
    is_plain = re.fullmatch(r"[^,@/]+", spec) and not spec.lower().endswith((".yaml", ".yml", ".json"))
    return bool(is_plain and gpus and gpus[0].model.mig_profiles and gpus[0].model.architecture == "Ampere")
