"""The command line. A command imports its adapters when it runs, so the agent loads only what it uses."""

import io
import logging
import sys
from typing import Annotated

import typer

from core.errors import BadInput, GpudraError, Unreachable
from core.text import printable
from gpudra.cli import (
    await_pause,
    controller,
    convert,
    cordon,
    dashboard,
    devices,
    doctor,
    drain,
    explain,
    fake_gpu,
    mps,
    plan,
    replay,
    reset,
    run,
    simulate,
    status,
    test,
    top,
    uninstall,
    validate,
)
from gpudra.cli.options import Exit
from gpudra.cli.plugin_flags import GoStyleCommand

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(cls=GoStyleCommand)(run.run)
app.command()(controller.controller)
app.command()(simulate.simulate)
app.command()(plan.plan)
app.command()(replay.replay)
app.command()(devices.devices)
app.command()(status.status)
app.command()(top.top)
app.command()(dashboard.dashboard)
app.command()(explain.explain)
app.command()(doctor.doctor)
app.command()(cordon.cordon)
app.command()(cordon.uncordon)
app.command()(cordon.clear)
app.command()(drain.drain)
app.command()(reset.reset)
app.command()(validate.validate)
app.command()(convert.convert)
app.command("test")(test.run_scenarios)
app.command()(mps.mps_supervisor)
app.command()(await_pause.await_pause)
app.command()(uninstall.pre_delete)
app.command()(uninstall.clean_up)
fake_gpu.app.add_typer(mps.simulated, name="mps")
app.add_typer(fake_gpu.app, name="fake-gpu")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gpudra {version('gpudra')}")
        raise typer.Exit


@app.callback()
def _gpudra(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """NVIDIA GPUs for Kubernetes pods, on real or simulated GPUs."""


def main() -> None:
    # Commands other than the agent report through their output alone.
    logging.basicConfig(handlers=[logging.NullHandler()])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may hold what the locale cannot show.
    try:
        app()
    except GpudraError as error:
        print(f"gpudra: {printable(str(error))}", file=sys.stderr)
        sys.exit(_exit_status(error))


def _exit_status(error: GpudraError) -> Exit:
    if isinstance(error, BadInput):
        return Exit.BAD_INPUT
    return Exit.UNREACHABLE if isinstance(error, Unreachable) else Exit.FAILURE
