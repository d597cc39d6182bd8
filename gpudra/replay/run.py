"""Reads the files of a replay, plays it, and notes what a reader of the result should know."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from adapters.files.tables.job_history import read_job_history
from core.errors import BadInput, Code
from core.planning.replay.events import ReplayOutcome, play
from core.planning.replay.fleet import NodeChoice, ReplayFleet
from core.planning.replay.jobs import WHOLE_GPU, HistoryJob
from core.text import counted, some_of
from gpudra.replay.fleet import FleetBuilder


@dataclass(frozen=True)
class ReplayFlags:
    history: Path
    node_flags: Sequence[str]
    node_list: Path | None
    whole_gpus: bool
    choice: NodeChoice


@dataclass(frozen=True)
class Replay:
    flags: ReplayFlags
    jobs: Sequence[HistoryJob]
    has_dates: bool
    fleet: ReplayFleet
    outcome: ReplayOutcome
    notes: Sequence[str]


def run_replay(flags: ReplayFlags, show_progress: Callable[[str], None]) -> Replay:
    """Play the history to its end, or raise BadInput."""
    if str(flags.history) == str(flags.node_list) == "-":
        raise BadInput(Code.BAD_FLAG, "The jobs and the nodes are both on standard input", "Name one file")
    history = read_job_history(flags.history)
    jobs = [job.rounded_up() for job in history.jobs] if flags.whole_gpus else history.jobs
    show_progress("Making the nodes")
    builder = FleetBuilder()
    if flags.node_list:
        builder.add_file(flags.node_list)
    builder.add_flags(flags.node_flags)
    fleet = builder.build(flags.choice)
    outcome = play(jobs, fleet, lambda started: show_progress(f"Started {started:,} of {len(jobs):,} jobs"))
    notes = [*history.notes, *builder.notes, *_unchecked(jobs, fleet), *_rounded_up(outcome, fleet)]
    return Replay(flags, jobs, history.has_dates, fleet, outcome, notes)


def _unchecked(jobs: Sequence[HistoryJob], fleet: ReplayFleet) -> Iterator[str]:
    asked = {
        "CPU": (any(job.millicores for job in jobs), [node.millicores for node in fleet.nodes]),
        "memory": (any(job.memory_bytes for job in jobs), [node.memory_bytes for node in fleet.nodes]),
    }
    for resource, (is_asked, amounts) in asked.items():
        if is_asked and (silent := amounts.count(math.inf)):
            yield f"The jobs' {resource} was not checked on {counted(silent, 'node')} with none stated"
    names = {name for job in jobs if job.milligpus for name in job.models}
    if absent := sorted(name for name in names if not fleet.accepted((name,))):
        yield f"Jobs list these models, which match no GPU of the fleet: {some_of(absent)}"


def _rounded_up(outcome: ReplayOutcome, fleet: ReplayFleet) -> Iterator[str]:
    """Name the jobs that held more than they asked for, since the figures count only what they asked for."""
    rounded = [run for run in outcome.runs if sum(run.held.values()) > run.job.milligpus]
    nodes = {node.name: node for node in fleet.nodes}
    if shares := [run for run in rounded if run.job.wants_share]:
        models = some_of(sorted({nodes[run.node].gpus[gpu].model for run in shares for gpu in run.held}))
        yield f"{counted(len(shares), 'job')} held a whole GPU for a fraction, as {models} cannot be shared"
    if larger := sum(run.job.milligpus > WHOLE_GPU for run in rounded):
        yield f"{counted(larger, 'job')} held whole GPUs for a fraction above 1"
