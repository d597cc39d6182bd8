"""Times the kubelet's calls to a running agent, and prints the figures as JSON. It runs on the node."""

import json
import os
import statistics
import sys
import time
from itertools import cycle, islice, product

from adapters.grpc.device_plugin import socket_for
from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.grpc.server import channel_to
from adapters.k8s.api import CLAIM
from adapters.k8s.client.credentials import load_credentials
from adapters.k8s.client.live import LiveApi
from benchmarks import floor
from benchmarks.timing import p99, time_ms
from core.model.config import GPU_RESOURCE
from core.model.resource_slice import replica_name
from gpudra.settings import Settings
from tests.support.kubelet_client import DraClient, allocate_by_hand

# The machine's speed drifts, so the agent and its floor take turns.
TURNS, ROUNDS = 7, 200
AT_ONCE, HELD = 64, (100, 1000)
SHARED_GPUS, REPLICAS = 4, 250
WHOLE = [f"gpu-{number}" for number in range(SHARED_GPUS, 8)]


class Bench:
    def __init__(self, namespace, kubelet):
        self._api = LiveApi(load_credentials(os.environ["KUBECONFIG"]))
        self._namespace, self._kubelet = namespace, kubelet
        self._plain = self._claims(WHOLE)
        shares = (replica_name(f"gpu-{gpu}", n) for n in range(REPLICAS) for gpu in range(SHARED_GPUS))
        self._shares = self._claims(shares)

    def figures(self):
        self._cycle(self._plain)
        turns = [self._turn() for _ in range(TURNS)]
        figures = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
        ratios = {
            f"{name} / {unit}": statistics.median(turn[name] / turn[unit] for turn in turns)
            for name, unit in product(figures, ("floor", "empty"))
        }
        return figures | ratios

    def _turn(self):
        path = f"/apis/{self._api.version_of(CLAIM)}/namespaces/{self._namespace}/resourceclaims/{WHOLE[0]}"
        figures = {
            "call": floor.empty_call_ms(SETTINGS.state_directory, ROUNDS),
            "get": floor.bare_get_ms(path, ROUNDS),
            "write": floor.durable_write_ms(SETTINGS.state_directory, ROUNDS),
        }
        figures["floor"] = sum(figures.values())
        figures["bare"] = floor.bare_prepare_ms(SETTINGS.state_directory, path, ROUNDS)
        prepares, unprepares = self._cycle(self._plain)
        figures |= {"prepare": statistics.median(prepares), "prepare p99": p99(prepares)}
        figures |= {"unprepare": statistics.median(unprepares), "at once": self._all_at_once()}
        return figures | self._with_claims_held()

    def _with_claims_held(self):
        """Against the empty node just before and just after."""
        figures, before = {}, self._usual_prepare(self._plain)
        for count in HELD:
            _succeed(self._kubelet.prepare(*self._shares[:count]))
            figures[f"held {count}"] = self._usual_prepare(self._plain)
        _succeed(self._kubelet.unprepare(self._shares[-1]))
        figures["crowded"] = self._usual_prepare(self._shares[-1:])
        _succeed(self._kubelet.unprepare(*self._shares))
        after = self._usual_prepare(self._plain)
        return figures | {"empty": (before + after) / 2}

    def _usual_prepare(self, claims):
        return statistics.median(self._cycle(claims)[0])

    def _cycle(self, claims):
        """Every prepare is a first one: its claim has been unprepared since it was last used."""
        prepares, unprepares = [], []
        for claim in islice(cycle(claims), ROUNDS):
            prepares.append(time_ms(lambda ref: _succeed(self._kubelet.prepare(ref)), claim))
            unprepares.append(time_ms(lambda ref: _succeed(self._kubelet.unprepare(ref)), claim))
        return prepares, unprepares

    def _all_at_once(self):
        claims, start = self._shares[:AT_ONCE], time.perf_counter()
        for call in [self._kubelet.begin_prepare(claim) for claim in claims]:
            _succeed(call.result().claims)
        elapsed_ms = (time.perf_counter() - start) * 1000
        _succeed(self._kubelet.unprepare(*claims))
        return elapsed_ms

    def _claims(self, devices):
        return [allocate_by_hand(self._api, self._namespace, it, SETTINGS.node_name, [it]) for it in devices]


def _succeed(results):
    assert not any(result.error for result in results.values()), results


def _dra(namespace):
    with DraClient(SETTINGS.dra_socket) as kubelet:
        return Bench(namespace, kubelet).figures()


def _device_plugin():
    service, allocations, floors = "/v1beta1.DevicePlugin", [], []
    with channel_to(socket_for(GPU_RESOURCE, SETTINGS.kubelet_socket.parent)) as channel:
        watch = channel.unary_stream(f"{service}/ListAndWatch", None, wire.ListAndWatchResponse.FromString)
        requests = [
            wire.AllocateRequest(container_requests=[{"device_ids": [unit.id]}]).SerializeToString()
            for unit in next(watch(b"", timeout=30)).devices
        ]
        allocate = channel.unary_unary(f"{service}/Allocate")
        for _ in range(TURNS):
            floors.append(floor.empty_call_ms(SETTINGS.state_directory, ROUNDS))
            allocations += [time_ms(allocate, request, 45) for request in islice(cycle(requests), ROUNDS)]
    return {"call": statistics.median(floors), "p50": statistics.median(allocations), "p99": p99(allocations)}


if __name__ == "__main__":
    SETTINGS = Settings(os.environ["NODE_NAME"])
    print(json.dumps({"dra": _dra, "device-plugin": _device_plugin}[sys.argv[1]](*sys.argv[2:])))
