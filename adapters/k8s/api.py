"""An API server, live or in memory. Objects are plain JSON, so fields of newer releases survive."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from core.errors import Code, Refusal, StaleObject
from core.model.claim import ObjectRef

# MERGED: An API server, live or in memory. Objects are plain JSON, so fields of newer releases survive.


Json = dict[str, Any]
Labels = Mapping[str, str | tuple[str, ...]]
"""Selects the objects that have each label with that value, or with one of those values."""

DRA_GROUP = "resource.k8s.io"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
"""Those that gpudra speaks, best first."""


@dataclass(frozen=True)
class Kind:
    name: str
    group: str
    plural: str
    namespaced: bool = True


NAMESPACE = Kind("Namespace", "", "namespaces", namespaced=False)
NODE = Kind("Node", "", "nodes", namespaced=False)
POD = Kind("Pod", "", "pods")
EVENT = Kind("Event", "", "events")
DEPLOYMENT = Kind("Deployment", "apps", "deployments")
DAEMON_SET = Kind("DaemonSet", "apps", "daemonsets")
JOB = Kind("Job", "batch", "jobs")
LEASE = Kind("Lease", "coordination.k8s.io", "leases")
CLAIM = Kind("ResourceClaim", DRA_GROUP, "resourceclaims")
CLAIM_TEMPLATE = Kind("ResourceClaimTemplate", DRA_GROUP, "resourceclaimtemplates")
DEVICE_CLASS = Kind("DeviceClass", DRA_GROUP, "deviceclasses", namespaced=False)
SLICE = Kind("ResourceSlice", DRA_GROUP, "resourceslices", namespaced=False)
TAINT_RULE = Kind("DeviceTaintRule", DRA_GROUP, "devicetaintrules", namespaced=False)
"""Its version is not that of the other kinds, and a cluster with DRA may not serve it at all."""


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
    """Calls raise NotFound, Conflict, another Refusal, or Unreachable. Never change an object it returns."""

    def version_of(self, kind: Kind) -> str:
        """Return the apiVersion of this kind, or raise a Refusal, DraNotServed, if it has none here."""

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
        """With no namespace, in all of them."""

    def create(self, kind: Kind, body: Json) -> Json: ...

    def try_create(self, kind: Kind, body: Json) -> Json:
        """What the server would store, which lacks the fields of features that are off. Stores nothing."""

    def replace(self, kind: Kind, body: Json) -> Json: ...

    def patch(self, kind: Kind, name: str, namespace: str, merge_patch: Json, manager: str = "") -> Json:
        """The server records `manager`, or else a name for the client, as the writer of what changes."""

    def patch_status(self, kind: Kind, name: str, namespace: str, merge_patch: Json) -> Json:
        """Of the rest of the patch only a resourceVersion counts, which must be the present one."""

    def delete(self, kind: Kind, name: str, namespace: str = "") -> None:
        """One that is already gone is no error."""


class WatchableApi(Api, Protocol):
    def watch(self, kind: Kind, fields: Mapping[str, str]) -> Iterator[Json]:
        """Give each object as it is now, then every change after this call returned, for some minutes.

        A connection that breaks or goes silent is replaced unseen. Once the iteration ends or raises,
        changes may be missed.
        """


def ref_of(body: Json) -> ObjectRef:
    metadata = body["metadata"]
    return ObjectRef(metadata.get("namespace", ""), metadata["name"], metadata.get("uid", ""))


def dig(body: Any, *path: str) -> Any:
    """A nested field, or None if it or anything above it is absent."""
    for name in path:
        body = body.get(name) if isinstance(body, dict) else None
    return body


# MERGED: Who wrote each of an object's labels, as the API server records it in `metadata.managedFields`.
# MERGED: A write that changes a label makes the writer its only manager. One that repeats the value leaves no trace,
# MERGED: unless it is a server-side apply, which adds a manager.


GPUDRA = "gpudra"
"""This is also our User-Agent, from which the server takes the manager of a write that names none."""

_FIELD = "f:"


def label_managers(body: Json | None) -> dict[str, set[str]]:
    managers = defaultdict[str, set[str]](set)
    for entry in dig(body, "metadata", "managedFields") or ():
        for field in dig(entry, "fieldsV1", "f:metadata", "f:labels") or ():
            if field.startswith(_FIELD):
                managers[field.removeprefix(_FIELD)].add(entry.get("manager", ""))
    return dict(managers)


def managed_fields(managers: Mapping[str, set[str]]) -> list[Json]:
    """The entries from which `label_managers` reads these."""
    fields = defaultdict[str, Json](dict)
    for label, names in managers.items():
        for name in sorted(names):
            fields[name][_FIELD + label] = {}
    return [
        {"manager": name, "fieldsV1": {"f:metadata": {"f:labels": labels}}} for name, labels in fields.items()
    ]
