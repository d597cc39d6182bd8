import io
import json

import pytest

from gpudra.scenarios.manifests import claim, claim_spec, gpu_config, mps_config, partitions_spec
from tests.support.paths import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
MISPLACED = "version: v1\nflags:\n  renameByDefault: true\n  mpsRoot: /mps\n"
CONFIG_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: configs}
data:
  good: |-
    version: v1
  bad: |
    version: v1
    sharng: {}
  broken: |
    flags: a: b
"""
CLAIM = """\
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: one, namespace: ops}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, adminAccess: true}}]
    config:
    - opaque:
        driver: gpu.nvidia.com
        parameters:
          apiVersion: resource.nvidia.com/v1beta1
          kind: GpuConfig
          sharing: {strategy: %s}
"""
NAMESPACE = """\
apiVersion: v1
kind: Namespace
metadata: {name: ops, labels: {resource.kubernetes.io/admin-access: "true"}}
"""
DAEMON_SET = "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: plugin}\n"


@pytest.fixture
def validate(gpudra, tmp_path):
    """The exit status, and each finding's severity, code and line."""

    def run(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.yaml").write_text(text)
        result = gpudra("validate", "-o", "json", *(f"{number}.yaml" for number in range(len(texts))))
        findings = (finding for file in result.json["files"] for finding in file["findings"])
        return result.status, [(each["severity"], each["code"], each["line"]) for each in findings]

    return run


def test_the_examples_have_no_findings(gpudra):
    result = gpudra("validate", EXAMPLES / "config", EXAMPLES / "sharing", *EXAMPLES.glob("*.yaml"))
    assert result.status == 0
    assert {line.rpartition(": ")[2] for line in result.out.splitlines()} == {"ok"}


def test_a_misplaced_key_is_an_error_and_an_unsupported_one_a_warning(validate):
    unsupported = ("warning", "ConfigKeyUnsupported")
    assert validate(MISPLACED) == (1, [("error", "ConfigKeyUnknown", 3), (*unsupported, 4)])
    assert validate("flags: {mpsRoot: /mps}") == (0, [(*unsupported, 1)])
    assert validate("flags: {gdsEnabled: true}\nimex: {channelIDs: [0], required: true}") == (0, [])


def test_every_bad_value_is_found(validate):
    assert validate("version: v2\nimex: 1") == (1, [("error", "BadConfig", 1), ("error", "BadConfig", 2)])


def test_an_unreadable_file_does_not_hide_the_next(validate):
    assert validate("a: b: c", "version: 2") == (2, [("error", "BadFile", 1), ("error", "BadConfig", 1)])


def test_the_entries_of_a_config_map_are_checked_by_the_lines_of_its_file(validate):
    assert validate(CONFIG_MAP) == (1, [("error", "ConfigKeyUnknown", 9), ("error", "BadConfig", 11)])


def test_an_entry_in_quotes_is_placed_at_its_key(validate):
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "version: v1\nsharng: {}"}}
    assert validate(json.dumps(config_map, indent=1)) == (1, [("error", "ConfigKeyUnknown", 5)])


def test_chart_values_are_checked_with_their_default(validate):
    values = "config:\n  default: b\n  map:\n    a:\n      version: v2\n"
    assert validate(values) == (1, [("error", "ConfigNotFound", 2), ("error", "BadConfig", 5)])
    assert validate("config: {name: elsewhere}") == (0, [("warning", "ConfigNotFound", 1)])


def test_claims_are_checked_with_their_parameters_and_namespace(validate):
    assert validate(CLAIM % "TimeSlicing", NAMESPACE) == (0, [])
    assert validate(CLAIM % "TimeSlicing") == (1, [("error", "BadManifest", 6)])
    assert validate(CLAIM % "Slicing", NAMESPACE) == (1, [("error", "BadClaimConfig", 13)])


def test_unrelated_objects_beside_a_claim_are_named_and_passed_over(gpudra, tmp_path):
    other = "apiVersion: v1\nkind: ConfigMap\ndata: {run.sh: echo}\n"
    (tmp_path / "all.yaml").write_text("---\n".join([CLAIM % "MPS", NAMESPACE, DAEMON_SET, other]))
    assert gpudra("validate", "all.yaml").out == "all.yaml: ok (not checked: 1 DaemonSet, 1 ConfigMap)\n"


def test_a_daemon_set_is_not_a_config(gpudra, tmp_path):
    (tmp_path / "plugin.yaml").write_text(f"{NAMESPACE}---\n{DAEMON_SET}")
    result = gpudra("validate", "plugin.yaml")
    assert result.status == 1
    assert "line 6: this is a Kubernetes DaemonSet manifest, not a config file" in result.out


@pytest.mark.parametrize(("text", "status"), [(MISPLACED, 1), ("version: v1", 0), ("", 2)])
def test_standard_input(gpudra, monkeypatch, text, status):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert gpudra("validate", "-").status == status


def test_a_directory_of_configs_needs_no_suffixes(gpudra, tmp_path):
    (tmp_path / "configs").mkdir()
    assert gpudra("validate", "configs").status == 2
    (tmp_path / "configs/default").write_text("")
    assert gpudra("validate", "configs").out == "configs/default: ok\n"


