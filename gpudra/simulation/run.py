"""Runs manifests on an embedded cluster, from the flags that `simulate` and `dashboard` share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from adapters.files.mig_layouts.file import MigPartedFile
from adapters.k8s.api import NODE, POD
from adapters.k8s.memory.control_plane import parse_version
from adapters.k8s.memory.restarts import PodRestarter
from adapters.k8s.operators.objects import name_of, namespace_of
from core.errors import BadInput, Code
from core.model.config import ServingApi
from core.model.releases import Release
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.fleet import (
    FleetCopy,
    control_plane_for,
    copy_cluster,
    copy_files,
    is_node,
    new_cluster,
    on_fleets_release,
)
from gpudra.simulation.manifests import Manifests, read_manifests
from gpudra.simulation.node_failure import NodeFailure, fail_nodes, nodes_to_fail, notes_on_copy
from gpudra.simulation.progress import Show
from gpudra.simulation.rehearsal import Rehearsal, RehearsalPlan, plan_rehearsal, rehearse

_NO_AGENTS = "No agent runs on the nodes of a real fleet, so their pods are placed, and assumed to start"


@dataclass(frozen=True)
class SimulationFlags:
    files: Sequence[Path]
    nodes: Sequence[str]
    fleet: Sequence[Path]
    cluster: bool
    kubeconfig: str | None
    context: str | None
    kube_version: str | None
    settings: Settings
    labels: Sequence[str] = ()
    recursive: bool = False
    failing_nodes: Sequence[str] = ()
    rehearse: bool = False
    config_flags_given: Sequence[str] = ()
    """These flags of the agent were typed, as in `--api`, or are set by a variable, as in `$GPUDRA_API`."""

    @property
    def rehearses(self) -> bool:
        """Other flags may be meant for the added nodes alone, and a variable for some other command."""
        return self.rehearse or "--config" in self.config_flags_given


@dataclass(frozen=True)
class Simulation:
    embedded: EmbeddedCluster
    skipped_kinds: Counter[str]
    """This counts the objects of each kind that has no bearing on GPUs."""
    notes: Sequence[str]
    manifests: Manifests
    rehearsal: Rehearsal | None
    failure: NodeFailure


def run_simulation(flags: SimulationFlags, show: Show | None = None) -> Simulation:
    """Return the cluster once it has settled, or raise BadInput. `show` is told how far it has come."""
    if flags.cluster and flags.fleet:
        raise BadInput(Code.BAD_FLAG, "--cluster and --fleet each give a fleet", "Give one or the other")
    if flags.context and not flags.cluster:
        raise BadInput(Code.BAD_FLAG, "--context is only for --cluster", "Add --cluster")
    if flags.rehearse and not (flags.cluster or flags.fleet):
        raise BadInput(Code.BAD_FLAG, "--rehearse is only for a real fleet", "Add --cluster or --fleet FILE")
    require_usable_layouts(flags.settings)
    version = None if flags.kube_version is None else parse_version(flags.kube_version)
    manifests = read_manifests(flags.files, flags.recursive) if flags.files else Manifests()
    copy = copy_files(flags.fleet) if flags.fleet else FleetCopy()
    if flags.cluster:
        copy = copy_cluster(flags.kubeconfig, flags.context)

    plan = plan_rehearsal(copy) if flags.rehearses and copy.objects else None
    run = partial(_run, flags, manifests, plan.copy if plan else copy, plan, show)
    simulation, notes = (run(version), []) if version else on_fleets_release(copy, run)
    notes = [*copy.notes, *notes, *manifests.notes, *simulation.notes]
    # What could not be read of the cluster is a constraint that was ignored.
    return replace(
        simulation, notes=notes, manifests=replace(manifests, ignored=[*manifests.ignored, *copy.notes])
    )


def _run(
    flags: SimulationFlags,
    manifests: Manifests,
    copy: FleetCopy,
    plan: RehearsalPlan | None,
    show: Show | None,
    release: Release,
) -> Simulation:
    """Build the fleet, rehearse any new config on it, apply the manifests, and lose the failing nodes."""
    settings, documents = flags.settings, manifests.documents
    control_plane = control_plane_for(copy, release, settings.config_flags.api is ServingApi.DRA)
    embedded = new_cluster(copy, control_plane, flags.nodes, flags.labels, documents, settings, show)
    if not (flags.nodes or flags.cluster or embedded.cluster.api.find(NODE)):
        remedy = "Give --node SPEC, --fleet FILE or --cluster"
        raise BadInput(Code.BAD_FLAG, "There is no node to simulate", remedy)
    failing = nodes_to_fail(flags.failing_nodes, flags.nodes, embedded.cluster) if flags.failing_nodes else []
    notes = list(notes_on_copy(embedded.cluster, failing))
    own_pods = {
        f"{namespace_of(it.data)}/{name_of(it.data)}" for it in documents if it.data["kind"] == POD.name
    }
    restarter = PodRestarter(embedded.cluster, own_pods)
    rehearsal = rehearse(plan, embedded, restarter, settings) if plan else None
    skipped_kinds = copy.skipped_kinds + embedded.apply(filterfalse(is_node, documents))
    failure = fail_nodes(embedded, restarter, failing) if failing else NodeFailure()
    notes += (*(rehearsal.notes if rehearsal else ()), *failure.notes)
    if embedded.cluster.recorded and not (rehearsal and rehearsal.rebuilt):
        notes.append(_NO_AGENTS)
    if copy.objects and flags.config_flags_given and not plan:
        given = ", ".join(flags.config_flags_given)
        notes.append(
            f"The real fleet's nodes are as they were, despite {given}. Add --rehearse to change them"
        )
    return Simulation(embedded, skipped_kinds, notes, manifests, rehearsal, failure)


def require_usable_layouts(settings: Settings) -> None:
    """Refuse a file that an agent would only report, since it must go on serving its GPUs."""
    if unused := settings.unused_layouts:
        raise BadInput(Code.BAD_FLAG, unused.cause, unused.remedy)
    MigPartedFile(settings.mig_layouts_path).load()
