"""These fixtures give hosts with a made-up NVIDIA installation."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from adapters.fake_gpu.store import MemoryStore

from .standin import Host

MakeHost = Callable[..., Host]


@pytest.fixture
def make_host(tmp_path: Path) -> Iterator[MakeHost]:
    with ExitStack() as cleanup:
        yield lambda gpus="t4", layout="host": cleanup.enter_context(
            Host(tmp_path, gpus, layout, MemoryStore())
        )


@pytest.fixture
def host(make_host: MakeHost) -> Host:
    return make_host()
