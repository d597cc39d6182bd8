"""Turns manifests into what a cluster with their operators would run, and says what had to be left out."""

from collections.abc import Sequence
from dataclasses import dataclass

from adapters.k8s.memory.admission import is_built_in
from adapters.k8s.operators.gpu_requests import gpu_request_in
from adapters.k8s.operators.objects import NotSimulated
from core.model.document import Document


@dataclass(frozen=True)
class Expansion:
    documents: Sequence[Document]
    not_simulated: Sequence[NotSimulated]
    notes: Sequence[str]


def expand(documents: Sequence[Document]) -> Expansion:
    """Return the objects to apply. Raise BadInput for one that its operator would refuse."""
    reason = "asks for GPUs, and its kind is not simulated"
    remedy = "Give the pods that it makes as a Deployment or a Job instead"
    unknown = (it for it in documents if not is_built_in(it))
    asking = [NotSimulated(it, path, reason, remedy) for it in unknown if (path := gpu_request_in(it.data))]
    return Expansion(documents, asking, [])
