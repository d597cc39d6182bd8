"""Any request on the agent's sockets gets an answer or a refusal, and the next good one is served."""

import tempfile
from pathlib import Path

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.grpc.device_plugin import DevicePluginServicer, ListAndWatchStream
from adapters.grpc.dra import dra_services
from adapters.grpc.protos import device_plugin_pb2 as plugin
from adapters.grpc.protos import dra_pb2 as dra
from adapters.grpc.server import SocketServer, channel_to, unmetered
from core.errors import Code
from core.model.claim import ObjectRef
from tests.support.kubelet_client import DraClient
from tests.support.mangling import NAMES, spliced
from tests.support.simulated_node import Rig

GPU = "nvidia.com/gpu"
CONFIG = """
version: v1
sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2, devices: [1, 2]}]}}
gpus: [{match: {index: 0}, api: dra}]
"""
_DRA, _PLUGIN = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/", "/v1beta1.DevicePlugin/"
REFUSALS = set(Code) - {Code.INTERNAL_ERROR}


class Sockets:
    def __init__(self, directory):
        self.rig = Rig("t4:3").configure(CONFIG).start()
        services, self.claim = self.rig.services, self.rig.claim("gpu-0")
        self.units = [unit.id for unit in self.rig.units[GPU]]
        self.endpoints = [
            SocketServer([directory / "dra"], dra_services(services.claim_preparer), workers=4),
            DevicePluginServicer(GPU, services.plugin_service, unmetered).endpoint(
                directory / "plugin", ListAndWatchStream()
            ),
        ]
        for endpoint in self.endpoints:
            endpoint.start()
        self.kubelet = DraClient(directory / "dra")
        self.channels = {_DRA: channel_to(directory / "dra"), _PLUGIN: channel_to(directory / "plugin")}

    def call(self, service, method, content):
        return self.channels[service].unary_unary(service + method)(content, timeout=20)

    def prefer(self, **asked):
        request = plugin.PreferredAllocationRequest(container_requests=[asked]).SerializeToString()
        answer = self.call(_PLUGIN, "GetPreferredAllocation", request)
        return list(plugin.PreferredAllocationResponse.FromString(answer).container_responses[0].device_ids)

    def allocate(self, units):
        request = plugin.AllocateRequest(container_requests=[{"device_ids": units}]).SerializeToString()
        return plugin.AllocateResponse.FromString(self.call(_PLUGIN, "Allocate", request))


@pytest.fixture(scope="module")
def sockets():
    with tempfile.TemporaryDirectory() as directory:
        sockets = Sockets(Path(directory))
        with sockets.kubelet, sockets.channels[_DRA], sockets.channels[_PLUGIN]:
            yield sockets
        for endpoint in sockets.endpoints:
            endpoint.stop()


@pytest.fixture(autouse=True)
def _no_bug_is_logged(caplog):
    yield
    assert [
        it.getMessage() for it in caplog.get_records("call") if it.exc_info and "grpc._" not in it.name
    ] == []


@given(data=st.data())
def test_each_of_any_claims_has_its_own_result_and_only_the_real_one_is_prepared(sockets, data):
    real, reservations = sockets.claim, set(sockets.rig.specs())
    refs = data.draw(
        st.lists(st.builds(ObjectRef, *(st.just(it) | NAMES for it in vars(real).values())), max_size=3)
    )
    results = sockets.kubelet.prepare(*refs)
    assert set(results) == {ref.uid for ref in refs}
    assert all(it.error.partition(":")[0] in REFUSALS for uid, it in results.items() if uid != real.uid)
    assert set(sockets.rig.specs()) - reservations == {real.uid for ref in refs if ref == real}
    assert {uid: it.error for uid, it in sockets.kubelet.unprepare(*refs).items()} == dict.fromkeys(
        results, ""
    )
    assert set(sockets.rig.specs()) == reservations


def unit_lists(sockets):
    known = st.sampled_from(sockets.units)
    return st.lists(known | NAMES | st.tuples(known, NAMES).map("".join), max_size=4)


@given(data=st.data())
def test_any_allocate_is_refused_or_gives_only_gpus_on_offer(sockets, data):
    try:
        (answer,) = sockets.allocate(data.draw(unit_lists(sockets))).container_responses
    except grpc.RpcError as error:
        refusal = error.details()
    else:
        refusal, offered = None, {"", sockets.rig.uuid(1), sockets.rig.uuid(2)}
        assert set(answer.envs["NVIDIA_VISIBLE_DEVICES"].split(",")) <= offered
    assert refusal is None or refusal.partition(":")[0] in REFUSALS


@given(data=st.data(), size=st.integers(-2, 6) | st.just(2**31 - 1))
def test_any_preference_is_among_the_units_that_were_named(sockets, data, size):
    available, required = data.draw(unit_lists(sockets)), data.draw(unit_lists(sockets))
    chosen = sockets.prefer(
        available_device_ids=available, must_include_device_ids=required, allocation_size=size
    )
    assert set(chosen) <= {*available, *required}


METHODS = [
    *((_DRA, f"Node{verb}Resources") for verb in ("Prepare", "Unprepare")),
    *((_PLUGIN, method) for method in ("Allocate", "GetPreferredAllocation", "GetDevicePluginOptions")),
]
SOUND = dra.NodePrepareResourcesRequest(claims=[{"namespace": "a", "name": "b", "uid": "c"}])


@given(method=st.sampled_from(METHODS), content=st.binary(max_size=30) | spliced(SOUND.SerializeToString()))
def test_any_bytes_are_answered_or_refused_and_the_sockets_still_serve(sockets, method, content):
    try:
        outcome = sockets.call(*method, content) and ""
    except grpc.RpcError as error:
        outcome = error.details()
    assert not outcome or "deserializing" in outcome or outcome.partition(":")[0] in REFUSALS
    assert sockets.allocate(sockets.units[:1]).container_responses[0].envs
