"""The checks of the server, the classes and the agents. Each test breaks one thing."""

from dataclasses import replace

import pytest

from adapters.k8s.api import DAEMON_SET, DEVICE_CLASS, NODE, POD, SLICE, TAINT_RULE
from adapters.k8s.client.live import read_features
from adapters.k8s.codecs.node_annotations import REPORT_ANNOTATION
from adapters.k8s.readers.fleet import AGENT_LABELS
from core.diagnostics.doctor.findings import CheckOutcome
from core.errors import Code, Unreachable
from core.model.config import ServingApi
from core.model.resource_slice import Feature
from tests.support.diagnostics.installation import (
    IDLE,
    SERVER,
    Cluster,
    gpu,
    not_ready,
    plugin_gpu,
    problem,
    ready,
)

METRICS = """# TYPE kubernetes_feature_enabled gauge
kubernetes_feature_enabled{name="DRADeviceTaints",stage="ALPHA"} 0
kubernetes_feature_enabled{name="DRAPartitionableDevices",stage="ALPHA"} 1
kubernetes_feature_enabled{name="DRAPrioritizedList",stage="ALPHA"} 0
"""


def test_a_healthy_cluster_passes_every_check(cluster):
    cluster.add_node("cpu", IDLE)
    cluster.add_node("control-plane")
    cluster.add_node("bare-process", ready(), pod=False)
    assert {verdict.outcome for verdict in cluster.examine().values()} == {CheckOutcome.PASS}
    assert cluster.examine()["agents"].summary == "Running on 2 of 2 nodes with GPUs, and idle on 1 without"


def test_of_pods_only_the_agents_and_for_the_doctor_the_pending_are_listed(cluster):
    cluster.status()
    assert [selector for kind, selector in cluster.listed if kind is POD] == [AGENT_LABELS]
    cluster.examine()
    others = [selector for kind, selector in cluster.listed if kind is POD and selector != AGENT_LABELS]
    assert others == [{"status.phase": "Pending"}]


def test_a_cluster_without_dra_is_healthy_on_the_device_plugin_api():
    cluster = Cluster(dra=False)
    cluster.add_node("old", ready(plugin_gpu(replicas=4)), allocatable={"nvidia.com/gpu": "4"})
    cluster.set_software("old", "v1.23.17", "containerd://1.6.8")
    verdicts = cluster.examine()
    assert cluster.findings() == []
    skipped = [name for name in verdicts if verdicts[name].outcome is CheckOutcome.SKIP]
    assert skipped == ["features", "scheduler", "classes", "taints"]
    assert "need a cluster that serves DRA" in verdicts["serving"].summary


def test_an_agent_that_needs_dra_where_there_is_none():
    cluster = Cluster(dra=False)
    cluster.add_node("old", not_ready(Code.DRA_NOT_SERVED), pod=False)
    assert cluster.findings() == ["api fail DraNotServed old"]


@pytest.mark.parametrize(
    ("version", "summary"),
    [
        (
            "v1.33.4",
            "On: partitionable devices. Off: consumable capacity, device taints, admin access, "
            "prioritized lists, extended resources, device taint rules",
        ),
        (
            "v1.41.0",
            "On: consumable capacity, partitionable devices, admin access, extended resources. "
            "Off: device taints, prioritized lists, device taint rules",
        ),
        ("unknown", "On: partitionable devices. Off: device taints, prioritized lists, device taint rules"),
    ],
)
def test_a_gate_that_is_not_listed_is_as_its_release_has_it_by_default(cluster, version, summary):
    server = replace(SERVER, features=read_features(METRICS, version, serves_rules=True))
    assert cluster.examine(server)["features"].summary == summary


