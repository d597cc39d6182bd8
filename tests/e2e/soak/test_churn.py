"""Pods of several sharing modes churn while the agent is killed, and the kubelet and API server restart."""

import random
import re
import time

import pytest

from adapters.fake_gpu.state import SimulatedGpu
from adapters.k8s.api import CLAIM, POD, dig, ref_of
from core.errors import Unreachable
from gpudra.scenarios import manifests
from gpudra.settings import CDI_DIRECTORY
from tests.support.cluster import CLUSTERS, Node
from tests.support.cluster.fixtures import require_node
from tests.support.real_namespace import RealWorld

pytestmark = pytest.mark.cluster

AT_ONCE = 10
SECONDS_A_POD = 8


def on(product, **options):
    return manifests.claim_spec(
        selector=f"device.attributes['gpu.nvidia.com'].productName == '{product}'", **options
    )


def under_mps(spec, kind):
    return {"devices": {**spec["devices"], "config": [manifests.mps_config(kind, 50, "1Gi")]}}


CLAIMS = [
    on("Tesla P4"),
    on("Tesla T4", time_slice="Long"),
    manifests.partitions_spec(["1g.10gb"]),
    under_mps(on("Tesla T4"), "GpuConfig"),
    on("Tesla P4", count=2),
    under_mps(manifests.partitions_spec(["2g.20gb"]), "MigDeviceConfig"),
]


class Churn:
    def __init__(self, world, total):
        self.world = world
        self.claims = {f"pod-{number}": CLAIMS[number % len(CLAIMS)] for number in range(total)}
        self.queue, self.succeeded, self.replaced = list(self.claims), set(), set()
        self.met_kubelet_restart = set()

    def restart_kubelet(self):
        self.met_kubelet_restart = self.claims.keys() - self.queue - self.succeeded
        self.world.node.restart_kubelet()

    def step(self):
        """Deletes the pods that have succeeded, and starts others. Returns how many are left."""
        pods = self.world.api.find(POD, self.world.namespace)
        for pod in pods:
            name, phase = ref_of(pod).name, dig(pod, "status", "phase")
            if name in self.succeeded or name in self.replaced:
                continue
            if phase == "Failed":
                assert name in self.met_kubelet_restart, f"{name} failed: {pod['status']}"
                assert _start_was_cancelled(pod), f"{name} failed: {pod['status']}"
                self._replace(name)
            elif phase == "Succeeded":
                self.world.api.delete(POD, name, self.world.namespace)
                self.succeeded.add(name)
        if new := self.queue[: max(0, AT_ONCE - len(pods))]:
            self.world.apply([manifest for name in new for manifest in _job(name, self.claims[name])])
            del self.queue[: len(new)]
        return len(pods) + len(new) + len(self.queue)

    def _replace(self, name):
        self.world.api.delete(POD, name, self.world.namespace)
        self.replaced.add(name)
        self.claims[f"{name}-again"] = self.claims[name]
        self.queue.append(f"{name}-again")


def _start_was_cancelled(pod):
    """A kubelet that ends cancels its calls to containerd, which fails any container that was starting."""
    states = [it["state"].get("terminated", {}) for it in pod["status"].get("containerStatuses", [])]
    errors = [it["message"] for it in states if it.get("reason") == "StartError"]
    return any(re.search("context canceled|start shim: .*signal: killed", error) for error in errors)


def _job(name, claim):
    """It succeeds only if it sees a GPU."""
    template, pod = manifests.pod_with_own_claim(name, claim)
    pod["spec"]["restartPolicy"] = "Never"
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", "nvidia-smi -L | grep -q UUID"]
    return template, pod


@pytest.mark.parametrize(("pods", "kills"), [(18, 4), pytest.param(300, 30, marks=pytest.mark.long)])
def test_every_pod_runs_and_ends_and_nothing_is_left(pods, kills):
    require_node()
    with Node(**CLUSTERS["main"]) as node, RealWorld(node) as world:
        host = world.start_agent("--fake-gpus=p4:4,t4:4,h100:2", "--mig=dynamic")

        def kill_agent():
            host.kill_agent()
            host.start_agent()

        churn, dealt, deadline = Churn(world, pods), 0, time.monotonic() + 60 + pods * SECONDS_A_POD
        blows = [kill_agent] * kills + [churn.restart_kubelet, node.restart_api_server]
        random.Random(0).shuffle(blows)
        while time.monotonic() < deadline:
            try:
                if not churn.step():
                    break
            except Unreachable:
                continue  # The API server is still warming up.
            if dealt < len(blows) and len(churn.succeeded) * len(blows) >= dealt * (pods - AT_ONCE // 2):
                blows[dealt]()
                dealt += 1
            else:
                time.sleep(0.1)

        stuck = {ref_of(pod).name: world.why_waiting(pod) for pod in world.api.find(POD, world.namespace)}
        assert (len(churn.succeeded), dealt, stuck) == (pods, len(blows), {})
        world.eventually(lambda: _require_nothing_left(world, host))


def _require_nothing_left(world, host):
    def set_up(gpu):
        return gpu.settings, gpu.mig_enabled, gpu.mig_instances

    gpus = host.machine.state().gpus
    assert not [
        *host.checkpoints(),
        *host.state.rglob("*.damaged"),
        *host.state.glob("claims/*/*"),
        *world.node.path(CDI_DIRECTORY).glob("*"),
        *world.mps_daemons(),
        *world.api.find(CLAIM, world.namespace),
        *(gpu for gpu in gpus if set_up(gpu) != set_up(SimulatedGpu.installed(gpu.hardware))),
    ]
