"""These fixtures run `explain` and `simulate` on an embedded cluster."""

import pytest

from adapters.k8s.client import credentials, live
from adapters.k8s.memory.api_server import MemoryApi
from gpudra.scenarios.embedded_world import EmbeddedWorld

from .workloads import allocatable


@pytest.fixture
def world(monkeypatch):
    """An embedded cluster, which commands take for the live one."""
    world = EmbeddedWorld()
    monkeypatch.setattr(MemoryApi, "close", lambda _: None, raising=False)
    monkeypatch.setattr(credentials, "load_credentials", lambda *_: None)
    monkeypatch.setattr(live, "LiveApi", lambda _: world.api)
    return world


@pytest.fixture
def simulate(gpudra, tmp_path):
    def run(items, *flags, output="json"):
        (tmp_path / "in.json").write_text(allocatable(items))
        return gpudra("simulate", "in.json", *flags, "-o", output)

    return run


@pytest.fixture
def explain(gpudra, world):
    return lambda subject="pod/p", *flags: gpudra("explain", subject, "-n", "default", *flags)
