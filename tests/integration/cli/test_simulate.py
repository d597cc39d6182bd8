import io
import sys

import pytest

from tests.support.paths import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
FILES_AND_DIRECTORIES = [*EXAMPLES.glob("*.yaml"), EXAMPLES / "demo"]
TIME_SLICING = (EXAMPLES / "time-slicing.yaml").read_text()
FLEET = [f"--node={spec}" for spec in ("pascal=p4:4", "turing=t4:4", "ada=l4:4", "mixed=p4,h100")]

SHARED_CLAIM = """\
apiVersion: v1
kind: Namespace
metadata: {name: team}
---
apiVersion: resource.k8s.io/VERSION
kind: ResourceClaim
metadata: {name: shared, namespace: team}
spec:
  devices:
    requests:
    - {name: gpu, ASK}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server, namespace: team}
spec:
  replicas: 2
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      resourceClaims:
      - {name: gpu, resourceClaimName: shared}
      containers:
      - {name: user, image: ubuntu, resources: {claims: [{name: gpu, request: gpu}]}}
      - {name: sidecar, image: ubuntu, resources: {limits: {nvidia.com/gpu: 0}}}
"""


@pytest.fixture
def simulate(gpudra, tmp_path):
    def run(text, *args, node="t4"):
        (tmp_path / "in.yaml").write_text(text)
        return gpudra("simulate", "--node", node, "in.yaml", *args)

    return run


@pytest.mark.parametrize("example", sorted(FILES_AND_DIRECTORIES), ids=lambda path: path.name)
def test_every_example_runs(gpudra, example):
    result = gpudra("simulate", *FLEET, example, "-o", "json")
    assert (result.status, result.json["notes"]) == (0, [])
    assert {pod["phase"] for pod in result.json["pods"]} == {"Running"}


def test_the_json_has_the_keys_that_scripts_rely_on(gpudra, simulate):
    (gpu,) = gpudra("devices", "--fake-gpus", "p4", "--node-name", "old", "-o", "json").json["gpus"]
    result = simulate(TIME_SLICING, "-o", "json", node="old=p4")
    (pod,), (event,) = result.json["pods"], result.json["events"]
    expected = {
        "namespace": "default",
        "name": "notebooks",
        "phase": "Running",
        "node": "old",
        "reason": None,
    }
    assert {key: pod[key] for key in expected} == expected
    assert [(c["name"], c["gpus"]) for c in pod["containers"]] == [
        (n, [gpu["uuid"]]) for n in ("first", "second")
    ]
    assert (result.status, event["type"], event["reason"]) == (0, "Warning", "TimeSliceUnsupported")
    assert "Tesla P4" in event["message"]


def test_the_table_says_who_got_which_gpu(simulate):
    lines = [" ".join(line.split()) for line in simulate(TIME_SLICING).out.splitlines()]
    assert lines[1] == "default/notebooks Running node-1 first gpu-0 (Tesla T4, Long time slice)"
    assert lines[-1] == "1 of 1 pod running, on 1 of 1 GPU."


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1"])
def test_claims_of_every_served_version_run(simulate, version):
    ask = "deviceClassName: gpu.nvidia.com, allocationMode: All"
    text = SHARED_CLAIM.replace("ASK", ask if version == "v1beta1" else f"exactly: {{{ask}}}")
    result = simulate(text.replace("VERSION", version), "-o", "json", node="t4:2")
    gpus = [gpu["uuid"] for gpu in result.json["nodes"][0]["gpus"]]
    assert [[c["gpus"] for c in pod["containers"]] for pod in result.json["pods"]] == [[gpus, []]] * 2
    assert result.status == 0


CANNOT_RUN = {
    "NoDevicesFit": (TIME_SLICING, "t4:0"),
    "TimeSliceUnsupported": (TIME_SLICING, "p4"),
    "BadClaimConfig": (TIME_SLICING.replace("interval", "intervall"), "t4"),
    "ClaimNotFound": (TIME_SLICING.replace("TemplateName: long", "TemplateName: short"), "t4"),
    "DeviceClassNotFound": (TIME_SLICING.replace("ClassName: gpu", "ClassName: cpu"), "t4"),
}


@pytest.mark.parametrize("code", CANNOT_RUN)
def test_a_pod_that_cannot_run_gives_status_1_and_the_reason(simulate, code):
    text, node = CANNOT_RUN[code]
    result = simulate(text, "--strict-tuning", "-o", "json", node=node)
    (pod,) = result.json["pods"]
    assert (result.status, pod["phase"], pod["reason"].partition(":")[0]) == (1, "Pending", code)
    assert pod["reason"] in simulate(text, "--strict-tuning", node=node).out


IGNORED = {
    "container first gets nothing from request 'gpus'": ("[{name: gpu}]", "[{name: gpu, request: gpus}]"),
    "the config for driver 'gpu.nvida.com' has no effect": ("driver: gpu.nvidia", "driver: gpu.nvida"),
    "`priorityClassName`": ("  containers:", "  priorityClassName: high\n  containers:"),
    "not simulated: 1 Service": ("---", "---\n{apiVersion: v1, kind: Service}\n---"),
}


@pytest.mark.parametrize(("note", "edit"), IGNORED.items(), ids=IGNORED)
def test_nothing_is_ignored_without_a_note(simulate, note, edit):
    result = simulate(TIME_SLICING.replace(*edit))
    assert (result.status, note in result.out) == (0, True)


BAD_INPUT = {
    "There is no GPU model 'p5'": (TIME_SLICING, "p5"),
    "'Big' is not a valid node name": (TIME_SLICING, "Big=t4"),
    "in.yaml, line 2: this is not valid YAML": ("a: [1\nb: 2", "t4"),
    "There is no manifest in in.yaml": ("# Nothing\n---\n", "t4"),
    "in.yaml, line 29: spec.resourceClaim is not a known": (TIME_SLICING.replace("eClaims", "eClaim"), "t4"),
    r"spec.\x1b[2J\n is not a known": (TIME_SLICING + '  "\\e[2J\\n": 1', "t4"),
    "which is not a valid name": (TIME_SLICING.replace("notebooks", "n" * 100_000), "t4"),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_gives_one_line_and_status_2(simulate, message):
    text, node = BAD_INPUT[message]
    assert message in simulate(text, node=node).refusal()


def test_two_nodes_cannot_share_a_name(simulate):
    assert "Two nodes are named a" in simulate(TIME_SLICING, "--node", "a=p4", node="a=t4").refusal()


def test_an_equals_sign_in_a_spec_does_not_make_a_name(simulate):
    result = simulate(TIME_SLICING, "--node", "b=a30@mig=1g.6gb", "-o", "json", node="t4,a30@mig=1g.6gb")
    assert [node["name"] for node in result.json["nodes"]] == ["node-1", "b"]


def test_a_dash_reads_standard_input(gpudra, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TIME_SLICING.encode())))
    assert "1 of 1 pod running" in gpudra("simulate", "--node", "t4", "-").out
