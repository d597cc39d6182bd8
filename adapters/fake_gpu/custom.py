"""Reads a file of custom cards. docs/guides/simulation.md gives the format."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from adapters.fake_gpu.models import Model
from adapters.fake_gpu.spec import CardSpec, lay_out, model_named, repeat
from core.errors import BadInput, Code
from core.model.document import Document, FieldError, FieldPath, schema_fault


def _written(pattern: str, in_words: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Input should be {in_words}")
        return text

    return AfterValidator(check)


_Text = Annotated[str, _written(r"[^\x00-\x1f\x7f]{1,96}", "one line of 1 to 96 characters")]
_UUID, _SAMPLE = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "01234567-89ab-cdef-0123-456789abcdef"
_Uuid = Annotated[str, _written(f"GPU-{_UUID}", f"like GPU-{_SAMPLE}")]
_Clique = Annotated[str, _written(rf"{_UUID}\.[0-9]{{1,9}}", f"like {_SAMPLE}.1")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)


class _Card(_Strict):
    model: str
    count: int = Field(1, ge=0)
    uuid: _Uuid | None = None
    minor: int | None = Field(None, ge=0, le=254)
    persistence_mode: bool = True
    clique: _Clique | None = None
    mig: list[str] | None = None
    # These replace the model's own figures.
    product_name: _Text = ""
    memory_mib: int | None = Field(None, gt=0, lt=2**40, alias="memoryMiB")
    time_slice_settable: bool = True
    time_slice_readable: bool = True


class _File(_Strict):
    gpus: list[_Card]


def read_custom_cards(document: Document) -> tuple[CardSpec, ...]:
    if document.data is None:
        raise document.refusal(Code.BAD_GPU_SPEC, FieldError((), "is empty", "List the cards under `gpus:`"))
    try:
        file = _File.model_validate(document.data)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] == "missing")
        fault = schema_fault(first["loc"], first["type"], first["msg"], _File.model_json_schema())
        raise document.refusal(Code.BAD_GPU_SPEC, fault) from error
    groups = [(_card(card, index, document), card.count) for index, card in enumerate(file.gpus)]
    # Laid out here once, while a card that cannot exist can still be traced to its line.
    for index, (card, _) in enumerate(groups):
        with _blaming(document, ("gpus", index, "mig")):
            lay_out([card], "")
    with _blaming(document, ("gpus",)):
        lay_out(cards := repeat(groups), "")
    return cards


@contextmanager
def _blaming(document: Document, path: FieldPath) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        cause = f"{document.place(path)}: {error.problem.cause}"
        raise BadInput(error.problem.code, cause, error.problem.remedy) from error


def _card(card: _Card, index: int, document: Document) -> CardSpec:
    try:
        model = model_named(card.model)
    except BadInput as error:
        fault = FieldError(
            ("gpus", index, "model"), f"is {card.model!r}, which is no GPU model", error.problem.remedy
        )
        raise document.refusal(Code.BAD_GPU_SPEC, fault) from error
    if card.clique and not model.reports_fabric:
        fault = FieldError(
            ("gpus", index, "clique"), f"is set on {card.model}, which reports no fabric", "Remove it"
        )
        raise document.refusal(Code.BAD_GPU_SPEC, fault)
    profiles = None if card.mig is None else tuple(profile.strip().lower() for profile in card.mig)
    return CardSpec(
        _with_figures(model, card), profiles, card.persistence_mode, card.uuid, card.minor, card.clique
    )


def _with_figures(model: Model, card: _Card) -> Model:
    """Return the model with each figure that the file gives in place of its own."""
    given = card.model_dump(by_alias=True, exclude_unset=True)
    return replace(
        model,
        product_name=given.get("productName", model.product_name),
        memory_mib=given.get("memoryMiB", model.memory_mib),
        time_slice_settable=given.get("timeSliceSettable", model.time_slice_settable),
        time_slice_readable=given.get("timeSliceReadable", model.time_slice_readable),
    )
