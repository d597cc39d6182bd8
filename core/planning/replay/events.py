"""Plays the jobs' arrivals and ends in order of time.

At each moment the jobs that end leave first. Then every waiting job that fits starts, oldest first, and then
the jobs that arrive. As in Kubernetes, a job that does not fit holds up no other.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from core.errors import Problem
from core.planning.replay.fleet import JobPlacement, ReplayFleet
from core.planning.replay.jobs import HistoryJob
from core.planning.replay.nodes import NodeLoad
from core.planning.replay.queue import WaitingJobs
from core.planning.replay.unrunnable import NodeSizes

_JOBS_BETWEEN_REPORTS = 250


@dataclass(frozen=True, slots=True)
class JobRun:
    job: HistoryJob
    start_ms: int
    node: str
    held: dict[str, int]
    """It held this many thousandths of each of these GPUs."""

    @property
    def end_ms(self) -> int:
        return self.start_ms + self.job.duration_ms

    @property
    def wait_ms(self) -> int:
        return self.start_ms - self.job.submit_ms


class FleetSample(NamedTuple):
    """This is the state from one moment until the next. GPUs are in thousandths."""

    time_ms: int
    in_use: int
    """The running jobs asked for this much."""
    jobs_waiting: int
    gpus_waiting: int
    fragmented: int
    """This much is free on GPUs of a model that some waiting job accepts."""


@dataclass(frozen=True)
class ReplayOutcome:
    runs: list[JobRun] = field(default_factory=list)
    """They are in order of their start."""
    unrunnable: list[tuple[HistoryJob, Problem]] = field(default_factory=list)
    samples: list[FleetSample] = field(default_factory=list)
    """The last is of an idle fleet. There are none if no job ran."""


def play(
    jobs: Iterable[HistoryJob], fleet: ReplayFleet, on_progress: Callable[[int], None] = lambda _: None
) -> ReplayOutcome:
    """Run every job that some node could run. `on_progress` is told how many have started."""
    outcome, sizes, runnable = ReplayOutcome(), NodeSizes(fleet.nodes), []
    for job in sorted(jobs, key=lambda job: job.submit_ms):
        if problem := sizes.why_never(job, fleet.accepted(job.models)):
            outcome.unrunnable.append((job, problem))
        else:
            runnable.append(job)
    _Replay(runnable, fleet, outcome, on_progress).run()
    return outcome


class _Replay:
    def __init__(
        self,
        jobs: list[HistoryJob],
        fleet: ReplayFleet,
        outcome: ReplayOutcome,
        on_progress: Callable[[int], None],
    ) -> None:
        self._jobs, self._fleet, self._outcome, self._on_progress = jobs, fleet, outcome, on_progress
        self._arrivals = deque((job.submit_ms, number) for number, job in enumerate(jobs))
        self._ends: list[tuple[int, int, JobPlacement]] = []
        self._waiting = WaitingJobs(jobs, [fleet.accepted(job.models) for job in jobs])
        self._now = self._in_use = 0

    def run(self) -> None:
        while self._arrivals or self._ends:
            self._now = int(min(it[0][0] if it else math.inf for it in (self._arrivals, self._ends)))
            self._end_jobs()
            self._admit_arrivals()
            self._take_sample()
        assert not self._waiting.count, "The allocator refused a job that an idle node has room for"

    def _end_jobs(self) -> None:
        freed = set()
        while self._ends and self._ends[0][0] == self._now:
            *_, placement = heapq.heappop(self._ends)
            self._fleet.remove(placement)
            self._in_use -= placement.job.milligpus
            freed.add(placement.node)
        if freed:
            self._waiting.offer(freed, partial(self._start, among=freed))

    def _admit_arrivals(self) -> None:
        while self._arrivals and self._arrivals[0][0] == self._now:
            _, number = self._arrivals.popleft()
            if self._waiting.has_one_as_small(number) or not self._start(number):
                self._waiting.add(number)

    def _start(self, number: int, among: Collection[NodeLoad] = ()) -> bool:
        job, runs = self._jobs[number], self._outcome.runs
        if not (placement := self._fleet.find_place(str(number), job, among)):
            return False
        runs.append(run := JobRun(job, self._now, placement.node.name, placement.held))
        if job.duration_ms:  # A job of no duration has left before the next one starts.
            self._fleet.add(placement)
            self._in_use += job.milligpus
            heapq.heappush(self._ends, (run.end_ms, number, placement))
        if not len(runs) % _JOBS_BETWEEN_REPORTS:
            self._on_progress(len(runs))
        return True

    def _take_sample(self) -> None:
        waiting = self._waiting
        fragmented = sum(self._fleet.free_by_model[model] for model in waiting.wanted_models)
        sample = FleetSample(self._now, self._in_use, waiting.count, waiting.milligpus, fragmented)
        self._outcome.samples.append(sample)
