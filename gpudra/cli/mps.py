"""`gpudra mps-supervisor`, and `gpudra fake-gpu mps` for the daemons of simulated GPUs."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from core.errors import BadInput, Code, GpudraError
from gpudra import backends
from gpudra.cli import options
from gpudra.runtime import LogFormat, LogLevel, start_logging
from gpudra.settings import PLUGINS_DIRECTORY

if TYPE_CHECKING:
    from adapters.mps.process import ControlClient
    from adapters.mps.protocol import DaemonFiles
    from core.model.mps import MpsDaemon

simulated = typer.Typer(no_args_is_help=True, help="Inspect or disturb the MPS daemons of simulated GPUs.")


def mps_supervisor(
    plugins_directory: options.PluginsDirectory = PLUGINS_DIRECTORY,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="End when no daemon is wanted.")] = False,
    log_format: options.LogFormatChoice = LogFormat.TEXT,
    log_level: options.LogLevelChoice = LogLevel.INFO,
) -> None:
    """Run the MPS daemons that this node's agent asks for. The chart or the agent starts this."""
    start_logging(log_format, log_level)
    supervisor = backends.supervisor(plugins_directory.absolute())
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: supervisor.stop())
    supervisor.run(until_idle)


@simulated.command()
def show(
    output: options.Output = options.Format.TEXT,
    plugins_directory: options.PluginsDirectory = PLUGINS_DIRECTORY,
) -> None:
    """Show each daemon, with the limits that it reports."""
    from gpudra.views.terminal import print_json, print_table

    daemons = [_describe(*found) for found in _daemons(plugins_directory).values()]
    if output is options.Format.JSON:
        print_json({"daemons": daemons})
    else:
        print_table(("NAME", "USERS", "THREADS", "MEMORY", "STATE", "GPUS"), map(_row, daemons))


@simulated.command()
def kill(
    name: Annotated[str, typer.Argument(help="As `show` gives it.")],
    plugins_directory: options.PluginsDirectory = PLUGINS_DIRECTORY,
) -> None:
    """Make a daemon die. The supervisor starts it again."""
    from adapters.fake_gpu.mps_program import KILL

    if not (found := _daemons(plugins_directory).get(name)):
        remedy = "Give a name from `gpudra fake-gpu mps show`"
        raise BadInput(Code.BAD_FLAG, f"There is no MPS daemon {name!r}", remedy)
    _, control, _ = found
    control.ask(KILL)


@simulated.command()
def fault(
    kind: Annotated[str, typer.Argument(help="exits, hangs, ignores-uuid-limits, ignores-limits or none.")],
    plugins_directory: options.PluginsDirectory = PLUGINS_DIRECTORY,
) -> None:
    """Give a fault to every daemon that starts from now on."""
    from adapters.fake_gpu.mps import MpsFault

    if kind not in list(MpsFault):
        raise BadInput(Code.BAD_FLAG, f"There is no MPS fault {kind!r}", f"Give one of {', '.join(MpsFault)}")
    backends.simulated_program(plugins_directory).set_fault(MpsFault(kind))


def _daemons(plugins_directory: Path) -> dict[str, tuple["MpsDaemon", "ControlClient", str | None]]:
    """Return each daemon by name, with a client for it and the supervisor's reason if it is down."""
    from adapters.disk.host import read_boot_id
    from adapters.mps.process import ControlClient

    program, found = backends.simulated_program(plugins_directory.absolute()), {}
    for files in backends.control_dir(plugins_directory.absolute()).all_files():
        if (request := files.request()) and request.spec.is_current(read_boot_id(), program.epoch()):
            daemon = request.spec.daemon
            found[daemon.name] = daemon, ControlClient(program.command(files.shm), files), _why_down(files)
    return dict(sorted(found.items()))


def _why_down(files: "DaemonFiles") -> str | None:
    if not (status := files.status()):
        return "No supervisor has started it"
    return status.problem.cause if status.problem else None


def _describe(daemon: "MpsDaemon", control: "ControlClient", why_down: str | None) -> dict[str, Any]:
    threads, memory = None, {}
    try:
        if not why_down:
            threads = float(control.ask("get_default_active_thread_percentage"))
            memory = {
                uuid: control.ask(f"get_default_device_pinned_mem_limit {position}")
                for position, uuid in enumerate(daemon.uuids)
            }
    except GpudraError as error:
        why_down = error.problem.cause
    return {
        "name": daemon.name,
        "gpus": daemon.uuids,
        "multiUser": daemon.multi_user,
        "problem": why_down,
        "threadPercentage": threads,
        "memoryLimits": {uuid: limit for uuid, limit in memory.items() if limit not in ("", "0M")},
    }


def _row(daemon: dict[str, Any]) -> tuple[str, ...]:
    return (
        daemon["name"],
        "any" if daemon["multiUser"] else "one",
        f"{daemon['threadPercentage']:g}%" if daemon["threadPercentage"] else "-",
        ",".join(daemon["memoryLimits"].get(uuid, "-") for uuid in daemon["gpus"]),
        daemon["problem"] or "running",
        ",".join(daemon["gpus"]),
    )
