"""Follows the container runtime's config, which the GPU Operator changes while the agent runs."""

from dataclasses import dataclass, field, replace

from core.ports.clock import Clock
from core.ports.cluster import NodeView
from core.ports.runtime import ContainerRuntime
from core.problems import Problem, Unreachable
from core.runtime import Runtime
from core.triggers import Trigger, Triggers

# Far longer than a restart of the runtime takes.
_TRUSTED_SECONDS = 120


@dataclass(frozen=True)
class NodeSoftware:
    runtime: Runtime = field(default_factory=Runtime)
    kubelet_version: str = ""
    doubt: Problem | None = None
    """Why the runtime's facts are missing, or may be out of date."""


class RuntimeKeeper:
    """For one thread. Others read `software`, which is replaced whole."""

    def __init__(self, runtime: ContainerRuntime, node: NodeView, clock: Clock, triggers: Triggers) -> None:
        self._runtime = runtime
        self._node = node
        self._clock = clock
        self._triggers = triggers
        self._has_answered = False
        self._silent_since: float | None = None
        self.software = NodeSoftware()

    def refresh(self) -> None:
        """Ask again. A runtime that does not answer keeps its last answer, so a restart changes nothing."""
        before, node_says = self.software, self._node.runtime_version()
        try:
            now = NodeSoftware(self._runtime.describe(node_says))
            self._has_answered, self._silent_since = True, None
        except Unreachable as error:
            now = self._without_answer(node_says, error.problem)
        self.software = replace(now, kubelet_version=self._node.kubelet_version())
        if self.software != before:
            self._triggers.fire(Trigger.RUNTIME)

    def _without_answer(self, node_says: str, why: Problem) -> NodeSoftware:
        if not self._has_answered:
            return NodeSoftware(Runtime.named(node_says), doubt=why)
        if self._silent_since is None:
            self._silent_since = self._clock.seconds()
        is_old = self._clock.seconds() - self._silent_since >= _TRUSTED_SECONDS
        return NodeSoftware(self.software.runtime, doubt=why if is_old else None)
