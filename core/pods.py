"""The parts of a pod's spec that can come between a grant and the container."""

from collections.abc import Mapping
from dataclasses import dataclass

from core.claims import Ref


@dataclass(frozen=True)
class ContainerSpec:
    name: str
    resources: tuple[str, ...]
    """The `nvidia.com/` resources that it asks for."""
    claims: Mapping[str, bool]
    """By the name of each ResourceClaim that it uses, whether it has all of that claim's requests."""
    env: Mapping[str, str | None]
    """None for a value that comes from elsewhere."""
    mount_paths: tuple[str, ...]


@dataclass(frozen=True)
class PodSpec:
    ref: Ref
    runtime_class: str | None
    containers: tuple[ContainerSpec, ...]
    """Its init containers too."""
