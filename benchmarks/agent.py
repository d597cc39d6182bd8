"""Times the agent over its socket, against a real API server. It runs on the node, beside the agent."""

import os
import statistics
import sys
from contextlib import redirect_stderr
from io import StringIO

from adapters.grpc.endpoint import channel_to
from adapters.grpc.plugin_sockets import socket_for
from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.k8s.api import CLAIM
from adapters.k8s.credentials import load_credentials
from adapters.k8s.live import LiveApi
from benchmarks import floor
from benchmarks.timing import against, p99, print_table, resident_mib, time_ms
from core.config import GPU_RESOURCE
from gpudra.settings import Settings
from tests.kubelet_client import DraClient, allocate_by_hand

ROUNDS = 1000
WARM_UP = 100
TURNS = 5
CARDS = 8


def _time_prepare(namespace):
    settings, credentials = Settings(os.environ["NODE_NAME"]), load_credentials(os.environ["KUBECONFIG"])
    api, folder = LiveApi(credentials), settings.state_folder
    claims = [
        allocate_by_hand(api, namespace, f"c{n}", settings.node_name, [f"gpu-{n}"]) for n in range(CARDS)
    ]

    with DraClient(folder / "dra.sock") as kubelet:
        _cycle(kubelet, claims, WARM_UP)
        prepares, unprepares = _cycle(kubelet, claims, ROUNDS)
    path = f"/apis/{api.version_of(CLAIM)}/namespaces/{namespace}/resourceclaims/c0"
    parts = {
        "Empty gRPC call": floor.empty_call_ms(folder, ROUNDS),
        "Keep-alive GET of one claim": floor.bare_get_ms(credentials, path, ROUNDS),
        "Durable file write": floor.durable_write_ms(folder, ROUNDS),
    }
    least = sum(parts.values())
    print_table(
        ("Floor", "Median"), [(name, f"{ms:.2f} ms") for name, ms in (*parts.items(), ("Sum", least))]
    )

    def row(name, ms, target=None):
        verdict = against(ms / least, target, "x floor") if target else ("", "")
        return name, f"{ms:.2f} ms", f"{ms / least:.2f}", *verdict

    print_table(
        ("Agent", "Time", "x floor", "Target", "Met"),
        [
            row("Prepare p50", statistics.median(prepares), target=3),
            row("Prepare p99", p99(prepares)),
            row("Unprepare p50", statistics.median(unprepares)),
        ],
    )


def _time_allocate():
    """In turns with the empty call, so that both meet the same load."""
    settings = Settings(os.environ["NODE_NAME"])
    service, allocations, floors = "/v1beta1.DevicePlugin", [], []
    with channel_to(socket_for(GPU_RESOURCE, settings.kubelet_socket.parent)) as channel:
        watch = channel.unary_stream(f"{service}/ListAndWatch", None, wire.ListAndWatchResponse.FromString)
        requests = [
            wire.AllocateRequest(container_requests=[{"device_ids": [unit.id]}]).SerializeToString()
            for unit in next(watch(b"", timeout=30)).devices
        ]
        allocate = channel.unary_unary(f"{service}/Allocate")
        for _ in range(TURNS):
            floors.append(floor.empty_call_ms(settings.state_folder, ROUNDS))
            allocations += [
                time_ms(lambda n=n: allocate(requests[n % len(requests)], timeout=45)) for n in range(ROUNDS)
            ]
    least, usual, slow = statistics.median(floors), statistics.median(allocations), p99(allocations)
    print_table(
        ("Device plugin", "Time", "x empty call", "Target", "Met"),
        [
            ("Empty gRPC call", f"{least:.2f} ms", "1.00", "", ""),
            ("Allocate p50", f"{usual:.2f} ms", f"{usual / least:.2f}", *against(usual / least, 2, "x")),
            ("Allocate p99", f"{slow:.2f} ms", f"{slow / least:.2f}", "", ""),
        ],
    )


def _cycle(kubelet, claims, rounds):
    """Every prepare is a first one: its claim has been unprepared since it was last used."""

    def call(method, claim):
        assert not (error := method(claim)[claim.uid].error), error

    prepares, unprepares = [], []
    for number in range(rounds):
        claim = claims[number % len(claims)]
        prepares.append(time_ms(call, kubelet.prepare, claim))
        unprepares.append(time_ms(call, kubelet.unprepare, claim))
    return prepares, unprepares


def run():
    from tests.harness import Node
    from tests.real_world import RealWorld

    def measure(*what):
        print(node.run([sys.executable, "-m", __name__, *what], timeout=600).stdout, end="")

    cards = f"--fake-gpus=h100:{CARDS}"
    # A world prints its agent's log as it ends, which here has a line for every call.
    with Node() as node, redirect_stderr(StringIO()):
        with RealWorld(node) as world:
            host = world.start_agent(cards)
            measure("prepare", world.namespace)
            mib = resident_mib(host.agent.pid)
            row = "Resident", f"{mib:.0f} MiB", *against(mib, 100, "MiB")
            print_table(("Agent", "Memory", "Target", "Met"), [row])
        with RealWorld(node) as world:
            # With metrics, as the chart has it: each call is then counted and timed.
            flags = "--api=device-plugin", "--http-endpoint=127.0.0.1:9400"
            world.start_agent(cards, *flags, until=f"Registered {GPU_RESOURCE}")
            measure("allocate")


if __name__ == "__main__":
    {"prepare": _time_prepare, "allocate": _time_allocate}[sys.argv[1]](*sys.argv[2:])
