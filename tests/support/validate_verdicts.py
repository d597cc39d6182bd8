"""What the property tests of `validate` share: simulated hardware, and the three verdicts."""

from dataclasses import replace

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import CardSpec

OK, DOUBT, ERROR = "ok", "a warning, or not checked", "an error"


def card(model, *partitions, **figures):
    return CardSpec(replace(MODELS[model], **figures), partitions or None)


def verdict(checked):
    return ERROR if checked.problems else DOUBT if checked.warnings or checked.unchecked else OK
