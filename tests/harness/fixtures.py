"""The harness's link to pytest."""

import os

import pytest

from .prerequisites import why_unavailable


def require_node() -> None:
    """Skip where a node cannot run, except in CI, where a skip would pass for success."""
    if reason := why_unavailable():
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
