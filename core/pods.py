"""The parts of a pod's spec that can come between a grant and the container."""

from collections.abc import Mapping
from dataclasses import dataclass

from core.claims import Ref


@dataclass(frozen=True)
class ContainerSpec:
    name: str
    resources: tuple[str, ...]
    """The `nvidia.com/` resources that it asks for, apart from those that a claim serves."""
    claims: Mapping[str, frozenset[str] | None]
    """By the name of each ResourceClaim that it uses, the requests that it has. None stands for all."""
    env: Mapping[str, str | None]
    """None for a value that comes from elsewhere."""
    mount_paths: tuple[str, ...]


@dataclass(frozen=True)
class PodSpec:
    ref: Ref
    runtime_class: str | None
    containers: tuple[ContainerSpec, ...]
    """Its init containers too."""
