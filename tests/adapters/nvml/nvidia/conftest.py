from contextlib import ExitStack

import pytest

from tests.support.nvidia import NvidiaHost


@pytest.fixture
def host_with(tmp_path):
    with ExitStack() as cleanup:
        yield lambda gpus: cleanup.enter_context(NvidiaHost(tmp_path, gpus))
