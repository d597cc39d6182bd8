"""Words the exception that ended a step. Python shows only where a user's own code raised it."""

import traceback
from collections.abc import Set
from pathlib import Path

import pytest

from core.errors import GpudraError

FAILED_CHECKS = (AssertionError, pytest.fail.Exception)


def described(error: BaseException, user_files: Set[str] = frozenset()) -> str:
    """Return why a step failed. `user_files` are those that define the user's steps, as they are shown."""
    if isinstance(error, pytest.FixtureLookupError):
        return f"the step takes `{error.argname}`, which is neither a value in its phrase nor a fixture"
    frames = traceback.extract_tb(error.__traceback__)
    own = [it for it in frames if shown_path(it.filename) in user_files]
    if not own:
        if isinstance(error, (GpudraError, *FAILED_CHECKS)):
            return str(error)
        return f"the step could not run: {exception_text(error)}"
    place = f"{shown_path(own[-1].filename)}, line {own[-1].lineno}"
    if isinstance(error, (GpudraError, *FAILED_CHECKS)):
        # An assertion without a message has only its source to show.
        return f"{str(error) or frames[-1].line} ({place})"
    return f"{place} raised {exception_text(error)}"


def exception_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def shown_path(file: str) -> str:
    """Return a path from the working directory, if the file is under that."""
    path = Path(file)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
