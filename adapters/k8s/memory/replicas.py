"""Recognises the replicas of one template, so that what they have in common is decoded once.

They share the very objects of the template, and a stored object is never changed, so identity tells.
"""

from collections.abc import Hashable, Sequence

from adapters.k8s.api import Json
from adapters.k8s.codecs.claims import extended_requests
from adapters.k8s.codecs.pods import decode_requirements, decode_resource_use, is_allocated
from core.scheduling.filter.requirements import PodRequirements, PodResourceUse


def template_key(pod: Json) -> Hashable:
    """Return a key that only replicas have in common, whatever their nodes. It lasts as long as the pod."""
    metadata, spec = pod["metadata"], pod["spec"]
    parts = [id(part) for name, part in spec.items() if name != "nodeName"]
    identity = metadata["namespace"], id(metadata.get("labels")), "deletionTimestamp" in metadata
    return *identity, *spec, *parts


class ReplicaDecoder:
    """Decodes pods. Each answer is kept with its input, whose identity must not pass to another object."""

    def __init__(self) -> None:
        self._requirements: dict[Hashable, tuple[PodRequirements, object]] = {}
        self._uses: dict[Hashable, tuple[PodResourceUse, object]] = {}

    def requirements(self, pod: Json, claims: Sequence[Json]) -> PodRequirements:
        if any(map(is_allocated, claims)):
            return decode_requirements(pod, claims)
        parts = [(id(it.get("spec")), id(it["metadata"].get("annotations"))) for it in claims]
        key = template_key(pod), *parts
        if not (known := self._requirements.get(key)):
            known = self._requirements[key] = decode_requirements(pod, claims), (pod, claims)
        return known[0]

    def resource_use(self, pod: Json) -> PodResourceUse:
        key = template_key(pod), *extended_requests(pod)
        if not (known := self._uses.get(key)):
            known = self._uses[key] = decode_resource_use(pod), pod
        return known[0]
