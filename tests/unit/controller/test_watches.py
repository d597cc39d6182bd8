"""What happens when a watch ends. tests/e2e/controller/test_controller.py has those of a real server."""

from contextlib import closing

import pytest

from adapters.k8s.api import CLAIM
from adapters.k8s.client import live as resumption
from adapters.k8s.client.http import Selection
from adapters.k8s.client.informer import Informer
from core.errors import Code, Unreachable

CUT = Unreachable(Code.API_UNREACHABLE, "The line is dead", "Wait")


def at(version):
    return {"metadata": {"resourceVersion": version}}


class Script:
    def __init__(self, *streams):
        self.streams, self.asked_from = list(streams), []

    def pages(self, _kind, _selection):
        return [at("5") | {"items": [at(version)]} for version in "12"]

    def changes(self, _kind, _selection, version):
        self.asked_from.append(version)
        if not self.streams:
            raise CUT
        return self._play(self.streams.pop(0))

    def _play(self, stream):
        for change, version in stream:
            yield {"type": change, "object": {"code": 410} if change == "ERROR" else at(version)}
        raise CUT


def follow(script, until):
    seen = []

    def see(_kind, body, gone):
        seen.append("-" * gone + body["metadata"]["resourceVersion"])

    def deliver():
        for _ in range(10):
            following.deliver(wait_seconds=5)

    with closing(Informer(script, see)) as following:
        following.add(CLAIM, Selection())
        with pytest.raises(until):
            deliver()
    return seen


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(resumption, "_PAUSE_SECONDS", 0.1)


def test_a_broken_watch_is_taken_up_where_it_stopped_until_it_cannot_be_opened():
    script = Script([("ADDED", "6"), ("BOOKMARK", "9")], [("DELETED", "10")])
    assert follow(script, until=Unreachable) == ["1", "2", "6", "-10"]
    assert script.asked_from == ["5", "9", "10", "10", "10"]


def test_a_version_that_the_server_has_forgotten_calls_for_new_lists():
    assert follow(Script([("ERROR", "")]), until=resumption.ResourceVersionExpired) == ["1", "2"]
