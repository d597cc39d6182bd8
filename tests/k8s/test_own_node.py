import json
from types import SimpleNamespace

import pytest

from adapters.k8s.api import NODE
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.own_node import OwnNode

NAME = "labelled"


def test_a_late_answer_to_our_own_patch_does_not_undo_what_the_watch_has_shown():
    api = MemoryApi("v1")
    api.create(NODE, {"metadata": {"name": "node"}})

    def overtaken_patch(*args):
        answer = api.patch(*args)
        cordoned = api.patch(NODE, "node", "", {"metadata": {"annotations": {"cordon": "fan"}}})
        node.watch(SimpleNamespace(watch=lambda *_: [{"type": "MODIFIED", "object": cordoned}]))
        return answer

    node = OwnNode(SimpleNamespace(get=api.get, patch=overtaken_patch), "node")
    node.mark({"report": "ready"})
    assert node.annotations() == {"report": "ready", "cordon": "fan"}


class InMemory:
    def __init__(self):
        self.api = MemoryApi()
        self.api.create(NODE, {"metadata": {"name": NAME, "labels": {"born": "theirs"}}})

    def label(self, **labels):
        self.api.patch(NODE, NAME, "", {"metadata": {"labels": labels}})


class OnServer:
    def __init__(self, world):
        self.api, self.kubectl = world.api, world.node.kubectl
        body = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME, "labels": {"born": "theirs"}}}
        self.kubectl("create", "--filename=-", stdin=json.dumps(body))

    def label(self, **labels):
        changes = (f"{key}-" if value is None else f"{key}={value}" for key, value in labels.items())
        self.kubectl("label", "node", NAME, "--overwrite", *changes)


@pytest.fixture
def server(real):
    """A Node without a kubelet, on the real API server."""
    yield OnServer(real)
    real.api.delete(NODE, NAME)


@pytest.fixture(params=["memory", pytest.param("real", marks=pytest.mark.cluster)])
def cluster(request):
    return InMemory() if request.param == "memory" else request.getfixturevalue("server")


def after_marking(cluster, node=None, **labels):
    """Each call is by an agent that has just started, unless one is given."""
    (node or OwnNode(cluster.api, NAME)).mark({}, labels)
    return cluster.api.get(NODE, NAME)["metadata"]["labels"]


def test_only_labels_that_gpudra_wrote_are_changed_or_removed(cluster, caplog):
    cluster.label(same="1", other="theirs")
    assert after_marking(cluster, born="1", same="1", other="1", ours="1", taken="1") == {
        "born": "theirs",
        "same": "1",
        "other": "theirs",
        "ours": "1",
        "taken": "1",
    }
    assert "The label other=theirs" in caplog.text
    assert "The label same" not in caplog.text

    cluster.label(taken="theirs", other=None)
    labels = after_marking(cluster, same="2", other="2", ours="2", taken="2")
    assert labels == {"born": "theirs", "same": "1", "other": "2", "ours": "2", "taken": "theirs"}
    assert after_marking(cluster, **dict.fromkeys(labels)) == {
        "born": "theirs",
        "same": "1",
        "taken": "theirs",
    }


def test_a_label_that_was_taken_over_since_the_agent_last_looked_stays(cluster):
    node = OwnNode(cluster.api, NAME)
    after_marking(cluster, node, taken="1", ours="1")
    cluster.label(taken="theirs")
    assert after_marking(cluster, node, taken=None, ours=None) == {"born": "theirs", "taken": "theirs"}


@pytest.mark.cluster
def test_labels_that_an_agent_wrote_without_naming_its_field_manager_are_still_its_own(server):
    server.api.patch(NODE, NAME, "", {"metadata": {"labels": {"old": "1", "stale": "1"}}})
    assert after_marking(server, old="2", stale=None) == {"born": "theirs", "old": "2"}


@pytest.mark.cluster
def test_a_label_that_someone_applied_with_the_same_value_stays(server):
    after_marking(server, both="1")
    body = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME, "labels": {"both": "1"}}}
    server.kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(body))
    assert after_marking(server, both=None)["both"] == "1"


@pytest.mark.cluster
def test_where_writers_are_not_recorded_labels_are_kept_current_but_none_is_removed(server):
    after_marking(server, ours="1")
    server.api.patch(NODE, NAME, "", {"metadata": {"managedFields": [{}]}})
    assert after_marking(server, ours="2", born=None) == {"born": "theirs", "ours": "2"}
    assert after_marking(server, ours="3")["ours"] == "3"
