"""No command passes manifests while it leaves out their GPU work."""

import textwrap

import pytest

from tests.support.operators import (
    QUEUED,
    as_yaml,
    deployment,
    job,
    leader_worker_set,
    line_of,
    manifest,
    pod_spec,
    ray_cluster,
    template,
)

UNKNOWN = manifest("example.com/v1", "Trainer", {"template": template(1)})
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}


@pytest.fixture
def write(tmp_path):
    def write(name, *manifests):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(manifests[0] if isinstance(manifests[0], str) else as_yaml(*manifests))
        return name

    return write


@pytest.fixture
def simulate(gpudra, write):
    def simulate(*manifests, flags=("--node", "t4:4")):
        return gpudra("simulate", "-o", "json", *flags, write("m.yaml", *manifests))

    return simulate


def phases(result):
    return {pod["name"]: pod["phase"] for pod in result.json["pods"]}


def scenario(*steps):
    applied = (it if isinstance(it, str) else f'When I apply:\n"""\n{as_yaml(it)}"""' for it in steps)
    body = "\n".join(['Given a node with the GPUs "t4:4"', *applied])
    return f"Feature: F\n  Scenario: S\n{textwrap.indent(body, '    ')}\n"


def test_a_ray_cluster_that_is_too_large_does_not_pass(simulate):
    result = simulate(ray_cluster({"replicas": 3}))
    assert result.status == 1
    assert sorted(phases(result).values()) == ["Pending", "Running", "Running", "Running"]
    assert {pod["owner"] for pod in result.json["pods"]} == {"w"}


def test_an_unknown_kind_with_a_gpu_limit_fails_every_command(gpudra, write, simulate):
    line = line_of(as_yaml(UNKNOWN), "nvidia.com/gpu")
    result = simulate(UNKNOWN)
    (entry,) = result.json["notSimulated"]
    assert (result.status, entry["apiVersion"], entry["file"], entry["line"]) == (
        1,
        "example.com/v1",
        "m.yaml",
        line,
    )
    for command in ("simulate", "--node", "t4", "m.yaml"), ("validate", "m.yaml"):
        result = gpudra(*command)
        assert result.status == 1
        assert f"m.yaml, line {line}: Trainer.example.com w asks for GPUs" in result.out
    result = gpudra("test", write("a.feature", scenario(UNKNOWN, "Then no pod has failed")))
    assert result.status == 1
    assert "Trainer.example.com w asks for GPUs" in result.out


def test_a_scenario_runs_an_operators_pods_and_replaces_them(gpudra, write):
    steps = (
        leader_worker_set(3, 1),
        'Then pod "w-2" is not scheduled',
        leader_worker_set(1, 2),
        'Then pod "w-0-1" is running',
    )
    result = gpudra("test", write("a.feature", scenario(*steps)))
    assert result.status == 0, result.out


def test_a_scenario_may_scale_a_workload_of_an_earlier_step(gpudra, write):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "w"}, "minReplicas": 2, "maxReplicas": 2}
    steps = (
        deployment(),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", spec),
        'Then pod "w-1" is running',
    )
    result = gpudra("test", write("a.feature", scenario(*steps)))
    assert result.status == 0, result.out


def test_a_scenario_that_passes_says_what_did_not_run(gpudra, write, tmp_path):
    write("tree/w.yaml", deployment(replicas=5))
    write("tree/serving/llm.yaml", UNKNOWN)
    write("a.feature", scenario('When I apply "tree"', job(4, suspend=True), "Then no pod has failed"))
    result = gpudra("test", "a.feature", "--junit", "junit.xml", "-o", "json")
    notes = result.json["scenarios"][0]["notes"]
    assert (result.status, notes) == (
        0,
        [
            "the manifests in tree/serving were not applied, since subdirectories are not read",
            "the scenario's manifest: Job.batch w is suspended, so it has no pods",
            "no pod has failed, but some are Pending: w-4",
        ],
    )
    assert notes[2] in (tmp_path / "junit.xml").read_text()
    assert f"note: {notes[2]}" in gpudra("test", "a.feature").out


