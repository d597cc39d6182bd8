"""`gpudra fake-gpu`: inspects or disturbs the simulated cards of this node's agent."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpudra.cli import options
from gpudra.hardware import agents_machine
from gpudra.settings import PLUGINS_FOLDER

if TYPE_CHECKING:
    from adapters.fake_gpu.state import SimulatedCard

app = typer.Typer(no_args_is_help=True, help="Inspect or disturb the simulated cards of this node's agent.")


@app.command()
def show(
    output: options.Output = options.Format.TEXT, plugins_folder: options.PluginsFolder = PLUGINS_FOLDER
) -> None:
    """Show the cards and their settings."""
    from gpudra.cli.output import print_json, print_line, print_table

    state = agents_machine(plugins_folder).state()
    gpus = list(map(_describe, state.cards))
    if output is options.Format.JSON:
        print_json({"driverVersion": state.driver_version, "driverLoaded": state.driver_loaded, "gpus": gpus})
        return
    print_line(f"Driver {state.driver_version}, {'loaded' if state.driver_loaded else 'not loaded'}")
    print_table(("INDEX", "PRODUCT", "TIME SLICE", "COMPUTE MODE", "MIG", "UUID"), map(_row, gpus))


@app.command()
def reboot(plugins_folder: options.PluginsFolder = PLUGINS_FOLDER) -> None:
    """Clear what a reboot clears on the cards. The node and its pods go on running."""
    agents_machine(plugins_folder).reboot()


@app.command()
def unload_driver(plugins_folder: options.PluginsFolder = PLUGINS_FOLDER) -> None:
    """Take the GPU driver away. It stays away, through reboots too, until load-driver."""
    agents_machine(plugins_folder).unload_driver()


@app.command()
def load_driver(
    version: Annotated[
        str | None, typer.Argument(help="Another version than the last, as in an upgrade.")
    ] = None,
    plugins_folder: options.PluginsFolder = PLUGINS_FOLDER,
) -> None:
    """Bring the GPU driver back, or replace it."""
    agents_machine(plugins_folder).load_driver(version)


@app.command()
def lose(
    gpu: Annotated[str, typer.Argument(help="An index or a UUID.")],
    plugins_folder: options.PluginsFolder = PLUGINS_FOLDER,
) -> None:
    """Make a card fall off the bus, until a reboot."""
    agents_machine(plugins_folder).lose(gpu)


def _describe(card: "SimulatedCard") -> dict[str, Any]:
    return {
        "index": card.hardware.index,
        "uuid": card.hardware.uuid,
        "productName": card.hardware.model.product_name,
        "timeSlice": card.settings.time_slice.value,
        "computeMode": card.settings.compute_mode.value,
        "persistenceMode": card.hardware.persistence_mode,
        "lost": card.lost,
        "migEnabled": card.mig_enabled,
        "migInstances": [{"profile": mig.profile, "uuid": mig.uuid} for mig in card.mig_instances],
    }


def _row(gpu: dict[str, Any]) -> tuple[str, ...]:
    partitions = "/".join(instance["profile"] for instance in gpu["migInstances"])
    return (
        str(gpu["index"]),
        gpu["productName"] + (" (lost)" if gpu["lost"] else ""),
        gpu["timeSlice"],
        gpu["computeMode"],
        partitions or ("on" if gpu["migEnabled"] else "off"),
        gpu["uuid"],
    )
