"""Gives a workload the replicas that a HorizontalPodAutoscaler or KEDA's ScaledObject would start it with."""

from dataclasses import dataclass, replace

from adapters.k8s.api import dig
from adapters.k8s.memory.api_server import merge
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.objects import ObjectKey, group_of, namespace_of, patch_at
from adapters.k8s.operators.table import OPERATOR_KINDS
from core.model.document import Document

_HPA, _KEDA = ("autoscaling", "HorizontalPodAutoscaler"), ("keda.sh", "ScaledObject")
_KEDA_MAX_REPLICAS = 100
_SCALE_FIELDS = {
    ("", "ReplicationController"): ("spec", "replicas"),
    **{("apps", kind): ("spec", "replicas") for kind in ("Deployment", "ReplicaSet", "StatefulSet")},
    **{key: kind.scale for key, kind in OPERATOR_KINDS.items() if kind.scale},
}


@dataclass(frozen=True)
class Autoscaler:
    target: ObjectKey
    least: int
    most: int
    starts_from_zero: bool
    """An HPA takes 0 replicas to mean that scaling is off. KEDA does not."""

    def scaled(self, target: Document) -> Document:
        path = _SCALE_FIELDS[self.target.group, self.target.kind]
        given = dig(target.data, *path)
        replicas = 1 if given is None else given
        # Whatever is wrong with the target is for its own checks to say.
        if type(replicas) is not int or replicas < 0 or not isinstance(dig(target.data, *path[:-1]), dict):
            return target
        wanted = min(max(replicas, self.least), self.most) if replicas or self.starts_from_zero else 0
        return (
            target if wanted == replicas else replace(target, data=merge(target.data, patch_at(path, wanted)))
        )

    @property
    def can_scale(self) -> bool:
        return (self.target.group, self.target.kind) in _SCALE_FIELDS


def is_autoscaler(document: Document) -> bool:
    return (group_of(document.data), document.data["kind"]) in (_HPA, _KEDA)


def read_autoscaler(document: Document) -> Autoscaler:
    """Raise BadInput for one that the API server would refuse."""
    root, is_keda = Field.root(document), group_of(document.data) == _KEDA[0]
    spec = root["spec"].required()
    reference = spec["scaleTargetRef"].required()
    group = reference["apiVersion"].text("apps/v1").rpartition("/")[0]
    name = reference["name"].required().text()
    target = ObjectKey(group, reference["kind"].text("Deployment"), namespace_of(document.data), name)
    if is_keda:
        least, most = spec["minReplicaCount"].count(0), spec["maxReplicaCount"].count(_KEDA_MAX_REPLICAS)
    else:
        least, most = spec["minReplicas"].count(1), spec["maxReplicas"].required().count(1, least=1)
    if least > most:
        raise spec["minReplicaCount" if is_keda else "minReplicas"].refusal(
            f"is more than the maximum, {most}"
        )
    paused = root["metadata"]["annotations"]["autoscaling.keda.sh/paused-replicas"].count_in_text()
    if is_keda and paused is not None:
        least = most = paused
    return Autoscaler(target, least, most, starts_from_zero=is_keda)
