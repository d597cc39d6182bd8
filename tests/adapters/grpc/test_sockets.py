"""What a kubelet meets on the agent's two sockets."""

import tempfile
import threading
from pathlib import Path

import grpc
import pytest

from adapters.grpc.dra import HealthStream, dra_services
from adapters.grpc.protos import registration_pb2 as wire
from adapters.grpc.registration import Registration, is_served_by_gpudra
from adapters.grpc.server import SocketServer, unmetered
from adapters.k8s.api import SLICE
from core.errors import Unreachable
from core.model.claim import ObjectRef
from gpudra.node_agent.connections import LiveConnections
from tests.support.kubelet_client import DraClient
from tests.support.simulated_node import NODE_NAME, Rig, time_slicing


class Plugin:
    def __init__(self, directory):
        self.rig = Rig("t4:3").start()
        self.socket = directory / "plugins/dra.sock"
        self.registration_socket = directory / "registry/gpu.nvidia.com-reg.sock"
        self.health = HealthStream("node", self.rig.services.health_reporter.device_health)
        dra = dra_services(self.rig.services.claim_preparer)
        self.registration = Registration(self.registration_socket, self.socket, dra, self.health)

    def info(self):
        return wire.PluginInfo.FromString(call(self.registration_socket, "GetInfo", wire.InfoRequest()))

    def notify(self, error=""):
        notify(self.registration_socket, error)


def notify(socket, error=""):
    call(
        socket, "NotifyRegistrationStatus", wire.RegistrationStatus(plugin_registered=not error, error=error)
    )


def call(socket, method, request):
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        stub = channel.unary_unary(f"/pluginregistration.Registration/{method}")
        return stub(request.SerializeToString(), timeout=20)


@pytest.fixture
def directory():
    """pytest's own directories are too long for a socket's path."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def plugin(directory):
    plugin = Plugin(directory)
    plugin.registration.reconcile()
    yield plugin
    plugin.registration.stop()


def test_the_driver_announces_both_versions_and_counts_as_registered_only_when_told(plugin):
    info = plugin.info()
    assert (info.type, info.name, info.endpoint) == ("DRAPlugin", "gpu.nvidia.com", str(plugin.socket))
    assert info.supported_versions == [
        "v1.DRAPlugin",
        "v1beta1.DRAPlugin",
        "v1.DRAResourceHealth",
        "v1alpha1.DRAResourceHealth",
    ]
    assert not plugin.registration.confirmed
    plugin.notify()
    plugin.registration.reconcile()
    assert plugin.registration.confirmed


def test_an_agent_is_told_from_a_driver_with_a_server_for_each_socket(plugin, directory):
    assert is_served_by_gpudra(plugin.socket)
    theirs = SocketServer(
        [socket := directory / "theirs.sock"], dra_services(plugin.rig.services.claim_preparer), 1
    )
    assert not is_served_by_gpudra(socket)
    theirs.start()
    try:
        assert not is_served_by_gpudra(socket)
    finally:
        theirs.stop()


def test_a_refused_registration_is_reported_and_then_offered_again(plugin):
    plugin.notify(error="unsupported version")
    with pytest.raises(Unreachable, match=r"RegistrationFailed.*unsupported version"):
        plugin.registration.reconcile()
    assert not plugin.registration_socket.exists()
    plugin.registration.reconcile()
    assert plugin.info().name == "gpu.nvidia.com"


@pytest.mark.parametrize("socket", ["socket", "registration_socket"])
def test_a_deleted_socket_is_made_again_and_registered_afresh(plugin, socket):
    plugin.notify()
    getattr(plugin, socket).unlink()
    plugin.registration.reconcile()
    with DraClient(plugin.info().endpoint) as client:
        assert not client.prepare(ref := plugin.rig.claim("gpu-0"))[ref.uid].error
    assert not plugin.registration.confirmed


def test_stopping_removes_our_sockets_and_no_others(plugin):
    (foreign := plugin.registration_socket.with_name("other-reg.sock")).touch()
    plugin.registration.stop()
    assert (list(foreign.parent.iterdir()), plugin.socket.exists()) == ([foreign], False)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_claim_is_prepared_and_unprepared_in_each_version(plugin, version):
    rig = plugin.rig
    ref = rig.claim({"device": "gpu-1", "request": "gpu/big"}, config=[time_slicing("Long")])
    with DraClient(plugin.socket, version) as client:
        (device,) = client.prepare(ref)[ref.uid].devices
        assert (device.request_names, device.pool_name, device.device_name) == (["gpu"], NODE_NAME, "gpu-1")
        assert device.cdi_device_ids == [f"gpudra.dev/claim={ref.uid}-gpu-1"]
        assert rig.time_slices()[1] == "Long"
        results = client.unprepare(ref, ObjectRef("default", "never-prepared", "other"))
    assert {uid: result.error for uid, result in results.items()} == {ref.uid: "", "other": ""}
    assert (rig.time_slices()[1], rig.specs()) == ("Default", [])


def test_a_refusal_or_even_a_bug_fails_only_its_own_claim_of_a_batch(plugin):
    rig = plugin.rig
    refs = rig.claim("gpu-9"), rig.claim("gpu-0"), rig.claim("gpu-1")
    rig.fail("gpus.gpu_edits", KeyError("oops"), lambda gpu: gpu.index == 0)
    with DraClient(plugin.socket) as client:
        results = client.prepare(*refs)
    assert [results[ref.uid].error.partition(":")[0] for ref in refs] == [
        "DeviceUnknown",
        "InternalError",
        "",
    ]
    assert rig.specs() == [refs[2].uid]


def test_a_socket_that_cannot_be_made_is_explained(directory):
    (directory / "plugins").touch()
    with pytest.raises(Unreachable, match=r"dra\.sock cannot be made"):
        Plugin(directory).registration.reconcile()


def test_the_kubelet_is_told_who_we_are_while_every_thread_is_preparing(plugin):
    arrived, may_go_on = threading.Semaphore(0), threading.Event()

    def stall(call, _):
        if call == "api.get":
            arrived.release()
            may_go_on.wait()

    claim, plugin.rig.before = plugin.rig.claim("gpu-0"), stall
    with DraClient(plugin.socket) as kubelet:
        calls = [kubelet.begin_prepare(claim) for _ in range(70)]
        try:
            assert all(arrived.acquire(timeout=30) for _ in range(64))
            assert plugin.info().name == "gpu.nvidia.com"
        finally:
            may_go_on.set()
        assert not any(call.result().claims[claim.uid].error for call in calls)


def test_if_one_socket_cannot_be_made_the_other_is_not_left_behind(directory):
    plugin = Plugin(directory)
    plugin.registration_socket.parent.touch()
    with pytest.raises(Unreachable, match=r"reg\.sock cannot be made"):
        plugin.registration.reconcile()
    assert not plugin.socket.exists()


def test_each_registration_restores_the_slices_though_their_watch_is_silent(directory):
    rig = Rig(
        "t4", plugins_directory=directory / "plugins", registry_directory=directory / "registry"
    ).start()
    connections = LiveConnections(rig.services, rig.api, unmetered)
    connections.serve_dra(True)
    try:
        for _ in range(2):
            (published,) = rig.api.find(SLICE)
            rig.api.delete(SLICE, published["metadata"]["name"])
            rig.runner.settle()
            assert rig.api.find(SLICE) == []
            notify(rig.settings.registration_socket)
            rig.runner.settle()
            assert len(rig.api.find(SLICE)) == 1
    finally:
        connections.close(withdraw=False)
