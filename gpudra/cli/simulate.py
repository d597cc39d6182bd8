"""`gpudra simulate`: ordinary manifests on an embedded cluster."""

from pathlib import Path
from typing import Annotated

import typer

from core.config import MigLayout
from core.policy import PolicyFlags
from core.problems import BadInput, Code
from gpudra.cli import options
from gpudra.cli.exits import Exit
from gpudra.settings import Settings


def simulate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Manifests, folders of them, or -.")],
    nodes: Annotated[
        list[str],
        typer.Option("--node", metavar="[NAME=]SPEC", help=f"A node; repeat for more. {options.SPEC_HELP}"),
    ],
    config: options.ConfigPath = None,
    default_config: options.DefaultConfig = None,
    api: options.ApiChoice = options.Api.AUTO,
    mig: options.Mig = MigLayout.STATIC,
    strict_tuning: options.StrictTuning = False,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run manifests on simulated nodes, and show who got which card, or why not. Needs no cluster."""
    from adapters.files.reader import read_all
    from gpudra.cli.output import print_json
    from gpudra.cli.simulation_report import print_report, report_on
    from gpudra.embedded import EmbeddedCluster

    embedded, policy = EmbeddedCluster(), PolicyFlags(api.door, mig, default_config)
    for position, node in enumerate(nodes, start=1):
        name, spec = _split_node(node)
        embedded.add_node(Settings(name or f"node-{position}", strict_tuning, config, policy=policy), spec)
    documents = list(read_all(files))
    if not documents:
        # As when the command that should have filled a pipe failed: that must not pass for success.
        cause = f"There is no manifest in {', '.join(map(str, files))}"
        raise BadInput(Code.BAD_FILE, cause, "Check that whatever wrote it succeeded")
    passed_over = embedded.apply(documents)
    report = report_on(embedded, passed_over)
    (print_json if output is options.Format.JSON else print_report)(report)
    raise typer.Exit(Exit.FINE if all(pod["phase"] == "Running" for pod in report["pods"]) else Exit.NO)


def _split_node(node: str) -> tuple[str, str]:
    """A SPEC may have an equals sign of its own, in `@mig=`."""
    name, equals, spec = node.partition("=")
    return (name.strip(), spec.strip()) if equals and "@" not in name else ("", node)
