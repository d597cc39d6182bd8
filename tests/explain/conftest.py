import pytest

from adapters.k8s import credentials, live
from gpudra.scenarios.embedded_world import EmbeddedWorld
from tests.cli.conftest import gpudra  # noqa: F401


@pytest.fixture
def world(monkeypatch):
    """An embedded cluster, which commands take for the live one."""
    world = EmbeddedWorld()
    world.api.close = lambda: None
    monkeypatch.setattr(credentials, "load_credentials", lambda *_: None)
    monkeypatch.setattr(live, "LiveApi", lambda _: world.api)
    return world
