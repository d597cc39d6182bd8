"""`gpudra plan`: finds the cheapest fleet that runs some manifests."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from core.model.config import ServingApi
from core.model.releases import NEWEST
from gpudra import runtime
from gpudra.cli import options
from gpudra.cli.flag_groups import AgentFlags, with_flag_groups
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
All = Annotated[
    bool, typer.Option("--all", help="Give the alternatives and compare sharing modes even for many pods.")
]


@with_flag_groups
def plan(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Manifests, directories of them, or -.")
    ],
    *,
    node_types: NodeTypes,
    prices: Prices = None,
    spare_nodes: SpareNodes = 0,
    time_limit: TimeLimit = "60s",
    thorough: All = False,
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
    from gpudra.planning.planner import Planner
    from gpudra.planning.run import installed_solver, run_plans
    from gpudra.planning.setup import Setup
    from gpudra.reports.destination import require_writable
    from gpudra.reports.plan import plan_page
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
    require_usable_layouts(agent.settings)
    release = NEWEST if kube_version is None else parse_version(kube_version)
    control_plane = control_plane_for(FleetCopy(), release, agent.api.serving_api is ServingApi.DRA)
    arguments = _simulate_arguments(files, recursive, kube_version, agent)
    with runtime.in_bulk():
        manifests = read_manifests(files, recursive)
        setup = Setup(catalog, manifests.documents, agent.settings, control_plane, label or (), arguments)
        with status_line("Starting a node of each type") as show:
            planner = Planner(solver, Deadline(runtime.SystemClock(), seconds), spare_nodes, show)
            plans = run_plans(setup, planner, thorough)
            report = report_on(plans, planner, manifests)
            if html:
                plan_page(plans, report).write(html)
        if output is options.WideFormat.JSON:
            print_json(report)
        else:
            print_plan(report, wide=output is options.WideFormat.WIDE)
    raise typer.Exit(Exit.SUCCESS if is_complete(report) else Exit.FAILURE)


def _simulate_arguments(
    files: Sequence[Path], recursive: bool, kube_version: str | None, agent: AgentFlags
) -> list[str]:
    words = ["--kube-version", kube_version] if kube_version else []
    for field in fields(agent):
        if (value := getattr(agent, field.name)) != field.default:
            flag = f"--{field.name.replace('_', '-')}"
            words += [flag] if value is True else [flag, str(value)]
    return [*words, *(["-R"] if recursive else []), *map(str, files)]
