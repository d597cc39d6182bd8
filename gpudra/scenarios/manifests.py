"""Builds the pods and claims that steps create, and adapts any manifest to the cluster that it runs on.

Of the functions that adapt manifests, only `moved_to` makes copies. The others change their argument.
"""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from adapters.files.kustomize import without_kustomizations
from adapters.files.reader import read_all, skipped_directories
from adapters.files.yaml import parse_documents
from adapters.k8s.api import DEVICE_CLASS, NAMESPACE, Json, dig
from core.errors import BadInput, Code
from core.model.resource_slice import DRIVER_NAME, Taint
from core.text import some_of
from gpudra.scenarios.failures import shown_path
from gpudra.scenarios.world import World

HOSTNAME = "kubernetes.io/hostname"

_IMAGE = "ubuntu:24.04"
_MIG_CLASS = "mig.nvidia.com"
_IDLE_COMMAND = ("sh", "-c", "trap exit TERM; sleep 86400 & wait")


def apply(world: World, *sources: str | Path | Mapping[str, Any]) -> None:
    """Apply together YAML texts, files, directories and objects."""
    if skipped := skipped_directories([it for it in sources if isinstance(it, Path)]):
        names = some_of([shown_path(str(it)) for it in skipped])
        world.notes.append(f"the manifests in {names} were not applied, since subdirectories are not read")
    world.apply([body for source in sources for body in _read(source)])


def _read(source: str | Path | Mapping[str, Any]) -> list[Json]:
    if isinstance(source, Path):
        return [it.data for it in without_kustomizations(list(read_all([source], repeated_keys=[])))]
    if isinstance(source, str):
        return [it.data for it in parse_documents(source, "the scenario's manifest", repeated_keys=[])]
    return [copy.deepcopy(dict(source))]


def claim_spec(count: int = 1, selector: str | None = None, time_slice: str | None = None) -> Json:
    exactly: Json = {"deviceClassName": DRIVER_NAME, "count": count}
    if selector:
        exactly["selectors"] = [{"cel": {"expression": selector}}]
    devices: Json = {"requests": [{"name": "gpu", "exactly": exactly}]}
    if time_slice:
        devices["config"] = [
            gpu_config({"strategy": "TimeSlicing", "timeSlicingConfig": {"interval": time_slice}})
        ]
    return {"devices": devices}


def partitions_spec(profiles: Sequence[str], of_one_gpu: bool = False) -> Json:
    """Return a claim spec with a request for each MIG profile, named part-1, part-2 and so on."""

    def request(number: int, profile: str) -> Json:
        selector = {
            "cel": {"expression": f"device.attributes['{DRIVER_NAME}'].profile == {json.dumps(profile)}"}
        }
        return {"name": f"part-{number}", "exactly": {"deviceClassName": _MIG_CLASS, "selectors": [selector]}}

    devices: Json = {"requests": [request(*each) for each in enumerate(profiles, 1)]}
    if of_one_gpu:
        devices["constraints"] = [{"matchAttribute": f"{DRIVER_NAME}/parentUUID"}]
    return {"devices": devices}


def mps_config(kind: str, threads: int | None = None, memory: str | None = None) -> Json:
    limits = {"defaultActiveThreadPercentage": threads, "defaultPinnedDeviceMemoryLimit": memory}
    return gpu_config(
        {"strategy": "MPS", "mpsConfig": {k: v for k, v in limits.items() if v is not None}}, kind
    )


def gpu_config(sharing: Json, kind: str = "GpuConfig") -> Json:
    parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind, "sharing": sharing}
    return {"opaque": {"driver": DRIVER_NAME, "parameters": parameters}}


def claim(name: str, spec: Json) -> Json:
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name},
        "spec": spec,
    }


def pod_with_own_claim(name: str, spec: Json) -> list[Json]:
    template = {**claim(name, {"spec": spec}), "kind": "ResourceClaimTemplate"}
    return [template, _pod(name, {"resourceClaimTemplateName": name}, ["main"])]


def pod_with_container_for_each(name: str, spec: Json) -> list[Json]:
    """Return a template and a pod that has a container for each request, named after it."""
    template, pod = pod_with_own_claim(name, spec)
    (usual,) = pod["spec"]["containers"]
    pod["spec"]["containers"] = [
        {**usual, "name": it["name"], "resources": {"claims": [{"name": "gpu", "request": it["name"]}]}}
        for it in spec["devices"]["requests"]
    ]
    return [template, pod]