def test_a_queued_job_starts_whole_or_not_at_all(simulate):
    assert set(phases(simulate(job(4, labels=QUEUED, suspend=True))).values()) == {"Running"}
    assert list(phases(simulate(job(5, labels=QUEUED, suspend=True))).values()) == ["Pending"] * 5


def test_any_other_suspended_job_gets_a_note(simulate):
    result = simulate(job(4, suspend=True))
    assert result.json["notes"] == ["m.yaml, line 1: Job.batch w is suspended, so it has no pods"]


def test_exclusive_topology_gives_each_group_a_domain_of_its_own(simulate):
    annotations = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "kubernetes.io/hostname"}
    result = simulate(leader_worker_set(3, 2, annotations=annotations), flags=("--node", "n:2=t4:8"))
    nodes = {pod["name"]: pod["node"] for pod in result.json["pods"]}
    assert nodes == {"w-0": "n-1", "w-0-1": "n-1", "w-1": "n-2", "w-1-1": "n-2", "w-2": None, "w-2-1": None}


def test_the_claims_that_operators_make_select_gpus(simulate):
    def gpus(body):
        result = simulate(body, flags=("--node", "t4:2,h100:2"))
        names = {gpu["uuid"]: gpu["productName"] for gpu in result.json["nodes"][0]["gpus"]}
        return [names[uuid] for uuid in result.json["pods"][0]["containers"][0]["gpus"]]

    device = {
        "name": "gpu",
        "count": 2,
        "attributeSelectors": [
            {"key": "cudaComputeCapability", "op": "GreaterThan", "value": {"versionValue": "7.0.0"}}
        ],
        "capacitySelectors": [{"key": "memory", "op": "GreaterThanOrEqual", "value": "40Gi"}],
    }
    spec = {"draResources": [{"claimCreationSpec": {"devices": [device]}}]}
    assert gpus(manifest("apps.nvidia.com/v1alpha1", "NIMService", spec)) == ["NVIDIA H100 80GB HBM3"] * 2
    is_turing = "device.attributes['gpu.nvidia.com'].architecture == 'Turing'"
    annotations = {
        "serving.kserve.io/exp-dra-device-class": "gpu.nvidia.com",
        "serving.kserve.io/exp-dra-cel-selector": is_turing,
    }
    llm = manifest("serving.kserve.io/v1alpha2", "LLMInferenceService", {}, annotations=annotations)
    assert gpus(llm) == ["Tesla T4"]


def test_a_kind_in_full_width_letters_is_refused(simulate):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "Deployment")
    assert "Change it to Deployment" in simulate(deployment() | {"kind": wide}).refusal()


def test_skipped_kinds_are_named_with_their_group(simulate):
    result = simulate(manifest("example.com/v1", "Job", {}))
    assert (result.status, result.json["notes"]) == (
        0,
        ["Skipped, because these kinds are not simulated: 1 Job.example.com"],
    )


def pod(**spec):
    return manifest("v1", "Pod", pod_spec(1) | spec)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (pod(priorityClassName="high"), "priorityClassName"),
        (pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]), "persistentVolumeClaim"),
        (pod(containers=[{"name": "c", "ports": [{"containerPort": 1, "hostPort": 1}]}]), "hostPort"),
        (pod(containers=[{"name": "c", "resources": {"requests": {"cpu": 1}}}]), "Requests for cpu"),
        (job(1, labels=QUEUED), "Kueue's quotas"),
        (manifest("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", {}), "changes the requests"),
        (manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", {}), "deploys other manifests"),
        (manifest("example.com/v1", "Notebook", pod_spec()), "has pods without GPUs"),
    ],
)
def test_strict_fails_for_a_constraint_that_is_not_modelled(gpudra, simulate, body, named):
    result = simulate(body)
    (constraint,) = result.json["ignoredConstraints"]
    assert (result.status, named in constraint, constraint in result.json["notes"]) == (0, True, True)
    strict = gpudra("simulate", "--strict", "--node", "t4", "m.yaml")
    assert (strict.status, strict.out.count(named)) == (1, 1)


