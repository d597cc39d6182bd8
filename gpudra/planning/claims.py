"""Finds the claims that state their memory, and rewrites them for another way to share GPUs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import StrEnum

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, Json, dig
from adapters.k8s.codecs.claim_specs import MIG_CLASS, SHARED_CLASSES, UNSHARED_CLASS
from adapters.k8s.memory.api_server import merge
from core.model.config import Sharing
from core.model.document import Document
from core.model.quantity import parse_quantity
from core.model.resource_slice import DRIVER_NAME

SHARES_CLASS = SHARED_CLASSES[Sharing.MEMORY]

_GENERAL_CLASSES = (DRIVER_NAME, MIG_CLASS, UNSHARED_CLASS, SHARES_CLASS)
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


CHANGES = {
    SharingMode.WHOLE: f"ask for the class {DRIVER_NAME}",
    SharingMode.MIG: f"ask for firstAvailable of {MIG_CLASS} and {DRIVER_NAME}",
    SharingMode.SHARES: f"ask for the class {DRIVER_NAME}, with the amount in capacity.requests.memory",
}
"""This says what `rewritten_for` does to a request."""


def states_memory(documents: Iterable[Document]) -> bool:
    return any(_stated_memory(request) for it in documents for request in _requests(it.data))


def classes_named(documents: Iterable[Document]) -> set[str]:
    requests = (request for it in documents for request in _requests(it.data))
    return {
        it["deviceClassName"] for each in requests for it in each.get("firstAvailable") or [each["exactly"]]
    }


def rewritten_for(mode: SharingMode, document: Document) -> Document:
    """Return the document itself, unless it has a request that the mode would not serve as it is."""
    own = _requests(document.data)
    if (requests := [_request_for(mode, it) for it in own]) == own:
        return document
    patch: Json = {"requests": requests}
    for key in reversed(_PATHS[document.data["kind"]]):
        patch = {key: patch}
    return replace(document, data=merge(document.data, patch | {"apiVersion": f"{CLAIM.group}/v1"}))


def _request_for(mode: SharingMode, request: Json) -> Json:
    if not (memory := _stated_memory(request)) or _is_served(request["exactly"], mode):
        return request
    exactly = {key: value for key, value in request["exactly"].items() if key != "adminAccess"}
    whole = {**exactly, "deviceClassName": DRIVER_NAME}
    if mode is SharingMode.MIG:
        partition = {**exactly, "name": "partition", "deviceClassName": MIG_CLASS}
        return {"name": request["name"], "firstAvailable": [partition, {**whole, "name": "whole"}]}
    amount = {"capacity": {"requests": {"memory": memory}}} if mode is SharingMode.SHARES else {}
    return {"name": request["name"], "exactly": whole | amount}


def _is_served(exactly: Json, mode: SharingMode) -> bool:
    device_class = exactly["deviceClassName"]
    if mode is SharingMode.SHARES:
        return device_class in (DRIVER_NAME, SHARES_CLASS) and bool(dig(exactly, "capacity", "requests"))
    return device_class in ((MIG_CLASS,) if mode is SharingMode.MIG else (DRIVER_NAME, UNSHARED_CLASS))


def _requests(body: Json) -> list[Json]:
    is_claim = body["kind"] in _PATHS and body["apiVersion"].startswith(f"{CLAIM.group}/")
    requests = dig(body, *_PATHS[body["kind"]], "requests") if is_claim else None
    return list(map(_as_in_v1, requests or ()))


def _as_in_v1(request: Json) -> Json:
    """Return the request as v1 has it. In v1beta1, the fields of `exactly` are the request's own."""
    if request.get("exactly") or request.get("firstAvailable"):
        return request
    return {"name": request["name"], "exactly": {key: it for key, it in request.items() if key != "name"}}


def _stated_memory(request: Json) -> str | None:
    """Return the memory that a request for one device of a general class needs, if it says."""
    exactly = request.get("exactly") or {}
    is_one = exactly.get("count") in (None, 1) and exactly.get("allocationMode") in (None, "ExactCount")
    if not is_one or exactly.get("adminAccess") or exactly.get("deviceClassName") not in _GENERAL_CLASSES:
        return None
    if amounts := dig(exactly, "capacity", "requests"):
        return str(amounts["memory"]) if amounts.keys() == {"memory"} else None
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
