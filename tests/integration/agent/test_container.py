"""Each environment's container builds a node's services, on that environment's adapters."""

from contextlib import closing

import pytest

from adapters.fake_gpu.backend import FakeGpuBackend
from adapters.grpc.server import unmetered
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.node.events import ApiEventRecorder
from adapters.k8s.node.own_node import OwnNode
from adapters.nvml.backend import NvmlBackend
from core.concurrency import Trigger, Triggers
from gpudra import container
from gpudra.backends import agents_machine
from gpudra.settings import DriverPaths, Settings
from gpudra.simulation.cluster import EmbeddedCluster


@pytest.fixture
def settings(tmp_path):
    return Settings(
        "node",
        driver=DriverPaths(tmp_path, tmp_path, host_seen_at=tmp_path),
        cdi_directory=tmp_path / "cdi",
        plugins_directory=tmp_path / "plugins",
        kubelet_socket=tmp_path / "kubelet.sock",
        pod_resources_socket=tmp_path / "pod-resources.sock",
        runtime_endpoint=str(tmp_path / "runtime.sock"),
    )


@pytest.fixture
def process(settings):
    api = MemoryApi()
    node, recorder = OwnNode(api, "node"), ApiEventRecorder(api, "node")
    configs = container.config_files(settings)
    return container.ProcessAdapters(api, node, recorder, configs, unmetered, Triggers())


def test_production_is_on_nvml_and_the_adapters_of_the_process(settings, process):
    services = container.production(settings, process)
    with closing(services.backend), closing(services.mps):
        assert isinstance(services.backend, NvmlBackend)
        assert (services.api, services.node, services.triggers) == (
            process.api,
            process.node,
            process.triggers,
        )


def test_simulated_has_the_gpus_of_its_spec_which_outlast_the_agent(settings, process):
    fired = []
    process.triggers.subscribe(lambda trigger, _: fired.append(trigger))
    services = container.simulated(settings, process, "t4:2")
    with closing(services.backend), closing(services.mps):
        assert isinstance(services.backend, FakeGpuBackend)
        services.discovery.refresh()
    assert Trigger.INVENTORY in fired
    stored = agents_machine(settings.plugins_directory).state().gpus
    assert [gpu.hardware.uuid for gpu in stored] == list(services.discovery.uuids())
    assert len(stored) == 2


def test_embedded_nodes_share_the_cluster_and_nothing_else():
    cluster = EmbeddedCluster()
    one, other = (vars(cluster.add_node(Settings(name), "t4").agent) for name in ("one", "other"))
    assert [name for name in one if one[name] is other[name]] == ["api"]
