"""Reads the opaque parameters of NVIDIA's DRA driver, as strictly as that driver does."""

from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.alias_generators import to_camel

from core.model.claim import ConfigKind, MpsConfig, TimeSlicingConfig
from core.model.document import FieldError, schema_fault
from core.model.gpu import TimeSlice
from core.model.quantity import parse_quantity

_Quantity = Annotated[Fraction, PlainValidator(lambda value: parse_quantity(str(value)), str)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)


class _TimeSlicingConfig(_Strict):
    interval: Literal["Default", "Short", "Medium", "Long"] | None = None


class _MpsConfig(_Strict):
    default_active_thread_percentage: int | None = Field(None, ge=0, le=100)
    default_pinned_device_memory_limit: _Quantity | None = None
    default_per_device_pinned_memory_limit: dict[str, _Quantity] | None = None
    multi_user: bool | None = None


class _MigSharing(_Strict):
    strategy: Literal["TimeSlicing", "MPS"]
    mps_config: _MpsConfig | None = None


class _GpuSharing(_MigSharing):
    time_slicing_config: _TimeSlicingConfig | None = None


class _Header(_Strict):
    api_version: Literal["resource.nvidia.com/v1beta1"]
    kind: Literal["GpuConfig", "MigDeviceConfig", "VfioDeviceConfig"]


class _GpuConfig(_Header):
    sharing: _GpuSharing | None = None


class _MigDeviceConfig(_Header):
    sharing: _MigSharing | None = None


class _VfioDeviceConfig(_Header):
    iommu: dict[str, Any] | None = None


_MODELS: dict[str, type[_Header]] = {
    "MigDeviceConfig": _MigDeviceConfig,
    "VfioDeviceConfig": _VfioDeviceConfig,
}


def read_parameters(
    parameters: object,
) -> tuple[ConfigKind, TimeSlicingConfig | MpsConfig | None] | FieldError:
    """Return the kind of config and its sharing settings, or the first error in it."""
    model = (
        _MODELS.get(str(parameters.get("kind")), _GpuConfig) if isinstance(parameters, dict) else _GpuConfig
    )
    try:
        config = model.model_validate(parameters)
    except ValidationError as error:
        # A missing field is reported last, since a misspelt one explains it better.
        first = min(error.errors(), key=lambda found: found["type"] == "missing")
        return schema_fault(first["loc"], first["type"], first["msg"], model.model_json_schema())
    sharing = _read_sharing(getattr(config, "sharing", None))
    return sharing if isinstance(sharing, FieldError) else (ConfigKind(config.kind), sharing)


def _read_sharing(sharing: _MigSharing | None) -> TimeSlicingConfig | MpsConfig | FieldError | None:
    if sharing is None:
        return None
    slicing = sharing.time_slicing_config if isinstance(sharing, _GpuSharing) else None
    if sharing.strategy == "TimeSlicing":
        if sharing.mps_config:
            return _wrong_for_strategy("mpsConfig", sharing.strategy)
        return TimeSlicingConfig(TimeSlice((slicing and slicing.interval) or "Default"))
    if slicing:
        return _wrong_for_strategy("timeSlicingConfig", sharing.strategy)
    mps = sharing.mps_config or _MpsConfig.model_validate({})
    return MpsConfig(
        mps.default_active_thread_percentage,
        mps.default_pinned_device_memory_limit,
        tuple((mps.default_per_device_pinned_memory_limit or {}).items()),
        bool(mps.multi_user),
    )


def _wrong_for_strategy(field: str, strategy: str) -> FieldError:
    return FieldError(
        ("sharing", field), f"does not go with strategy {strategy}", "Remove it, or change the strategy"
    )
