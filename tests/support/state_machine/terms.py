"""The machine's GPUs, what a config may say of each, and what a claim may ask."""

import json
from dataclasses import dataclass

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from adapters.fake_gpu.state import VolatileSettings
from core.model.gpu import ComputeMode, TimeSlice
from tests.support.simulated_node import mps_sharing, time_slicing

TUNED, FORGETFUL, OLD, CARVED, BLANK = range(5)
BY_HAND = VolatileSettings(TimeSlice.MEDIUM, ComputeMode.EXCLUSIVE_PROCESS)
HAND_MADE = ("2g.12gb", "1g.6gb")
GPUS = [
    GpuSpec(MODELS["t4"]),
    GpuSpec(MODELS["t4"], persistence_mode=False),
    GpuSpec(MODELS["p4"]),
    GpuSpec(MODELS["a30"], HAND_MADE),
    GpuSpec(MODELS["h100"]),
]
GPU_CHOICES = [*range(len(GPUS)), CARVED, BLANK, BLANK]
REPLICAS = 2
THREAD_LIMIT, MEMORY_LIMIT_MIB, SHARE_MIB = 30, 1024, 2048


@dataclass(frozen=True)
class Terms:
    api: str
    division: str | None = None


def _terms(*more):
    by_config = [Terms("dra", how) for how in (None, "timeSlicing", "mps", "mps", "memory")] * 2
    classic = [Terms("device-plugin", how) for how in (None, "timeSlicing", "mps")]
    return [*more, *by_config, *classic * 2, Terms("none")]


_DYNAMIC = Terms("dra", "dynamic")
TERMS = [_terms(), _terms(), _terms(), _terms(*[_DYNAMIC] * 4), _terms(*[_DYNAMIC] * 12)]
ASKS = [None, None, None, "Long", "Short", "Default", "MPS", "MPS", "MPS"]


def config_of(terms):
    extras = {"memory": {"shareBy": "memory"}, "dynamic": {"mig": "dynamic"}}
    rules = [
        {"match": {"index": index}, "api": it.api, **extras.get(it.division, {})}
        for index, it in enumerate(terms)
    ]
    sharing = {
        how: {"resources": [{"name": "nvidia.com/gpu", "replicas": REPLICAS, "devices": gpus}]}
        for how in ("timeSlicing", "mps")
        if (gpus := [index for index, it in enumerate(terms) if it.division == how])
    }
    return json.dumps(
        {"version": "v1", "flags": {"migStrategy": "single"}, "gpus": rules, "sharing": sharing}
    )


def claim_config(ask):
    """For whole GPUs and for partitions, which have no time slice."""
    if ask != "MPS":
        return [time_slicing(ask)] if ask else []
    limits = {
        "defaultActiveThreadPercentage": THREAD_LIMIT,
        "defaultPinnedDeviceMemoryLimit": f"{MEMORY_LIMIT_MIB}Mi",
    }
    return [mps_sharing(kind, **limits) for kind in ("GpuConfig", "MigDeviceConfig")]