def configured(spec, *entries):
    return json.dumps(claim("one", {"devices": {**spec["devices"], "config": list(entries)}}))


def per_device(key, limit="1Gi"):
    return gpu_config({"strategy": "MPS", "mpsConfig": {"defaultPerDevicePinnedMemoryLimit": {key: limit}}})


SMALL = partitions_spec(["1g.10gb"])
BOTH = {"devices": {"requests": [*claim_spec()["devices"]["requests"], *SMALL["devices"]["requests"]]}}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (configured(claim_spec(), mps_config("GpuConfig", memory="4096")), "is 4Ki, which is below 1Mi"),
        (configured(claim_spec(), mps_config("GpuConfig", threads=101)), "less than or equal to 100"),
        (configured(claim_spec(), per_device("0", "-1Gi")), "below 1Mi"),
        (configured(claim_spec(2), per_device("2")), "not one of the claim's devices"),
        (configured(claim_spec(2), per_device("gpu-0")), "not one of the claim's devices"),
        (
            configured(SMALL, mps_config("MigDeviceConfig", memory="11Gi")),
            "more than a 1g.10gb partition has",
        ),
        (configured(SMALL, mps_config("GpuConfig")), "Use MigDeviceConfig"),
        (configured(BOTH, {**mps_config("MigDeviceConfig"), "requests": ["gpu"]}), "Use GpuConfig"),
        (configured(partitions_spec(["1g.10GB"])), "selects '1g.10GB', which is no MIG profile"),
        ("gpus: [{match: {}, api: device-plugin, mig: dynamic}]", "gpus[0].mig has no effect"),
        ("gpus: [{match: {}, api: device-plugin, shareBy: memory}]", "gpus[0].shareBy has no effect"),
        ("gpus: [{match: {}, mig: dynamic, shareBy: memory}]", "partitioned on demand"),
        ("sharing: {mps: {resources: [{name: gpu, replicas: 49}]}}", "more than the 48 clients"),
    ],
    ids=lambda value: value[-24:],
)
def test_sharing_that_no_gpu_could_give_is_an_error(gpudra, tmp_path, text, complaint):
    (tmp_path / "in.yaml").write_text(text)
    result = gpudra("validate", "in.yaml")
    assert result.status == 1
    assert complaint in result.out
    assert result.out.endswith("in.yaml: 1 error\n")


def test_sharing_that_some_gpu_could_give_is_not(validate):
    texts = (
        configured(BOTH, mps_config("GpuConfig", memory="11Gi"), mps_config("MigDeviceConfig", memory="9Gi")),
        configured(claim_spec(2), per_device("1"), per_device("GPU-1234")),
        configured(partitions_spec(["1g.24gb+me.all", "1g.24gb-me"])),
        "gpus: [{match: {}, mig: static, shareBy: memory}]",
    )
    assert [validate(text) for text in texts] == [(0, [])] * len(texts)


SLICED = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}"
RULES = [
    "gpus:",
    "- {match: {product: '*L40S'}, shareBy: memory}",
    "- {match: {index: 0}, mig: dynamic, api: dra}",
    "- {match: {product: '*H100*'}, mig: dynamic}",
]


def indented(head, lines):
    return head + "".join(f"\n      {line}" for line in lines)


def unmet_at(*lines):
    return 0, [("warning", "ConfigUnmet", line) for line in lines]


def test_a_rule_that_needs_dra_is_warned_of_where_the_configs_keys_choose_the_other_api(validate):
    assert validate("\n".join([SLICED, *RULES])) == unmet_at(3, 5)
    assert validate("\n".join(RULES)) == unmet_at()
    config_map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: |"
    assert validate(indented(config_map, [SLICED, *RULES])) == unmet_at(8, 10)


@pytest.mark.parametrize(
    ("api", "first", "lines"),
    [("auto", SLICED, (7, 9)), ("dra", SLICED, ()), ("device-plugin", "", (7, 9)), ("auto", "", ())],
)
def test_in_a_charts_values_its_api_decides_too(validate, api, first, lines):
    assert validate(indented(f"api: {api}\nconfig:\n  map:\n    a: |", [first, *RULES])) == unmet_at(*lines)


def dra_object(kind, spec):
    return json.dumps(
        {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    )


def test_the_built_in_classes_a_taint_rule_and_a_limit_that_names_a_class_are_taken(validate):
    classes = (EXAMPLES.parent / "deploy/device-classes.yaml").read_text()
    rule = {"deviceSelector": {"pool": "node"}, "taint": {"key": "a/b", "effect": "NoSchedule"}}
    limits = {"deviceclass.resource.kubernetes.io/unshared.gpu.nvidia.com": 1}
    spec = {"containers": [{"name": "c", "image": "i", "resources": {"limits": limits}}]}
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
    assert validate(classes, dra_object("DeviceTaintRule", rule), pod) == (0, [])


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("DeviceClass", {"extendedResourceName": "nvidia.com/mig-1g.10gb+me"}),
        ("DeviceTaintRule", {"taint": {"key": "a b", "effect": "NoSchedule"}}),
        ("DeviceTaintRule", {"deviceSelector": {"device": "GPU"}, "taint": {"key": "a", "effect": "None"}}),
    ],
)
def test_a_class_or_a_taint_rule_that_the_server_would_refuse_is_an_error(validate, kind, spec):
    assert validate(dra_object(kind, spec)) == (1, [("error", "BadManifest", 1)])


