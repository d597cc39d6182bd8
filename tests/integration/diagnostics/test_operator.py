"""Beside the GPU Operator: the doctor's check, and the command that holds the Operator up."""

import pytest

from adapters.k8s.api import NODE, POD
from adapters.k8s.codecs.node_annotations import report_annotations
from core.diagnostics.doctor.findings import CheckOutcome
from core.errors import Code, Unreachable
from gpudra.cli import await_pause
from tests.support.diagnostics.installation import IDLE, gpu, not_ready, ready

CLIENT = "nvidia.com/gpu.deploy.client"
MANAGED, PAUSED = {CLIENT: "true"}, {CLIENT: "paused-for-driver-upgrade"}
PLUGIN = "nvidia-device-plugin-daemonset"


def run_component(cluster, node, app, phase="Running"):
    metadata = {"namespace": "gpu-operator", "name": f"{app}-{node}", "labels": {"app": app}}
    cluster.create(POD, {"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": phase}})


@pytest.mark.parametrize(
    ("app", "outcome", "remedy"),
    [
        (PLUGIN, "fail", "devicePlugin.enabled=false"),
        ("nvidia-dra-driver-kubelet-plugin", "fail", "nvidia.com/gpu.deploy.dra-driver=false"),
        ("nvidia-device-plugin-mps-control-daemon", "warn", "devicePlugin.enabled=false"),
        ("gpu-feature-discovery", "warn", "gfd.enabled=false"),
        ("nvidia-mig-manager", "warn", "migManager.enabled=false"),
    ],
)
def test_a_replaced_component_beside_an_agent_is_named_with_its_switch(cluster, app, outcome, remedy):
    cluster.add_node("n", ready(gpu(on_demand=True)), labels=MANAGED)
    run_component(cluster, "n", app)
    assert cluster.findings() == [f"operator {outcome} OperatorComponentRunning n"]
    assert remedy in cluster.examine()["operator"].findings[0].problem.remedy


def test_components_that_are_in_nobodys_way_pass(cluster):
    cluster.add_node("n", ready(), labels=MANAGED)
    cluster.add_node("nvidias", labels=MANAGED | {"gpudra.dev/agent": "disabled"})
    for app in "nvidia-mig-manager", "nvidia-dcgm-exporter":
        run_component(cluster, "n", app)
    run_component(cluster, "n", PLUGIN, phase="Failed")
    run_component(cluster, "nvidias", PLUGIN)
    assert {verdict.outcome for verdict in cluster.examine().values()} == {CheckOutcome.PASS}
    assert cluster.examine()["operator"].summary == "The GPU Operator manages 2 nodes"


def test_the_operators_plugin_is_named_once_and_other_plugins_still_are(cluster):
    def add_contested(name):
        report = not_ready(Code.OTHER_PLUGIN_RUNNING)
        cluster.add_node(name, report, pod=False, labels=MANAGED, allocatable={"nvidia.com/gpu": "1"})

    add_contested("n")
    run_component(cluster, "n", PLUGIN)
    assert cluster.findings() == ["operator fail OperatorComponentRunning n"]
    assert cluster.examine()["plugins"].outcome is CheckOutcome.SKIP
    add_contested("other")
    assert cluster.findings() == [
        "plugins fail OtherPluginRunning other",
        "plugins fail OtherPluginResource other",
        "operator fail OperatorComponentRunning n",
    ]


def test_the_check_is_skipped_where_pods_may_not_be_listed(cluster):
    cluster.add_node("n", ready(), labels=MANAGED)
    cluster.forbidden.add(POD)
    verdict = cluster.examine()["operator"]
    assert (verdict.outcome, verdict.summary) == (
        "skip",
        "Needs permission to list pods in the whole cluster",
    )


@pytest.fixture
def meanwhile(monkeypatch):
    """Each of these happens in place of one of the command's sleeps. A further sleep fails the test."""
    steps = []
    monkeypatch.setattr(await_pause.time, "sleep", lambda _: steps.pop(0)())
    yield steps
    assert steps == []


@pytest.mark.parametrize(
    ("report", "labels", "said"),
    [
        (ready(), MANAGED, "has not paused"),
        (None, PAUSED, "No agent"),
        (IDLE, PAUSED, "no NVIDIA GPU"),
        (not_ready(Code.DRIVER_PAUSED), PAUSED, "has closed the driver"),
    ],
)
@pytest.mark.usefixtures("meanwhile")
def test_await_pause_returns_at_once_with_nothing_to_wait_for(gpudra, connected, report, labels, said):
    connected.add_node("n", report, labels=labels)
    status, output = gpudra("await-pause", "--node-name=n")
    assert (status, said in output) == (0, True)


def test_await_pause_waits_through_an_outage_until_the_driver_is_closed(gpudra, connected, meanwhile):
    def report(code):
        connected.patch(NODE, "n", "", {"metadata": {"annotations": report_annotations(not_ready(code))}})

    def down(*_):
        del connected.get
        raise Unreachable(Code.API_UNREACHABLE, "It is down", "Wait")

    connected.add_node("n", ready(), labels=PAUSED)
    connected.get = down
    meanwhile += lambda: None, lambda: report(Code.DRIVER_CLOSING), lambda: report(Code.DRIVER_PAUSED)
    status, output = gpudra("await-pause", "--node-name=n")
    assert (status, output.splitlines()) == (
        0,
        [
            "Waiting: It is down.",
            "Waiting: The node is paused, but its agent has not said that the driver is closed.",
            "The agent has closed the driver.",
        ],
    )


@pytest.mark.usefixtures("meanwhile")
def test_await_pause_gives_up_at_its_timeout_and_on_what_no_wait_would_fix(gpudra, connected):
    def refusal(*flags):
        status, output = gpudra("await-pause", *flags)
        return status, output.split(": ")[1]

    def forbidden(*_):
        raise Unreachable(Code.API_FORBIDDEN, "nodes is forbidden", "Grant that permission")

    connected.add_node("n", not_ready(Code.DRIVER_CLOSING), labels=PAUSED)
    assert refusal("--node-name=n", "--timeout=0") == (1, "DriverClosing")
    assert refusal("--node-name=absent") == (2, "NodeNotFound")
    connected.get = forbidden
    assert refusal("--node-name=n") == (3, "ApiForbidden")
