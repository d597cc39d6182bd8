"""`gpudra replay`: plays a history of jobs through a fleet."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpudra.cli import options
from gpudra.cli.options import Exit


class PlacementFlag(StrEnum):
    """Repeats `NodeChoice`, whose module the agent must not load."""

    SPREAD = "spread"
    PACK = "pack"


def replay(
    history: Annotated[Path, typer.Argument(metavar="JOBS.csv", help="The history of jobs, or -.")],
    nodes: options.SimulatedNodes = None,
    node_list: Annotated[
        Path | None, typer.Option("--nodes", metavar="NODES.csv", help="A list of nodes. --node adds to it.")
    ] = None,
    whole_gpus: Annotated[
        bool, typer.Option("--whole-gpus", help="Round each fraction up to a whole GPU, instead of sharing.")
    ] = False,
    placement: Annotated[
        PlacementFlag, typer.Option(help="Give each job the least used node that it fits on, or the fullest.")
    ] = PlacementFlag.SPREAD,
    html: options.Html = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Play a history of jobs through a fleet, and show waiting times, use and fragmentation."""
    from core.planning.replay.fleet import NodeChoice
    from gpudra.replay.run import ReplayFlags, run_replay
    from gpudra.reports.destination import require_writable
    from gpudra.reports.replay import replay_page
    from gpudra.runtime import in_bulk
    from gpudra.views.replay import report_on
    from gpudra.views.replay_text import print_report
    from gpudra.views.terminal import print_json, status_line

    if html:
        require_writable(html, (history, node_list))
    flags = ReplayFlags(history, nodes or (), node_list, whole_gpus, NodeChoice(placement))
    with in_bulk(), status_line("Reading the jobs") as show_progress:
        report = report_on(run_replay(flags, show_progress))
        if html:
            replay_page(report).write(html)
    if output is options.Format.JSON:
        print_json(report)
    else:
        print_report(report)
    raise typer.Exit(Exit.FAILURE if report["unrunnable"] else Exit.SUCCESS)
