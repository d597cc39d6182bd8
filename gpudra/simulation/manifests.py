"""Reads the manifests that a user named, into the objects that a cluster with their operators would run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adapters.files.kustomize import without_kustomizations
from adapters.files.reader import read_all, recursive_remedy, skipped_directories
from adapters.k8s.memory.admission import objects_in
from adapters.k8s.operators.compute_domains import channel_templates
from adapters.k8s.operators.expansion import expand
from adapters.k8s.operators.objects import NotSimulated
from core.errors import BadInput, Code, Problem
from core.model.document import Document
from core.text import some_of
from gpudra.validation.fake_load import fake_load_notes
from gpudra.validation.manifests import modernized


@dataclass(frozen=True)
class Manifests:
    documents: Sequence[Document] = ()
    """These are ready to apply: an operator's object has been replaced by its pods."""
    not_simulated: Sequence[NotSimulated] = ()
    """A command that has any of these must name them, and must not exit with 0."""
    notes: Sequence[str] = ()
    skipped_directories: Sequence[Path] = ()
    """These hold manifests that were not read."""
    ignored: Sequence[str] = ()
    """These name the constraints that are not modelled, and the skipped directories. The notes do too."""


def read_manifests(files: Sequence[Path], recursive: bool = False) -> Manifests:
    """Read files, directories or `-`. Raise BadInput if they hold no manifest, or a wrong one."""
    repeated_keys: list[Problem] = []
    read = without_kustomizations(list(read_all(files, recursive, repeated_keys)))
    skipped = [] if recursive else skipped_directories(files)
    if not (documents := list(objects_in(modernized(read)))):
        # The command that feeds a pipe may have failed, which must not look like success.
        cause = f"There is no manifest in {', '.join(map(str, files))}"
        remedy = recursive_remedy(skipped) if skipped else "Check that whatever wrote it succeeded"
        raise BadInput(Code.BAD_FILE, cause, remedy)
    expansion = expand([*documents, *channel_templates(documents)])
    ignored = expansion.gaps.ignored
    if skipped:
        ignored.append(
            f"Skipped, because -R was not given: the manifests in {some_of(list(map(str, skipped)))}"
        )
    notes = [*expansion.gaps.notes, *ignored, *fake_load_notes(expansion.documents)]
    if repeated_keys:
        others = f". The same goes for {len(repeated_keys) - 1} more, which `gpudra validate` lists"
        notes.append(repeated_keys[0].cause + (others if repeated_keys[1:] else ""))
    return Manifests(expansion.documents, expansion.gaps.not_simulated, notes, skipped, ignored)
