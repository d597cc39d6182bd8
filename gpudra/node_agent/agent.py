"""The running node agent: its services, the table of its loops, and a runner for them."""

from collections.abc import Mapping, Sequence

from core.concurrency import Trigger
from core.errors import Code, Problem, bug
from core.model.node_status import GpuReading, GpuReport, NodeReport
from core.ports.events import warn_of_new
from gpudra.node_agent.loops import Connections, agent_loops, serves_dra
from gpudra.node_agent.services import NodeServices
from gpudra.runner.loop import Impact, Runner

# Each is far beyond the deadlines of the calls that a step makes.
_STALLED_SECONDS, _STUCK_SECONDS = 120, 900


class Agent:
    def __init__(self, services: NodeServices, connections: Connections, runner: Runner) -> None:
        self.services = services
        self._connections = connections
        self._runner = runner
        self._stalls: list[Problem] = []

    def start(self) -> None:
        self.services.recovery.recover()
        self.services.monitor.recover()
        self._runner.start(agent_loops(self.services, self._connections, self._look_for_stalls))

    def stop(self) -> None:
        """Running pods keep their GPUs."""
        self._runner.stop()
        self._connections.close(withdraw=serves_dra(self.services.config_manager))
        self.services.advertiser.stop()
        self.services.mps.close()
        self.services.backend.close()

    @property
    def is_settling(self) -> bool:
        """Whether the dispatcher or a GPU's worker is about to change what the report would say."""
        allocatable, effective_config = (
            self.services.advertisement.allocatable,
            self.services.config_manager.effective_config,
        )
        return allocatable is not None and (
            allocatable.is_provisional or allocatable.effective_config != effective_config
        )

    def report(self, blank: NodeReport, warnings: Sequence[Problem] = ()) -> NodeReport:
        allocatable = self.services.advertisement.allocatable
        on_dra = allocatable is None or (allocatable.uses_dra and serves_dra(self.services.config_manager))
        needs = (Impact.READINESS, Impact.DRA) if on_dra else (Impact.READINESS,)
        tasks = (task for task in self._runner.tasks if task.loop.is_in_report)
        failing = [(task.loop.need, problem) for task in tasks if (problem := task.problem)]
        obstacles = [problem for need, problem in failing if need in needs]
        obstacles += filter(None, [self._connections.why_unregistered()] if on_dra else [])
        others = (
            *warnings,
            *self._connections.warnings(),
            *self.services.checkpoint_reconciler.problems,
            *self._stalls,
            *(problem for need, problem in failing if need is None),
        )
        return self.services.status_builder.report(blank, obstacles, others)

    def labels(self) -> Mapping[str, str | None]:
        return self.services.status_builder.labels(
            self._connections.machine_type, self.services.node_view.labels()
        )

    def read_gpu(self, gpu: GpuReport) -> GpuReading:
        return self.services.status_builder.read_gpu(gpu)

    def why_dead(self) -> Problem | None:
        """Return only what a restart would fix, so never the GPU driver, the kubelet or the API server."""
        for task in self._runner.tasks:
            if task.loop.need and task.is_stalled(_STUCK_SECONDS):
                return bug(
                    TimeoutError(f"it has been trying to {task.loop.name} for over {_STUCK_SECONDS} s")
                )
        return self._connections.check_liveness()

    def _look_for_stalls(self) -> None:
        stalled = (task.loop.name for task in self._runner.tasks if task.is_stalled(_STALLED_SECONDS))
        before, self._stalls = self._stalls, [_stall(name) for name in stalled]
        warn_of_new(self.services.recorder, self._stalls, before)
        if self._stalls != before:
            self.services.triggers.fire(Trigger.PROBLEMS)


def _stall(name: str) -> Problem:
    cause = f"The agent has been trying to {name} for over {_STALLED_SECONDS} s; its other work goes on"
    return Problem(Code.AGENT_STALLED, cause, "Look for a hung GPU or disk in the node's kernel log")
