"""Describes a job of a history, and the pod that stands for it."""

import json
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from core.model.claim_spec import MAX_DEVICES, ClaimSpec, DeviceRequest, SubRequest
from core.model.config import Sharing
from core.model.resource_slice import DRIVER_NAME
from core.scheduling.filter.requirements import CPU, MEMORY, PodRequirements

WHOLE_GPU = 1000
"""A GPU has this many thousandths."""
SECOND_MS = 1000

_ATTRIBUTES = f"device.attributes['{DRIVER_NAME}']"
_IS_SHARED = f"'sharing' in {_ATTRIBUTES} && {_ATTRIBUTES}.sharing == '{Sharing.MEMORY}'"


@dataclass(frozen=True, slots=True)
class HistoryJob:
    """A job runs on one node, for its duration from whenever it starts."""

    name: str
    submit_ms: int
    duration_ms: int
    milligpus: int
    millicores: int = 0
    memory_bytes: int = 0
    models: tuple[str, ...] = ()
    """It accepts GPUs of these models, or of any if there are none."""

    @property
    def whole_gpus(self) -> int:
        return -(-self.milligpus // WHOLE_GPU)

    @property
    def wants_share(self) -> bool:
        return 0 < self.milligpus < WHOLE_GPU

    def rounded_up(self) -> "HistoryJob":
        return replace(self, milligpus=self.whole_gpus * WHOLE_GPU)


def requirements_of(job: HistoryJob, product_names: frozenset[str]) -> PodRequirements:
    """Return the job's pod. If the job names models, it is limited to GPUs with these product names."""
    selectors = _by_product(product_names) if job.models else ()
    claims = _share(job.milligpus, selectors) if job.wants_share else _whole(job.whole_gpus, selectors)
    return PodRequirements(claims, compute=((CPU, job.millicores), (MEMORY, job.memory_bytes)))


@lru_cache(1024)
def _by_product(names: frozenset[str]) -> tuple[str, ...]:
    return (f"{_ATTRIBUTES}.productName in {json.dumps(sorted(names), ensure_ascii=False)}",)


def _share(milligpus: int, selectors: tuple[str, ...]) -> tuple[ClaimSpec, ...]:
    """Ask for a share of a GPU's memory or, failing that, for a GPU that cannot be shared."""
    memory = (("memory", Fraction(milligpus)),)
    share = SubRequest("gpu/share", DRIVER_NAME, (_IS_SHARED, *selectors), capacity=memory)
    whole = SubRequest("gpu/whole", DRIVER_NAME, selectors)
    return (ClaimSpec("gpus", (DeviceRequest("gpu", (share, whole)),)),)


def _whole(gpus: int, selectors: tuple[str, ...]) -> tuple[ClaimSpec, ...]:
    counts = (min(left, MAX_DEVICES) for left in range(gpus, 0, -MAX_DEVICES))
    requests = (DeviceRequest("gpu", (SubRequest("gpu", DRIVER_NAME, selectors, it),)) for it in counts)
    return tuple(ClaimSpec("gpus", (request,)) for request in requests)
