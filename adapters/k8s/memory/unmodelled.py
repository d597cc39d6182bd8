"""Names what manifests ask for that the in-memory cluster accepts but does not act on."""

from adapters.k8s.api import POD, dig, ref_of
from adapters.k8s.memory.eviction import evictions
from adapters.k8s.memory.pods import endless_init_container
from adapters.k8s.memory.store import MemoryApi

_POD_FIELDS = (
    "affinity.podAffinity",
    "affinity.podAntiAffinity",
    "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution",
    "topologySpreadConstraints",
    "schedulingGates",
    "priorityClassName",
    "schedulerName",
    "schedulingGroup",
)


def unmodelled(api: MemoryApi) -> list[str]:
    first_user: dict[str, str] = {}
    for pod in api.find(POD):
        for field in (field for field in _POD_FIELDS if dig(pod["spec"], *field.split("."))):
            first_user.setdefault(field, f"pod {ref_of(pod)}")
    notes = [f"`{field}`, as in {user}, is not simulated" for field, user in first_user.items()]
    if held := next(filter(endless_init_container, api.find(POD)), None):
        notes.append(f"An init container that runs `sleep`, as in pod {ref_of(held)}, is taken never to end")
    evicted = {rule.name: pod for pod, rule, _ in reversed(list(evictions(api)))}
    notes += (
        f"DeviceTaintRule {rule} would evict pods such as {pod}, sooner or later, which is not simulated"
        for rule, pod in evicted.items()
    )
    return notes
