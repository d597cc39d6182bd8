import pytest

from .cluster import Cluster, ready


@pytest.fixture
def cluster():
    """Healthy, with one T4 on the node `good`."""
    cluster = Cluster()
    cluster.add_node("good", ready())
    return cluster
