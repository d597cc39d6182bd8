"""An unchanged classic pod on a real node that moves between the device-plugin API and DRA's pool."""

import pytest

from adapters.k8s.api import DEVICE_CLASS, EVENT, NODE, POD, dig, ref_of
from adapters.k8s.codecs.claims import extended_claim_name
from core.model.releases import release
from core.node.config_manager import CONFIG_LABEL
from gpudra.scenarios import manifests
from gpudra.scenarios.steps.config import write_config
from gpudra.scenarios.world import running_pod, uuids_seen, warnings_on
from tests.support.cluster import wait_for
from tests.support.device_plugin.both_apis import GPU, config, dra_devices
from tests.support.real_agent import forget_device_plugins

pytestmark = [pytest.mark.cluster, pytest.mark.parametrize("real", ["main"], indirect=True)]


def start_node(real, directory, api):
    real.api.patch(DEVICE_CLASS, "gpu.nvidia.com", "", {"spec": {"extendedResourceName": GPU}})
    for name in "dra", "device-plugin":
        write_config(directory, name, config(*[(name, False)] * 3))
    real.use_configs(directory, api)
    real.add_node("", "t4:3")


def move(real, api, units):
    real.api.patch(NODE, real.node.name, "", {"metadata": {"labels": {CONFIG_LABEL: api}}})
    wait_for(lambda: real.allocatable().get(GPU, 0) == units, f"{units} units", interval=0.1)


def run(real, name):
    real.apply([manifests.pod_asking(name, GPU)])
    return real.eventually(lambda: running_pod(real, name))


def pod(real, name):
    return real.api.get(POD, name, real.namespace)


def is_1_34(real):
    return release(real.api.server_version()) < (1, 35)


def test_a_classic_pod_runs_from_dras_pool_after_the_device_plugin_and_keeps_its_gpu_on_the_way_back(
    real, tmp_path
):
    start_node(real, tmp_path, "device-plugin")
    move(real, "device-plugin", units=3)
    move(real, "dra", units=0)
    wait_for(lambda: len(dra_devices(real)) == 3, "the slice", interval=0.1)
    if is_1_34(real):
        real.apply([manifests.pod_asking("early", GPU)])
        wait_for(lambda: f"Insufficient {GPU}" in str(pod(real, "early")["status"]), "the 0 to hide DRA")
        real.api.delete(POD, "early", real.namespace)
        forget_device_plugins(real)
    pooled = run(real, "pooled")
    assert extended_claim_name(pooled)
    (held,) = uuids_seen(real, "pooled")

    move(real, "device-plugin", units=2)
    assert not extended_claim_name(run(real, "classic"))
    assert uuids_seen(real, "pooled") == [held] != uuids_seen(real, "classic")

    real.hosts[0].machine.xid(held, 48)
    events = wait_for(lambda: warnings_on(real, ref_of(pooled).uid), "the Event", interval=0.1)
    assert [event["reason"] for event in events] == ["GpuXid"]


@pytest.mark.long
def test_a_restarting_kubelet_keeps_such_a_pod_unless_it_is_of_1_34_and_knows_the_resource(real, tmp_path):
    forget_device_plugins(real)
    start_node(real, tmp_path, "dra")
    run(real, "pooled")
    real.node.restart_kubelet()
    run(real, "later")
    assert uuids_seen(real, "pooled") != uuids_seen(real, "later")
    real.delete(POD, "later")

    move(real, "device-plugin", units=2)
    # A new kubelet has none of the resource until the agent registers, which races its admission of pods.
    real.hosts[0].kill_agent()
    wait_for(lambda: real.allocatable() == {}, "the units to go", interval=0.1)
    real.node.restart_kubelet()
    if is_1_34(real):
        wait_for(lambda: f"OutOf{GPU}" in str(real.api.find(EVENT, real.namespace)), "the kubelet's Event")
    real.hosts[0].start_agent()
    if is_1_34(real):
        wait_for(lambda: dig(pod(real, "pooled"), "status", "phase") == "Failed", "the rejection")
        move(real, "device-plugin", units=3)
    else:
        run(real, "classic")
        assert uuids_seen(real, "pooled") != uuids_seen(real, "classic")
