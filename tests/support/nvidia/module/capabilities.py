"""The capabilities that guard MIG. Each is a node in /dev/nvidia-caps, and opening it is the proof."""

from functools import cache

_MAX_GPUS, _MAX_GPU_INSTANCES, _MAX_COMPUTE_INSTANCES = 32, 15, 8


@cache
def capability_names() -> dict[int, str]:
    """Return them by minor number. The module numbers all that could exist, as nv-caps.c does."""
    parts = ("", *(f"/ci{compute}" for compute in range(_MAX_COMPUTE_INSTANCES)))
    partitions = (
        f"gpu{simulated}/gi{instance}{part}/access"
        for simulated in range(_MAX_GPUS)
        for instance in range(_MAX_GPU_INSTANCES)
        for part in parts
    )
    return dict(enumerate(["config", "monitor", *partitions], 1))


@cache
def capability_minors() -> dict[str, int]:
    return {name: minor for minor, name in capability_names().items()}
