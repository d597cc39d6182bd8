import pytest
from hypothesis import HealthCheck, settings

from tests.support.cluster import programs
from tests.support.cluster.release import UnusablePrograms, version_of
from tests.support.cluster.shared import SharedNodes, rare_kind
from tests.support.real_namespace import RealWorld

pytest.register_assert_rewrite(
    "tests.support.agent_process",
    "tests.support.k8s.own_labels",
    "tests.support.k8s.validation_verdicts",
    "tests.support.sharing",
)
pytest_plugins = ["tests.support.command_line", "gpudra.scenarios.plugin"]

settings.register_profile(
    "gpudra", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("gpudra")

_shared_nodes = SharedNodes()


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
    The few tests of another kind of cluster come together.
    """
    real = [item for item in items if item.get_closest_marker("cluster")]
    others = [item for item in items if not item.get_closest_marker("cluster")]
    directories = list(dict.fromkeys(item.path.parent for item in real))
    position = {item.path: directories.index(item.path.parent) / len(directories) for item in real}
    for index, item in enumerate(others):
        position.setdefault(item.path, index / len(others))
    items[:] = sorted([*real, *others], key=lambda item: (rare_kind(item) or "", position[item.path]))


def pytest_itemcollected(item):
    if (kind := rare_kind(item)) and not item.get_closest_marker("xdist_group"):
        item.add_marker(pytest.mark.xdist_group(f"kubernetes-{kind}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop a rare kind of cluster after its tests, since even an idle one takes some of a core."""
    try:
        return (yield)
    finally:
        if (kind := rare_kind(item)) and kind != (nextitem and rare_kind(nextitem)):
            _shared_nodes.stop(kind)


@pytest.fixture(scope="session")
def shared_node():
    """Gives the node of a kind in CLUSTERS. Each is started once, and serves every test that asks for it."""
    yield _shared_nodes.get
    _shared_nodes.stop_all()


@pytest.fixture
def real(shared_node, request):
    """A namespace on the main cluster, cleared afterwards. Parametrize it indirectly for another."""
    with RealWorld(shared_node(getattr(request, "param", "main"))) as world:
        yield world
