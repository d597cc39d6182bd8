"""Checks and writes the FILE of `--html`."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from core.errors import BadInput, Code

_INPUT_SUFFIXES = (".yaml", ".yml", ".json", ".csv")
_NAME_A_PAGE = "Name a file for the page, as in --html report.html"


def require_writable(path: Path, inputs: Iterable[Path | str | None]) -> None:
    """Raise BadInput if the page could not be written there, or would replace what the user needs."""
    target = _target(path)
    try:
        if fault := _fault(path, target, filter(None, inputs)):
            raise BadInput(Code.BAD_FLAG, f"--html {path} {fault}", _NAME_A_PAGE)
        _draft_directory(target).cleanup()
    except OSError as error:
        raise _unwritable(path, error) from error


def write_whole(path: Path, text: str) -> None:
    """Replace the file in one step, so that a failure leaves it as it was."""
    target = _target(path)
    try:
        with _draft_directory(target) as directory:
            draft = Path(directory, target.name)
            draft.write_text(text, encoding="utf-8")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from error


def _fault(path: Path, target: Path, inputs: Iterable[Path | str]) -> str | None:
    if str(path) == "-":
        return "would be standard output, which has the usual report"
    if path.is_dir():
        return "is a directory"
    if path.exists() and not path.is_file():
        return "is not a regular file"
    if path.exists() and any(Path(it).exists() and path.samefile(it) for it in inputs):
        return "is one of the inputs"
    # This also covers a directory's manifests, and `--html a.yaml b.yaml`, where FILE was forgotten.
    if target.suffix.lower() in _INPUT_SUFFIXES:
        return f"is a {target.suffix} file, as inputs are"
    if path.is_symlink() and target.is_symlink():
        return "is a loop of symbolic links"
    return "is read-only" if path.exists() and not os.access(path, os.W_OK) else None


def _target(path: Path) -> Path:
    """Follow links, so that the file is replaced and not the link to it."""
    return Path(os.path.realpath(path))


def _draft_directory(target: Path) -> TemporaryDirectory[str]:
    """A draft in a directory of its own gets the usual mode, which a temporary file would not."""
    return TemporaryDirectory(prefix=".gpudra-", dir=target.parent)


def _unwritable(path: Path, error: OSError) -> BadInput:
    cause = f"--html {path} cannot be written: {error.strerror}"
    return BadInput(Code.BAD_FILE, cause, "Check that its directory exists, is writable and has room")
