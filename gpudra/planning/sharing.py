"""Plans the same manifests with whole GPUs, MIG and shares, for the claims that state their memory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from adapters.fake_gpu.spec import names_a_file
from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, Json, dig
from adapters.k8s.codecs.claim_specs import MIG_CLASS, SHARED_CLASSES, UNSHARED_CLASS
from adapters.k8s.memory.api_server import merge
from core.errors import Code, Problem
from core.model.claim_spec import MAX_DEVICES
from core.model.config import MigPolicy, ServingApi, Sharing
from core.model.document import Document
from core.model.quantity import parse_quantity
from core.model.resource_slice import DRIVER_NAME
from core.model.resources import is_gpu_resource
from core.node.config_manager import CONFIG_LABEL, ConfigFlags
from core.scheduling.filter.requirements import PodRequirements
from gpudra.backends import read_spec
from gpudra.planning.setup import Setup
from gpudra.planning.survey import Refusals, Survey
from gpudra.planning.units import Unit
from gpudra.settings import Settings

SHARES_CONFIG = "{version: v1, gpus: [{match: {}, shareBy: memory}]}"

_SHARES_CLASS = SHARED_CLASSES[Sharing.MEMORY]
_ONE_DAEMON = Problem(Code.SHARING_UNSUPPORTED, "A container can use only one shared GPU", "Use whole GPUs")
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
        f"The config {SHARES_CONFIG}. A type that ends in @whole goes without it",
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


def is_in_mode(setup: Setup, mode: SharingMode) -> bool:
    """Return whether the user's own plan is already that of the mode."""
    stating = (it for document in setup.documents for it in _requests(document.data) if _stated_memory(it))
    is_whole = all(it["exactly"]["deviceClassName"] == DRIVER_NAME for it in stating)
    return mode is SharingMode.WHOLE and is_whole and setup.settings == Settings(node_name="")


def survey_in_mode(main: Survey, mode: SharingMode, directory: Path) -> tuple[Survey, Refusals]:
    """Survey the types with the mode's configuration in place of the user's, and the claims read for it."""
    flags = ConfigFlags(ServingApi.DRA, MigPolicy.DYNAMIC if mode is SharingMode.MIG else MigPolicy.STATIC)
    setup = replace(
        main.setup,
        settings=replace(main.setup.settings, config_path=None, config_flags=flags, mig_layouts_path=None),
        documents=[_read_for(mode, it) for it in main.setup.documents],
    )
    if mode is SharingMode.SHARES:
        return _survey_of_shares(setup, directory, any(map(_takes_several_gpus, main.units)))
    for it in main.setup.catalog.types.values():
        if mode is SharingMode.MIG and _needs_mig_mode(it.spec):
            setup = setup.with_variant(it.name, f"{it.name}@mig", f"{it.spec}@mig")
    return Survey(setup), {}


def _survey_of_shares(setup: Setup, directory: Path, needs_whole: bool) -> tuple[Survey, Refusals]:
    """Share every type's GPUs. The pods that take several get a variant of each type that does not."""
    (directory / "shares").write_text(SHARES_CONFIG)
    (directory / "whole").write_text("version: v1")
    shared = setup.catalog.types
    for name, it in shared.items() if needs_whole else ():
        setup = setup.with_variant(name, f"{name}@whole", it.spec)
    chosen = (
        f"{name}:{CONFIG_LABEL}={'shares' if name in shared else 'whole'}" for name in setup.catalog.types
    )
    settings = replace(setup.settings, config_path=directory)
    survey = Survey(replace(setup, labels=[*setup.labels, *chosen], settings=settings))
    return survey, {it: dict.fromkeys(shared, _ONE_DAEMON) for it in survey.units if _takes_several_gpus(it)}


def _takes_several_gpus(unit: Unit) -> bool:
    def gpus(pod: PodRequirements) -> int:
        requests = (request for claim in pod.claim_specs for request in claim.requests)
        claimed = sum(max(it.count or MAX_DEVICES for it in request.alternatives) for request in requests)
        return claimed + sum(count for name, count in pod.resources if is_gpu_resource(name))

    return any(gpus(pod) > 1 for pod in unit.requirements)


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


def _needs_mig_mode(spec: str) -> bool:
    """Return whether the SPEC has one model, which needs a reset to turn MIG on, and leaves it off."""
    gpus = read_spec(spec)
    is_plain = re.fullmatch(r"[^,@/]+", spec) and not names_a_file(spec)
    return bool(is_plain and gpus and gpus[0].model.mig_profiles and gpus[0].model.stores_mig_mode)
