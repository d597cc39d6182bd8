"""Each environment's container builds a node's services, on that environment's adapters."""

from contextlib import closing

import pytest

from adapters.fake_gpu.gpus import FakeGpus
from adapters.grpc.endpoint import unmetered
from adapters.k8s.events import EventReporter
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.own_node import OwnNode
from adapters.nvml.gpus import NvmlGpus
from core.triggers import Trigger, Triggers
from gpudra import container, hardware
from gpudra.embedded import EmbeddedCluster
from gpudra.settings import DriverPaths, Settings


@pytest.fixture
def settings(tmp_path):
    return Settings(
        "node",
        driver=DriverPaths(tmp_path, tmp_path, host_seen_at=tmp_path),
        cdi_folder=tmp_path / "cdi",
        plugins_folder=tmp_path / "plugins",
        kubelet_socket=tmp_path / "kubelet.sock",
        pod_resources_socket=tmp_path / "pod-resources.sock",
        runtime_endpoint=str(tmp_path / "runtime.sock"),
    )


@pytest.fixture
def process(settings):
    api = MemoryApi()
    node, reporter = OwnNode(api, "node"), EventReporter(api, "node")
    configs = container.config_files(settings)
    return container.ProcessAdapters(api, node, reporter, configs, unmetered, Triggers())


def test_production_is_on_nvml_and_the_adapters_of_the_process(settings, process):
    services = container.production(settings, process)
    with closing(services.gpus), closing(services.mps):
        assert isinstance(services.gpus, NvmlGpus)
        assert (services.api, services.node, services.triggers) == (
            process.api,
            process.node,
            process.triggers,
        )


def test_simulated_has_the_gpus_of_its_spec_which_outlast_the_agent(settings, process):
    fired = []
    process.triggers.subscribe(lambda trigger, _: fired.append(trigger))
    services = container.simulated(settings, process, "t4:2")
    with closing(services.gpus), closing(services.mps):
        assert isinstance(services.gpus, FakeGpus)
        services.stock.refresh()
    assert Trigger.INVENTORY in fired
    stored = hardware.agents_machine(settings.plugins_folder).state().cards
    assert [card.hardware.uuid for card in stored] == list(services.stock.uuids())
    assert len(stored) == 2


def test_embedded_nodes_share_the_cluster_and_nothing_else():
    cluster = EmbeddedCluster()
    one, other = (vars(cluster.add_node(Settings(name), "t4").agent) for name in ("one", "other"))
    assert [name for name in one if one[name] is other[name]] == ["api"]
