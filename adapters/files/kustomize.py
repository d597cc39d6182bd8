"""Recognises a kustomization, whose manifests only Kustomize can render."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from core.errors import Code
from core.model.document import Document

_FILE_NAMES = ("kustomization.yaml", "kustomization.yml")
# The other fields bring in objects, or can change how many pods there are and what they ask for.
_HARMLESS_FIELDS = {
    *("apiVersion", "kind", "metadata", "resources", "namespace", "namePrefix", "nameSuffix", "images"),
    *("labels", "commonLabels", "commonAnnotations", "configMapGenerator", "secretGenerator"),
    "generatorOptions",
}


def without_kustomizations(documents: Sequence[Document]) -> list[Document]:
    """Return the other documents. Raise BadInput if a kustomization would make something else of them."""
    sources = {it.source for it in documents}
    for document in filter(is_kustomization, documents):
        require_no_rendering(document, sources)
    return [it for it in documents if not is_kustomization(it)]


def is_kustomization(document: Document) -> bool:
    if not isinstance(data := document.data, dict):
        return False
    if "apiVersion" in data:
        return str(data["apiVersion"]).startswith("kustomize.config.k8s.io/")
    return data.get("kind") == "Kustomization" or Path(document.source).name.lower() in _FILE_NAMES


def require_no_rendering(kustomization: Document, sources: Collection[str]) -> None:
    """Raise BadInput unless the kustomization only lists files that are among the sources."""
    data, directory = kustomization.data, Path(kustomization.source).parent
    resources = data.get("resources") or []
    only_lists = data.keys() <= _HARMLESS_FIELDS and isinstance(resources, list)
    read = set(map(os.path.normpath, sources))
    if not (only_lists and all(os.path.normpath(directory / str(it)) in read for it in resources)):
        remedy = f"Pipe `kubectl kustomize {directory}` in, and give - as the file"
        raise kustomization.refusal_at((), Code.BAD_FILE, "this kustomization must be rendered first", remedy)
