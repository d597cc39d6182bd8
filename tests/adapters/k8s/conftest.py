import time

import pytest

from tests.support.k8s.scripted_server import client, scripted_server


@pytest.fixture
def pauses(monkeypatch):
    """Records each sleep, and lets that much time pass at once."""
    slept, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(slept))
    return slept


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture
def api(server, tmp_path):
    with client(tmp_path, server.server_port) as api:
        yield api
