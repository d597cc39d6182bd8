"""Builds the cluster that `simulate` runs on: from --node, from Node manifests, and from a real fleet.

A simulation that is too large is refused before its nodes are created, which can take many seconds.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from adapters.files.reader import read_all
from adapters.k8s.api import NODE, SLICE, Json, Kind, dig, ref_of
from adapters.k8s.memory import recorded
from adapters.k8s.memory.admission import objects_in
from adapters.k8s.memory.control_plane import (
    DRA_ON_FROM,
    DRA_OPT_IN_FROM,
    ControlPlane,
    parse_version,
    stored,
)
from adapters.k8s.memory.validation.compute import node_amount_faults
from adapters.k8s.memory.validation.fields import taint_faults
from adapters.k8s.memory.validation.schema import shape_faults
from adapters.k8s.memory.workloads import require_within_limits, require_within_node_limit, spec_of
from core.errors import BadInput, Code
from core.model.config import MigPolicy
from core.model.document import Document, FieldError
from core.model.releases import NEWEST, Release, release
from core.model.resources import is_gpu_resource
from core.text import release_name
from gpudra.backends import read_spec, spec_of_node
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.labels import read_label
from gpudra.simulation.progress import Progress, Show

MAX_GPUS_IN_ALL = 200_000
MAX_DEVICES_IN_ALL = 2_500_000
MAX_UNITS_IN_ALL = 10_000_000

# No config can make this few nodes offer too many devices, so no trial node is needed.
_FEW_NODES = 50

_T = TypeVar("_T")


def is_node(document: Document) -> bool:
    return (document.data["apiVersion"], document.data["kind"]) == ("v1", NODE.name)


@dataclass(frozen=True)
class FleetCopy:
    """Holds the objects that were read from a real fleet. It is empty if there is none."""

    objects: Sequence[tuple[Kind, Json]] = ()
    release: Release = NEWEST
    skipped_kinds: Counter[str] = field(default_factory=Counter)
    """This counts the objects of each unrelated kind that came with it."""
    notes: Sequence[str] = ()

    @property
    def node_names(self) -> list[str]:
        return [ref_of(body).name for kind, body in self.objects if kind is NODE]


def copy_cluster(kubeconfig: str | None, context: str | None) -> FleetCopy:
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.live import LiveApi
    from gpudra.views.terminal import progress

    with closing(LiveApi(load_credentials(kubeconfig, context))) as api, progress(api):
        objects, notes = recorded.from_cluster(api)
        return FleetCopy(objects, release(api.server_version()) or NEWEST, notes=notes)


def copy_files(paths: Sequence[Path]) -> FleetCopy:
    documents = list(objects_in(read_all(paths)))
    if not any(map(is_node, documents)):
        remedy = "Save `kubectl get nodes,resourceslices,deviceclasses,resourceclaims,pods -A -o yaml`"
        raise BadInput(Code.BAD_FILE, f"There is no Node in {', '.join(map(str, paths))}", remedy)
    objects = recorded.from_documents(it for it in documents if it.data["kind"] in recorded.KINDS)
    others = Counter(it.data["kind"] for it in documents if it.data["kind"] not in recorded.KINDS)
    return FleetCopy(objects, recorded.oldest_possible_release(objects), others)


def on_fleets_release(copy: FleetCopy, run: Callable[[Release], _T]) -> tuple[_T, list[str]]:
    """Run on the fleet's own release or, if that refuses the input, on a later one.

    Return the result, and notes on any change of release. The user named no release, and may well be asking
    what the fleet could do after an upgrade.
    """
    own, notes = copy.release, []
    if own[:2] > NEWEST[:2]:
        name, newest = release_name(own[:2]), release_name(NEWEST[:2])
        notes.append(
            f"The fleet's Kubernetes {name} is newer than gpudra knows, so the rules of {newest} apply"
        )
        own = NEWEST
    later = [it for it in (parse_version(release_name(DRA_ON_FROM)), NEWEST) if it[:2] > own[:2]]
    *earlier, last = own, *later
    for version in earlier:
        try:
            return run(version), notes
        except BadInput as error:
            if error.problem.code is not Code.DRA_NOT_SERVED:
                raise
            notes = notes or [
                f"A later release is modelled than the fleet's {release_name(own[:2])}, which would refuse "
                f"this: {error.problem.cause}. Give --kube-version to choose the release"
            ]
    return run(last), notes


def control_plane_for(copy: FleetCopy, version: Release, wants_dra: bool) -> ControlPlane:
    control_plane = recorded.control_plane_of(copy.objects, version)
    control_plane = replace(control_plane, how_to_opt_in="give --api dra, which stands for switching it on")
    if wants_dra:
        control_plane = replace(control_plane, opts_into_dra=True)
    if control_plane.opts_into_dra and not control_plane.serves_dra:
        cause = f"Kubernetes {release_name(control_plane.release[:2])} has no DRA that gpudra serves, "
        cause += "which --api dra needs" if wants_dra else "and the fleet has DRA's objects"
        remedy = f"Give --kube-version {release_name(DRA_OPT_IN_FROM)} or newer"
        raise BadInput(Code.DRA_NOT_SERVED, cause, remedy)
    return control_plane


def new_cluster(
    copy: FleetCopy,
    control_plane: ControlPlane,
    flags: Sequence[str],
    label_flags: Sequence[str],
    documents: Sequence[Document],
    settings: Settings,
    show: Show | None = None,
) -> EmbeddedCluster:
    """Return a cluster with all its nodes, having checked that they and the manifests are within the limits.

    A Node manifest describes the node of its name, or all its copies. One with a SPEC of its own adds a node.
    """
    groups, specs = [], list[tuple[str, str]]()
    for position, flag in enumerate(flags, start=1):
        group, names, spec = parse_node_flag(flag, position)
        groups.append((group, names))
        specs += ((name, spec) for name in names)
        require_within_node_limit(len(specs))
    copies = dict(groups)
    described = [(_name(document), document) for document in documents if is_node(document)]
    known = {*copies, *dict(specs), *copy.node_names}
    for name, document in described:
        if name not in known:
            specs.append((name, _own_spec(document)))
            known.add(name)
    labels = [read_label(flag, list(dict(specs)), copy.node_names, copies) for flag in label_flags]
    _require_small_fleet(Counter(spec for _, spec in specs), settings, control_plane)
    may_have_taints = any(document.data.get("spec") for _, document in described)
    _require_few_pods(documents, 0 if may_have_taints else len(specs))

    embedded = EmbeddedCluster(control_plane)
    embedded.cluster.load(copy.objects)
    if show:
        Progress(embedded.cluster.api, len(specs), show)
    nodes = [embedded.add_stopped_node(replace(settings, node_name=name), spec) for name, spec in specs]
    for name, document in described:
        for each in copies.get(name, [name]):
            embedded.cluster.api.patch(NODE, each, "", _node_patch(document.data))
    for label in labels:
        for each in label.nodes:
            embedded.cluster.api.patch(NODE, each, "", {"metadata": {"labels": {label.key: label.value}}})
    embedded.start(nodes)
    if settings.config_flags.mig is MigPolicy.DECLARED:
        embedded.settle()  # A pod that came first would hold its GPU, and the layout would wait for ever.
    return embedded


def parse_node_flag(flag: str, position: int) -> tuple[str, list[str], str]:
    """Parse a --node flag into the group's name, its nodes' names and their SPEC.

    The SPEC may have an equals sign of its own, in `@mig=`.
    """
    named, equals, spec = (part.strip() for part in flag.partition("="))
    if not equals or "@" in named:
        named, spec = "", flag
    name, colon, count = named.partition(":")
    name = name or f"node-{position}"
    if not colon:
        return name, [name], spec
    if not re.fullmatch("[0-9]{1,9}", count):
        remedy = "Write NAME:COUNT=SPEC, such as big:100=h100:8"
        raise BadInput(Code.BAD_FLAG, f"{count!r} is not a number of nodes", remedy)
    require_within_node_limit(int(count))
    return name, [f"{name}-{number:0{len(count)}}" for number in range(1, int(count) + 1)], spec


def _name(document: Document) -> str:
    """Return a Node manifest's name, or raise BadInput for any fault in the manifest."""
    node: Json = document.data
    fault = next(shape_faults(node), None) or next(chain(taint_faults(node), node_amount_faults(node)), None)
    if fault or not (name := dig(node, "metadata", "name")):
        raise document.refusal(
            Code.BAD_MANIFEST, fault or FieldError(("metadata", "name"), "is missing", "Add it")
        )
    return str(name)


