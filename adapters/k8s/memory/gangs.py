"""Finds the gang that a pod belongs to, and how many of its pods must fit at once.

Each way to declare a gang is one row of `SOURCES`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from adapters.k8s.api import POD, Json, Kind, dig, ref_of
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.validation.schema import field_faults
from core.errors import Code, Refusal
from core.model.document import FieldError, FieldPath
from core.model.releases import Release
from core.text import release_name

GANG_ANNOTATION = "simulation.gpudra.dev/gang"
"""This pod annotation names the pod's gang. The name is unique in the namespace."""
GANG_MIN_ANNOTATION = "simulation.gpudra.dev/gang-min"
"""This pod annotation says how many pods of the gang must fit at once."""

_Path = tuple[str, ...]
_COUNT = re.compile("0*[1-9][0-9]{0,9}")


@dataclass(frozen=True)
class GangSource:
    """One way to declare a gang."""

    names: tuple[_Path, ...]
    """Any of these fields of a pod names its gang."""
    minimum: _Path
    """This field has the minimum. It is the PodGroup's if there is a `group`, and otherwise the pod's."""
    group: Kind | None = None
    unsimulated: tuple[str, ...] = ()
    """These fields of the PodGroup's spec bear on placement, but are not acted on."""
    since: Release = ()


def _annotation(name: str) -> _Path:
    return "metadata", "annotations", name


def _label(name: str) -> _Path:
    return "metadata", "labels", name


def _pod_group(api_group: str) -> Kind:
    return Kind("PodGroup", api_group, "podgroups")


_KUBERNETES = GangSource(
    names=(("spec", "schedulingGroup", "podGroupName"),),
    minimum=("spec", "schedulingPolicy", "gang", "minCount"),
    group=_pod_group("scheduling.k8s.io"),
    unsimulated=("resourceClaims", "schedulingConstraints", "parentCompositePodGroupName"),
    since=(1, 36),
)
SOURCES = (
    GangSource(names=(_annotation(GANG_ANNOTATION),), minimum=_annotation(GANG_MIN_ANNOTATION)),
    _KUBERNETES,
    GangSource(
        names=(_annotation("scheduling.k8s.io/group-name"), _annotation("scheduling.volcano.sh/group-name")),
        minimum=("spec", "minMember"),
        group=_pod_group("scheduling.volcano.sh"),
        unsimulated=("minTaskMember", "minResources", "networkTopology", "subGroupPolicy"),
    ),
    GangSource(
        names=(_label("scheduling.x-k8s.io/pod-group"),),
        minimum=("spec", "minMember"),
        group=_pod_group("scheduling.x-k8s.io"),
        unsimulated=("minResources",),
    ),
    GangSource(
        names=(_label("kueue.x-k8s.io/pod-group-name"), _annotation("kueue.x-k8s.io/pod-group-name")),
        minimum=_annotation("kueue.x-k8s.io/pod-group-total-count"),
    ),
)
"""If a pod has several of these, the first counts."""

POD_GROUPS = {source.group: source for source in SOURCES if source.group}


@dataclass(frozen=True)
class Gang:
    source: GangSource
    namespace: str
    name: str

    def minimum(self, member: Json, store: MemoryApi) -> int:
        """Return how many pods must fit at once. Raise Refusal if the gang's PodGroup does not exist."""
        kind = self.source.group
        holder = store.lookup(kind, self.name, self.namespace) if kind else member
        if kind and holder is None:
            cause = f"Namespace {self.namespace} has no PodGroup {self.name} of {kind.group}"
            raise Refusal(Code.GANG_INCOMPLETE, cause, "Add it to the manifests")
        return int(dig(holder, *self.source.minimum) or 0)


def gang_of(pod: Json, release: Release) -> Gang | None:
    """A copied pod that is started again is in none: its gang has begun, and its PodGroup was not copied."""
    if is_recorded(pod):
        return None
    for source in SOURCES:
        if (name := _gang_name(pod, source)) and release >= source.since:
            return Gang(source, ref_of(pod).namespace, name)
    return None


def pod_group_kind(name: str, api_group: str) -> Kind | None:
    return next((kind for kind in POD_GROUPS if (kind.name, kind.group) == (name, api_group)), None)


def pod_group_faults(kind: Kind, body: Json) -> Iterator[FieldError]:
    """Check the fields that are read. The others differ between the versions of each project."""
    yield from field_faults(body.get("metadata"), "V1ObjectMeta", ("metadata",))
    path = POD_GROUPS[kind].minimum
    value: object = body
    for depth, step in enumerate(path):
        if not isinstance(value, dict):
            yield FieldError(path[:depth], "must hold named fields", "Check the indentation")
            return
        if (value := value.get(step)) is None:
            break
    yield from field_faults(value, "int", path)
    if isinstance(value, int) and value < 0:
        yield FieldError(path, "must not be negative")
    if kind == _KUBERNETES.group and not value and dig(body, *path[:2], "basic") is None:
        yield FieldError(path, "must be 1 or more", "Set it, or use the policy `basic: {}`")


def member_faults(pod: Json, path: FieldPath) -> Iterator[FieldError]:
    """Check the minimum of a pod, or of a pod template, that states its own."""
    for source in SOURCES:
        states_minimum = not source.group and _gang_name(pod, source)
        if states_minimum and not _COUNT.fullmatch(dig(pod, *source.minimum) or ""):
            remedy = 'Give the number of pods that must run at once, such as "4"'
            yield FieldError((*path, *source.minimum), "must be a whole number, 1 or more", remedy)


def unsimulated_group_notes(store: MemoryApi) -> list[str]:
    first_user: dict[str, str] = {}
    for kind, source in POD_GROUPS.items():
        for group in store.find(kind):
            for field in (field for field in source.unsimulated if dig(group, "spec", field)):
                first_user.setdefault(field, f"PodGroup {ref_of(group)}")
    return [f"`{field}`, as in {user}, is not simulated" for field, user in first_user.items()]


def scheduling_group_notes(store: MemoryApi) -> list[str]:
    """Say what `schedulingGroup` needs of a real cluster, if a pod has it."""
    if not (pod := next((it for it in store.find(POD) if "schedulingGroup" in it["spec"]), None)):
        return []
    subject = f"`schedulingGroup`, as in pod {ref_of(pod)},"
    if store.release < _KUBERNETES.since:
        return [f"{subject} has no effect before Kubernetes {release_name(_KUBERNETES.since)}"]
    return [f"{subject} needs the feature gate GenericWorkload, which is off by default"]


def _gang_name(pod: Json, source: GangSource) -> str | None:
    for path in source.names:
        if name := dig(pod, *path):
            return str(name)
    return None
