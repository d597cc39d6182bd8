from contextlib import ExitStack

import pytest

from .rig import LiveRig


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def rig(tmp_path, cleanup):
    return LiveRig(tmp_path, cleanup)
