"""Relates the objects that were exported together, so that a workload and its children count once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from adapters.k8s.api import Json, dig
from adapters.k8s.operators.objects import group_of, name_of, namespace_of
from adapters.k8s.operators.table import OPERATOR_KINDS
from core.model.document import Document


class Ownership:
    """Ownership follows `ownerReferences`, and a pod's labels where its direct owner was not exported."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._children: dict[int, list[Document]] = defaultdict(list)
        by_uid = {uid: it for it in documents if isinstance(uid := dig(it.data, "metadata", "uid"), str)}
        by_label = {
            (kind.label, namespace_of(it.data), name_of(it.data)): it
            for it in by_uid.values()
            if (kind := OPERATOR_KINDS.get((group_of(it.data), it.data["kind"])))
        }
        for child in documents:
            if uids := list(_owner_uids(child.data)):
                owners = [by_uid[uid] for uid in uids if uid in by_uid]
                for owner in owners or filter(None, map(by_label.get, _labels(child.data))):
                    # An object that seemed to own itself would be left out as its own child.
                    if owner is not child and id(owner) not in self.descendants([child]):
                        self._children[id(owner)].append(child)

    def descendants(self, owners: Iterable[Document]) -> dict[int, Document]:
        """Return by `id` what these objects own, directly or not."""
        waiting, found = list(owners), dict[int, Document]()
        while waiting:
            for child in self._children.get(id(waiting.pop()), ()):
                if id(child) not in found:
                    found[id(child)] = child
                    waiting.append(child)
        return found


def _owner_uids(body: Json) -> Iterator[str]:
    owners = dig(body, "metadata", "ownerReferences")
    return (str(dig(owner, "uid")) for owner in (owners if isinstance(owners, list) else ()))


def _labels(body: Json) -> Iterator[tuple[str, str, str]]:
    labels = dig(body, "metadata", "labels")
    if isinstance(labels, dict):
        yield from ((label, namespace_of(body), str(value)) for label, value in labels.items())
