"""Agents that overlap, start over and over, or sit idle, under a real kubelet."""

import time

import pytest

from adapters.k8s.api import NODE, POD
from core.node.config_manager import CONFIG_LABEL
from gpudra.scenarios import manifests
from gpudra.scenarios.steps.config import write_config
from gpudra.scenarios.world import uuids_seen, warnings_on
from tests.support.cluster import wait_for
from tests.support.device_plugin.both_apis import GPU, SHARED, config
from tests.support.real_agent import published
from tests.support.real_namespace import GPUDRA

pytestmark = pytest.mark.cluster

CLASSIC, DRA = ("device-plugin", False), ("dra", False)


def start_pod_of_each_api(real, suffix):
    """Returns the GPUs that they see."""
    classic, claimer = f"classic-{suffix}", f"claimer-{suffix}"
    real.apply(
        [manifests.pod_asking(classic, GPU), *manifests.pod_with_own_claim(claimer, manifests.claim_spec())]
    )
    return real.eventually(lambda: uuids_seen(real, classic) + uuids_seen(real, claimer))


def test_when_the_old_agent_exits_the_new_one_that_overlapped_it_serves_both_apis(real, tmp_path):
    def sockets():
        found = real.node.path("/var/lib/kubelet").rglob("*.sock")
        return {path: path.stat().st_ino for path in found if path.name != "kubelet.sock"}

    def all_on_offer():
        return (real.allocatable(), len(published(real))) == ({GPU: 2}, 2)

    write_config(tmp_path, None, config(CLASSIC, CLASSIC, DRA, DRA))
    host = real.start_agent(*(flags := ("--fake-gpus=t4:4", f"--config={tmp_path}")))
    wait_for(all_on_offer, "the GPUs")
    held, before = start_pod_of_each_api(real, "before"), sockets()

    old, host.agent = host.agent, real.node.spawn("new-agent", [GPUDRA, "run", *flags])
    try:
        host.await_log("OtherPluginRunning: Another gpudra agent")
        assert (sockets(), all_on_offer()) == (before, True)
    finally:
        assert old.terminate() == 0

    for text in f"Registered {GPU}", "Published devices":
        host.await_log(text)
    wait_for(all_on_offer, "the GPUs to return")
    assert sockets().keys() == before.keys()
    assert len({*held, *start_pod_of_each_api(real, "after")}) == 4
    assert uuids_seen(real, "classic-before") + uuids_seen(real, "claimer-before") == held


def test_the_agent_warns_of_a_kubelet_that_deadlocks_when_idle(real, machine):
    # No such kubelet runs: the agent has only its Node's word for the version.
    status = {"nodeInfo": {"kubeletVersion": "v1.34.1", "containerRuntimeVersion": "containerd://2.1.4"}}
    real.api.create(NODE, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "old"}, "status": status})
    try:
        agent = machine.start(NODE_NAME="old", GPUDRA_API="dra", KUBECONFIG=str(real.node.kubeconfig))
        (event,) = wait_for(lambda: warnings_on(real, "old"), "a warning")
        assert event["reason"] == "KubeletIdleDeadlock"
        assert "Upgrade it to 1.34.2" in event["message"]
        doctor = real.node.run([GPUDRA, "doctor"], check=False)
        assert doctor.stdout.count("KubeletIdleDeadlock") == 1, doctor.stdout
        assert agent.stop() == 0
    finally:
        real.api.delete(NODE, "old")


@pytest.mark.long
@pytest.mark.timeout(3000)
def test_a_pod_starts_and_ends_after_an_idle_spell(real):
    def come_and_go(name):
        real.apply(manifests.pod_with_own_claim(name, manifests.claim_spec()))
        assert real.eventually(lambda: uuids_seen(real, name))
        real.delete(POD, name)
        wait_for(lambda: not real.api.find(POD, real.namespace), f"{name} to end")

    host = real.start_agent("--fake-gpus=t4")
    come_and_go("before")
    time.sleep(35 * 60)  # The kubelet's gRPC connection goes idle after 30 minutes.
    come_and_go("after")
    assert (host.checkpoints(), warnings_on(real, host.name)) == ([], [])


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_on_an_unlabelled_node_the_agent_starts_every_time_and_then_follows_the_label(real, tmp_path):
    write_config(tmp_path, None, config(("device-plugin", True)))
    write_config(tmp_path, "whole", config(CLASSIC))
    host = real.start_agent("--fake-gpus=t4", f"--config={tmp_path}", until=f"Registered {SHARED}")
    for _ in range(50):
        host.kill_agent()
        host.start_agent()
        host.await_log(f"Registered {SHARED}")
    for label, offered in ("whole", {GPU: 1}), (None, {SHARED: 2}):
        real.api.patch(NODE, host.name, "", {"metadata": {"labels": {CONFIG_LABEL: label}}})
        wait_for(lambda offered=offered: real.allocatable() == offered, f"{offered}")
