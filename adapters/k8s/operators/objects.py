"""Identifies the objects of manifests, whatever their kind, and describes those that are not simulated."""

from dataclasses import dataclass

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
