"""`gpudra simulate`: runs ordinary manifests on an embedded cluster."""

from pathlib import Path
from typing import Annotated

import typer

from core.errors import BadInput, Code
from gpudra.cli import options
from gpudra.cli.flag_groups import AgentFlags, FleetFlags, with_flag_groups
from gpudra.cli.options import Exit


@with_flag_groups
def simulate(
    invocation: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE...]", help="Manifests, directories of them, or -. A real fleet needs none."
        ),
    ] = None,
    *,
    fleet_flags: FleetFlags,
    agent_flags: AgentFlags,
    recursive: options.Recursive = False,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Also fail if the manifests have a constraint that is not modelled."),
    ] = False,
    html: options.Html = None,
    output: options.WideOutput = options.WideFormat.TEXT,
) -> None:
    """Run manifests on simulated nodes, and show who got which GPU, or why not. Needs no cluster."""
    from gpudra.reports.destination import require_writable
    from gpudra.runtime import in_bulk
    from gpudra.simulation.run import run_simulation
    from gpudra.views.simulate import all_is_well, report_on
    from gpudra.views.simulate_gaps import gaps_report, is_complete, print_gaps, without_errors
    from gpudra.views.simulate_text import print_report
    from gpudra.views.terminal import print_json, status_line

    if not (files or fleet_flags.fleet or fleet_flags.cluster):
        remedy = "Give manifests, or look at a real fleet with --fleet FILE or --cluster"
        raise BadInput(Code.BAD_FLAG, "There is no FILE to simulate", remedy)
    if html:
        inputs = *(files or ()), *(fleet_flags.fleet or ()), fleet_flags.kubeconfig
        require_writable(html, (*inputs, agent_flags.config, agent_flags.mig_layouts))
    with in_bulk():
        with status_line() as show:
            simulation = run_simulation(
                fleet_flags.simulating(files, agent_flags, invocation, recursive), show
            )
            report = report_on(simulation) | gaps_report(simulation, strict)
            if html:
                from gpudra.reports.simulate import simulation_page

                simulation_page(simulation, report).write(html)
        if output is options.WideFormat.JSON:
            print_json(report)
        else:
            print_report(without_errors(report), wide=output is options.WideFormat.WIDE)
            print_gaps(report, wide=output is options.WideFormat.WIDE)
    raise typer.Exit(Exit.SUCCESS if all_is_well(report) and is_complete(report) else Exit.FAILURE)
