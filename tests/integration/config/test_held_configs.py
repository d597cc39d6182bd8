"""`simulate --config` and `validate` read the same files: configs, ConfigMaps and the values of charts."""

import json

import pytest

from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import allocatable, asking

FOUR = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}\n"
TWO = FOUR.replace("4", "2")
LAYOUTS = "version: v1\nmig-configs:\n  mine: [{devices: all, mig-enabled: true, mig-devices: {3g.40gb: 2}}]"


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "configs"}, "data": data}


def helm_release(values, chart="nvidia-device-plugin", **more):
    spec = {"chart": {"spec": {"chart": chart}}, "values": values, **more}
    return {
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "metadata": {"name": "r"},
        "spec": spec,
    }


@pytest.fixture
def simulate(gpudra, tmp_path):
    def run(held, *flags, pods=None):
        (tmp_path / "held.yaml").write_text(held if isinstance(held, str) else json.dumps(held, indent=1))
        (tmp_path / "pods.json").write_text(allocatable(pods or asking("p")))
        return gpudra("simulate", "--config=held.yaml", "-ojson", *flags, "pods.json")

    return run


def offered(result):
    assert (result.status, result.json["events"]) == (0, [])
    return {use["offer"]: use["total"] for use in result.json["use"]}


@pytest.mark.parametrize(
    ("held", "flags", "replicas"),
    [
        (config_map(any=FOUR), [], 4),
        (config_map(a=FOUR, b=TWO), ["--default-config=b"], 2),
        (config_map(a=FOUR, b=TWO), ["--label=nvidia.com/device-plugin.config=a"], 4),
        ({"image": {"tag": "v1"}, "config": {"default": "b", "map": {"a": FOUR, "b": TWO}}}, [], 2),
        ({"config": {"default": "b", "map": {"a": FOUR, "b": TWO}}}, ["--default-config=a"], 4),
        ({"driver": {}, "devicePlugin": {"config": {"default": "a", "data": {"a": FOUR, "b": TWO}}}}, [], 4),
        (helm_release({"config": {"map": {"a": FOUR}}}), [], 4),
    ],
)
def test_simulate_runs_the_configs_that_validate_accepts(simulate, gpudra, held, flags, replicas):
    assert offered(simulate(held, "--node=t4", *flags)) == {"nvidia.com/gpu": replicas}
    assert gpudra("validate", "held.yaml").out == "held.yaml: ok\n"


@pytest.mark.parametrize(
    ("held", "flags"),
    [
        ({"api": "device-plugin", "migStrategy": "mixed"}, []),
        ({"mig": {"strategy": "mixed"}}, ["--api=device-plugin"]),
        ({"migStrategy": "single"}, ["--api=device-plugin", "--mig-strategy=mixed"]),
        ("version: v1\n", ["--api=device-plugin", "--mig-strategy=mixed"]),
    ],
)
def test_the_mig_strategy_comes_from_the_values_or_the_flag(simulate, held, flags):
    pods = [manifests.pod_asking("p", "nvidia.com/mig-3g.40gb")]
    result = simulate(held, "--node=h100@mig=3g.40gb/3g.40gb", *flags, pods=pods)
    assert offered(result) == {"nvidia.com/mig-3g.40gb": 2}


def test_the_values_layouts_are_applied(simulate):
    values = {"mig": "declared", "migLayouts": {"file": LAYOUTS}}
    pods = [manifests.pod_asking("p", "nvidia.com/mig-3g.40gb")]
    result = simulate(values, "--node=h100", "--label=nvidia.com/mig.config=mine", pods=pods)
    assert (result.status, result.json["nodes"][0]["migLayout"]["state"]) == (0, "success")


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        (config_map(a=FOUR, b="version: v2\n"), "version"),
        ({"config": {"name": "mine"}}, "names the ConfigMap mine, whose configs are not in this file"),
        (helm_release({}, valuesFrom=[{"name": "more"}]), "names values that are not in this file"),
        (LAYOUTS, "Give them with --mig declared --mig-layouts"),
        (config_map(a=LAYOUTS), "Give them with --mig declared --mig-layouts"),
    ],
)
def test_what_cannot_be_run_is_refused(simulate, held, expected):
    refusal = simulate(held, "--node=t4").refusal()
    assert (expected in refusal, "held.yaml" in refusal) == (True, True)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("image: {tag: v1}\nruntimeClassName: nvidia\n", "Check the rest with `helm template`"),
        ("driver: {enabled: false}\ntoolkit: {enabled: true}\n", "Check the rest with `helm template`"),
        ("config: {name: mine}\n", "Check the ConfigMap mine too"),
    ],
)
def test_values_without_a_config_are_said_to_be_unchecked(gpudra, tmp_path, text, remedy):
    (tmp_path / "values.yaml").write_text(text)
    (file,) = gpudra("validate", "-ojson", "values.yaml").json["files"]
    (finding,) = file["findings"]
    assert (file["kind"], finding["severity"], finding["remedy"]) == ("values", "warning", remedy)
    assert ("with no config in them" in finding["cause"], sum(file["unchecked"].values())) == (True, 1)


def test_a_config_with_a_key_of_a_charts_is_still_a_config(gpudra, tmp_path):
    (tmp_path / "config.yaml").write_text("version: v1\nmigStrategy: mixed\n")
    result = gpudra("validate", "-ojson", "config.yaml")
    assert (result.status, result.json["files"][0]["kind"]) == (1, "config")


@pytest.mark.parametrize(
    ("chart", "status", "said"), [("gpudra", 1, "version"), ("grafana", 0, "not checked: 1 HelmRelease")]
)
def test_only_a_release_of_a_gpu_chart_has_its_configs_checked(gpudra, tmp_path, chart, status, said):
    release = helm_release({"config": {"map": {"a": "version: v2"}}}, chart)
    (tmp_path / "release.json").write_text(json.dumps(release))
    result = gpudra("validate", "release.json")
    assert (result.status, said in result.out) == (status, True)
