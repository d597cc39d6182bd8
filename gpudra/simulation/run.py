"""Runs manifests on an embedded cluster, from the flags that `simulate` and `dashboard` share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from adapters.files.mig_layouts.file import MigPartedFile
from adapters.k8s.api import NODE
from adapters.k8s.memory.control_plane import parse_version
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
from gpudra.simulation.progress import Show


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


@dataclass(frozen=True)
class Simulation:
    embedded: EmbeddedCluster
    skipped_kinds: Counter[str]
    """This counts the objects of each kind that has no bearing on GPUs."""
    notes: Sequence[str]
    manifests: Manifests


def run_simulation(flags: SimulationFlags, show: Show | None = None) -> Simulation:
    """Return the cluster once it has settled, or raise BadInput. `show` is told how far it has come."""
    if flags.cluster and flags.fleet:
        raise BadInput(Code.BAD_FLAG, "--cluster and --fleet each give a fleet", "Give one or the other")
    if flags.context and not flags.cluster:
        raise BadInput(Code.BAD_FLAG, "--context is only for --cluster", "Add --cluster")
    require_usable_layouts(flags.settings)
    version = None if flags.kube_version is None else parse_version(flags.kube_version)
    manifests = read_manifests(flags.files, flags.recursive) if flags.files else Manifests()
    documents = manifests.documents
    copy = copy_files(flags.fleet) if flags.fleet else FleetCopy()
    if flags.cluster:
        copy = copy_cluster(flags.kubeconfig, flags.context)

    def run(release: Release) -> tuple[EmbeddedCluster, Counter[str]]:
        wants_dra = flags.settings.config_flags.api is ServingApi.DRA
        control_plane = control_plane_for(copy, release, wants_dra)
        embedded = new_cluster(
            copy, control_plane, flags.nodes, flags.labels, documents, flags.settings, show
        )
        if not (flags.nodes or flags.cluster or embedded.cluster.api.find(NODE)):
            remedy = "Give --node SPEC, --fleet FILE or --cluster"
            raise BadInput(Code.BAD_FLAG, "There is no node to simulate", remedy)
        return embedded, embedded.apply(filterfalse(is_node, documents))

    (embedded, skipped_kinds), notes = (run(version), []) if version else on_fleets_release(copy, run)
    return Simulation(
        embedded, copy.skipped_kinds + skipped_kinds, [*copy.notes, *notes, *manifests.notes], manifests
    )


def require_usable_layouts(settings: Settings) -> None:
    """Refuse a file that an agent would only report, since it must go on serving its GPUs."""
    if unused := settings.unused_layouts:
        raise BadInput(Code.BAD_FLAG, unused.cause, unused.remedy)
    MigPartedFile(settings.mig_layouts_path).load()
