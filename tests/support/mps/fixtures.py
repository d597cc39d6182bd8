"""These fixtures give one node's MPS, with a live supervisor."""

from contextlib import ExitStack

import pytest

from .back_ends import LiveRig


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def rig(tmp_path, cleanup):
    return LiveRig(tmp_path, cleanup)
