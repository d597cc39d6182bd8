"""These fixtures give an in-memory installation, and run commands against it."""

import sys

import pytest

from adapters.k8s.client import credentials, live
from adapters.k8s.client import live as server
from gpudra.cli import main

from .installation import SERVER, Cluster, ready


@pytest.fixture
def cluster():
    """Healthy, with one T4 on the node `good`."""
    cluster = Cluster()
    cluster.add_node("good", ready())
    return cluster


@pytest.fixture
def gpudra(monkeypatch, capsys):
    def run(*argv):
        monkeypatch.setattr(sys, "argv", ["gpudra", *map(str, argv)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def connected(cluster, monkeypatch):
    cluster.close = lambda: None
    monkeypatch.setattr(credentials, "load_credentials", lambda *_: None)
    monkeypatch.setattr(live, "LiveApi", lambda _: cluster)
    monkeypatch.setattr(server, "describe_server", lambda _: SERVER)
    return cluster
