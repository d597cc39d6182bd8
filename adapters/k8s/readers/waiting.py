"""Finds the pods that wait for GPUs, and groups those that one explanation serves."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

from adapters.k8s.api import CLAIM, POD, Api, Json, Kind, NotFound, dig, ref_of
from adapters.k8s.codecs.pods import claims_of, decode_requirements, pod_extended_resources
from core.errors import GpudraError
from core.model.resources import is_gpu_resource
from core.scheduling.filter.extended_resources import CLASS_PREFIX


@dataclass(frozen=True)
class WaitingGroup:
    """These Pending pods of one namespace ask for the same. The oldest is first."""

    namespace: str
    names: tuple[str, ...]
    created: str | None
    """This is the first pod's creationTimestamp."""


def read_waiting(api: Api) -> list[WaitingGroup]:
    """Return the groups of Pending pods that have claims or ask for GPUs. `api` should be a cache."""
    groups = defaultdict[Hashable, list[Json]](list)
    for pod in sorted(filter(_waits, api.find(POD)), key=lambda it: (_created(it) or "", ref_of(it).name)):
        groups[ref_of(pod).namespace, _shape(api, pod)].append(pod)
    return [
        WaitingGroup(ref_of(pods[0]).namespace, tuple(ref_of(it).name for it in pods), _created(pods[0]))
        for pods in groups.values()
    ]


def _waits(pod: Json) -> bool:
    if dig(pod, "status", "phase") not in (None, "Pending") or "deletionTimestamp" in pod["metadata"]:
        return False
    resources = pod_extended_resources(pod)
    asks_for_gpus = any(is_gpu_resource(name) or name.startswith(CLASS_PREFIX) for name in resources)
    return asks_for_gpus or bool(pod["spec"].get("resourceClaims"))


def _shape(api: Api, pod: Json) -> Hashable:
    """Return what decides why the pod waits. One that has a node waits for reasons of its own."""
    spec = pod["spec"]
    if spec.get("nodeName"):
        return ref_of(pod)
    if gates := spec.get("schedulingGates"):
        return tuple(gate["name"] for gate in gates)

    def lookup(kind: Kind, name: str, namespace: str) -> Json | None:
        # Templates only word a refusal, and asking for one would cost a request for each pod.
        with suppress(NotFound):
            return api.get(kind, name, namespace) if kind is CLAIM else None
        return None

    try:
        return decode_requirements(pod, claims_of(pod, lookup)).nameless()
    except GpudraError as error:
        return error.problem


def _created(pod: Json) -> str | None:
    created: str | None = pod["metadata"].get("creationTimestamp")
    return created
