"""Sums up a replay: its waiting times, and the fleet's state over periods of time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from core.planning.replay.events import FleetSample
from core.planning.replay.jobs import HistoryJob


@dataclass(frozen=True)
class WaitTimes:
    sorted_ms: Sequence[int]

    @property
    def waited(self) -> int:
        return sum(map(bool, self.sorted_ms))

    @property
    def total_ms(self) -> int:
        return sum(self.sorted_ms)

    @property
    def mean_ms(self) -> float:
        return self.total_ms / (len(self.sorted_ms) or 1)

    def percentile_ms(self, percent: int) -> int:
        """Return the shortest wait that this percentage of the jobs did not exceed."""
        rank = -(-percent * len(self.sorted_ms) // 100)
        return self.sorted_ms[rank - 1] if rank else 0


@dataclass(slots=True)
class Level:
    """Follows one amount through a period."""

    peak: int = 0
    integral: int = 0
    """This is the amount multiplied by the milliseconds that it lasted."""


@dataclass(frozen=True)
class Period:
    start_ms: int
    end_ms: int
    in_use: Level = field(default_factory=Level)
    jobs_waiting: Level = field(default_factory=Level)
    gpus_waiting: Level = field(default_factory=Level)
    fragmented: Level = field(default_factory=Level)

    def mean(self, level: Level) -> float:
        return level.integral / (self.end_ms - self.start_ms or 1)

    def add(self, sample: FleetSample, until_ms: int) -> None:
        lasted = min(until_ms, self.end_ms) - max(sample.time_ms, self.start_ms)
        levels = self.in_use, self.jobs_waiting, self.gpus_waiting, self.fragmented
        for level, amount in zip(levels, sample[1:], strict=True):
            level.integral += amount * lasted
            level.peak = max(level.peak, amount)


def periods(samples: Sequence[FleetSample], most: int) -> list[Period]:
    """Cut the replay into periods of equal length, to the millisecond. There are none if it took no time."""
    if len(samples) < 2:
        return []
    start, length = samples[0].time_ms, samples[-1].time_ms - samples[0].time_ms
    count = min(most, length)
    found = [Period(*ends) for ends in pairwise(start + length * n // count for n in range(count + 1))]
    current = 0
    for sample, following in pairwise(samples):
        while found[current].end_ms <= sample.time_ms:
            current += 1
        found[current].add(sample, following.time_ms)
        while found[current].end_ms < following.time_ms:
            current += 1
            found[current].add(sample, following.time_ms)
    return found


def gpu_jobs_waiting_ms(samples: Iterable[FleetSample]) -> int:
    """Return for how long some job was waiting for GPUs."""
    return sum(following.time_ms - it.time_ms for it, following in pairwise(samples) if it.gpus_waiting)


def peak_demand(jobs: Iterable[HistoryJob]) -> int:
    """Return the most thousandths that would be in use at once if no job had to wait."""
    changes = Counter[int]()
    for job in jobs:
        changes[job.submit_ms] += job.milligpus
        changes[job.submit_ms + job.duration_ms] -= job.milligpus
    return max(accumulate(changes[moment] for moment in sorted(changes)), default=0)