def _own_spec(document: Document) -> str:
    metadata = document.data["metadata"]
    labels, annotations = (
        {k: v for k, v in (metadata.get(part) or {}).items() if v} for part in ("labels", "annotations")
    )
    if spec := spec_of_node(labels, annotations):
        return spec
    remedy = (
        f"Add --node {metadata['name']}=SPEC or, for the Nodes of a real cluster, give the file with --fleet"
    )
    raise document.refusal(
        Code.BAD_MANIFEST, FieldError(("metadata", "name"), "names no simulated node", remedy)
    )


def _node_patch(node: Json) -> Json:
    spec = node.get("spec") or {}
    return {
        "metadata": {"labels": node["metadata"].get("labels") or {}},
        "spec": {name: spec[name] for name in ("taints", "unschedulable") if name in spec},
        "status": _stated_amounts(node.get("status") or {}),
    }


def _stated_amounts(status: Json) -> Json:
    """Return a Node's capacity and allocatable, each filled in from the other. Its SPEC decides its GPUs."""
    capacity, allocatable = (
        {
            name: str(amount or 0)
            for name, amount in (status.get(part) or {}).items()
            if not is_gpu_resource(name)
        }
        for part in ("capacity", "allocatable")
    )
    amounts = {"capacity": allocatable | capacity, "allocatable": capacity | allocatable}
    return amounts if capacity or allocatable else {}


