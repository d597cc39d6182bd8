"""Stands in for the operators of a simulated scenario, whose steps may apply related objects one by one."""

from collections.abc import Iterable

from adapters.k8s.api import POD, Json, ref_of
from adapters.k8s.memory.admission import objects_in
from adapters.k8s.operators.autoscalers import is_autoscaler, read_autoscaler
from adapters.k8s.operators.expansion import expand
from adapters.k8s.operators.objects import ObjectKey, key_of, name_of
from adapters.k8s.operators.pods import owner_uid_of
from core.errors import Refusal
from core.model.document import Document
from gpudra.simulation.cluster import EmbeddedCluster


class EmbeddedOperators:
    """These remember what was applied, since a later step may refer to a runtime or scale a workload."""

    def __init__(self) -> None:
        self._applied: dict[ObjectKey, Document] = {}

    def apply(self, embedded: EmbeddedCluster, manifests: Iterable[Document]) -> None:
        """Apply the manifests, or raise Refusal if some of their GPU work cannot be simulated."""
        documents = list(objects_in(manifests))
        keys = {key_of(it.data) for it in documents}
        targets = {read_autoscaler(it).target for it in documents if is_autoscaler(it)} - keys
        documents += (self._applied[key] for key in sorted(targets) if key in self._applied)
        earlier = [it for key, it in self._applied.items() if key not in keys | targets]
        expansion = expand(documents, earlier)
        if left_out := expansion.gaps.not_simulated:
            problem = left_out[0].problem
            raise Refusal(problem.code, ". ".join(it.problem.cause for it in left_out), problem.remedy)
        _delete_pods(embedded, {owner_uid_of(it.data, name_of(it.data)) for it in documents})
        embedded.apply(expansion.documents)
        self._applied |= {key_of(it.data): it for it in documents if it.data["kind"] != POD.name}

    def forget(self, key: ObjectKey) -> None:
        self._applied.pop(key, None)


def _delete_pods(embedded: EmbeddedCluster, owner_uids: set[str]) -> None:
    """An operator's object that is applied again gets new pods."""
    if old := [pod for pod in embedded.cluster.api.find(POD) if _owner_uids(pod) & owner_uids]:
        for pod in old:
            embedded.cluster.delete(POD, ref_of(pod).name, ref_of(pod).namespace)
        embedded.settle()


def _owner_uids(pod: Json) -> set[str]:
    return {owner["uid"] for owner in pod["metadata"].get("ownerReferences") or ()}
