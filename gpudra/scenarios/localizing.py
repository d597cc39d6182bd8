"""Fits a scenario's manifests to the cluster that they run on. Only `moved_to` makes copies."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from adapters.k8s.api import DEVICE_CLASS, NAMESPACE, Json, dig
from core.problems import BadInput, Code

HOSTNAME = "kubernetes.io/hostname"


def moved_to(namespace: str, manifests: Sequence[Any]) -> list[Json]:
    """Copies. A Namespace among them stands for this one, which so gets its labels."""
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
    """Known by their shape, whatever workload holds them."""
    if isinstance(dig(value, "containers"), list):
        yield value
        return
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from pod_specs(inner)


def swap_images(pod: Json, image: str | None) -> None:
    """An image that was built on the node stays."""
    for container in (*(pod.get("initContainers") or ()), *pod["containers"]):
        if image and not container.get("image", "").startswith("localhost/"):
            container["image"] = image


def keep_to(hostnames: Sequence[str], pod: Json) -> None:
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
    """From v1 to a version that the cluster serves."""
    manifest["apiVersion"] = api_version
    if manifest.get("kind") == DEVICE_CLASS.name and not api_version.endswith("/v1"):
        (manifest.get("spec") or {}).pop("extendedResourceName", None)
    if api_version.endswith("/v1beta1"):
        spec = manifest.get("spec") or {}
        for request in dig(spec.get("spec", spec), "devices", "requests") or ():
            request.update(request.pop("exactly", {}))