@pytest.mark.parametrize(
    ("version", "gates", "served", "expected"),
    [
        ("v1.34.3", {"DRADeviceTaints": 1}, True, True),
        ("v1.34.3", {"DRADeviceTaints": 1}, False, False),
        ("v1.34.3", {"DRADeviceTaints": 0}, True, False),
        ("v1.35.6", {"DRADeviceTaints": 1, "DRADeviceTaintRules": 0}, True, False),
        ("v1.36.3", {"DRADeviceTaints": 1, "DRADeviceTaintRules": 1}, False, False),
        ("v1.36.3", {"DRADeviceTaints": 1, "DRADeviceTaintRules": 1}, True, True),
        ("v1.41.0", {"Other": 1}, True, True),
    ],
)
def test_taint_rules_take_their_gates_and_their_api(version, gates, served, expected):
    metrics = "".join(f'\nkubernetes_feature_enabled{{name="{name}"}} {on}' for name, on in gates.items())
    assert read_features(metrics, version, served)[Feature.TAINT_RULES] is expected


def test_features_are_unknown_if_the_metrics_do_not_say(cluster):
    verdict = cluster.examine(replace(SERVER, features=read_features("up 1\n", "v1.34.3", False)))["features"]
    assert (verdict.outcome, verdict.summary[:8]) == (CheckOutcome.SKIP, "Unknown.")


@pytest.mark.parametrize(("name", "outcome"), [("gpu.nvidia.com", "fail"), ("mig.nvidia.com", "warn")])
def test_a_missing_class(cluster, name, outcome):
    cluster.delete(DEVICE_CLASS, name)
    assert cluster.findings() == [f"classes {outcome} DeviceClassNotFound"]
    assert name in cluster.cause("classes")


@pytest.mark.parametrize(
    ("expressions", "outcome", "words"),
    [
        (["device.driver == 'gpu.example.com'"], "fail", "selects none"),
        (["device.attributes['gpu.nvidia.com'].typo == 'gpu'"], "fail", "typo"),
        ([], "warn", "other drivers"),
    ],
)
def test_a_class_that_does_not_select_our_gpus(cluster, expressions, outcome, words):
    selectors = [{"cel": {"expression": text}} for text in expressions]
    cluster.patch(DEVICE_CLASS, "gpu.nvidia.com", "", {"spec": {"selectors": selectors}})
    assert cluster.findings() == [f"classes {outcome} DeviceClassWrong"]
    assert words in cluster.cause("classes")


def test_nothing_installed():
    cluster = Cluster()
    cluster.add_node("bare")
    cluster.delete(DAEMON_SET, "gpudra", "gpudra")
    assert cluster.findings() == ["install fail NotInstalled"]


@pytest.mark.parametrize(("wanted", "code"), [(0, "NoNodeSelected"), (3, "AgentPodsMissing")])
def test_a_daemon_set_without_pods(cluster, wanted, code):
    cluster.roll_out(wanted, scheduled=0)
    assert cluster.findings() == [f"install fail {code}"]


@pytest.mark.parametrize(
    "sign",
    [
        {"labels": {"nvidia.com/gpu.present": "true"}},
        {"labels": {"feature.node.kubernetes.io/pci-10de.present": "true"}},
        {"labels": {"nvidia.com/device-plugin.config": "config0"}},
        {"allocatable": {"nvidia.com/gpu": "0"}},
    ],
)
def test_gpu_nodes_with_no_agent_are_named_together(cluster, sign):
    for name in "b", "a":
        cluster.add_node(name, **sign)
    assert cluster.findings() == ["agents fail NoAgent a b"]
    assert next(iter(*sign.values())) in cluster.cause("agents")


def test_the_report_of_an_agent_that_is_gone_is_not_believed(cluster):
    cluster.add_node("gone", ready(problems=(problem(Code.CDI_DISABLED),)), pod=False)
    cluster.publish("gone", [])
    assert cluster.findings() == ["agents fail NoAgent gone"]
    assert "an old report" in cluster.cause("agents")


def test_a_pod_that_keeps_crashing_outweighs_its_last_report(cluster):
    cluster.add_node("sick", ready(), pod=False)
    cluster.add_pod("sick", waiting="CrashLoopBackOff")
    assert cluster.findings() == ["agents fail AgentNotRunning sick"]
    assert "CrashLoopBackOff" in cluster.cause("agents")


