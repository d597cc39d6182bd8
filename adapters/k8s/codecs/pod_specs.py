"""Decodes what an agent needs of its node's pods: which GPUs each container asks for, and how it runs."""

from collections import defaultdict

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.codecs.claims import claim_names, claims_used, extended_claim_name, extended_requests
from core.node.usage.fake_load import FAKE_LOAD_ANNOTATION
from core.ports.cluster import ContainerSpec, PodContainer, PodInfo, PodSpec

# The mirror of a static pod has a UID of its own, and names the kubelet's UID for the pod here.
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_CONTAINER_LISTS = {
    "initContainers": "initContainerStatuses",
    "containers": "containerStatuses",
    "ephemeralContainers": "ephemeralContainerStatuses",
}


def decode_pod_info(pod: Json) -> PodInfo:
    ref, annotations = ref_of(pod), pod["metadata"].get("annotations") or {}
    named = (it.get("resourceClaimName") for it in pod["spec"].get("resourceClaims") or ())
    return PodInfo(
        ref,
        cgroup_uid=annotations.get(MIRROR_ANNOTATION) or ref.uid,
        containers=tuple(
            _pod_container(pod, part, container)
            for part in _CONTAINER_LISTS
            for container in pod["spec"].get(part) or ()
        ),
        claims=frozenset(claims_used(pod)),
        named_claims=frozenset(filter(None, named)),
        fake_load=annotations.get(FAKE_LOAD_ANNOTATION),
        app=dig(pod, "metadata", "labels", "app"),
    )


def _pod_container(pod: Json, part: str, container: Json) -> PodContainer:
    statuses = dig(pod, "status", _CONTAINER_LISTS[part]) or ()
    status = next((it for it in statuses if it["name"] == container["name"]), None)
    is_long_running = part == "containers" or container.get("restartPolicy") == "Always"
    # The kubelet of an embedded cluster reports only the pod's phase.
    runs_with_pod = is_long_running and dig(pod, "status", "phase") == "Running"
    return PodContainer(
        container["name"],
        _requests_by_claim(pod, container),
        is_long_running,
        is_running=dig(status, "state", "running") is not None if status else runs_with_pod,
        runtime_id=(dig(status, "containerID") or "").partition("://")[2] or None,
    )


def decode_pod_spec(pod: Json) -> PodSpec:
    spec = pod["spec"]
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    return PodSpec(
        ref_of(pod), spec.get("runtimeClassName"), tuple(_container_spec(pod, it) for it in containers)
    )


def _container_spec(pod: Json, container: Json) -> ContainerSpec:
    return ContainerSpec(
        container["name"],
        _plugin_resources(pod, container),
        _requests_by_claim(pod, container),
        {
            it["name"]: None if it.get("valueFrom") else it.get("value", "")
            for it in container.get("env") or ()
        },
        tuple(mount["mountPath"] for mount in container.get("volumeMounts") or ()),
    )


def _requests_by_claim(pod: Json, container: Json) -> dict[str, frozenset[str] | None]:
    """Return the requests that the container uses, by claim name. None stands for the whole claim."""
    names, requests = claim_names(pod), defaultdict[str, set[str]](set)
    for use in dig(container, "resources", "claims") or ():
        if use["name"] in names:
            requests[names[use["name"]]].add(use.get("request") or "")
    if claim := extended_claim_name(pod):
        for container_name, _, request in extended_requests(pod):
            if container_name == container["name"]:
                requests[claim].add(request)
    return {name: None if "" in named else frozenset(named) for name, named in requests.items()}


def _plugin_resources(pod: Json, container: Json) -> tuple[str, ...]:
    """Return the GPU resources in the container's limits that the scheduler has left to a device plugin."""
    limits = dig(container, "resources", "limits") or {}
    by_claim = {resource for _, resource, _ in extended_requests(pod)}
    return tuple(
        name
        for name, amount in limits.items()
        if name.startswith("nvidia.com/") and str(amount) != "0" and name not in by_claim
    )


def uses_device_plugin(pod: Json, part: str) -> bool:
    return any(_plugin_resources(pod, container) for container in pod["spec"].get(part) or ())
