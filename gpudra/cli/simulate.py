"""`gpudra simulate`: ordinary manifests on an embedded cluster."""

from collections import Counter
from itertools import filterfalse
from pathlib import Path
from typing import Annotated

import typer

from core.config import MigLayout
from core.documents import Document
from core.node.policy import PolicyFlags
from core.problems import BadInput, Code
from core.releases import Release
from gpudra.cli import options
from gpudra.cli.exits import Exit
from gpudra.settings import Settings


def simulate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Manifests, folders of them, or -.")],
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            "--node",
            metavar="[NAME[:COPIES]=]SPEC",
            help=f"A node, or many alike; repeat for more. {options.SPEC_HELP}",
        ),
    ] = None,
    fleet: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A real fleet, as saved by `kubectl get -o yaml`; repeat for more."
        ),
    ] = None,
    cluster: Annotated[bool, typer.Option("--cluster", help="Read a real fleet from its cluster.")] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    kube_version: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION",
            help="Model this release's default features. Default: a real fleet's own, or the newest.",
        ),
    ] = None,
    config: options.ConfigPath = None,
    default_config: options.DefaultConfig = None,
    api: options.ApiChoice = options.Api.AUTO,
    mig: options.Mig = MigLayout.STATIC,
    strict_tuning: options.StrictTuning = False,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run manifests on simulated nodes, and show who got which card, or why not. Needs no cluster."""
    from adapters.k8s.api import NODE
    from adapters.k8s.memory.control_plane import parse_version
    from gpudra.bulk import in_bulk
    from gpudra.cli import simulated_fleet
    from gpudra.cli.output import print_json
    from gpudra.cli.simulation_report import all_is_well, report_on
    from gpudra.cli.simulation_text import print_report
    from gpudra.embedded import EmbeddedCluster

    if (cluster and fleet) or (context and not cluster):
        cause = "--cluster and --fleet each give a fleet" if cluster else "--context is only for --cluster"
        raise BadInput(Code.BAD_FLAG, cause, "Give one or the other" if cluster else "Add --cluster")
    version = None if kube_version is None else parse_version(kube_version)
    settings = Settings("", strict_tuning, config, policy=PolicyFlags(api.door, mig, default_config))
    with in_bulk():
        documents = _manifests(files)
        copy = simulated_fleet.copy_files(fleet) if fleet else simulated_fleet.Copy()
        if cluster:
            copy = simulated_fleet.copy_cluster(kubeconfig, context)

        def run(release: Release) -> tuple[EmbeddedCluster, Counter[str]]:
            control_plane = simulated_fleet.control_plane_for(copy, release, api is options.Api.DRA)
            embedded = simulated_fleet.new_cluster(copy, control_plane, nodes or (), documents, settings)
            if not (nodes or cluster or embedded.cluster.api.find(NODE)):
                remedy = "Give --node SPEC, --fleet FILE or --cluster"
                raise BadInput(Code.BAD_FLAG, "There is no node to simulate", remedy)
            return embedded, embedded.apply(filterfalse(simulated_fleet.is_node, documents))

        outcome, notes = (run(version), []) if version else simulated_fleet.on_fleets_release(copy, run)
        embedded, passed_over = outcome
        report = report_on(embedded, copy.passed_over + passed_over, [*copy.notes, *notes])
        (print_json if output is options.Format.JSON else print_report)(report)
    raise typer.Exit(Exit.FINE if all_is_well(report) else Exit.NO)


def _manifests(files: list[Path]) -> list[Document]:
    from adapters.files.reader import read_all
    from adapters.k8s.memory.admission import objects_in
    from gpudra.cli.old_forms import modernized

    if documents := list(objects_in(modernized(read_all(files)))):
        return documents
    # As when the command that should have filled a pipe failed: that must not pass for success.
    cause = f"There is no manifest in {', '.join(map(str, files))}"
    raise BadInput(Code.BAD_FILE, cause, "Check that whatever wrote it succeeded")