def test_a_pod_that_is_not_yet_scheduled_is_put_down_to_its_node(cluster):
    cluster.add_node("full")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["full"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    metadata = {"namespace": "gpudra", "name": "waiting", "labels": AGENT_LABELS}
    cluster.create(POD, {"metadata": metadata, "spec": {"affinity": affinity}})
    assert cluster.findings() == ["agents fail AgentNotRunning full"]


def test_a_second_pod_that_is_starting_is_no_fault(cluster):
    cluster.add_pod("good", waiting="ContainerCreating", name="next")
    assert cluster.findings() == []


def test_a_pod_that_is_not_ready(cluster):
    cluster.add_node("sick", ready(), pod=False)
    cluster.add_pod("sick", ready=False)
    assert cluster.findings() == ["agents fail AgentNotReady sick"]


def test_neither_install_nor_registration_is_ok_while_no_agent_is_ready():
    cluster = Cluster()
    cluster.add_node("sick", not_ready(Code.DRIVER_FILES_MISSING))
    cluster.roll_out(wanted=1, scheduled=1, ready=0)
    install, registration = (cluster.examine()[name] for name in ("install", "registration"))
    assert (install.outcome, registration.outcome) == (CheckOutcome.WARN, CheckOutcome.WARN)
    assert "0 of 1 pods ready" in install.summary
    assert "0 of 1 node" in registration.summary


def test_a_node_whose_gpus_are_all_excluded_is_not_expected_to_offer_any(cluster):
    cluster.add_node("excluded", ready(gpu(api=ServingApi.NONE)))
    verdict = cluster.examine()["registration"]
    assert (verdict.outcome, verdict.summary) == (
        CheckOutcome.PASS,
        "The scheduler sees the GPUs of 1 of 1 node",
    )


def test_an_agent_that_is_starting_only_warns(cluster):
    cluster.add_node("new", not_ready(Code.STARTING))
    assert cluster.findings() == ["agents warn AgentNotReady new", "reports warn Starting new"]


@pytest.mark.parametrize("annotation", [None, "{broken"])
def test_a_running_pod_with_no_readable_report(cluster, annotation):
    cluster.patch(NODE, "good", "", {"metadata": {"annotations": {REPORT_ANNOTATION: annotation}}})
    assert cluster.findings() == ["agents fail AgentSilent good"]


def test_a_node_that_is_down_is_not_blamed_on_its_agent(cluster):
    cluster.add_node("down", labels={"nvidia.com/gpu.present": "true"})
    cluster.patch(NODE, "down", "", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    assert cluster.findings() == ["agents warn NodeNotReady down"]


def test_mixed_versions_name_the_minority(cluster):
    cluster.add_node("cpu", IDLE)
    cluster.add_node("ahead", ready(agent_version="0.2.0"))
    assert cluster.findings() == ["versions warn MixedVersions ahead"]


def test_an_agent_that_the_kubelet_refused(cluster):
    cluster.add_node("refused", not_ready(Code.REGISTRATION_FAILED), pod=False)
    assert cluster.findings() == ["registration fail RegistrationFailed refused"]


def test_gpus_that_the_scheduler_cannot_see(cluster):
    cluster.delete(SLICE, "good-gpu.nvidia.com-000")
    cluster.add_node("plugin", ready(plugin_gpu()))
    assert cluster.findings() == [
        "registration fail NotPublished good",
        "registration fail NotPublished plugin",
    ]


@pytest.mark.parametrize(
    ("kind", "checks"),
    [
        (POD, ["install", "agents", "serving"]),
        (DAEMON_SET, ["install"]),
        (SLICE, ["scheduler", "registration"]),
        (DEVICE_CLASS, ["classes", "serving"]),
        (TAINT_RULE, ["taints"]),
    ],
)
def test_a_forbidden_list_skips_its_checks_and_fails_none(cluster, kind, checks):
    cluster.add_node("bare-process", ready(), pod=False)
    cluster.forbidden.add(kind)
    unpassed = {
        name: each for name, each in cluster.examine().items() if each.outcome is not CheckOutcome.PASS
    }
    assert list(unpassed) == checks
    assert all(
        each.outcome is CheckOutcome.SKIP and kind.plural in each.summary for each in unpassed.values()
    )


def test_without_nodes_there_is_no_verdict(cluster):
    cluster.forbidden.add(NODE)
    with pytest.raises(Unreachable, match="nodes is forbidden"):
        cluster.examine()
