"""These checks hold for a Node's labels on the in-memory API server and on a real one."""

from adapters.k8s.api import NODE
from adapters.k8s.node.own_node import OwnNode

NAME = "labelled"


def after_marking(cluster, node=None, **labels):
    """Each call is by an agent that has just started, unless one is given."""
    (node or OwnNode(cluster.api, NAME)).patch_metadata({}, labels)
    return cluster.api.get(NODE, NAME)["metadata"]["labels"]


def assert_only_own_labels_change(cluster, caplog):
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


def assert_a_label_taken_over_stays(cluster):
    node = OwnNode(cluster.api, NAME)
    after_marking(cluster, node, taken="1", ours="1")
    cluster.label(taken="theirs")
    assert after_marking(cluster, node, taken=None, ours=None) == {"born": "theirs", "taken": "theirs"}