def test_strict_passes_what_is_modelled(simulate):
    body = pod(schedulerName="default-scheduler", volumes=[{"name": "v", "emptyDir": {}}])
    assert simulate(body, flags=("--strict", "--node", "t4")).status == 0


def test_subdirectories_are_read_or_named(gpudra, write, tmp_path):
    write("tree/ns.yaml", NAMESPACE)
    write("tree/serving/llm/llm.yaml", UNKNOWN)
    write("tree/docs/README.md", "Text")
    write("tree/.github/ci.yaml", "on: push")
    (tmp_path / "tree/serving/loop").symlink_to(tmp_path / "tree")
    for command in ("simulate", "--node", "t4"), ("validate",):
        result = gpudra(*command, "-o", "json", "tree")
        assert (result.status, result.json["skippedDirectories"]) == (0, ["tree/serving"])
        assert "tree/serving" in gpudra(*command, "tree").out
        result = gpudra(*command, "-R", "tree")
        assert (result.status, result.out.count("asks for GPUs")) == (1, 1)
    assert gpudra("simulate", "--node", "t4", "--strict", "tree").status == 1
    assert "tree/serving" in gpudra("convert", "tree").err
    assert "kind: Trainer" in gpudra("convert", "-R", "tree").out
    assert "Name tree/serving/llm" in gpudra("simulate", "--node", "t4", "tree/serving").refusal()
    write("tree/ns.yaml", "# Nothing yet")
    assert "Name tree/serving, or give -R" in gpudra("simulate", "--node", "t4", "tree").refusal()


@pytest.mark.parametrize("header", ["", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"])
def test_a_kustomization_must_be_rendered_unless_it_only_lists_the_files(gpudra, write, header):
    write("app/w.yaml", deployment())
    write("app/kustomization.yaml", f"{header}resources: [w.yaml]")
    assert gpudra("simulate", "--node", "t4", "app").status == gpudra("validate", "app").status == 0
    for rest in "resources: [w.yaml, ../base]", "resources: [w.yaml]\nreplicas: [{name: w, count: 9}]":
        write("app/kustomization.yaml", header + rest)
        assert "Pipe `kubectl kustomize app` in" in gpudra("simulate", "--node", "t4", "app").refusal()
        assert "kubectl kustomize app" in gpudra("validate", "app").out


def test_a_repeated_key_is_read_as_kubectl_reads_it(gpudra, simulate, write):
    text = as_yaml(deployment(replicas=1)) + "  replicas: 2\n"
    result = simulate(text)
    assert (result.status, len(result.json["pods"])) == (0, 2)
    assert f"line {text.count(chr(10))}: the key 'replicas' appears twice" in result.json["notes"][0]
    assert gpudra("validate", "m.yaml").out.endswith("ok, 1 warning\n")
    assert "put --- between" in simulate(as_yaml(deployment()) + as_yaml(NAMESPACE)).refusal()
    assert gpudra("validate", write("config.yaml", "version: v1\nversion: v1")).status == 2


def test_validate_checks_an_operators_templates(gpudra, write):
    assert gpudra("validate", write("ok.yaml", leader_worker_set(1, 2))).out == "ok.yaml: ok\n"
    result = gpudra("validate", write("m.yaml", deployment(), ray_cluster({"template": template("0.5")})))
    assert result.status == 1
    assert "spec.workerGroupSpecs[0].template.spec.containers[0].resources.limits" in result.out


def test_ordinary_manifests_are_no_wrong_config(gpudra, write):
    result = gpudra(
        "validate", write("m.yaml", manifest("v1", "Service", {}), manifest("apps/v1", "DaemonSet", {}))
    )
    assert (result.status, result.out) == (0, "m.yaml: ok (not checked: 1 Service, 1 DaemonSet)\n")


def test_an_applications_config_map_in_its_own_file_is_not_taken_for_a_config(gpudra, write):
    write("app/w.yaml", deployment())
    write("app/env.yaml", {"apiVersion": "v1", "kind": "ConfigMap", "data": {"LOG": "debug"}})
    assert gpudra("validate", "app").out == "app/env.yaml: ok (not checked: 1 ConfigMap)\napp/w.yaml: ok\n"
