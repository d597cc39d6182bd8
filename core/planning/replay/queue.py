"""Holds the jobs that wait, and finds those that freed nodes may take without looking at the others."""

import heapq
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from core.planning.replay.jobs import HistoryJob
from core.planning.replay.nodes import NodeLoad

_GpuDemand = tuple[int, frozenset[str]]
"""A job asks for this many thousandths, of these models."""


class WaitingJobs:
    """Jobs are known by their position in the history, which must be in order of age."""

    def __init__(self, jobs: Sequence[HistoryJob], models: Sequence[frozenset[str]]) -> None:
        self.count = self.milligpus = 0
        self._jobs = jobs
        self._demands = [(job.milligpus, accepted) for job, accepted in zip(jobs, models, strict=True)]
        members = defaultdict[_GpuDemand, list[int]](list)
        for number, demand in enumerate(self._demands):
            members[demand].append(number)
        self._lines = {demand: _Line(numbers) for demand, numbers in members.items()}
        self._waiting = Counter[_GpuDemand]()

    @property
    def wanted_models(self) -> set[str]:
        return set().union(*{models for milligpus, models in self._waiting if milligpus})

    def has_one_as_small(self, number: int) -> bool:
        """Return whether a job waits for the same GPUs, and no more CPU or memory. If so, neither fits."""
        job, demand = self._jobs[number], self._demands[number]
        return self._lines[demand].first(-1, job.millicores, job.memory_bytes) is not None

    def add(self, number: int) -> None:
        job, demand = self._jobs[number], self._demands[number]
        self._lines[demand].put(number, job.millicores, job.memory_bytes)
        self._waiting[demand] += 1
        self.count += 1
        self.milligpus += job.milligpus

    def offer(self, freed: Collection[NodeLoad], start: Callable[[int], bool]) -> None:
        """Call `start`, oldest job first, for every job that may fit on these nodes when its turn comes.

        `start` returns whether the job started. No waiting job may fit on any other node.
        """
        found = (self._next_to_fit(demand, freed, -1) for demand in self._waiting)
        turns = sorted(number for number in found if number is not None)
        while turns:
            demand = self._demands[number := heapq.heappop(turns)]
            if start(number):
                self._remove(number)
                # When many nodes are freed at once, trying the next job is cheaper than a search for each.
                following = self._lines[demand].first(number, math.inf, math.inf)
            else:
                following = self._next_to_fit(demand, freed, number)
            if following is not None:
                heapq.heappush(turns, following)

    def _remove(self, number: int) -> None:
        demand = self._demands[number]
        self._lines[demand].put(number, math.inf, math.inf)
        self._waiting[demand] -= 1
        if not self._waiting[demand]:
            del self._waiting[demand]
        self.count -= 1
        self.milligpus -= self._jobs[number].milligpus

    def _next_to_fit(self, demand: _GpuDemand, nodes: Collection[NodeLoad], after: int) -> int | None:
        milligpus, models = demand
        rooms = {
            (it.free_millicores, it.free_memory_bytes) for it in nodes if milligpus <= it.room(models).largest
        }
        if not rooms:
            return None
        found = (self._lines[demand].first(after, *room) for room in rooms)
        return min((number for number in found if number is not None), default=None)


class _Line:
    """Holds the waiting jobs that ask for the same GPUs, in a segment tree.

    Each entry has the least CPU and the least memory that a job below it asks for, or infinity for no job.
    """

    def __init__(self, numbers: Sequence[int]) -> None:
        self._numbers = numbers
        self._leaves = 1 << len(numbers).bit_length()
        self._cpu = [math.inf] * (2 * self._leaves)
        self._memory = self._cpu.copy()

    def put(self, number: int, millicores: float, memory_bytes: float) -> None:
        cpu, memory = self._cpu, self._memory
        entry = self._leaves + bisect_right(self._numbers, number) - 1
        cpu[entry], memory[entry] = millicores, memory_bytes
        while entry := entry // 2:
            cpu[entry] = min(cpu[2 * entry], cpu[2 * entry + 1])
            memory[entry] = min(memory[2 * entry], memory[2 * entry + 1])

    def first(self, after: int, millicores: float, memory_bytes: float) -> int | None:
        """Return the oldest job that is younger than `after`, and asks for no more than this."""
        lowest = bisect_right(self._numbers, after)
        spans = [(1, 0, self._leaves)]
        while spans:
            entry, start, end = spans.pop()
            cpu = self._cpu[entry]
            if end <= lowest or cpu == math.inf or cpu > millicores or self._memory[entry] > memory_bytes:
                continue
            if entry >= self._leaves:
                return self._numbers[start]
            middle = (start + end) // 2
            spans += (2 * entry + 1, middle, end), (2 * entry, start, middle)
        return None
