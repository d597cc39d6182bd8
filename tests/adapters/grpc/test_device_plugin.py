"""The device plugins, as a kubelet meets them."""

import os
import socket
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import grpc
import pytest

from adapters.grpc import device_plugin
from adapters.grpc.device_plugin import MAX_STREAMS, DevicePluginServers
from adapters.grpc.pod_resources import PodResourcesClient
from adapters.grpc.protos import pod_resources_pb2
from core.errors import BadInput, Code, Refusal, Unreachable
from core.model.container_edits import DeviceNode, Mount
from core.model.device_plugin import ContainerAllocation, PluginDevice, PodDevice
from core.ports.kubelet import AllocateService
from tests.support import cluster as harness
from tests.support.device_plugin.mock_kubelet import MockKubelet, serve

GPU, SHARED = "nvidia.com/gpu", "nvidia.com/gpu.shared"
ONE_GPU = {GPU: [PluginDevice("a")]}
REFUSAL = Refusal(Code.DEVICE_HELD, "A claim holds the GPU", "Wait for it to end")

wait_for = partial(harness.wait_for, timeout=5, interval=0.005)


@pytest.fixture
def directory():
    """pytest's own directories can be too long for a socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def kubelet(directory):
    kubelet = MockKubelet(directory)
    kubelet.start()
    yield kubelet
    kubelet.stop()


@pytest.fixture
def service():
    return Mock(AllocateService, **{"allocate.return_value": ContainerAllocation()})


@pytest.fixture
def metered():
    return []


@pytest.fixture
def plugins(kubelet, service, metered):
    @contextmanager
    def meter(operation):
        metered.append(operation)
        yield

    plugins = DevicePluginServers(kubelet.socket, service, meter)
    yield plugins
    plugins.stop()


@pytest.fixture
def client(plugins, kubelet):
    plugins.advertise(ONE_GPU)
    wait_for(lambda: kubelet.ids(GPU), "the first list")
    return kubelet.plugins[GPU]


def test_the_first_list_is_the_current_one_with_health_and_numa_hints(plugins, kubelet):
    plugins.advertise({GPU: [PluginDevice("a", numa_node=0), PluginDevice("b", healthy=False)]})

    devices = wait_for(lambda: kubelet.plugins[GPU].lists[0], "the first list")
    seen = [(device.id, device.health, [node.id for node in device.topology.nodes]) for device in devices]
    assert seen == [("a", "Healthy", [0]), ("b", "Unhealthy", [])]
    assert not devices[1].HasField("topology")
    assert kubelet.requests[0].version == "v1beta1"
    assert kubelet.requests[0].options == kubelet.plugins[GPU].options()
    assert kubelet.requests[0].options.get_preferred_allocation_available


def test_only_a_change_is_sent_and_nothing_is_registered_twice(plugins, kubelet, client):
    plugins.advertise({GPU: [PluginDevice("a")]})
    plugins.advertise({GPU: [PluginDevice("b")]})

    wait_for(lambda: kubelet.ids(GPU) == ["b"], "the new list")
    assert (len(client.lists), len(kubelet.requests)) == (2, 1)


def test_a_dropped_resource_is_emptied_before_its_plugin_stops(plugins, kubelet, client):
    plugins.advertise({SHARED: [PluginDevice("a::0")]})

    assert client.ended.wait(5)
    assert client.lists[-1] == []
    assert not client.socket.exists()
    wait_for(lambda: kubelet.ids(SHARED) == ["a::0"], "the other resource")


def test_stopping_ends_the_stream_and_leaves_the_list_as_it_was(plugins, kubelet, client, directory):
    plugins.stop()

    assert client.ended.wait(5)
    assert kubelet.ids(GPU) == ["a"]
    assert list(directory.iterdir()) == [kubelet.socket]


@pytest.mark.parametrize("event", ["restart", "new kubelet socket", "our socket removed", "stream lost"])
def test_what_the_kubelet_forgot_is_registered_again(plugins, kubelet, client, event):
    if event == "our socket removed":
        client.socket.unlink()
    elif event == "stream lost":
        client.close()
    else:
        kubelet.stop(hang_up=event == "restart")
        kubelet.start(clear=event == "restart")

    wait_for(lambda: plugins.advertise(ONE_GPU) or len(kubelet.requests) == 2, "a new registration")
    assert wait_for(lambda: kubelet.ids(GPU), "the list") == ["a"]


@pytest.mark.parametrize(("patience", "registrations"), [(10, 1), (0, 2)])
def test_a_stream_that_has_not_begun_is_awaited_for_a_while(
    plugins, kubelet, monkeypatch, patience, registrations
):
    monkeypatch.setattr(device_plugin, "_DIAL_BACK_SECONDS", patience)
    kubelet.watches = False

    plugins.advertise(ONE_GPU)
    plugins.advertise(ONE_GPU)

    assert len(kubelet.requests) == registrations


def test_an_absent_kubelet_is_reported_and_found_as_soon_as_it_is_back(plugins, kubelet):
    kubelet.stop()
    with pytest.raises(Unreachable, match="RegistrationFailed: The kubelet does not answer"):
        plugins.advertise(ONE_GPU)

    kubelet.start()
    plugins.advertise(ONE_GPU)

    assert list(kubelet.plugins) == [GPU]


def test_one_refused_resource_does_not_hold_back_another(plugins, kubelet):
    with pytest.raises(Unreachable, match=r"refused to register bare: .* is invalid"):
        plugins.advertise({"bare": [], **ONE_GPU})

    assert list(kubelet.plugins) == [GPU]


def test_a_list_too_long_for_the_kubelet_is_reported_and_offers_nothing(plugins, kubelet, client):
    with pytest.raises(Unreachable, match="4 MiB"):
        plugins.advertise({GPU: [PluginDevice(f"{number:>4096}") for number in range(1024)]})

    wait_for(lambda: kubelet.ids(GPU) == [], "an empty list")


def test_long_and_like_names_get_sockets_of_their_own(directory, service):
    kubelet = MockKubelet(directory / ("d" * (75 - len(str(directory)))))
    kubelet.socket.parent.mkdir()
    kubelet.start()
    plugins = DevicePluginServers(kubelet.socket, service)
    plugins.advertise(
        {f"nvidia.com/{'x' * 62}a": [], f"nvidia.com/{'x' * 62}b": [], GPU: [], "a.org/gpu": []}
    )
    plugins.stop()
    kubelet.stop()

    names = {request.endpoint for request in kubelet.requests}
    assert len(names) == 4
    assert all(name.startswith("gpudra-") for name in names)


def test_a_directory_with_no_room_for_a_socket_is_refused_at_once(directory, service):
    with pytest.raises(BadInput, match="107 bytes"):
        DevicePluginServers(directory / ("d" * 90) / "kubelet.sock", service)


def test_only_our_own_dead_sockets_are_removed(plugins, directory):
    for name in ("gpudra-dead.sock", "nvidia-gpu.sock"):
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(directory / name))
    with socket.socket(socket.AF_UNIX) as live:
        live.bind(str(directory / "gpudra-live.sock"))
        live.listen()
        plugins.advertise({})

    assert {path.name for path in directory.iterdir()} == {
        "gpudra-live.sock",
        "nvidia-gpu.sock",
        "kubelet.sock",
    }


def test_streams_never_take_the_threads_that_allocate_needs(client):
    def opened():
        stream = client.stream()
        next(stream)
        return stream

    for _ in range(4 * MAX_STREAMS):
        wait_for(opened, "a place that an earlier stream has left").cancel()
    held = [wait_for(opened, "a free place") for _ in range(MAX_STREAMS - 1)]

    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        opened()
    assert len(client.allocate(["a"])) == 1
    assert all(stream.is_active() for stream in held)


def test_a_grant_reaches_the_kubelet_whole(client, service, metered):
    mounts = (Mount("/lib/x", "/host/x"), Mount("/pipe", "/host/pipe", ("rbind",)))
    grant = ContainerAllocation(
        {"A": "1"}, mounts, (DeviceNode("/dev/nvidia0", "/dev/null"),), {"k": "v"}, ("x.org/gpu=a",)
    )
    service.allocate.side_effect = lambda resource, ids: (
        grant if (resource, ids) == (GPU, ["a"]) else ContainerAllocation()
    )

    first, second = client.allocate(["a"], ["b"])

    assert (first.envs, first.annotations) == ({"A": "1"}, {"k": "v"})
    assert [(m.container_path, m.host_path, m.read_only) for m in first.mounts] == [
        ("/lib/x", "/host/x", True),
        ("/pipe", "/host/pipe", False),
    ]
    assert [(d.container_path, d.host_path, d.permissions) for d in first.devices] == [
        ("/dev/nvidia0", "/dev/null", "rw")
    ]
    assert [device.name for device in first.cdi_devices] == ["x.org/gpu=a"]
    assert not second.envs
    assert metered == ["allocate"]


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [(REFUSAL, "FAILED_PRECONDITION", str(REFUSAL)), (KeyError("oops"), "INTERNAL", "gpudra has a bug")],
)
def test_a_failed_allocation_says_why_and_fails_only_itself(client, service, error, status, text):
    service.allocate.side_effect = [error, ContainerAllocation()]

    with pytest.raises(grpc.RpcError) as raised:
        client.allocate(["a"])

    assert raised.value.code().name == status
    assert text in raised.value.details()
    assert len(client.allocate(["a"])) == 1


@pytest.mark.parametrize(
    ("outcome", "advice"), [(["b", "a"], ["b", "a"]), (REFUSAL, []), (KeyError("oops"), []), ([None], [])]
)
def test_a_preference_is_passed_on_and_never_fails(client, service, outcome, advice):
    service.prefer.side_effect = [outcome]

    assert client.prefer(["a", "b", "c"], ["b"], 2) == advice
    service.prefer.assert_called_once_with(GPU, ["a", "b", "c"], ["b"], 2)


@contextmanager
def pod_resources(directory, answer, **options):
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: answer())}
    server = serve(directory / "pods.sock", "v1.PodResourcesLister", methods)
    try:
        yield PodResourcesClient(directory / "pods.sock", **options)
    finally:
        server.stop(0).wait()


def test_assignments_are_read_once_each_from_an_answer_of_any_size(directory):
    devices = [{"resource_name": GPU, "device_ids": ["a", "b"]}, {"resource_name": GPU, "device_ids": ["a"]}]
    pods = [{"name": "train", "namespace": "ml", "containers": [{"devices": devices}]}, {"name": "x" * 2**23}]
    answer = pod_resources_pb2.ListPodResourcesResponse(pod_resources=pods)

    with pod_resources(directory, answer.SerializeToString) as kubelet:
        assert kubelet.pod_devices() == [PodDevice("ml", "train", GPU, unit) for unit in "ab"]


def test_a_kubelet_that_lists_no_pods_is_believed_only_once_it_has_run_for_a_while(directory):
    with pod_resources(directory, bytes) as kubelet:
        with pytest.raises(Unreachable, match=r"HoldersUnknown.*just started"):
            kubelet.pod_devices()

        os.utime(directory / "pods.sock", (0, 0))
        assert kubelet.pod_devices() == []


def test_holders_are_unknown_when_the_kubelet_is_absent_or_hung(directory):
    with pytest.raises(Unreachable, match=r"HoldersUnknown.*UNAVAILABLE"):
        PodResourcesClient(directory / "pods.sock").pod_devices()

    over = threading.Event()
    with pod_resources(directory, lambda: over.wait(5) and b"", deadline_seconds=0.1) as kubelet:
        with pytest.raises(Unreachable, match=r"HoldersUnknown.*DEADLINE_EXCEEDED"):
            kubelet.pod_devices()
        over.set()
