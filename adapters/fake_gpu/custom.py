"""Reads a file of custom GPUs. docs/reference/simulated-gpus.md gives the format."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.alias_generators import to_camel

from adapters.fake_gpu.models import Model
from adapters.fake_gpu.spec import GpuSpec, NodeSpec, lay_out, model_named, repeat
from core.errors import BadInput, Code
from core.model.document import Document, FieldError, FieldPath, schema_fault
from core.model.quantity import MEBIBYTE, parse_quantity


def _matching(pattern: str, in_words: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Input should be {in_words}")
        return text

    return AfterValidator(check)


def _quantity_above(least: int, in_words: str) -> PlainValidator:
    def check(value: object) -> str:
        with suppress(ValueError):
            if parse_quantity(str(value)) > least:
                return str(value)
        raise ValueError(f"Input should be {in_words}")

    return PlainValidator(check)


_Text = Annotated[str, _matching(r"[^\x00-\x1f\x7f]{1,96}", "one line of 1 to 96 characters")]
_UUID, _SAMPLE = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "01234567-89ab-cdef-0123-456789abcdef"
_Uuid = Annotated[str, _matching(f"GPU-{_UUID}", f"like GPU-{_SAMPLE}")]
_Clique = Annotated[str, _matching(rf"{_UUID}\.[0-9]{{1,9}}", f"like {_SAMPLE}.1")]
_Cpu = Annotated[str, _quantity_above(0, "a number of CPUs, such as 8 or 7910m")]
# So small a number is gigabytes without their unit.
_Memory = Annotated[str, _quantity_above(MEBIBYTE, "an amount with its unit, such as 64Gi")]
_LABEL_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_WORD}", re.ASCII)
_LabelValue = Annotated[
    str, _matching(f"(?a)({_LABEL_WORD})?", "at most 63 letters, digits, dashes, dots and underscores")
]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)


class _Gpu(_Strict):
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
    gpus: list[_Gpu]
    cpu: _Cpu | None = None
    memory: _Memory | None = None
    labels: dict[str, _LabelValue] | None = None


def read_custom_node(document: Document) -> NodeSpec:
    file = _validated(document)
    for key in file.labels or ():
        if not _LABEL_KEY.fullmatch(key):
            fault = FieldError(("labels", key), "is not a label's key", "Write it like example.com/pool")
            raise document.refusal(Code.BAD_GPU_SPEC, fault)
    amounts = {name: amount for name, amount in (("cpu", file.cpu), ("memory", file.memory)) if amount}
    return NodeSpec(_gpus(file, document), file.labels or {}, amounts, amounts)


def _validated(document: Document) -> _File:
    if document.data is None:
        raise document.refusal(Code.BAD_GPU_SPEC, FieldError((), "is empty", "List the GPUs under `gpus:`"))
    try:
        return _File.model_validate(document.data)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] == "missing")
        fault = schema_fault(first["loc"], first["type"], first["msg"], _File.model_json_schema())
        raise document.refusal(Code.BAD_GPU_SPEC, fault) from error


def _gpus(file: _File, document: Document) -> tuple[GpuSpec, ...]:
    groups = [(_gpu(gpu, index, document), gpu.count) for index, gpu in enumerate(file.gpus)]
    # The GPUs are laid out here as a check, while one that cannot exist can still be traced to its line.
    for index, (gpu, _) in enumerate(groups):
        with _located_at(document, ("gpus", index, "mig")):
            lay_out([gpu], "")
    with _located_at(document, ("gpus",)):
        lay_out(gpus := repeat(groups), "")
    return gpus


@contextmanager
def _located_at(document: Document, path: FieldPath) -> Iterator[None]:
    """Prefix any BadInput with the place of this field in the file."""
    try:
        yield
    except BadInput as error:
        cause = f"{document.place(path)}: {error.problem.cause}"
        raise BadInput(error.problem.code, cause, error.problem.remedy) from error


def _gpu(gpu: _Gpu, index: int, document: Document) -> GpuSpec:
    try:
        model = model_named(gpu.model)
    except BadInput as error:
        fault = FieldError(
            ("gpus", index, "model"), f"is {gpu.model!r}, which is no GPU model", error.problem.remedy
        )
        raise document.refusal(Code.BAD_GPU_SPEC, fault) from error
    if gpu.clique and not model.reports_fabric:
        fault = FieldError(
            ("gpus", index, "clique"), f"is set on {gpu.model}, which reports no fabric", "Remove it"
        )
        raise document.refusal(Code.BAD_GPU_SPEC, fault)
    profiles = None if gpu.mig is None else tuple(profile.strip().lower() for profile in gpu.mig)
    return GpuSpec(
        model=_with_figures(model, gpu),
        mig_profiles=profiles,
        persistence_mode=gpu.persistence_mode,
        uuid=gpu.uuid,
        minor=gpu.minor,
        clique=gpu.clique,
    )


def _with_figures(model: Model, gpu: _Gpu) -> Model:
    """Return the model with each figure that the file gives in place of its own."""
    given = gpu.model_dump(by_alias=True, exclude_unset=True)
    return replace(
        model,
        product_name=given.get("productName", model.product_name),
        memory_mib=given.get("memoryMiB", model.memory_mib),
        time_slice_settable=given.get("timeSliceSettable", model.time_slice_settable),
        time_slice_readable=given.get("timeSliceReadable", model.time_slice_readable),
    )
