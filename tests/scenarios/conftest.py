import pytest

from gpudra.scenarios.embedded_world import EmbeddedWorld
from tests.real_world import RealWorld

# Every scenario runs embedded. Each of these tags adds a run on a real node.
CLUSTER_BY_TAG = {"real": "main", "real_default": "default", "real_1_32": "1.32"}


def pytest_generate_tests(metafunc):
    tags = {mark.name for mark in metafunc.definition.iter_markers()}
    real = [
        pytest.param(kind, marks=pytest.mark.cluster) for tag, kind in CLUSTER_BY_TAG.items() if tag in tags
    ]
    metafunc.parametrize("world", ["embedded", *real], indirect=True)


@pytest.fixture(autouse=True)
def world(request, shared_node):
    if request.param == "embedded":
        yield EmbeddedWorld()
    else:
        with RealWorld(shared_node(request.param)) as real:
            yield real
