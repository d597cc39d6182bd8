"""Makes the manifests of an operator's pods, which report their faults at the user's own fields."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from adapters.k8s.api import POD, Json, dig
from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.workloads import OPERATOR_UID_PREFIX
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.kueue import gang_annotations
from adapters.k8s.operators.objects import namespace_of, qualified_kind
from adapters.k8s.operators.templates import Origin, Template
from adapters.k8s.operators.workload import Member, Owner, Workload
from core.errors import BadInput, Code, Location
from core.model.document import Document, FieldError, FieldPath


@dataclass(frozen=True)
class MadeDocument(Document):
    """This is an object that an operator would make, and that no file holds."""

    made_from: Field = field(kw_only=True)
    template: Template = field(kw_only=True, default_factory=Template)

    def location(self, path: FieldPath = ()) -> Location | None:
        document, at = self._origin(path) or (self.made_from.document, self.made_from.path)
        return document.location(at)

    def place(self, path: FieldPath = ()) -> str:
        return str(self.location(path))

    def refusal(self, code: Code, fault: FieldError) -> BadInput:
        if origin := self._origin(fault.path):
            return origin.document.refusal(code, replace(fault, path=origin.path))
        return self.refusal_at(
            fault.path, code, f"in the {self.data['kind']} that it makes, {fault}", fault.remedy
        )

    def _origin(self, path: FieldPath) -> Origin | None:
        is_identity = path in (("metadata", "name"), ("metadata", "namespace"))
        return None if is_identity else self.template.origin(path)


def claim_templates_of(owner: Owner, workload: Workload) -> Iterator[Document]:
    for body, source in workload.claim_templates:
        placed = merge(body, {"metadata": {"namespace": namespace_of(owner.root.value)}})
        yield MadeDocument(source.document.source, placed, made_from=source)


def pods_of(owner: Owner, workload: Workload, taken: set[tuple[str, str]]) -> Iterator[Document]:
    """Yield each pod. `taken` has the namespaces and names of the other pods, and gains these."""
    body = owner.root.value
    members = [(it.template, it.member(index)) for it in workload.pod_sets for index in range(it.count)]
    gang_sizes = Counter(member.gang for _, member in members)
    shared = {"namespace": namespace_of(body), "ownerReferences": [_reference(owner)]}
    for template, member in members:
        name = _free_name(member.name, namespace_of(body), taken)
        metadata: Json = {**shared, "name": name, "generateName": None, "labels": dict(member.labels)}
        minimum = gang_sizes[member.gang] if workload.gang_minimum is None else workload.gang_minimum
        if workload.is_gang and member.gang is not None and minimum > 1:
            metadata["annotations"] = gang_annotations(f"{body['kind']}/{member.gang or owner.name}", minimum)
        pod = {
            "apiVersion": "v1",
            "kind": POD.name,
            "metadata": merge(template.data.get("metadata"), metadata),
            "spec": _with_exclusive_topologies(template.spec, member),
        }
        yield MadeDocument(owner.root.document.source, pod, made_from=owner.root, template=template)


def owner_uid_of(body: Json, name: str) -> str:
    return f"{OPERATOR_UID_PREFIX}{qualified_kind(body)}/{namespace_of(body)}/{name}"


def _reference(owner: Owner) -> Json:
    body = owner.root.value
    identity = {"apiVersion": body["apiVersion"], "kind": body["kind"], "name": owner.name}
    return identity | {"uid": owner_uid_of(body, owner.name), "controller": True}


def _free_name(wanted: str, namespace: str, taken: set[tuple[str, str]]) -> str:
    """Real pods have random suffixes, so two objects' pods must not become one."""
    name, attempt = wanted, 1
    while (namespace, name) in taken:
        attempt += 1
        name = f"{wanted}.{attempt}"
    taken.add((namespace, name))
    return name


def _with_exclusive_topologies(spec: Json, member: Member) -> Json:
    """Draw the pod to its own group's domain, and keep it out of the other groups' domains."""
    for label, topology in member.exclusive.items():
        own = {"key": label, "operator": "In", "values": [member.labels[label]]}
        others = [{"key": label, "operator": "Exists"}, {**own, "operator": "NotIn"}]
        for rule, expressions in ("podAffinity", [own]), ("podAntiAffinity", others):
            term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology}
            terms = [*(dig(spec, "affinity", rule, REQUIRED_AFFINITY) or ()), term]
            spec = merge(spec, {"affinity": {rule: {REQUIRED_AFFINITY: terms}}})
    return spec
