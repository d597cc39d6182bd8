"""What the property tests of `validate` share: simulated hardware, and the three verdicts."""

from dataclasses import replace

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec

OK, DOUBT, ERROR = "ok", "a warning, or not checked", "an error"


def gpu(model, *partitions, **figures):
    return GpuSpec(replace(MODELS[model], **figures), partitions or None)


def verdict(checked):
    return ERROR if checked.problems else DOUBT if checked.warnings or checked.unchecked else OK
