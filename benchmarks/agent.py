"""Times the agent over its socket, against a real API server. It runs on the node, beside the agent."""

import os
import statistics
import sys

from adapters.k8s.api import CLAIM
from adapters.k8s.credentials import load_credentials
from adapters.k8s.live import LiveApi
from benchmarks import floor
from benchmarks.timing import against, p99, print_table, resident_mib, time_ms
from gpudra.settings import Settings
from tests.kubelet_client import DraClient, allocate_by_hand

ROUNDS = 1000
WARM_UP = 100
CARDS = 8


def main(namespace):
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

    with Node() as node, RealWorld(node) as world:
        host = world.start_agent("--fake-gpus", f"h100:{CARDS}")
        print(node.run([sys.executable, "-m", __name__, world.namespace], timeout=600).stdout, end="")
        mib = resident_mib(host.agent.pid)
        print_table(
            ("Agent", "Memory", "Target", "Met"), [("Resident", f"{mib:.0f} MiB", *against(mib, 100, "MiB"))]
        )


if __name__ == "__main__":
    main(sys.argv[1])
