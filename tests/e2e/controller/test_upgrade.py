"""A real node whose control plane gets the gates of 1.36, under running pods and a running controller."""

from collections import Counter

import pytest

from adapters.k8s.api import POD, TAINT_RULE, dig
from adapters.k8s.codecs.claims import allocated_devices
from core.model.resource_slice import gpu_name_of
from gpudra.scenarios import manifests
from gpudra.scenarios.world import condition, running_pod, uuids_seen
from tests.support.cluster import CLUSTERS, Node, wait_for
from tests.support.cluster.fixtures import require_node
from tests.support.controller.fleets import Stage
from tests.support.real_namespace import RealWorld

pytestmark = pytest.mark.cluster

CONFIG = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}\n"


@pytest.fixture
def world():
    require_node()
    with Node(**CLUSTERS["1.34"]) as node, RealWorld(node) as world:
        yield world


def test_an_upgrade_overbooks_no_gpu_and_held_claims_still_take_pods(world, tmp_path):
    def start(*pods):
        world.apply(
            [it for name in pods for it in manifests.pod_with_own_claim(name, manifests.claim_spec())]
        )

    def await_running(*pods):
        world.eventually(lambda: [running_pod(world, name) for name in pods])

    def timestamped(claim):
        return bool(dig(stage.claim(claim), "status", "allocation", "allocationTimestamp"))

    def outcomes(pods):
        bodies = (world.api.get(POD, name, world.namespace) for name in pods)
        return Counter((body["status"]["phase"], condition(body, "PodScheduled")) for body in bodies)

    stage = Stage(world.api, world.namespace)
    (tmp_path / "config.yaml").write_text(CONFIG)
    host = world.start_agent("--fake-gpus", "t4:2", "--api", "dra", "--config", str(tmp_path))
    controller = world.start_controller()
    stage.ask("idle"), stage.ask("busy")
    wait_for(lambda: stage.place("idle") and stage.place("busy"), "the allocations")
    held = stage.place("idle"), stage.place("busy")
    start("old-1", "old-2")
    world.apply([manifests.pod_using("first", "busy")])
    await_running("old-1", "old-2", "first")
    assert not timestamped("idle")
    assert "again" not in controller.log()

    world.node.switch_gates(CLUSTERS["main"]["feature_gates"])
    host.kill_agent()
    host.start_agent()
    wait_for(lambda: timestamped("idle"), "the unused claim to be written again")
    wait_for(lambda: any("AllocationOutdated" in each for each in stage.told("busy")), "the Warning")

    newcomers = [f"new-{number}" for number in range(4)]
    start(*newcomers)
    world.apply([manifests.pod_using("on-idle", "idle"), manifests.pod_using("second", "busy")])
    await_running("on-idle", "second")
    expected = {("Running", "True"): 2, ("Pending", "False"): 2}
    wait_for(lambda: outcomes(newcomers) == expected, "two pods to run and two to wait")
    holders = Counter(gpu_name_of(it.device) for claim in stage.claims() for it in allocated_devices(claim))
    assert holders == {"gpu-0": 3, "gpu-1": 3}
    assert len(uuids_seen(world, "on-idle")) == 1

    # The pods that wait would get the replica, if it were withdrawn now.
    for name in "first", "second":
        world.delete(POD, name)
    wait_for(
        lambda: any("no pending pod" in each for each in stage.told("busy")), "the rewrite to be put off"
    )
    for body in world.api.find(POD, world.namespace, {"spec.nodeName": ""}):
        world.api.delete(POD, body["metadata"]["name"], world.namespace)
    wait_for(lambda: timestamped("busy"), "the other claim to be written again")
    assert (stage.place("idle"), stage.place("busy")) == held

    # The server did not serve rules when the controller started.
    stage.taint("drained", "NoExecute", device=allocated_devices(stage.claim("busy"))[0].device)
    wait_for(lambda: any("DeviceTainted" in each for each in stage.told("busy")), "the rule to be followed")
    world.api.delete(TAINT_RULE, "drained")
    assert "InternalError" not in controller.log()
