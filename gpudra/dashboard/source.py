"""Defines what the dashboard needs of a cluster, live or simulated."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from adapters.k8s.client.cache import CachedApi
from core.diagnostics.snapshot import FleetSnapshot, NodeSnapshot
from core.errors import Problem
from core.model.usage import HistoryPoint, NodeUsage

Usages = Mapping[str, NodeUsage | Problem]
"""This has each node's use, or why that is not known."""
History = Mapping[str, Sequence[HistoryPoint]]
"""This has each GPU's recent samples, oldest first."""


class Source(Protocol):
    """Any thread may call a source. Its methods raise nothing: what goes wrong is in their results."""

    name: str
    is_simulated: bool
    has_every_pod: bool
    """It is false if snapshots leave out some pods, such as those that ask for no device."""
    notes: Sequence[str]
    """These tell the viewer what the source leaves out."""
    poll_seconds: float
    """The agents are asked for their use this often."""

    @property
    def revision(self) -> int:
        """It changes whenever `snapshot` would return something else."""

    def snapshot(self) -> CachedApi: ...

    def usages(self, fleet: FleetSnapshot) -> Usages: ...

    def history(self, fleet: FleetSnapshot, node: NodeSnapshot) -> History | Problem: ...
