from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import CLUSTERS, DEFAULT_VERSION, Node, programs
from tests.harness.fixtures import require_node
from tests.harness.release import UnusablePrograms, version_of
from tests.real_world import RealWorld

pytest_plugins = ["gpudra.scenarios.steps"]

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
