"""Identifies the objects of manifests, whatever their kind, and describes those that are not simulated."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from adapters.k8s.api import Json, dig
from core.errors import Code, Problem
from core.model.document import Document, FieldPath


def group_of(body: Json) -> str:
    return str(body["apiVersion"]).rpartition("/")[0]


def qualified_kind(body: Json) -> str:
    """Return the kind with its API group, as kubectl takes it: `Job.batch.volcano.sh`."""
    return f"{body['kind']}.{group_of(body)}".removesuffix(".")


def name_of(body: Json) -> str:
    return str(dig(body, "metadata", "name") or dig(body, "metadata", "generateName") or "")


def namespace_of(body: Json) -> str:
    return str(dig(body, "metadata", "namespace") or "default")


def patch_at(path: FieldPath, value: Any) -> Any:
    """Return the merge patch that sets one field."""
    return {path[0]: patch_at(path[1:], value)} if path else value


class ObjectKey(NamedTuple):
    group: str
    kind: str
    namespace: str
    name: str


def key_of(body: Json) -> ObjectKey:
    return ObjectKey(group_of(body), body["kind"], namespace_of(body), name_of(body))


class ObjectIndex:
    """An index finds objects by kind and name. The last manifest of an object counts."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._named: dict[tuple[str, str, str | None], dict[str, Document]] = defaultdict(dict)
        for document in documents:
            group, kind, namespace, name = key_of(document.data)
            self._named[group, kind, namespace][name] = self._named[group, kind, None][name] = document

    def get(self, key: ObjectKey) -> Document | None:
        return self.of_kind(key.group, key.kind, key.namespace).get(key.name)

    def of_kind(self, group: str, kind: str, namespace: str | None = None) -> dict[str, Document]:
        return self._named.get((group, kind, namespace), {})


@dataclass(frozen=True)
class NotSimulated:
    """This is an object whose GPU work is left out, so that no answer about its manifests is complete."""

    document: Document
    path: FieldPath
    """This is the field that asks for a GPU, or that keeps the pods from being worked out."""
    reason: str
    """The reason follows the object's name, as in "asks for GPUs"."""
    remedy: str

    @property
    def problem(self) -> Problem:
        body = self.document.data
        cause = f"{qualified_kind(body)} {name_of(body) or 'without a name'} {self.reason}"
        return self.document.refusal_at(self.path, Code.NOT_SIMULATED, cause, self.remedy).problem

    def as_json(self) -> Json:
        body, location, problem = self.document.data, self.document.location(self.path), self.problem
        return {
            "apiVersion": body["apiVersion"],
            "kind": body["kind"],
            "namespace": namespace_of(body),
            "name": name_of(body),
            "file": self.document.source,
            "line": location and location.line,
            "cause": problem.cause,
            "remedy": problem.remedy,
        }
