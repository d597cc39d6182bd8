"""How fast `gpudra controller` works through a backlog, and in how much memory, against a real API server.

`python -m benchmarks.controller 0.1` runs one share of the full size alone.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from adapters.k8s.api import SLICE
from adapters.k8s.devices import decode_device
from benchmarks.timing import against, print_table
from gpudra.embedded import EmbeddedCluster
from gpudra.settings import Settings
from tests.controller.kit import Stage
from tests.harness import Node, wait_for
from tests.real_world import RealWorld

NODES = 2000
CLAIMS = 10_000
LEAST_RATE = 50


def run(shares=(0.1, 1)):
    print_table(
        (
            "Nodes",
            "Claims",
            "Ready after",
            "CPU a claim",
            "Claims a second",
            "Met",
            "Peak memory",
            "Target",
            "Met",
        ),
        [_measure(int(NODES * share), int(CLAIMS * share)) for share in shares],
    )


def _measure(nodes, claims):
    with Node() as node:
        # Never left: the whole cluster is thrown away, which is quicker than clearing it.
        world = RealWorld(node).__enter__()
        stage, devices = Stage(world.api, world.namespace), _eight_h100s()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: stage.publish(f"node-{n + 2}", devices), range(nodes)))
            list(pool.map(lambda n: stage.ask(f"claim-{n}"), range(claims)))

        began, controller = time.monotonic(), world.start_controller()
        ready = _when_logged(controller, "Watching for immediate claims", 1)
        done = _when_logged(controller, ": allocated ", claims)
        cpu_seconds, peak_mib = _cost_of(controller.pid)
        assert not stage.given_twice()
        world.api.close()
    rate = claims / (done - ready)
    return (
        *(f"{nodes:,}", f"{claims:,}", f"{ready - began:.1f} s", f"{1000 * cpu_seconds / claims:.1f} ms"),
        *(f"{rate:.0f}", "yes" if rate >= LEAST_RATE else "NO"),
        *(f"{peak_mib:.0f} MiB", *against(peak_mib, 500, "MiB")),
    )


def _eight_h100s():
    """With every attribute that an agent publishes."""
    embedded = EmbeddedCluster()
    embedded.add_node(Settings("sample"), "h100:8")
    embedded.settle()
    slices = embedded.cluster.api.find(SLICE)
    return [decode_device(entry) for body in slices for entry in body["spec"]["devices"]]


def _when_logged(process, text, times):
    wait_for(lambda: process.require_alive() or process.log().count(text) >= times, repr(text), timeout=900)
    return time.monotonic()


def _cost_of(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak_kib) / 1024


if __name__ == "__main__":
    run([float(share) for share in sys.argv[1:]])
