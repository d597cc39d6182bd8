"""`gpudra dashboard`: serves a web page of a real fleet, or of a simulated one. It only reads."""

import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from core.errors import BadInput, Code
from gpudra.cli import options
from gpudra.cli.flag_groups import AgentFlags, FleetFlags, with_flag_groups
from gpudra.runtime import LogFormat, LogLevel, collect_seldom, in_bulk, start_logging

if TYPE_CHECKING:
    from gpudra.dashboard.source import Source
    from gpudra.simulation.run import SimulationFlags

_SIMULATION_FLAGS = (
    "label",
    "kube_version",
    "fail_node",
    "rehearse",
    "recursive",
    *(flag.name for flag in fields(AgentFlags)),
)
_BEYOND_LOOPBACK = (
    "gpudra: warning: the dashboard listens beyond loopback, and has no login or TLS. Anyone who can reach "
    "its port can read the fleet's nodes, pods and their use with your rights."
)


@with_flag_groups
def dashboard(
    invocation: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="Simulate these manifests, directories of them, or -."),
    ] = None,
    listen: Annotated[
        str,
        typer.Option(metavar="[HOST]:PORT", help="No HOST means loopback, and port 0 any free port."),
    ] = "127.0.0.1:8484",
    *,
    fleet_flags: FleetFlags,
    agent_flags: AgentFlags,
    recursive: options.Recursive = False,
) -> None:
    """Serve a read-only web page of the fleet: GPUs, holders, use and waiting pods.

    With FILE, --node, --fleet or --cluster it shows a simulation, and takes the flags of `simulate`.
    """
    from adapters.web.server import PageServer
    from gpudra.dashboard.main import serve_page

    if files or fleet_flags.nodes or fleet_flags.fleet or fleet_flags.cluster:
        opening = _simulated(fleet_flags.simulating(files, agent_flags, invocation, recursive))
    else:
        _refuse_simulation_flags(invocation)
        opening = _live(fleet_flags.kubeconfig, fleet_flags.context)
    with PageServer(listen) as server:
        if not server.is_on_loopback:
            print(_BEYOND_LOOPBACK, file=sys.stderr)
        with opening as source, suppress(KeyboardInterrupt):
            start_logging(LogFormat.TEXT, LogLevel.ERROR)
            collect_seldom()
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            print(f"The dashboard is at {server.url} until you press Ctrl-C.", flush=True)
            serve_page(server, source)


def _refuse_simulation_flags(invocation: typer.Context) -> None:
    """Refuse a typed flag that would do nothing. Its variable may be meant for an agent, and is ignored."""
    for name in _SIMULATION_FLAGS:
        if (origin := invocation.get_parameter_source(name)) and origin.name == "COMMANDLINE":
            cause = f"--{name.replace('_', '-')} is only for a simulation"
            raise BadInput(
                Code.BAD_FLAG, cause, "Leave it out, or give --node SPEC, --fleet FILE or --cluster"
            )


@contextmanager
def _live(kubeconfig: str | None, context: str | None) -> Iterator["Source"]:
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.live import LiveApi
    from gpudra.dashboard.live import LiveSource
    from gpudra.views.terminal import progress

    with closing(LiveApi(load_credentials(kubeconfig, context))) as api, closing(LiveSource(api)) as source:
        with in_bulk(), progress(api):
            source.start()
        yield source


@contextmanager
def _simulated(flags: "SimulationFlags") -> Iterator["Source"]:
    from gpudra.dashboard.simulated import SimulatedSource
    from gpudra.simulation.run import run_simulation

    with in_bulk():
        source = SimulatedSource(run_simulation(flags))
    yield source