@pytest.mark.parametrize(
    ("name", "status"), [("profile-1g.10gb.mig.nvidia.com", 1), ("mps.gpu.nvidia.com", 0)]
)
def test_a_config_must_suit_each_built_in_class(validate, name, status):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": name}}]
    devices = {"requests": requests, "config": [gpu_config({"strategy": "MPS"})]}
    assert validate(dra_object("ResourceClaim", {"devices": devices}))[0] == status


def test_a_selector_that_gpudra_cannot_evaluate_is_a_warning(validate):
    spec = {"selectors": [{"cel": {"expression": "isURL(device.driver)"}}]}
    assert validate(dra_object("DeviceClass", spec)) == (0, [("warning", "FeatureUnsupported", 1)])


BY_CLASS = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
REFUSED = (1, [("error", "BadManifest", 1)])


@pytest.mark.parametrize(
    ("resources", "outcome"),
    [
        ({"limits": {BY_CLASS: -1}}, REFUSED),
        ({"requests": {BY_CLASS: -1}}, REFUSED),
        ({"limits": {BY_CLASS: 1}, "requests": {BY_CLASS: 2}}, REFUSED),
        ({"limits": {BY_CLASS: 2}, "requests": {BY_CLASS: 1}}, (0, [])),
        ({"requests": {BY_CLASS: 1}}, (0, [])),
        ({"limits": {BY_CLASS: "500m"}}, (0, [("warning", "ResourceNotServed", 1)])),
        ({"limits": {"deviceclass.resource.kubernetes.io/": 1}}, REFUSED),
        ({"limits": {BY_CLASS + "x" * 50: 1}}, REFUSED),
        ({"limits": {"nvidia.com/mig-1g.10gb+me": 1}}, REFUSED),
        ({"limits": {"requests.nvidia.com/gpu": 1}}, REFUSED),
        ({"limits": {"gpu": 1}}, REFUSED),
        ({"limits": {"cpu": "1m", "hugepages-2Mi": "2Mi", "ephemeral-storage": 1, "rdma/hca_a": 1}}, (0, [])),
    ],
)
def test_a_containers_resources_are_judged_as_by_the_server(validate, resources, outcome):
    spec = {"containers": [{"name": "c", "image": "i", "resources": resources}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    assert validate(json.dumps(pod)) == outcome


UNSUPPORTED = (0, [("warning", "FeatureUnsupported", 1)])


@pytest.mark.parametrize(
    ("version", "selector", "outcome"),
    [
        ("v1alpha3", {"selectors": [{"cel": {"expression": "false"}}]}, UNSUPPORTED),
        ("v1alpha3", {"deviceClassName": "gpu.nvidia.com"}, UNSUPPORTED),
        ("v1alpha3", {"selectors": [{"cel": {"expression": "1 +"}}]}, REFUSED),
        ("v1alpha3", {"selectors": "all"}, REFUSED),
        ("v1alpha3", "all", REFUSED),
        ("v1", {"deviceClassName": "gpu.nvidia.com"}, REFUSED),
    ],
)
def test_only_an_alpha_taint_rule_may_select_by_class_or_expression(validate, version, selector, outcome):
    spec = {"deviceSelector": selector, "taint": {"key": "a", "effect": "NoSchedule"}}
    assert validate(dra_object("DeviceTaintRule", spec).replace("/v1", f"/{version}")) == outcome


def test_a_field_that_gpudra_does_not_allocate_by_is_a_warning(validate):
    ask = {"deviceClassName": "gpu.nvidia.com", "derivedAttributes": [{"name": "a.b/c", "expression": "1"}]}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": ask}]}}
    assert validate(dra_object("ResourceClaim", spec)) == UNSUPPORTED
    assert validate(dra_object("ResourceClaimTemplate", {"spec": spec})) == UNSUPPORTED


@pytest.mark.parametrize(
    ("config", "code"),
    [(r"\n\nversion: v1\nsharng: {}", "ConfigKeyUnknown"), (r"\n\nflags: a: b", "BadConfig")],
)
def test_a_config_held_as_a_quoted_string_is_blamed_on_the_line_of_its_key(validate, config, code):
    config_map = f'apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: configs}}\ndata:\n  one: "{config}"\n'
    assert validate(config_map) == (1, [("error", code, 5)])


@pytest.mark.parametrize("policy", ["off", "'off'", "evict", "reset"])
def test_repair_is_a_key_of_the_config_and_of_its_rules(validate, policy):
    text = f"version: v1\nrepair: {policy}\ngpus:\n- match: {{index: 0}}\n  repair: {policy}\n"
    assert validate(text) == (0, [])
    assert validate(text.replace(policy, "reboot")) == (1, [("error", "BadConfig", line) for line in (2, 5)])
