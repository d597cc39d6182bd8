"""A real node runs on the programs that GPUDRA_KUBERNETES_BIN names."""

import pytest

from tests.support.cluster import CLUSTERS, Node, programs
from tests.support.cluster.clusters import MAIN_GATES
from tests.support.cluster.fixtures import require_node

pytestmark = pytest.mark.cluster


@pytest.mark.long
def test_the_main_cluster_runs_on_the_programs_of_a_given_directory(monkeypatch):
    require_node()
    monkeypatch.setenv(programs.BIN_VARIABLE, str(programs.install("1.33.4")))
    with Node(**CLUSTERS["main"]) as node:
        assert node.release == (1, 33, 4)
        assert node.get("node", node.name)["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.33.4")
        assert [gate for gate in MAIN_GATES if node.has_gate_on(gate)] == [
            "DRAPartitionableDevices",
            "DRADeviceTaints",
            "ResourceHealthStatus",
        ]
        assert "devicetaintrules" in node.kubectl("api-resources")
