"""Builds the report of `gpudra replay`, which is its JSON. Its times are seconds, and its amounts GPUs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from core.planning.replay.events import FleetSample, JobRun
from core.planning.replay.jobs import SECOND_MS, WHOLE_GPU
from core.planning.replay.nodes import NodeLoad
from core.planning.replay.statistics import (
    Level,
    Period,
    WaitTimes,
    gpu_jobs_waiting_ms,
    peak_demand,
    periods,
)
from gpudra.replay.run import Replay
from gpudra.views.terminal import problem_json

Report = dict[str, Any]

TIMELINE_PERIODS = 240
_GPU_HOUR = WHOLE_GPU * 3600 * SECOND_MS


def report_on(replay: Replay) -> Report:
    runs, samples, nodes = replay.outcome.runs, replay.outcome.samples, replay.fleet.nodes
    (whole,) = periods(samples, 1) or [Period(0, 0)]
    capacity, waits = sum(node.milligpus for node in nodes), _waits(runs)
    models = Counter(gpu.model for node in nodes for gpu in node.gpus.values())
    return {
        "wholeGpus": replay.flags.whole_gpus,
        "placement": replay.flags.choice.value,
        "fleet": {
            "nodes": len(nodes),
            "gpus": models.total(),
            "models": [{"model": model, "gpus": gpus} for model, gpus in models.most_common()],
        },
        "jobs": len(replay.jobs),
        "gpuJobs": sum(job.milligpus > 0 for job in replay.jobs),
        "waitedJobs": waits.waited,
        "hasDates": replay.has_dates,
        "startSeconds": _seconds(samples[0].time_ms if samples else 0),
        "endSeconds": _seconds(samples[-1].time_ms if samples else 0),
        "peakGpus": _gpus(whole.in_use.peak),
        "peakGpusWithoutWaiting": _gpus(peak_demand(run.job for run in runs)),
        "meanGpus": _gpus(whole.mean(whole.in_use)),
        "gpuHours": _number(whole.in_use.integral / _GPU_HOUR),
        "utilization": round(whole.mean(whole.in_use) / (capacity or 1), 6),
        "waitSeconds": _wait_seconds(waits),
        "waitBySize": _waits_by_size(runs),
        "fragmentation": _fragmentation(whole.fragmented, samples),
        "timeline": [_period(period) for period in periods(samples, TIMELINE_PERIODS)],
        "busiest": _busiest(samples, runs, nodes) if samples else None,
        "unrunnable": [{"name": job.name, **problem_json(why)} for job, why in replay.outcome.unrunnable],
        "runs": [_run(run) for run in runs],
        "notes": list(replay.notes),
    }


def _waits(runs: Iterable[JobRun]) -> WaitTimes:
    return WaitTimes(sorted(run.wait_ms for run in runs))


def _wait_seconds(waits: WaitTimes) -> Report:
    return {
        "mean": _seconds(waits.mean_ms),
        "p50": _seconds(waits.percentile_ms(50)),
        "p90": _seconds(waits.percentile_ms(90)),
        "p99": _seconds(waits.percentile_ms(99)),
        "max": _seconds(waits.percentile_ms(100)),
        "total": _seconds(waits.total_ms),
    }


def _waits_by_size(runs: Iterable[JobRun]) -> list[Report]:
    by_size = defaultdict[tuple[int, bool], list[JobRun]](list)
    for run in runs:
        by_size[run.job.whole_gpus, not run.job.wants_share].append(run)
    return [
        {
            "size": str(gpus) if is_whole else "<1",
            "jobs": len(members),
            "waitedJobs": (waits := _waits(members)).waited,
            "waitSeconds": _wait_seconds(waits),
        }
        for (gpus, is_whole), members in sorted(by_size.items())
    ]


def _fragmentation(fragmented: Level, samples: Sequence[FleetSample]) -> Report:
    waiting_ms = gpu_jobs_waiting_ms(samples)
    return {
        "waitingSeconds": _seconds(waiting_ms),
        "meanGpus": _gpus(fragmented.integral / (waiting_ms or 1)),
        "peakGpus": _gpus(fragmented.peak),
        "gpuHours": _number(fragmented.integral / _GPU_HOUR),
    }


def _period(period: Period) -> Report:
    def mean_and_peak(level: Level, unit: int = WHOLE_GPU) -> Report:
        return {"mean": _number(period.mean(level) / unit), "peak": _number(level.peak / unit)}

    return {
        "startSeconds": _seconds(period.start_ms),
        "endSeconds": _seconds(period.end_ms),
        "gpusInUse": mean_and_peak(period.in_use),
        "jobsWaiting": mean_and_peak(period.jobs_waiting, 1),
        "gpusWaiting": mean_and_peak(period.gpus_waiting),
        "fragmentedGpus": mean_and_peak(period.fragmented),
    }


def _busiest(samples: Sequence[FleetSample], runs: Iterable[JobRun], nodes: Iterable[NodeLoad]) -> Report:
    """Describe the first moment with the most GPUs in use and, of those, with the most waited for."""
    sample = max(samples, key=lambda it: (it.in_use, it.gpus_waiting))
    holders = defaultdict[tuple[str, str], list[Report]](list)
    for run in (run for run in runs if run.start_ms <= sample.time_ms < run.end_ms):
        for gpu, milligpus in run.held.items():
            holders[run.node, gpu].append({"name": run.job.name, "share": _gpus(milligpus)})

    def gpus_of(node: NodeLoad) -> list[Report]:
        return [
            {"name": gpu.name, "model": gpu.model, "jobs": holders.get((node.name, gpu.name), [])}
            for gpu in node.gpus.values()
        ]

    return {
        "seconds": _seconds(sample.time_ms),
        "gpusInUse": _gpus(sample.in_use),
        "jobsWaiting": sample.jobs_waiting,
        "nodes": [{"name": node.name, "gpus": gpus_of(node)} for node in nodes],
    }


def _run(run: JobRun) -> Report:
    return {
        "name": run.job.name,
        "gpus": _gpus(run.job.milligpus),
        "node": run.node,
        "startSeconds": _seconds(run.start_ms),
        "endSeconds": _seconds(run.end_ms),
        "waitSeconds": _seconds(run.wait_ms),
    }


def _seconds(milliseconds: float) -> float:
    return _number(milliseconds / SECOND_MS)


def _gpus(milligpus: float) -> float:
    return _number(milligpus / WHOLE_GPU)


def _number(value: float) -> float:
    rounded = round(value, 6)
    return int(rounded) if rounded.is_integer() else rounded