def in_namespace(namespace: str, manifests: Sequence[Json]) -> list[Json]:
    """Return a Namespace, followed by the manifests moved into it."""
    moved = ({**it, "metadata": {**it["metadata"], "namespace": namespace}} for it in manifests)
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, *moved]


def pod_using(name: str, claim_name: str, containers: Sequence[str] = ("main",)) -> Json:
    return _pod(name, {"resourceClaimName": claim_name}, containers)


def pod_asking(name: str, resource: str, count: int = 1, in_init: bool = False) -> Json:
    """Return a pod with a resource in its limits: with `in_init`, those of an endless init container."""
    idle = {"image": _IMAGE, "command": list(_IDLE_COMMAND)}
    asking = {**idle, "resources": {"limits": {resource: str(count)}}}
    spec = {"containers": [{"name": "main", **(idle if in_init else asking)}]}
    if in_init:
        spec["initContainers"] = [{"name": "init", **asking}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def as_deployment(pod: Json, replicas: int) -> Json:
    """Return a Deployment of such pods. It has the pod's name, which is also their label `app`."""
    labels = {"app": pod["metadata"]["name"]}
    template = {"metadata": {"labels": labels}, "spec": pod["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec}


def disruption_budget(app: str, max_unavailable: int) -> Json:
    spec = {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}


def taint_rule(name: str, taint: Taint, pool: str = "", device: str = "") -> Json:
    """Return a DeviceTaintRule for gpudra's devices, or only for those of this `pool` and `device`."""
    selector = {"driver": DRIVER_NAME, "pool": pool, "device": device}
    spec = {
        "deviceSelector": {key: value for key, value in selector.items() if value},
        "taint": {"key": taint.key, "value": taint.value, "effect": taint.effect},
    }
    metadata = {"name": name}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceTaintRule", "metadata": metadata, "spec": spec}


def _pod(name: str, source: Json, containers: Sequence[str]) -> Json:
    container = {
        "image": _IMAGE,
        "command": list(_IDLE_COMMAND),
        "resources": {"claims": [{"name": "gpu"}]},
    }
    spec = {
        "resourceClaims": [{"name": "gpu", **source}],
        "containers": [{"name": container_name, **container} for container_name in containers],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def moved_to(namespace: str, manifests: Sequence[Any]) -> list[Json]:
    """Return copies of the manifests in this namespace. A Namespace among them is renamed to it."""
    moved = []
    for manifest in map(copy.deepcopy, manifests):
        if dig(manifest, "kind") == "List" and isinstance(manifest.get("items"), list):
            moved += moved_to(namespace, manifest["items"])
            continue
        types = [type(dig(manifest, field)) for field in ("apiVersion", "kind", "metadata")]
        if types != [str, str, dict]:
            cause = "A manifest lacks apiVersion, kind or metadata"
            raise BadInput(Code.BAD_MANIFEST, cause, "Check it with `gpudra validate`")
        manifest["metadata"]["name" if manifest["kind"] == NAMESPACE.name else "namespace"] = namespace
        moved.append(manifest)
    return moved


def pod_specs(value: Any) -> Iterator[Json]:
    """Yield the pod specs in any workload, recognised by their shape."""
    if isinstance(dig(value, "containers"), list):
        yield value
        return
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from pod_specs(inner)


def swap_images(pod: Json, image: str | None) -> None:
    """Give every container this image, except those whose image was built on the node."""
    for container in (*(pod.get("initContainers") or ()), *pod["containers"]):
        if image and not container.get("image", "").startswith("localhost/"):
            container["image"] = image


def keep_to(hostnames: Sequence[str], pod: Json) -> None:
    """Restrict a pod spec to these nodes, if any are given."""
    if not hostnames:
        return
    required = pod
    for name in "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution":
        required[name] = required.get(name) or {}
        required = required[name]
    # Terms are alternatives, so each of them needs the condition.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchExpressions", []).append(
            {"key": HOSTNAME, "operator": "In", "values": hostnames}
        )


def set_dra_version(manifest: Json, api_version: str) -> None:
    """Convert a manifest of resource.k8s.io/v1 to a version that the cluster serves."""
    manifest["apiVersion"] = api_version
    if manifest.get("kind") == DEVICE_CLASS.name and not api_version.endswith("/v1"):
        (manifest.get("spec") or {}).pop("extendedResourceName", None)
    if api_version.endswith("/v1beta1"):
        spec = manifest.get("spec") or {}
        for request in dig(spec.get("spec", spec), "devices", "requests") or ():
            request.update(request.pop("exactly", {}))
