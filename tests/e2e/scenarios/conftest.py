import pytest

from tests.support.real_namespace import RealWorld

# Every scenario runs embedded. Each of these tags adds a run on a real node.
CLUSTER_BY_TAG = {"real": "main", "real_default": "default", "real_1_32": "1.32"}


def clusters_of(scenario):
    tags = {mark.name for mark in getattr(scenario, "pytestmark", ())}
    return [kind for tag, kind in CLUSTER_BY_TAG.items() if tag in tags]


def pytest_pycollect_makeitem(name, obj):
    """A scenario without such a tag is left out, where pytest would skip it."""
    return [] if name.startswith("test_") and not clusters_of(obj) else None


def pytest_generate_tests(metafunc):
    metafunc.parametrize("world", clusters_of(metafunc.function), indirect=True)


@pytest.fixture(autouse=True)
def world(request, shared_node):
    with RealWorld(shared_node(request.param)) as real:
        yield real
