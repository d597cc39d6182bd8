"""The chart refuses a wrong value by name, and says what to set instead."""

import json
import re

import pytest
import yaml

from adapters.fake_gpu.instance_types import INSTANCE_TYPES
from adapters.fake_gpu.models import MODELS
from tests.support.cluster import CommandFailed
from tests.support.cluster.chart import CHART


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"fakeGPUs": "t4"}, "fakeGPUs: this chart has no such value"),
        ({"fakeGpus": "t4", "driverSearchPath": ["/opt"]}, "driverSearchPath: simulated GPUs"),
        ({"driverSearchPath": ["/a:/b"]}, "driverSearchPath"),
        ({"driverSearchPath": ["/a/../b"]}, "driverSearchPath"),
        ({"driverSearchPath": ["/opt/a*"]}, "driverSearchPath"),
        ({"driverSearchPath": ["/opt/lib/libcuda.so.1"]}, "driverSearchPath"),
        ({"containerRuntimeEndpoint": "containerd.sock"}, "containerRuntimeEndpoint"),
        ({"operatorPause": {"timeoutSeconds": 300}}, "timeoutSeconds"),
        ({"kubeletPlugin": 1}, "kubeletPlugin: this chart has no such value"),
        ({"fakeGpus": "t5"}, f'fakeGpus: there is no model "t5"; the models are {", ".join(MODELS)}\n'),
        ({"fakeGpus": "g2-standard-9"}, 'fakeGpus: the instance type "g2-standard-9" is not known'),
        ({"fakeGpus": "p5.48xlarge:2"}, 'fakeGpus: the instance type "p5.48xlarge" is a whole node'),
        ({"fakeGpus": "t4:many"}, 'fakeGpus: "t4:many" does not describe GPUs'),
        ({"fakeGpus": "t4", "nvidiaDriverRoot": "/opt"}, "nvidiaDriverRoot: simulated GPUs"),
        ({"fakeGpus": "t4", "nvidiaCDIHookPath": "/hook"}, "nvidiaCDIHookPath: simulated GPUs"),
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
        ({"image": {"repository": "nvcr.io/nvidia/k8s-device-plugin"}}, "is NVIDIA's image; name gpudra's"),
        ({"image": {"repository": "example.com/k8s-dra-driver-gpu"}}, "is NVIDIA's image; name gpudra's"),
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
        ({"mig": {"strategy": "single"}, "driver": {"enabled": False}}, ["driver", "mig.strategy"]),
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


def test_the_chart_takes_the_instance_types_that_the_agent_takes(render):
    assert yaml.safe_load((CHART / "instance-types.yaml").read_text()) == list(INSTANCE_TYPES)
    spec = "Standard_NC24ads_A100_v4@mig=3g.40gb/1g.10gb"
    assert render({"fakeGpus": spec}).env["FAKE_GPUS"] == spec
