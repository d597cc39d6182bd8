"""The types for your own scenario steps, which `gpudra test --steps FILE.py` loads.

A step that has a parameter named `cluster` is given a `Cluster`. This is gpudra's only public module. A later
release may add names, fields and methods to it, and keeps all of these. See docs/guides/own-steps.md.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

__all__ = ["Claim", "Cluster", "Gpu", "Node", "Owner", "Pod"]

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """This is one physical GPU, as its node's agent reports it. Its node and index identify it."""

    node: str
    index: int
    product: str | None = field(compare=False)
    """This is a name such as `Tesla T4`, or None if the GPU has never answered."""
    memory_bytes: int | None = field(compare=False)
    problem: str | None = field(compare=False)
    """This is the code for which the GPU is withdrawn, or None while it is in service."""


@dataclass(frozen=True, kw_only=True)
class Node:
    """This is a node, under the name that the scenario gave it."""

    name: str
    labels: Mapping[str, str] = field(hash=False)
    gpus: tuple[Gpu, ...]


@dataclass(frozen=True, kw_only=True)
class Owner:
    """This is the workload that a pod comes from: a Deployment, say, and not its ReplicaSet."""

    kind: str
    name: str


@dataclass(frozen=True, kw_only=True)
class Pod:
    """This is a pod as it was when it was read."""

    name: str
    labels: Mapping[str, str] = field(hash=False)
    owner: Owner | None
    phase: str
    """This is Pending, Running, Succeeded, Failed or Unknown."""
    ready: bool
    node: str | None
    gpus: tuple[Gpu, ...]
    """The pod holds all or a part of each. A GPU is listed once, however many parts of it the pod holds."""


@dataclass(frozen=True, kw_only=True)
class Claim:
    """This is a ResourceClaim as it was when it was read."""

    name: str
    labels: Mapping[str, str] = field(hash=False)
    allocated: bool
    gpus: tuple[Gpu, ...]
    """The claim holds all or a part of each. Admin access holds nothing."""
    pods: tuple[str, ...]
    """These are the names of the pods for which it is reserved."""


class Cluster(Protocol):
    """Reads and changes the scenario's cluster, whether that is the embedded one or a live one."""

    def pods(self) -> tuple[Pod, ...]:
        """Return the scenario's pods by name, without those that are being deleted."""

    def claims(self) -> tuple[Claim, ...]:
        """Return the scenario's ResourceClaims by name."""

    def nodes(self) -> tuple[Node, ...]:
        """Return the scenario's nodes by name. If it has named none, return all those of the cluster."""

    def apply(self, *manifests: str | Path | Mapping[str, Any]) -> None:
        """Apply YAML text, objects, and files or directories. A path is relative to the feature file."""

    def delete(self, kind: str, name: str) -> None:
        """Delete a Pod, a ResourceClaim or any object that the scenario has applied, without waiting."""

    def inject_xid(self, gpu: Gpu, xid: int) -> None:
        """Have a simulated GPU of the scenario's nodes report an Xid. With 79, it falls off the bus."""

    def eventually(self, check: Callable[[], _T]) -> _T:
        """Let the cluster work until `check` passes, and return its result.

        A check fails by raising AssertionError, or by returning a false value other than None, such as an
        empty list. Its last failure fails the step.
        """
