"""Finds a workload's pods by their owners, since no scenario can know their names on a real cluster."""

from collections.abc import Iterable

from adapters.k8s.api import POD, Json, dig, ref_of
from adapters.k8s.memory.workloads import WORKLOADS, is_terminating
from adapters.k8s.operators.objects import group_of
from adapters.k8s.operators.table import OPERATOR_KINDS
from gpudra.scenarios.world import World, controller_of, in_words
from gpudra.steps import Owner

REPLICATED = [
    it for it in WORKLOADS if it.name in ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
]


class Owners:
    """Follows owner references to their end, and asks the cluster once about each."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._owners: dict[str, Json | None] = {}

    def of(self, pod: Json) -> Owner | None:
        found, seen, reference = None, set(), controller_of(pod)
        while reference and (uid := reference["uid"]) not in seen:
            seen.add(uid)
            if uid not in self._owners:
                self._owners[uid] = self._world.owner_of(reference)
            found, reference = Owner(kind=reference["kind"], name=reference["name"]), self._owners[uid]
        return found


def current_pods(world: World, workload: str | None = None) -> list[Json]:
    """Return the pods of the scenario or of one workload, but not those being deleted or completed."""
    pods = sorted(world.api.find(POD, world.namespace), key=lambda pod: ref_of(pod).name)
    if workload is not None:
        owners = Owners(world)
        wanted = _named(workload, {*filter(None, map(owners.of, pods)), *_applied_workloads(world)})
        pods = [pod for pod in pods if owners.of(pod) == wanted]
    return [pod for pod in pods if not is_terminating(pod) and dig(pod, "status", "phase") != "Succeeded"]


def manifest_of(world: World, workload: str) -> Json:
    """Return the manifest with which the scenario last applied a workload, of whatever kind."""
    applied = _applied_workloads(world)
    kind, _, name = workload.rpartition("/")
    if other := last_applied(world).get((kind, name)):  # A live cluster may have any operator.
        return other
    return applied[_named(workload, applied)]


def last_applied(world: World) -> dict[tuple[str, str], Json]:
    """Return the last manifest of each kind and name."""
    return {(it["kind"], name): it for it in world.applied if (name := dig(it, "metadata", "name"))}


def replicas_path(manifest: Json) -> tuple[str, ...]:
    """Return the field that scales a workload, which is empty if its kind has none."""
    kind = group_of(manifest), manifest["kind"]
    if kind in {(it.group, it.name) for it in REPLICATED}:
        return "spec", "replicas"
    return OPERATOR_KINDS[kind].scale if kind in OPERATOR_KINDS else ()


def _applied_workloads(world: World) -> dict[Owner, Json]:
    kinds = {*OPERATOR_KINDS, *((it.group, it.name) for it in WORKLOADS)}
    applied = last_applied(world).items()
    return {Owner(kind=kind, name=name): it for (kind, name), it in applied if (group_of(it), kind) in kinds}


def _named(text: str, workloads: Iterable[Owner]) -> Owner:
    """Return the workload that a step calls `name`, or `Kind/name`."""
    by_full_name = dict(sorted(((f"{it.kind}/{it.name}", it) for it in workloads), key=lambda it: it[0]))
    found = [full for full, it in by_full_name.items() if text.lower() in (it.name, full.lower())]
    assert found, f"there is no workload {text}; the scenario has {in_words(by_full_name)}"
    assert len(found) == 1, f"{text} could be {' or '.join(found)}; write one of those"
    return by_full_name[found[0]]
