"""Pods of several sharing modes churn while the agent is killed, and the kubelet and API server restart."""

import random
import time

import pytest

from adapters.fake_gpu.state import SimulatedCard
from adapters.k8s.api import CLAIM, POD, dig, ref_of
from core.problems import Unreachable
from gpudra.scenarios import manifests
from gpudra.settings import CDI_FOLDER
from tests.harness import CLUSTERS, Node
from tests.harness.fixtures import require_node
from tests.real_world import RealWorld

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
        self.world, self.total = world, total
        self.started, self.succeeded = 0, set()

    def step(self):
        """Deletes the pods that have succeeded, and starts others. Returns how many are left."""
        pods = self.world.api.find(POD, self.world.namespace)
        for pod in pods:
            name, phase = ref_of(pod).name, dig(pod, "status", "phase")
            assert phase != "Failed", f"{name} failed: {pod['status']}"
            if phase == "Succeeded" and name not in self.succeeded:
                self.world.api.delete(POD, name, self.world.namespace)
                self.succeeded.add(name)
        if new := range(self.started, min(self.total, self.started + AT_ONCE - len(pods))):
            self.world.apply([manifest for number in new for manifest in _job(number)])
            self.started = new.stop
        return len(pods) + self.total - self.started + len(new)


def _job(number):
    """It succeeds only if it sees a GPU."""
    template, pod = manifests.pod_with_own_claim(f"pod-{number}", CLAIMS[number % len(CLAIMS)])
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

        blows = [kill_agent] * kills + [node.restart_kubelet, node.restart_api_server]
        random.Random(0).shuffle(blows)
        churn, dealt, deadline = Churn(world, pods), 0, time.monotonic() + 60 + pods * SECONDS_A_POD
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
    def set_up(card):
        return card.settings, card.mig_enabled, card.mig_instances

    cards = host.machine.state().cards
    assert not [
        *host.records(),
        *host.state.rglob("*.damaged"),
        *host.state.glob("claims/*/*"),
        *world.node.path(CDI_FOLDER).glob("*"),
        *world.mps_daemons(),
        *world.api.find(CLAIM, world.namespace),
        *(card for card in cards if set_up(card) != set_up(SimulatedCard.installed(card.hardware))),
    ]
