"""The harness's link to pytest."""

import os

import pytest

from .prerequisites import why_unavailable


def require_node() -> None:
    skip_outside_ci(why_unavailable())


def skip_outside_ci(reason: str | None) -> None:
    """Skip the test if there is a reason to, except in CI, where a skip would pass for success."""
    if reason:
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