def _require_small_fleet(specs: Mapping[str, int], settings: Settings, control_plane: ControlPlane) -> None:
    """Refuse a fleet with too many nodes, GPUs or devices.

    `specs` says how many nodes have each SPEC. One node of each may be started, to see what it offers.
    """
    require_within_node_limit(nodes := sum(specs.values()))
    gpus = (copies * len(read_spec(spec)) for spec, copies in specs.items())
    _require_at_most(sum(gpus), MAX_GPUS_IN_ALL, "GPUs")
    may_multiply_devices = settings.config_path or settings.config_flags.mig is not MigPolicy.STATIC
    if nodes <= _FEW_NODES or not may_multiply_devices:
        return
    devices = plugin_devices = 0
    for spec, copies in Counter(specs).most_common():
        trial = EmbeddedCluster(control_plane)
        trial.add_node(replace(settings, node_name="trial"), spec)
        trial.settle()
        api = trial.cluster.api
        devices += copies * sum(len(it["spec"].get("devices") or ()) for it in stored(api, SLICE))
        capacity = dig(api.get(NODE, "trial"), "status", "capacity") or {}
        plugin_devices += copies * sum(int(count) for name, count in capacity.items() if "/" in name)
        _require_at_most(devices, MAX_DEVICES_IN_ALL, "DRA devices")
        _require_at_most(plugin_devices, MAX_UNITS_IN_ALL, "device-plugin devices")


def _require_few_pods(manifests: Iterable[Document], untainted_nodes: int) -> None:
    """Refuse manifests that are certain to create too many pods.

    Admission counts again, once it can tell where each DaemonSet runs.
    """

    def certain_pods(daemon_set: Json) -> int:
        spec = spec_of(daemon_set)["template"]["spec"]
        return 0 if spec.get("nodeSelector") or spec.get("affinity") else untainted_nodes

    require_within_limits(manifests, certain_pods)


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise BadInput(Code.BAD_FLAG, f"{count:,} {what} are too many", f"Use at most {most:,}")
