from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cluster import CLUSTERS, DEFAULT_VERSION, Node, programs
from tests.support.cluster.fixtures import require_node
from tests.support.cluster.release import UnusablePrograms, version_of
from tests.support.real_namespace import RealWorld

pytest.register_assert_rewrite(
    "tests.support.agent_process",
    "tests.support.k8s.own_labels",
    "tests.support.k8s.validation_verdicts",
    "tests.support.sharing",
)
pytest_plugins = ["tests.support.command_line", "gpudra.scenarios.steps"]

settings.register_profile(
    "gpudra", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("gpudra")


def pytest_configure():
    try:
        programs.given_directory()
    except UnusablePrograms as error:
        raise pytest.UsageError(error) from None


def pytest_report_header():
    given = programs.given_directory()
    return f"kubernetes: {version_of(given)}, from {given}" if given else []


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Spread the directories of e2e over the run, so that other tests use the cores while theirs wait.

    Each of those directories stays in one piece, as does each other module, since its tests share fixtures.
    """
    real = [item for item in items if item.get_closest_marker("cluster")]
    others = [item for item in items if not item.get_closest_marker("cluster")]
    directories = list(dict.fromkeys(item.path.parent for item in real))
    position = {item.path: directories.index(item.path.parent) / len(directories) for item in real}
    for index, item in enumerate(others):
        position.setdefault(item.path, index / len(others))
    items[:] = sorted([*real, *others], key=lambda item: position[item.path])


@pytest.fixture(scope="session")
def shared_node():
    """Gives the node of a kind in CLUSTERS. Each is started once, and serves every test that asks for it."""
    nodes = {}
    with ExitStack() as running:

        def node_of(kind):
            require_node()
            if kind == "default" and not programs.given_directory():
                kind = DEFAULT_VERSION.rpartition(".")[0]  # One node then does for both.
            if kind not in nodes:
                nodes[kind] = running.enter_context(Node(**CLUSTERS[kind]))
            return nodes[kind]

        yield node_of


@pytest.fixture
def real(shared_node, request):
    """A namespace on the main cluster, cleared afterwards. Parametrize it indirectly for another."""
    with RealWorld(shared_node(getattr(request, "param", "main"))) as world:
        yield world
