"""The interface of an API server, live or in memory, with the kinds and errors that its users share.

Objects are plain JSON, so the fields of newer releases survive a read and a write.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from core.errors import Code, Refusal, StaleObject
from core.model.claim import ObjectRef

Json = dict[str, Any]
Labels = Mapping[str, str | tuple[str, ...]]
"""A label selector requires each label to have that value, or one of those values."""

DRA_GROUP = "resource.k8s.io"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
"""These are the versions that gpudra supports, most preferred first."""
GPUDRA = "gpudra"
"""This is our field manager. It is also our User-Agent, from which the server takes the default manager."""

_FIELD_PREFIX = "f:"


@dataclass(frozen=True)
class Kind:
    """A kind of object, with the API group and the resource name under which it is served."""

    name: str
    group: str
    plural: str
    namespaced: bool = True

    def __hash__(self) -> int:
        return hash(self.name)  # The API server in memory looks a kind up several times in each call.


NAMESPACE = Kind("Namespace", "", "namespaces", namespaced=False)
NODE = Kind("Node", "", "nodes", namespaced=False)
POD = Kind("Pod", "", "pods")
EVENT = Kind("Event", "", "events")
DEPLOYMENT = Kind("Deployment", "apps", "deployments")
DAEMON_SET = Kind("DaemonSet", "apps", "daemonsets")
JOB = Kind("Job", "batch", "jobs")
BUDGET = Kind("PodDisruptionBudget", "policy", "poddisruptionbudgets")
QUOTA = Kind("ResourceQuota", "", "resourcequotas")
LIMIT_RANGE = Kind("LimitRange", "", "limitranges")
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io", "priorityclasses", namespaced=False)
RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io", "runtimeclasses", namespaced=False)
LEASE = Kind("Lease", "coordination.k8s.io", "leases")
CLAIM = Kind("ResourceClaim", DRA_GROUP, "resourceclaims")
CLAIM_TEMPLATE = Kind("ResourceClaimTemplate", DRA_GROUP, "resourceclaimtemplates")
DEVICE_CLASS = Kind("DeviceClass", DRA_GROUP, "deviceclasses", namespaced=False)
SLICE = Kind("ResourceSlice", DRA_GROUP, "resourceslices", namespaced=False)
TAINT_RULE = Kind("DeviceTaintRule", DRA_GROUP, "devicetaintrules", namespaced=False)
"""This kind is versioned apart from the others, and a cluster with DRA may not serve it at all."""


class NotFound(StaleObject):
    def __init__(self, cause: str) -> None:
        super().__init__(Code.API_REFUSED, cause, "Check the name and the namespace")


class Conflict(StaleObject):
    """The object exists already, or has changed since it was read."""

    def __init__(self, cause: str) -> None:
        super().__init__(Code.API_REFUSED, cause, "Try again")


class Rejected(Refusal):
    """The server finds the request invalid. `answer` is its own message, without any words of ours."""

    def __init__(self, cause: str, answer: str) -> None:
        super().__init__(Code.API_REFUSED, cause, "Correct what it names")
        self.answer = answer


class Api(Protocol):
    """Reads and writes the objects of an API server.

    Calls raise NotFound, Conflict, another Refusal, or Unreachable. Never change an object that one returns.
    """

    def version_of(self, kind: Kind) -> str:
        """Return the apiVersion of this kind, or raise a Refusal with DraNotServed if it is not served."""

    def server_version(self) -> str:
        """Ask the server for its version, such as v1.34.1-gke.100."""

    def get(self, kind: Kind, name: str, namespace: str = "") -> Json: ...

    def find(
        self,
        kind: Kind,
        namespace: str = "",
        fields: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> list[Json]:
        """List the objects that match the selectors. With no namespace, list those of every namespace."""

    def create(self, kind: Kind, body: Json) -> Json: ...

    def try_create(self, kind: Kind, body: Json) -> Json:
        """Create as a dry run. The result lacks the fields of features that are off."""

    def replace(self, kind: Kind, body: Json) -> Json: ...

    def patch(self, kind: Kind, name: str, namespace: str, merge_patch: Json, manager: str = "") -> Json:
        """Apply a JSON merge patch. `manager` is the field manager, which by default names the client."""

    def patch_status(self, kind: Kind, name: str, namespace: str, merge_patch: Json) -> Json:
        """Patch the status subresource. A resourceVersion in the patch must be the current one."""

    def patch_conditions(self, node: str, changes: Mapping[str, Json | None]) -> Json:
        """Set a Node's conditions by type, where None removes one. All others stay as they are."""

    def delete(self, kind: Kind, name: str, namespace: str = "") -> None:
        """Delete the object. It is no error if the object is already gone."""

    def evict(self, pod: ObjectRef, dry_run: bool = False) -> None:
        """Begin the pod's deletion through the Eviction API, if it still has this UID.

        Raises EvictionBlocked at once if a disruption budget refuses, NotFound if the pod is gone, and
        Conflict if another has its name. A dry run takes nothing from a budget.
        """


class WatchableApi(Api, Protocol):
    def watch(self, kind: Kind, fields: Mapping[str, str]) -> Iterator[Json]:
        """Yield each object as it is now, then every change after this call returned, for some minutes.

        A connection that breaks or goes silent is replaced transparently. Once the iteration ends or
        raises, changes may be missed.
        """


def ref_of(body: Json) -> ObjectRef:
    metadata = body["metadata"]
    return ObjectRef(metadata.get("namespace", ""), metadata["name"], metadata.get("uid", ""))


def dig(body: Any, *path: str) -> Any:
    """Return a nested field, or None if it or any of its parents is absent."""
    for name in path:
        if not isinstance(body, dict):
            return None
        body = body.get(name)
    return body


def has_labels(body: Json, wanted: Labels) -> bool:
    labels = body["metadata"].get("labels") or {}
    return all(labels.get(key) in ((it,) if isinstance(it, str) else it) for key, it in wanted.items())


def label_managers(body: Json | None) -> dict[str, set[str]]:
    """Return the field managers of each of the object's labels, from `metadata.managedFields`.

    A write that changes a label makes the writer its only manager. One that repeats the value leaves no
    trace, unless it is a server-side apply, which adds a manager.
    """
    managers = defaultdict[str, set[str]](set)
    for entry in dig(body, "metadata", "managedFields") or ():
        for field in dig(entry, "fieldsV1", "f:metadata", "f:labels") or ():
            if field.startswith(_FIELD_PREFIX):
                managers[field.removeprefix(_FIELD_PREFIX)].add(entry.get("manager", ""))
    return dict(managers)


def managed_fields(managers: Mapping[str, set[str]]) -> list[Json]:
    """Return the `managedFields` entries from which `label_managers` would read these managers."""
    fields = defaultdict[str, Json](dict)
    for label, names in managers.items():
        for name in sorted(names):
            fields[name][_FIELD_PREFIX + label] = {}
    return [
        {"manager": name, "fieldsV1": {"f:metadata": {"f:labels": labels}}} for name, labels in fields.items()
    ]
