"""`gpudra test` on a real node, which it reaches as a user would: by a kubeconfig.

A node's fixture comes before `gpudra`, which moves HOME and with it the cache of the node's programs.
"""

import json
import subprocess
from pathlib import Path

import pytest

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NAMESPACE, NODE, POD, SLICE, ref_of
from adapters.k8s.codecs.node_annotations import REPORT_ANNOTATION, encode_report, read_report
from core.model.node_status import GpuReport, NodeReport, Readiness
from tests.support.cluster import BUSYBOX_IMAGE, CLUSTERS, Node, wait_for
from tests.support.cluster.chart import install_chart
from tests.support.cluster.fixtures import require_node
from tests.support.paths import EXAMPLE_SCENARIOS, EXAMPLE_STEPS
from tests.support.real_namespace import GPUDRA

OWN_CLASS = """\
    When I apply:
      ```
      {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: mine}, spec: {}}
      ```"""


def feature(gpus, *scenarios):
    background = f'Feature: Live\n  Background:\n    Given a node with the GPUs "{gpus}"\n'
    Path("my.feature").write_text(background + "".join(f"  Scenario: S\n{steps}\n" for steps in scenarios))
    return "my.feature"


def on(node):
    return "--kubeconfig", str(node.kubeconfig), "--image", BUSYBOX_IMAGE, "-o", "json"


def outcomes(result):
    return [(each["status"], each["message"]) for each in result.json["scenarios"]]


def leftovers(api):
    namespaces = api.find(NAMESPACE, labels={"gpudra.dev/scenario": "true"})
    living = [body for body in namespaces if "deletionTimestamp" not in body["metadata"]]
    return living + [
        each for body in namespaces for kind in (POD, CLAIM) for each in api.find(kind, ref_of(body).name)
    ]


@pytest.mark.cluster
def test_the_example_runs_and_leaves_nothing(real, gpudra):
    real.add_node("node-1", "p4,t4:2")
    own_steps = EXAMPLE_STEPS, "--steps", EXAMPLE_STEPS / "team_steps.py"
    result = gpudra("test", EXAMPLE_SCENARIOS, *own_steps, "--skip-tag=faults", *on(real.node))
    assert (result.status, outcomes(result)) == (0, [("passed", None)] * 2)
    assert leftovers(real.api) == []

    scenarios = [
        OWN_CLASS + "\nThen the node offers 4 GPUs",
        "When the node reboots",
        "When GPU 0 falls off the bus",
    ]
    result = gpudra("test", feature("p4,t4:2", *scenarios), "--timeout=1", *on(real.node))
    failed, reboot, lose = outcomes(result)
    assert (result.status, failed[0], reboot[0], lose[0]) == (1, "failed", "error", "error")
    assert "the node offers 3, not 4: gpu-0, gpu-1, gpu-2" in failed[1]
    assert "StepRefused: This step (reboot)" in reboot[1]
    assert "works through the agent's pod, and node-1 has none" in lose[1]
    assert "mine" not in [ref_of(body).name for body in real.api.find(DEVICE_CLASS)]


@pytest.mark.cluster
def test_a_layout_is_changed_only_if_it_can_be_put_back(real, gpudra):
    real.declare_layouts(None)
    real.add_node("node-1", "h100")
    steps = 'When the node is given the MIG layout "all-3g.40gb"\nThen the node offers 2 devices'
    arguments = "test", feature("h100", steps), *on(real.node)
    ((status, message),) = outcomes(gpudra(*arguments))
    assert (status, "follows no MIG layout" in message) == ("error", True), message

    def layout():
        return read_report(real.api.get(NODE, real.node.name)).layout

    real.request_layout(real.node.name, "all-disabled")
    wait_for(layout, "the agent to follow the label")
    assert outcomes(gpudra(*arguments)) == [("passed", None)]
    assert (layout().name, layout().state) == ("all-disabled", "success")
    assert not real.hosts[0].machine.state().gpus[0].mig_enabled


