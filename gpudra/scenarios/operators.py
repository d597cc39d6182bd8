"""Stands in for the operators of a simulated scenario, whose steps may apply related objects one by one."""

from collections.abc import Iterable

from adapters.k8s.api import POD, Json, ref_of
from adapters.k8s.memory.admission import objects_in
from adapters.k8s.operators.autoscalers import is_autoscaler, read_autoscaler
from adapters.k8s.operators.expansion import expand
from adapters.k8s.operators.objects import ObjectKey, key_of, name_of
from adapters.k8s.operators.pods import MadeDocument, owner_uid_of
from core.errors import Refusal
from core.model.document import Document
from gpudra.simulation.cluster import EmbeddedCluster


class EmbeddedOperators:
    """These remember what was applied, since a later step may refer to a runtime or scale a workload."""

    def __init__(self) -> None:
        self._applied: dict[ObjectKey, Document] = {}
        self._pods: dict[str, list[Document]] = {}
        """These are the pods of each operator's object, by the UID that they have for their owner."""

    def apply(self, embedded: EmbeddedCluster, manifests: Iterable[Document]) -> list[str]:
        """Apply the manifests, and return the notes on what is left out.

        Raise Refusal if some of their GPU work cannot be simulated.
        """
        documents = list(objects_in(manifests))
        keys = {key_of(it.data) for it in documents}
        targets = {read_autoscaler(it).target for it in documents if is_autoscaler(it)} - keys
        documents += (self._applied[key] for key in sorted(targets) if key in self._applied)
        earlier = [it for key, it in self._applied.items() if key not in keys | targets]
        expansion = expand(documents, earlier)
        if left_out := expansion.gaps.not_simulated:
            problem = left_out[0].problem
            raise Refusal(problem.code, ". ".join(it.problem.cause for it in left_out), problem.remedy)
        self.delete_pods(embedded, [it.data for it in documents])
        embedded.apply(expansion.documents)
        for made in expansion.documents:
            if isinstance(made, MadeDocument) and made.data["kind"] == POD.name:
                (owner,) = _owner_uids(made.data)
                self._pods.setdefault(owner, []).append(made)
        self._applied |= {key_of(it.data): it for it in documents if it.data["kind"] != POD.name}
        return [*expansion.gaps.notes, *expansion.gaps.ignored]

    def forget(self, key: ObjectKey) -> None:
        self._applied.pop(key, None)

    def delete_pods(self, embedded: EmbeddedCluster, owners: Iterable[Json]) -> None:
        """Delete the pods of operators' objects that are deleted, or applied again."""
        uids = {owner_uid_of(owner, name_of(owner)) for owner in owners}
        self._pods = {uid: pods for uid, pods in self._pods.items() if uid not in uids}
        if old := [pod for pod in embedded.cluster.api.find(POD) if _owner_uids(pod) & uids]:
            for pod in old:
                embedded.cluster.delete(POD, ref_of(pod).name, ref_of(pod).namespace)
            embedded.settle()

    def replace_lost_pods(self, embedded: EmbeddedCluster) -> None:
        """Make each deleted or evicted pod again, as its operator would."""
        refs = ((it, ref_of(it.data)) for pods in self._pods.values() for it in pods)
        if lost := [it for it, ref in refs if not embedded.cluster.api.lookup(POD, ref.name, ref.namespace)]:
            embedded.apply(lost)


def _owner_uids(pod: Json) -> set[str]:
    return {owner["uid"] for owner in pod["metadata"].get("ownerReferences") or ()}
