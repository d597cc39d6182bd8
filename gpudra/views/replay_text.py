"""Prints the report of `gpudra replay`: the answer in a line, a chart, and the waiting times."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from rich.text import Text

from core.model.duration import format_duration
from core.text import some_of
from gpudra.views.replay import Report
from gpudra.views.terminal import hanging, joined, print_line, print_lines, print_table, styled

_CHART_COLUMNS = 60
_USE_ROWS, _WAITING_ROWS = 5, 3
_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ...:::##"
_MAX_CAUSES_SHOWN = 10


def print_report(report: Report) -> None:
    print_lines(hanging("", answer(report), "bold"))
    if report["timeline"]:
        print_lines([*hanging("", use_line(report)), *_charts(report)])
    if report["waitedJobs"]:
        print_line()
        print_table(("GPUS", "JOBS", "WAITED", "MEAN WAIT", "P50", "P90", "P99", "MAX"), wait_rows(report))
    if report["fragmentation"]["waitingSeconds"]:
        print_lines([Text(), *hanging("", fragmentation_line(report))])
    notes = [line for note in report["notes"] for line in hanging(styled("note: ", "dim"), f"{note}.")]
    for lines in filter(None, (list(_unrunnable(report["unrunnable"])), notes)):
        print_lines([Text(), *lines])


def answer(report: Report) -> str:
    """Say in a line whether the fleet was large enough."""
    fleet, waits, ran = report["fleet"], report["waitSeconds"], len(report["runs"])
    on_fleet = f"on {_counted(fleet['gpus'], 'GPU')} in {_counted(fleet['nodes'], 'node')}"
    if waited := report["waitedJobs"]:
        longest = duration_text(waits["max"])
        said = f"{waited:,} of {_counted(ran, 'job')} waited {on_fleet}, "
        said += f"for {duration_text(waits['total'] / waited)} on average and {longest} at most."
    else:
        said = f"{_counted(ran, 'job')} ran with no waiting {on_fleet}." if ran else f"No job ran {on_fleet}."
    if never := len(report["unrunnable"]):
        said += f" {_counted(never, 'job')} could never run."
    return said


def use_line(report: Report) -> str:
    length = duration_text(report["endSeconds"] - report["startSeconds"])
    gpu_jobs = sum(run["gpus"] > 0 for run in report["runs"])
    said = (
        f"{_counted(gpu_jobs, 'GPU job')} used {amount_text(report['gpuHours'])} GPU-hours in {length}: "
        f"{_gpus(report['peakGpus'])} at the peak, and {amount_text(report['meanGpus'])} on average, "
        f"which is {report['utilization']:.1%} of the fleet."
    )
    if report["waitedJobs"]:
        said += f" With no waiting, the peak would be {amount_text(report['peakGpusWithoutWaiting'])}."
    return said


def fragmentation_line(report: Report) -> str:
    found = report["fragmentation"]
    return (
        f"Fragmentation: in the {duration_text(found['waitingSeconds'])} that jobs waited for GPUs, "
        f"{_gpus(found['meanGpus'])} on average stayed free but of no use to them, "
        f"and {amount_text(found['peakGpus'])} at most."
    )


def wait_rows(report: Report) -> Iterator[list[str]]:
    everything = {**report, "size": "all", "jobs": len(report["runs"])}
    figures = "mean", "p50", "p90", "p99", "max"
    return (
        [
            it["size"],
            f"{it['jobs']:,}",
            f"{it['waitedJobs']:,}",
            *(duration_text(it["waitSeconds"][k]) for k in figures),
        ]
        for it in (*report["waitBySize"], everything)
    )


def _charts(report: Report) -> Iterator[Text]:
    timeline = report["timeline"]
    step = math.ceil(len(timeline) / _CHART_COLUMNS)
    columns = [timeline[first : first + step] for first in range(0, len(timeline), step)]
    charts = (
        ("GPUs in use", "gpusInUse", _USE_ROWS, "green"),
        ("Jobs waiting", "jobsWaiting", _WAITING_ROWS, "yellow"),
    )
    drawn = []
    for title, key, rows, style in charts:
        if any(peaks := [max(period[key]["peak"] for period in column) for column in columns]):
            drawn += [Text(), joined(f"{title} (peak of each column)"), *_chart(peaks, rows, style)]
    if drawn:
        start, end = (moment_text(report, report[key]) for key in ("startSeconds", "endSeconds"))
        yield from (*drawn, joined(f"{'':10}{start} {end:>{max(len(columns) - len(start) - 1, 0)}}"))


def _chart(values: Sequence[float], rows: int, style: str) -> Iterator[Text]:
    blocks = _BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII_BLOCKS
    top, steps = max(values), len(blocks) - 1
    heights = [math.ceil(value / top * rows * steps) for value in values]
    for row in reversed(range(rows)):
        label = {0: "0", rows - 1: amount_text(top)}.get(row, "")
        bars = "".join(blocks[min(max(height - row * steps, 0), steps)] for height in heights)
        yield joined(f"{label:>8} |", styled(bars.rstrip(), style))


def _unrunnable(jobs: Sequence[Report]) -> Iterator[Text]:
    names = defaultdict[str, list[str]](list)
    for job in jobs:
        names[f"{job['cause']}. {job['remedy']}."].append(job["name"])
    largest_first = sorted(names, key=lambda reason: -len(names[reason]))
    for reason in largest_first[:_MAX_CAUSES_SHOWN]:
        yield from hanging(styled("never runs: ", "red"), f"{some_of(names[reason])}: {reason}")
    if omitted := sum(len(names[reason]) for reason in largest_first[_MAX_CAUSES_SHOWN:]):
        yield from hanging(styled("never runs: ", "red"), f"{omitted:,} more, which -o json names.")


def moment_text(report: Report, seconds: float) -> str:
    if not report["hasDates"]:
        return duration_text(seconds)
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds):%Y-%m-%d %H:%M}"


def duration_text(seconds: float) -> str:
    return "<1s" if 0 < seconds < 1 else format_duration(seconds)


def amount_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{round(value, 2 if value >= 1 else 3):g}"


def _gpus(value: float) -> str:
    return f"{amount_text(value)} GPU{'' if value == 1 else 's'}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
