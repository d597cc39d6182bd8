from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Node
from tests.harness.fixtures import require_node
from tests.real_world import RealWorld

pytest_plugins = ["gpudra.scenarios.steps"]

settings.register_profile(
    "gpudra", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("gpudra")

GATES_ON_IN_1_36 = (
    "DRAConsumableCapacity",
    "DRAPartitionableDevices",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRADeviceBindingConditions",
    "ResourceHealthStatus",
)
CLUSTERS = {
    "main": {"version": "1.34.3", "feature_gates": dict.fromkeys(GATES_ON_IN_1_36, True)},
    "1.34": {"version": "1.34.3"},
    "1.32": {"version": "1.32.3"},
    "1.33": {"version": "1.33.4"},
}


@pytest.fixture(scope="session")
def shared_node():
    """Gives the node of a kind in CLUSTERS. Each is started once, and serves every test that asks for it."""
    nodes = {}
    with ExitStack() as running:

        def node_of(kind):
            require_node()
            if kind not in nodes:
                nodes[kind] = running.enter_context(Node(**CLUSTERS[kind]))
            return nodes[kind]

        yield node_of


@pytest.fixture
def real(shared_node, request):
    """A namespace on a real node, cleared afterwards. Parametrize it indirectly for another cluster."""
    with RealWorld(shared_node(getattr(request, "param", "1.34"))) as world:
        yield world
