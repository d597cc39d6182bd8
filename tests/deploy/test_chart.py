"""What the chart renders and what it refuses, without a cluster."""

import json
import re
import shutil
import tomllib

import pytest
import yaml

from adapters.fake_gpu.models import MODELS
from adapters.k8s.classes import built_in_classes
from tests.harness import CommandFailed
from tests.harness.chart import CHART
from tests.harness.commands import run
from tests.harness.sandbox import REPOSITORY

EXAMPLES = sorted((CHART / "examples").glob("*.yaml"))
FOUR_REPLICAS = """\
version: v1
sharing:
  timeSlicing:
    resources:
    - {name: nvidia.com/gpu, replicas: 4}
"""
AGENTS_ONLY = {"immediateClaims": {"enabled": False}}
MONITORED = {"metrics": {"podMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}}


@pytest.fixture
def notes(render, tmp_path):
    """`helm template` prints no notes, so a copy of the chart puts them into an object."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "templates/notes.yaml").write_text(
        'kind: Notes\ntext: {{ include "gpudra/templates/NOTES.txt" . | toJson }}'
    )

    def notes(values, **cluster):
        return " ".join(render(values, chart=chart, **cluster).one("Notes")["text"].split())

    return notes


def test_the_chart_passes_lint_and_has_the_projects_version(helm, render):
    assert "0 chart(s) failed" in run([helm, "lint", "--strict", CHART]).stdout
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert render().container["image"] == f"localhost/gpudra:{version}"


def test_an_agent_needs_no_node_label_and_tolerates_every_taint(render):
    pod = render().pod
    (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert {wish["operator"] for wish in term["matchExpressions"]} == {"NotIn"}
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert pod["tolerations"] == [{"operator": "Exists"}]


@pytest.mark.parametrize(
    ("kubernetes", "dra", "confined"),
    [
        ("1.23.6", None, False),
        ("1.30.2-eks-1552ad0", None, True),
        ("1.32.3", "v1beta1", True),
        ("1.33.4", "v1beta2", True),
        ("1.34.1-gke.1", "v1", True),
    ],
)
def test_only_what_the_cluster_serves_is_rendered(render, kubernetes, dra, confined):
    rendered = render(kubernetes=kubernetes)
    versions = {body["apiVersion"] for body in rendered.all("DeviceClass")}
    assert versions == ({f"resource.k8s.io/{dra}"} if dra else set())
    assert ("ValidatingAdmissionPolicy" in rendered.kinds) == confined
    assert ("ValidatingAdmissionPolicyBinding" in rendered.kinds) == confined


def test_the_classes_are_those_of_the_embedded_cluster(render):
    def specs(classes):
        return {body["metadata"]["name"]: body["spec"] for body in classes}

    assert specs(render().all("DeviceClass")) == specs(built_in_classes())
    chosen = render({"resourceApiVersion": "resource.k8s.io/v1beta1"}).all("DeviceClass")
    assert {body["apiVersion"] for body in chosen} == {"resource.k8s.io/v1beta1"}
    assert "DeviceClass" not in render({"deviceClasses": {"create": False}}).kinds


def resource_classes(rendered):
    named = [body for body in rendered.all("DeviceClass") if "extendedResourceName" in body["spec"]]
    classes = {body["spec"]["extendedResourceName"]: body["metadata"]["name"] for body in named}
    assert len(classes) == len(named), "two classes carry one name"
    return classes


def test_extended_resource_names_need_v1_and_can_be_turned_off_or_moved(render):
    def with_classes(**values):
        return resource_classes(render({"deviceClasses": values}))

    usual = with_classes()
    assert usual["nvidia.com/gpu"] == "gpu.nvidia.com"
    assert resource_classes(render(kubernetes="1.33.4")) == with_classes(extendedResources=False) == {}
    assert with_classes(gpuResourceClass="mig.nvidia.com") == usual | {"nvidia.com/gpu": "mig.nvidia.com"}
    assert with_classes(gpuResourceClass="none").keys() == usual.keys() - {"nvidia.com/gpu"}
    # An upgrade with --reuse-values has none of these keys.
    assert with_classes(extendedResources=None, gpuResourceClass=None, extraMigProfiles=None) == usual


def test_each_class_that_may_serve_nvidia_com_gpu_exists_and_has_no_other_name():
    values = json.loads((CHART / "values.schema.json").read_text())["properties"]["deviceClasses"]
    specs = {body["metadata"]["name"]: body["spec"] for body in built_in_classes()}
    for name in set(values["properties"]["gpuResourceClass"]["enum"]) - {"none"}:
        assert specs[name].get("extendedResourceName") in (None, "nvidia.com/gpu")


def test_an_extra_mig_profile_gets_a_class_like_the_others(render):
    rendered = render({"deviceClasses": {"extraMigProfiles": ["1g.11gb+me", "1g.10gb"]}})
    specs = {body["metadata"]["name"]: json.dumps(body["spec"]) for body in rendered.all("DeviceClass")}
    assert len(rendered.all("DeviceClass")) == len(built_in_classes()) + 1
    known, extra = (specs[f"profile-1g.{size}.me.mig.nvidia.com"] for size in ("10gb", "11gb"))
    assert extra == known.replace("10gb", "11gb")


def test_simulated_cards_need_no_privilege_and_no_view_of_the_host(render):
    rendered = render({"fakeGpus": "t4,a100-40gb:2@mig=3g.20gb/1g.5gb"})
    assert rendered.container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "privileged": False,
        "readOnlyRootFilesystem": True,
        "runAsUser": 0,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert rendered.env["FAKE_GPUS"] == "t4,a100-40gb:2@mig=3g.20gb/1g.5gb"
    assert not {"HOST_ROOT", "DRIVER_ROOT_CTR_PATH"} & rendered.env.keys()
    assert "/" not in [volume["hostPath"]["path"] for volume in rendered.volumes.values()]


def test_the_security_context_can_be_changed_key_by_key(render):
    label = {"seLinuxOptions": {"type": "spc_t"}}
    context = render({"fakeGpus": "t4", "securityContext": label}).container["securityContext"]
    assert context == render({"fakeGpus": "t4"}).container["securityContext"] | label
    # The API server refuses a privileged container that may not escalate.
    context = render({"fakeGpus": "t4", "securityContext": {"privileged": True}}).container["securityContext"]
    assert context == {"privileged": True, "readOnlyRootFilesystem": True, "runAsUser": 0}


def test_the_agent_is_told_of_host_paths_where_they_are_mounted(render):
    rendered = render(
        {"kubeletRoot": "/var/lib/k0s/kubelet/", "cdiRoot": "/etc/cdi", "nvidiaDriverRoot": "/opt/nvidia/"}
    )
    env = rendered.env
    on_host = {volume["hostPath"]["path"]: rendered.mounts[name] for name, volume in rendered.volumes.items()}
    host = on_host.pop("/")
    assert {path: mount["mountPath"] for path, mount in on_host.items()} == {path: path for path in on_host}
    assert on_host.keys() == {
        f"{env['KUBELET_PLUGINS_DIRECTORY_PATH']}/gpu.nvidia.com",
        env["KUBELET_REGISTRAR_DIRECTORY_PATH"],
        env["KUBELET_SOCKET"].removesuffix("/kubelet.sock"),
        env["POD_RESOURCES_SOCKET"].removesuffix("/kubelet.sock"),
        env["CDI_ROOT"],
    }
    assert env["KUBELET_PLUGINS_DIRECTORY_PATH"] == "/var/lib/k0s/kubelet/plugins"
    assert (host["mountPath"], host["readOnly"]) == (env["HOST_ROOT"], True)
    assert (env["NVIDIA_DRIVER_ROOT"], env["DRIVER_ROOT_CTR_PATH"]) == ("/opt/nvidia", "/host/opt/nvidia")


def test_device_plugin_values_are_passed_only_when_set(render):
    values = {
        "migStrategy": "none",
        "failOnInitError": False,
        "deviceListStrategy": ["envvar", "cdi-cri"],
        "deviceIDStrategy": "index",
        "compatWithCPUManager": True,
        "nvidiaDevRoot": "/",
    }
    assert dict(render(values).env.items() - render().env.items()) == {
        "MIG_STRATEGY": "none",
        "FAIL_ON_INIT_ERROR": "false",
        "DEVICE_LIST_STRATEGY": "envvar,cdi-cri",
        "DEVICE_ID_STRATEGY": "index",
        "PASS_DEVICE_SPECS": "true",
        "NVIDIA_DEV_ROOT": "/",
    }
    assert len(render(values).env) == len(render().env) + len(values)
    assert render({"deviceListStrategy": "cdi-cri"}).env["DEVICE_LIST_STRATEGY"] == "cdi-cri"


def test_further_values_are_passed_only_when_set(render):
    values = {
        "driverSearchPath": ["/opt/nvidia/lib", "/opt/nvidia/bin"],
        "containerRuntimeEndpoint": "unix:///run/k3s/containerd/containerd.sock",
        "gdsEnabled": True,
        "gdrcopyEnabled": False,
        "mofedEnabled": True,
    }
    assert dict(render(values).env.items() - render().env.items()) == {
        "DRIVER_SEARCH_PATH": "/opt/nvidia/lib:/opt/nvidia/bin",
        "CONTAINER_RUNTIME_ENDPOINT": "unix:///run/k3s/containerd/containerd.sock",
        "GDS_ENABLED": "true",
        "GDRCOPY_ENABLED": "false",
        "MOFED_ENABLED": "true",
    }
    assert len(render(values).env) == len(render().env) + len(values)
    assert render({"env": [{"name": "GDS_ENABLED", "value": "true"}]}).env["GDS_ENABLED"] == "true"


def test_the_agent_sees_the_hosts_processes_on_real_cards_unless_told_not_to(render):
    asked = {}, {"hostPID": None}, {"hostPID": False}, {"fakeGpus": "t4"}
    assert [render(values).pod.get("hostPID") for values in asked] == [True, True, None, None]


def test_the_pod_that_the_operator_waits_for_is_placed_with_the_agent_and_may_only_get_nodes(render):
    rendered = render({"nodeSelector": {"pool": "gpu"}, "runtimeClassName": "nvidia"})
    parts = {body["kind"]: body for body in rendered.pause}
    pod = parts["DaemonSet"]["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == rendered.pod["nodeSelector"] | {"nvidia.com/gpu.deploy.client": "true"}
    assert "nvidia.com/gpu.deploy.client" not in rendered.pod["nodeSelector"]
    assert (pod["tolerations"], pod["affinity"]) == (rendered.pod["tolerations"], rendered.pod["affinity"])
    assert not {"volumes", "hostPID", "runtimeClassName"} & pod.keys()
    assert pod["securityContext"]["runAsNonRoot"]
    assert parts["ClusterRole"]["rules"] == [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]
    assert render({"operatorPause": {"enabled": False}}).pause == []
    assert render({"operatorPause": None}).pause, "an upgrade with --reuse-values has no such key"


def test_the_mig_layout_reaches_the_agent(render):
    assert (render().env["GPUDRA_MIG"], render({"mig": "dynamic"}).env["GPUDRA_MIG"]) == ("static", "dynamic")


def test_inline_configs_are_mounted_and_an_edit_restarts_no_agent(render):
    def with_configs(**configs):
        return render({"config": {"map": configs, "default": "four"}})

    rendered = with_configs(four=FOUR_REPLICAS, plain={"version": "v1"})
    config_map = rendered.one("ConfigMap")
    assert config_map["data"] == {"four": FOUR_REPLICAS, "plain": "version: v1"}
    assert rendered.volumes["configs"]["configMap"]["name"] == config_map["metadata"]["name"]
    assert rendered.env["CONFIG_FILE"] == rendered.mounts["configs"]["mountPath"]
    assert (rendered.env["DEFAULT_CONFIG"], rendered.env["FALLBACK_STRATEGIES"]) == ("four", "named,single")
    assert with_configs(four="").one("DaemonSet") == rendered.one("DaemonSet")


def test_an_existing_config_map_is_mounted(render):
    rendered = render({"config": {"name": "mine", "default": "a"}})
    assert rendered.volumes["configs"]["configMap"]["name"] == "mine"
    assert "ConfigMap" not in rendered.kinds
    assert "CONFIG_FILE" not in render().env


def test_the_usual_pod_values_reach_the_pod(render):
    same = {
        "runtimeClassName": "nvidia",
        "priorityClassName": "high",
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "imagePullSecrets": [{"name": "pull"}],
    }
    digest = "sha256:" + "0" * 64
    rendered = render(
        same
        | {
            "affinity": None,
            "image": {"repository": "example.com:5000/gpudra", "tag": "7", "digest": digest},
            "env": [{"name": "TZ", "value": "UTC"}],
            "updateStrategy": {"type": "OnDelete"},
            "namespaceOverride": "elsewhere",
            "gpuResourcesEnabledOverride": True,
        }
    )
    assert {key: rendered.pod[key] for key in same} == same
    assert "affinity" not in rendered.pod
    assert rendered.container["image"] == f"example.com:5000/gpudra:7@{digest}"
    assert rendered.env["TZ"] == "UTC"
    assert rendered.one("DaemonSet")["spec"]["updateStrategy"] == {"type": "OnDelete"}
    assert {body["metadata"].get("namespace") for body in rendered.objects} == {None, "elsewhere"}
    (exemption,) = rendered.one("ValidatingAdmissionPolicy")["spec"]["matchConditions"]
    assert "'system:serviceaccount:elsewhere:gpudra-agent'" in exemption["expression"]


def test_monitoring_objects_need_both_their_value_and_the_operator(render, notes):
    served = "--api-versions=monitoring.coreos.com/v1"
    assert not {"PodMonitor", "PrometheusRule"} & (render({}, served).kinds | render(MONITORED).kinds)
    assert "metrics.podMonitor is left out" in notes(MONITORED)

    rendered = render(MONITORED | AGENTS_ONLY, served)
    assert rendered.one("PrometheusRule")["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())
    monitor = rendered.one("PodMonitor")["spec"]
    labels = rendered.one("DaemonSet")["spec"]["template"]["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["jobLabel"]] == "gpudra"
    assert monitor["podMetricsEndpoints"][0]["port"] == rendered.container["ports"][0]["name"]
    assert monitor["podMetricsEndpoints"][0]["honorLabels"]


def test_the_controller_comes_with_dra_and_takes_its_own_values(render):
    assert not {"Deployment", "Job"} & (render(AGENTS_ONLY).kinds | render(kubernetes="1.23.6").kinds)
    values = {"onNodes": "pool in (a, b)", "replicas": 2, "priorityClassName": "high"}
    rendered = render(MONITORED | {"immediateClaims": values}, "--api-versions=monitoring.coreos.com/v1")
    deployment = rendered.one("Deployment")["spec"]
    pod, labels = deployment["template"]["spec"], deployment["template"]["metadata"]["labels"]
    assert (deployment["replicas"], pod["priorityClassName"]) == (2, "high")
    assert "--node-selector=pool in (a, b)" in pod["containers"][0]["args"]
    assert labels["app.kubernetes.io/component"] == "controller"
    assert labels in [monitor["spec"]["selector"]["matchLabels"] for monitor in rendered.all("PodMonitor")]


def test_only_openshift_gets_a_further_permission(render):
    openshift = "--api-versions=security.openshift.io/v1"
    usual = render(AGENTS_ONLY).one("ClusterRole")["rules"]
    *same, added = render(AGENTS_ONLY, openshift).one("ClusterRole")["rules"]
    assert same == usual
    assert (added["resourceNames"], added["verbs"]) == (["privileged"], ["use"])


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_values_are_accepted(render, example):
    values = yaml.safe_load(example.read_text())
    rendered = render(values)
    assert rendered.env.get("NVIDIA_DRIVER_ROOT") == values.get("nvidiaDriverRoot")
    assert ("ResourceQuota" in rendered.kinds) == (example.stem == "gke")


def test_the_chart_works_as_a_subchart(render, tmp_path):
    (tmp_path / "charts").mkdir()
    (tmp_path / "charts/gpudra").symlink_to(CHART)
    dependency = {"name": "gpudra", "version": "*", "condition": "gpudra.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    values = {"global": {"team": "ml"}, "gpudra": {"enabled": True, "fakeGpus": "t4"}}
    assert render(values, chart=tmp_path).env["FAKE_GPUS"] == "t4"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "through DRA: .* Or set api=device-plugin"),
        ({"api": "device-plugin"}, "through the device-plugin API: .* unless you set api=dra"),
        ({"config": {"map": {"four": FOUR_REPLICAS}}}, "device-plugin API on nodes that use four.* api=dra"),
        ({"config": {"map": {"four": FOUR_REPLICAS}}, "api": "dra"}, "through DRA"),
        ({"config": {"name": "mine"}}, "on nodes whose config in mine has"),
        ({"config": {"map": {"a": "", "b": ""}}}, "through DRA.* has no config. Set config.default"),
        ({"migStrategy": "mixed"}, "only the device-plugin API reads migStrategy"),
        ({"migStrategy": "single"}, "set deviceClasses.gpuResourceClass=mig.nvidia.com"),
        ({"admissionPolicy": {"create": False}}, "nothing confines an agent"),
        ({"nodeSelector": {"nvidia.com/gpu.deploy.client": "true"}}, "Take the label out of nodeSelector"),
    ],
)
def test_the_notes_say_which_api_applies_and_what_has_no_effect(notes, values, expected):
    assert re.search(expected, notes(values))


@pytest.mark.parametrize(
    ("kubernetes", "values", "expected"),
    [
        ("1.37.0", {}, r"nvidia.com/gpu \(the class gpu.nvidia.com\) .* the same cards as claims"),
        ("1.36.0-gke.1", {"config": {"name": "mine"}}, "Other nodes use DRA.* the same cards as claims"),
        ("1.35.6", {}, "only with the feature gate DRAExtendedResource.* `helm upgrade`.* api=device-plugin"),
        ("1.33.4", {}, "get no card from DRA. For those, set api=device-plugin"),
        ("1.36.3", {"deviceClasses": {"create": False}}, "create is false.*Name. Otherwise set api="),
        ("1.35.6", {"deviceClasses": {"extendedResources": False}}, "Resources is false.* and the feature"),
        ("1.36.3", {"deviceClasses": {"gpuResourceClass": "none"}}, "gpuResourceClass is none"),
        ("1.36.3", {"resourceApiVersion": "resource.k8s.io/v1beta2"}, "not written in resource.k8s.io/v1 "),
    ],
)
def test_the_notes_say_what_a_pod_that_asks_for_nvidia_com_gpu_gets(notes, kubernetes, values, expected):
    text = notes(values, kubernetes=kubernetes)
    assert re.search(expected, text)
    assert ("the same cards" in text) == ("the same cards" in expected)


def test_the_notes_say_what_an_old_cluster_lacks(notes):
    assert re.search("does not serve DRA.* nothing confines an agent", notes({}, kubernetes="1.23.6"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"fakeGPUs": "t4"}, "fakeGPUs: this chart has no such value"),
        ({"fakeGpus": "t4", "driverSearchPath": ["/opt"]}, "driverSearchPath: simulated cards"),
        ({"driverSearchPath": ["/a:/b"]}, "driverSearchPath"),
        ({"driverSearchPath": ["/a/../b"]}, "driverSearchPath"),
        ({"driverSearchPath": ["/opt/a*"]}, "driverSearchPath"),
        ({"driverSearchPath": ["/opt/lib/libcuda.so.1"]}, "driverSearchPath"),
        ({"containerRuntimeEndpoint": "containerd.sock"}, "containerRuntimeEndpoint"),
        ({"operatorPause": {"timeoutSeconds": 300}}, "timeoutSeconds"),
        ({"kubeletPlugin": 1}, "kubeletPlugin: this chart has no such value"),
        ({"fakeGpus": "t5"}, f'fakeGpus: there is no model "t5"; the models are {", ".join(MODELS)}\n'),
        ({"fakeGpus": "t4:many"}, 'fakeGpus: "t4:many" does not describe GPUs'),
        ({"fakeGpus": "t4", "nvidiaDriverRoot": "/opt"}, "nvidiaDriverRoot: simulated cards"),
        ({"fakeGpus": "t4", "nvidiaCDIHookPath": "/hook"}, "nvidiaCDIHookPath: simulated cards"),
        ({"nvidiaDriverRoot": "run/nvidia"}, "nvidiaDriverRoot"),
        ({"deviceClasses": {"gpuResourceClass": "gpu"}}, "gpuResourceClass"),
        ({"deviceClasses": {"extraMigProfiles": ["mig-1g.11gb"]}}, "extraMigProfiles"),
        ({"deviceClasses": {"extraMigProfiles": ["1g.10gb.me"]}}, "extraMigProfiles"),
        ({"api": "both"}, "api"),
        ({"mig": "mixed"}, "mig"),
        ({"strictTuning": "yes"}, "strictTuning"),
        ({"migStrategy": "all"}, "migStrategy"),
        ({"deviceListStrategy": "cdi"}, "deviceListStrategy"),
        ({"deviceListStrategy": ["envvar", "cdi"]}, "deviceListStrategy"),
        ({"image": {"repository": "example.com/gpudra:1"}}, "repository"),
        ({"httpPort": 70000}, "httpPort"),
        ({"metrics": {"path": "/readyz"}}, "metrics.path"),
        ({"tolerations": [{"key": "gpu", "efect": "NoSchedule"}]}, "efect"),
        ({"resources": {"limits": {"memory": "1GB"}}}, "memory"),
        ({"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}, "maxSurge: two agents"),
        ({"criticalPodQuota": True, "priorityClassName": ""}, "criticalPodQuota"),
        ({"env": [{"name": "LOG_LEVEL", "value": "debug"}]}, "env: the chart sets LOG_LEVEL"),
        ({"podLabels": {"app.kubernetes.io/name": "mine"}}, "podLabels: the chart sets"),
        ({"config": {"name": "mine", "map": {"a": ""}}}, "config.name: set this or config.map"),
        ({"config": {"default": "a"}}, "config.default"),
        (
            {"config": {"default": "b", "map": {"a": ""}}},
            'config.default: config.map has no config named "b"',
        ),
        ({"config": {"fallbackStrategies": ["first"]}}, "fallbackStrategies"),
        ({"config": {"map": {"a": "sharing:\ntimeSlicing:"}}}, "not timeSlicing; check the indentation"),
        ({"config": {"map": {"a": "kind: DaemonSet"}}}, "config.map.a: this is a DaemonSet manifest"),
        ({"config": {"map": {"a": "./config.yaml"}}}, "config.map.a: this is not a YAML mapping"),
        ({"config": {"map": {"a": "version: v2"}}}, "config.map.a: the version must be v1"),
        ({"gpuResourcesEnabledOverride": False}, "gpuResourcesEnabledOverride"),
        ({"kubeletPlugin": {"tolerations": []}}, "kubeletPlugin.tolerations: set tolerations instead"),
        ({"kubeletPlugin": {"novel": 1}}, "kubeletPlugin.novel: remove it"),
    ],
)
def test_a_wrong_value_is_refused_by_name(render, values, expected):
    with pytest.raises(CommandFailed) as refusal:
        render(values)
    assert expected in refusal.value.stderr


def test_dra_is_refused_on_a_cluster_without_it(render):
    with pytest.raises(CommandFailed, match="api: this cluster does not serve DRA"):
        render({"api": "dra"}, kubernetes="1.23.6")


def test_all_of_nvidias_other_values_are_refused_at_once_with_advice(render):
    advice = yaml.safe_load((CHART / "nvidia-values.yaml").read_text())
    with pytest.raises(CommandFailed) as refusal:
        render({}, *(f"--set={key}={'{gpu}' if key == 'deviceClasses' else 'false'}" for key in advice))
    assert [key for key, text in advice.items() if f"  {key}: {text}\n" not in refusal.value.stderr] == []


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"legacyDaemonsetAPI": False, "namespace": "kube-system"}, ["legacyDaemonsetAPI", "namespace"]),
        ({"allowDefaultNamespace": False, "nvidiaDriverRoot": None}, ["allowDefaultNamespace"]),
        ({"gpuResourcesEnabledOverride": False}, ["gpuResourcesEnabledOverride"]),
        ({"deviceClasses": ["gpu", "mig"], "serviceAccount": {}}, ["deviceClasses", "serviceAccount"]),
        ({"config": {"files": {}}}, ["config.files"]),
        ({"config": None}, ["config"]),
        ({"ofNextYear": {"enabled": True}}, ["ofNextYear"]),
    ],
)
def test_no_key_of_nvidias_hides_the_advice_for_the_others(render, values, named):
    with pytest.raises(CommandFailed) as refusal:
        render(values | {"gfd": {"enabled": True}})
    assert sorted(re.findall(r"(?m)^  ([\w.]+): \w", refusal.value.stderr)) == sorted([*named, "gfd"])


def test_the_keys_that_the_checks_know_are_those_of_the_schema():
    checks = (CHART / "templates/_checks.tpl").read_text()
    known = re.search(r'"gpudra.knownKeys" -}}([^{]+)', checks)[1].split()
    assert known == sorted(json.loads((CHART / "values.schema.json").read_text())["properties"])