@pytest.fixture
def node_of_real_gpus(real):
    """Only its objects: a Node whose agent reports a GPU that is not simulated, and a slice."""
    report = NodeReport("0", Readiness.READY, gpus=(GpuReport("gpu-0", 0, "GPU-0", "NVIDIA L4"),))
    annotations = {REPORT_ANNOTATION: encode_report(report)}
    real.api.create(NODE, {"metadata": {"name": "metal", "annotations": annotations}})
    pool = {"name": "metal", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "metal", "pool": pool}
    real.api.create(SLICE, {"metadata": {"name": "metal"}, "spec": spec})
    yield
    real.api.delete(NODE, "metal")


@pytest.mark.cluster
@pytest.mark.usefixtures("node_of_real_gpus")
def test_real_gpus_and_the_rest_of_the_cluster_are_left_alone(real, gpudra):
    refusals = {
        "When GPU 0 falls off the bus": "those of metal are real",
        "When the GPU driver is unloaded": "those of metal are real",
        "When GPU 0 is heated to 90 °C": "those of metal are real",
        "When the node's ResourceSlices are deleted": "outside the scenario's namespace",
        'When the node is given the MIG layout "all-disabled"': "those of metal are real",
        "When the agent is killed": "(kill agent)",
        OWN_CLASS.replace("mine", "gpu.nvidia.com"): "has another DeviceClass gpu.nvidia.com",
        OWN_CLASS.replace("resource.k8s.io/", "").replace("DeviceClass", "Node"): "outside the scenario's",
        'Given a node with the GPUs "l4"': "no other node whose GPUs are NVIDIA L4",
    }
    result = gpudra("test", feature("l4", *refusals), *on(real.node))
    assert result.status == 1
    for (status, message), expected in zip(outcomes(result), refusals.values(), strict=True):
        assert (status, expected in message) == ("error", True), message
    assert real.api.get(SLICE, "metal")


@pytest.mark.cluster
@pytest.mark.usefixtures("node_of_real_gpus")
def test_pods_keep_to_the_scenarios_nodes_and_a_terminated_run_cleans_up(real, gpudra):
    path = feature(
        "l4", 'When a pod "waiting" claims 1 GPU\nThen pod "waiting" is running', "* the nodes:\n|a|"
    )
    with subprocess.Popen([GPUDRA, "test", path, *on(real.node)], stdout=subprocess.PIPE) as process:
        try:
            (pod,) = wait_for(lambda: real.api.find(POD, fields={"metadata.name": "waiting"}), "the pod")
        finally:
            process.terminate()
        assert json.loads(process.communicate(timeout=60)[0])["ok"] is False
    assert process.returncode == 130
    assert '"values": ["metal"]' in json.dumps(pod["spec"]["affinity"])
    assert leftovers(real.api) == []


@pytest.fixture
def release():
    require_node()
    with Node(**CLUSTERS["main"]) as node:
        yield install_chart(node, {"fakeGpus": "p4,t4:2", "metrics": {"sampleInterval": "1s"}})


@pytest.mark.cluster
@pytest.mark.long
def test_simulated_gpus_are_disturbed_through_the_agents_pod_and_put_back(release, gpudra):
    before = release.exec("gpudra", "fake-gpu", "show", "-o", "json")
    more = feature(
        "p4,t4:2",
        'When a pod "a" claims 3 GPUs with the time slice "Long"\nThen GPU 1 has the time slice "Long"',
        'When the GPU driver is upgraded to "590.44.01"\nAnd the GPU driver is unloaded\n'
        "Then the node offers 0 GPUs",
        "Then the node offers 3 GPUs\nWhen the node's ResourceSlices are deleted\n"
        "Then the node offers 3 GPUs",
        'When a pod "a" claims 3 GPUs\nAnd pod "a" is given the load "memory=1Gi,utilization=60"\n'
        'And GPU 1 is heated to 95 °C\nThen pod "a" uses "3Gi" of GPU memory\nAnd GPU 1 is throttling',
        "Then GPU 1 is not throttling\nAnd GPU 1 is 0% busy",
    )
    result = gpudra("test", EXAMPLE_SCENARIOS, more, *on(release.node))
    assert outcomes(result) == [("passed", None)] * 7
    assert release.exec("gpudra", "fake-gpu", "show", "-o", "json") == before
