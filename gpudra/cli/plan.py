"""`gpudra plan`: finds the cheapest fleet that runs some manifests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from core.errors import BadInput, Code
from core.model.config import ServingApi
from core.model.releases import NEWEST
from gpudra import runtime
from gpudra.cli import options
from gpudra.cli.flag_groups import AgentFlags, config_flags_given, with_flag_groups
from gpudra.cli.options import Exit

MAX_SPARE_NODES = 100

NodeTypes = Annotated[
    list[str],
    typer.Option(
        "--node-type",
        metavar="[NAME=]SPEC",
        help=f"A node that can be bought; repeat for more. {options.SPEC_HELP}",
    ),
]
Prices = Annotated[
    list[str] | None,
    typer.Option(
        "--price", metavar="NAME=AMOUNT", help="The price of one node of a type. Give all, or none."
    ),
]
SpareNodes = Annotated[
    int,
    typer.Option(
        metavar="N", min=0, max=MAX_SPARE_NODES, help="Still run everything after losing any N nodes."
    ),
]
TimeLimit = Annotated[
    str, typer.Option(metavar="TIME", help="Stop searching after this long, and give the best answer so far.")
]
All = Annotated[bool, typer.Option("--all", help="Simulate every option, even for many pods.")]
Save = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write the configs and the changed claims that the options need here."),
]


@with_flag_groups
def plan(
    invocation: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Manifests, directories of them, or -.")
    ],
    *,
    node_types: NodeTypes,
    prices: Prices = None,
    spare_nodes: SpareNodes = 0,
    time_limit: TimeLimit = "60s",
    everything: All = False,
    save: Save = None,
    recursive: options.Recursive = False,
    label: options.NodeLabels = None,
    kube_version: options.KubeVersion = None,
    agent: AgentFlags,
    html: options.Html = None,
    output: options.WideOutput = options.WideFormat.TEXT,
) -> None:
    """Find the cheapest fleet that runs manifests, and prove it by simulation. Needs no cluster."""
    from adapters.k8s.memory.control_plane import parse_version
    from core.planning.purchase.model import Deadline
    from gpudra.planning.catalog import read_catalog
    from gpudra.planning.comparison import Comparison
    from gpudra.planning.planner import Planner
    from gpudra.planning.setup import Setup
    from gpudra.planning.solver import installed_solver
    from gpudra.reports.destination import require_writable
    from gpudra.simulation.fleet import FleetCopy, control_plane_for
    from gpudra.simulation.manifests import read_manifests
    from gpudra.simulation.run import require_usable_layouts
    from gpudra.views.plan import is_complete, report_on
    from gpudra.views.plan_text import print_plan
    from gpudra.views.terminal import print_json, status_line

    if html:
        require_writable(html, (*files, agent.config, agent.mig_layouts))
    catalog, solver = read_catalog(node_types, prices or ()), installed_solver()
    is_number = time_limit.replace(".", "", 1).isdecimal()
    seconds = options.seconds_in("--time-limit", f"{time_limit}s" if is_number else time_limit)
    require_usable_layouts(settings := agent.settings)
    release = NEWEST if kube_version is None else parse_version(kube_version)
    control_plane = control_plane_for(FleetCopy(), release, agent.api.serving_api is ServingApi.DRA)
    with runtime.in_bulk(), _directory_for_files(save) as directory:
        manifests = read_manifests(files, recursive)
        setup = Setup(
            catalog,
            manifests.documents,
            settings,
            control_plane,
            labels=label or (),
            files=files,
            agent_flags=list(_config_flags(agent)),
            other_flags=[
                *(["--kube-version", kube_version] if kube_version else []),
                *["--strict-tuning"] * agent.strict_tuning,
                *["-R"] * recursive,
            ],
            is_configured=any(config_flags_given(invocation)),
        )
        with status_line("Starting a node of each type") as show:
            planner = Planner(solver, Deadline(runtime.SystemClock(), seconds), spare_nodes, show)
            comparison = Comparison(setup, planner, directory)
            comparison.prove(everything)
            for it in comparison.offered if save else ():
                it.plan.survey.setup.save()
            report = report_on(comparison, manifests, is_saved=bool(save))
            if html:
                from gpudra.reports.plan import plan_page

                plan_page(comparison, report).write(html)
        if output is options.WideFormat.JSON:
            print_json(report)
        else:
            print_plan(report, wide=output is options.WideFormat.WIDE)
    raise typer.Exit(Exit.SUCCESS if is_complete(report) else Exit.FAILURE)


def _config_flags(agent: AgentFlags) -> Iterator[str]:
    for field in fields(agent):
        if (value := getattr(agent, field.name)) != field.default and value is not True:
            yield from (f"--{field.name.replace('_', '-')}", str(value))


@contextmanager
def _directory_for_files(save: Path | None) -> Iterator[Path]:
    """Yield the directory of --save, which must have nothing to lose, or else a temporary one."""
    from tempfile import TemporaryDirectory

    if not save:
        with TemporaryDirectory() as directory:
            yield Path(directory)
        return
    try:
        save.mkdir(parents=True, exist_ok=True)
        fault = "it is not empty" if any(save.iterdir()) else ""
        fault = fault if os.access(save, os.W_OK) else "it cannot be written to"
    except OSError as error:
        fault = str(error.strerror)
    if fault:
        raise BadInput(Code.BAD_FLAG, f"Cannot save to {save}: {fault}", "Give a new or an empty directory")
    yield save
