"""Each operator's object becomes the pods that its operator would make."""

import pytest

from adapters.files.yaml import parse_documents
from adapters.k8s.api import dig
from adapters.k8s.codecs.pods import pod_extended_resources
from adapters.k8s.memory.admission import Admission
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.gangs import GANG_ANNOTATION, GANG_MIN_ANNOTATION
from adapters.k8s.memory.workloads import wanted_pods
from adapters.k8s.operators.expansion import expand
from adapters.k8s.operators.table import OPERATOR_KINDS
from core.errors import BadInput
from tests.support.operators import (
    GPU,
    QUEUED,
    as_yaml,
    deployment,
    job,
    leader_worker_set,
    limits,
    line_of,
    manifest,
    pod_spec,
    ray_cluster,
    ray_spec,
    template,
)


def expanded(*manifests):
    expansion = expand(parse_documents(as_yaml(*manifests), "m.yaml"))
    Admission(MemoryApi(), lambda _: None).apply(expansion.documents)
    return expansion


def pods_of(*manifests):
    expansion = expanded(*manifests)
    assert [it.problem.cause for it in expansion.gaps.not_simulated] == []
    return {it.data["metadata"]["name"]: it.data for it in expansion.documents if it.data["kind"] == "Pod"}


def numbered(name, count, gpus):
    return {f"{name}-{index}": gpus for index in range(count)}


def replicated_job(name, gpus, replicas=None, step=None, **spec):
    metadata = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": step}}
    own = {"metadata": metadata, "spec": {"template": template(gpus, "node"), **spec}}
    return {"name": name, "replicas": replicas, "template": own}


def kubeflow(kind, field, version="v1", run_policy=None, **roles):
    specs = {role: {"replicas": count, "template": template(gpus)} for role, (count, gpus) in roles.items()}
    return manifest(f"kubeflow.org/{version}", kind, {field: specs, "runPolicy": run_policy})


def train_job(trainer=None, **more):
    spec = {"runtimeRef": {"name": "r"}, "trainer": trainer, **more}
    return manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", spec)


def training_runtime(policy, *jobs):
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(jobs)}}}
    return manifest("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", spec, "r")


def inference_service(predictor, **more):
    return manifest("serving.kserve.io/v1beta1", "InferenceService", {"predictor": predictor, **more})


def serving_runtime(gpus, **more):
    formats = [{"name": "llm", "autoSelect": True}]
    spec = pod_spec(gpus, "kserve-container", supportedModelFormats=formats, **more)
    return manifest("serving.kserve.io/v1alpha1", "ClusterServingRuntime", spec, "r")


def llm(spec, kind="LLMInferenceService", name="w", **metadata):
    return manifest("serving.kserve.io/v1alpha1", kind, spec, name, **metadata)


def nim(kind="NIMService", **spec):
    return manifest("apps.nvidia.com/v1alpha1", kind, spec)


def volcano(**more):
    tasks = [{"name": "ps", "replicas": 1, "template": template()}, {"replicas": 2, "template": template(4)}]
    return manifest("batch.volcano.sh/v1alpha1", "Job", {"tasks": tasks, **more})


def autoscaler(target, **spec):
    reference = {"apiVersion": target["apiVersion"], "kind": target["kind"], "name": "w"}
    kind = (
        ("autoscaling/v2", "HorizontalPodAutoscaler")
        if "maxReplicas" in spec
        else ("keda.sh/v1alpha1", "ScaledObject")
    )
    return manifest(*kind, {"scaleTargetRef": reference, **spec})


HEAD = {"w-head": 0}
RAY_JOB = {"rayClusterSpec": ray_spec({"replicas": 1})}
RAY_JOBS_PODS = HEAD | {"w-g0-worker-0": 2, "w-0": 0}
MODEL = {"modelFormat": {"name": "llm"}}
TWO_REQUESTED = {"requests": {GPU: 2}, "limits": {GPU: 2}}
VOLCANO_PODS = {"w-ps-0": 0} | numbered("w-default1", 2, 4)
CASES = {
    "Ray": ([ray_cluster({"replicas": 2})], HEAD | numbered("w-g0-worker", 2, 2)),
    "Ray, with no replicas": ([ray_cluster({})], HEAD),
    "Ray, within its bounds": (
        [ray_cluster({"replicas": 1, "minReplicas": 2}, {"replicas": 9, "maxReplicas": 1})],
        HEAD | numbered("w-g0-worker", 2, 2) | numbered("w-g1-worker", 1, 2),
    ),
    "Ray, on several hosts": (
        [ray_cluster({"replicas": 2, "numOfHosts": 2}, {"replicas": 5, "suspend": True})],
        HEAD | numbered("w-g0-worker", 4, 2),
    ),
    "Ray, suspended": ([ray_cluster({"replicas": 1}, suspend=True)], {}),
    "RayJob": ([manifest("ray.io/v1", "RayJob", RAY_JOB)], RAY_JOBS_PODS),
    "RayJob, queued": (
        [manifest("ray.io/v1", "RayJob", RAY_JOB | {"suspend": True}, labels=QUEUED)],
        RAY_JOBS_PODS,
    ),
    "RayJob, by HTTP": (
        [manifest("ray.io/v1", "RayJob", RAY_JOB | {"submissionMode": "HTTPMode"})],
        HEAD | {"w-g0-worker-0": 2},
    ),
    "RayCronJob": ([manifest("ray.io/v1", "RayCronJob", {"jobTemplate": RAY_JOB})], RAY_JOBS_PODS),
    "RayService": (
        [manifest("ray.io/v1", "RayService", {"rayClusterConfig": ray_spec({"minReplicas": 1})})],
        HEAD | {"w-g0-worker-0": 2},
    ),
    "LeaderWorkerSet": (
        [leader_worker_set(2, 3, template(1))],
        {"w-0": 1, "w-1": 1, "w-0-1": 2, "w-0-2": 2, "w-1-1": 2, "w-1-2": 2},
    ),
    "LeaderWorkerSet, by default": ([leader_worker_set(None, None)], {"w-0": 2}),
    "LeaderWorkerSet, autoscaled": (
        [leader_worker_set(1, 1), autoscaler(leader_worker_set(1, 1), minReplicas=3, maxReplicas=5)],
        numbered("w", 3, 2),
    ),
    "JobSet": (
        [
            manifest(
                "jobset.x-k8s.io/v1alpha2",
                "JobSet",
                {
                    "replicatedJobs": [
                        replicated_job("a", 0),
                        replicated_job("b", 8, 2, parallelism=3, completions=2),
                    ]
                },
            )
        ],
        {"w-a-0-0": 0} | numbered("w-b-0", 2, 8) | numbered("w-b-1", 2, 8),
    ),
    **{
        kind: (
            [kubeflow(kind, field, Master=(None, 1), Worker=(2, 4))],
            {"w-master-0": 1} | numbered("w-worker", 2, 4),
        )
        for kind, field in (
            ("PyTorchJob", "pytorchReplicaSpecs"),
            ("TFJob", "tfReplicaSpecs"),
            ("XGBoostJob", "xgbReplicaSpecs"),
            ("JAXJob", "jaxReplicaSpecs"),
            ("PaddleJob", "paddleReplicaSpecs"),
            ("MXJob", "mxReplicaSpecs"),
        )
    },
    "MPIJob": (
        [kubeflow("MPIJob", "mpiReplicaSpecs", "v2beta1", Launcher=(1, 0), Worker=(2, 8))],
        {"w-launcher": 0} | numbered("w-worker", 2, 8),
    ),
    "MPIJob, with no workers by default": (
        [kubeflow("MPIJob", "mpiReplicaSpecs", Launcher=(None, 0), Worker=(None, 8))],
        {"w-launcher": 0},
    ),
    "TrainJob, alone": (
        [train_job({"numNodes": 2, "resourcesPerNode": limits(8)})],
        numbered("w-node-0", 2, 8),
    ),
    "TrainJob, as its runtime says": (
        [
            train_job(),
            training_runtime(
                {"numNodes": 3}, replicated_job("data", 0), replicated_job("node", 2, step="trainer")
            ),
        ],
        {"w-data-0-0": 0} | numbered("w-node-0", 3, 2),
    ),
    "TrainJob, over its runtime": (
        [
            train_job({"numNodes": 2, "resourcesPerNode": limits(4)}),
            training_runtime({"numNodes": 3}, replicated_job("node", 2, step="trainer")),
        ],
        numbered("w-node-0", 2, 4),
    ),
    "TrainJob, whose launcher is a node": (
        [
            train_job({"numNodes": 3, "resourcesPerNode": limits(4)}),
            training_runtime(
                {"numNodes": 1, "mpi": {"runLauncherAsNode": True}},
                replicated_job("launcher", 0, step="trainer"),
                replicated_job("node", 0),
            ),
        ],
        {"w-launcher-0-0": 4} | numbered("w-node-0", 2, 4),
    ),
    "InferenceService": (
        [
            inference_service(
                {"minReplicas": 2, "model": MODEL | {"resources": limits(1)}},
                transformer=pod_spec(),
                explainer={"art": {"resources": limits(1)}},
            )
        ],
        numbered("w-predictor", 2, 1) | {"w-transformer-0": 0, "w-explainer-0": 1},
    ),
    "InferenceService, from zero": (
        [inference_service({"minReplicas": 0, "triton": {"resources": limits(2)}})],
        {"w-predictor-0": 2},
    ),
    "InferenceService, of containers": ([inference_service(pod_spec(4))], {"w-predictor-0": 4}),
    "InferenceService, with its runtime's GPUs": (
        [inference_service({"model": MODEL}), serving_runtime(2)],
        {"w-predictor-0": 2},
    ),
    "InferenceService, over its runtime": (
        [inference_service({"model": MODEL | {"runtime": "r", "resources": limits(1)}}), serving_runtime(2)],
        {"w-predictor-0": 1},
    ),
    "InferenceService, on one GPU a pod": (
        [
            inference_service(
                {"model": MODEL, "workerSpec": {"pipelineParallelSize": 2, "tensorParallelSize": 2}}
            )
        ],
        {"w-predictor-0": 1} | numbered("w-predictor-worker", 3, 1),
    ),
    "InferenceService, whose head takes the rest": (
        [
            inference_service(
                {
                    "model": MODEL,
                    "workerSpec": {
                        "tensorParallelSize": 5,
                        "containers": [{"name": "c", "resources": TWO_REQUESTED}],
                    },
                }
            )
        ],
        {"w-predictor-0": 1} | numbered("w-predictor-worker", 2, 2),
    ),
    "InferenceService, without Ray": (
        [
            inference_service({"model": MODEL, "workerSpec": {"pipelineParallelSize": 2}}),
            serving_runtime(
                0, workerSpec={"tensorParallelSize": 4}, annotations={"multinode/executor-backend": "mp"}
            ),
        ],
        {"w-predictor-0": 4, "w-predictor-worker-0": 4},
    ),
    "LLMInferenceService": (
        [llm({"replicas": 2, "template": pod_spec(1), "prefill": {"template": pod_spec(2)}})],
        numbered("w-kserve", 2, 1) | {"w-kserve-prefill-0": 2},
    ),
    "LLMInferenceService, data parallel": (
        [llm({"parallelism": {"data": 16, "dataLocal": 8}, "template": pod_spec(8), "worker": pod_spec(4)})],
        {"w-kserve-mn-0": 8, "w-kserve-mn-0-1": 4},
    ),
    "LLMInferenceService, over a config": (
        [
            llm({"baseRefs": [{"name": "base"}], "replicas": 2}),
            llm({"replicas": 5, "template": pod_spec(4)}, "LLMInferenceServiceConfig", "base"),
        ],
        numbered("w-kserve", 2, 4),
    ),
    "Volcano": ([volcano()], VOLCANO_PODS),
    "Volcano's CronJob": (
        [manifest("batch.volcano.sh/v1alpha1", "CronJob", {"jobTemplate": {"spec": volcano()["spec"]}})],
        VOLCANO_PODS,
    ),
    "NIMService": ([nim(replicas=2, resources=limits(2))], numbered("w", 2, 2)),
    "NIMService, by default": ([nim()], {"w-0": 1}),
    "NIMService, autoscaled": (
        [nim(scale={"enabled": True, "hpa": {"minReplicas": 3}})],
        numbered("w", 3, 1),
    ),
    "NIMService, on several nodes": (
        [nim(multiNode={"parallelism": {"pipeline": 2, "tensor": 8}})],
        {"w-lws-0": 8, "w-lws-0-1": 8},
    ),
    "NIMPipeline": (
        [
            nim(
                "NIMPipeline",
                services=[
                    {"name": "a", "enabled": True, "spec": {}},
                    {"name": "b", "spec": {"resources": limits(8)}},
                ],
            )
        ],
        {"a-0": 1},
    ),
    "VLLMRuntime": (
        [
            manifest(
                "production-stack.vllm.ai/v1alpha1",
                "VLLMRuntime",
                {"deploymentConfig": {"replicas": 2, "resources": {"cpu": "8", "gpu": "2"}}},
            )
        ],
        numbered("w", 2, 2),
    ),
    "two kinds of one name": (
        [
            kubeflow("TFJob", "tfReplicaSpecs", Worker=(1, 1)),
            kubeflow("JAXJob", "jaxReplicaSpecs", Worker=(1, 2)),
        ],
        {"w-worker-0": 1, "w-worker-0.2": 2},
    ),
    "one object, given twice": ([leader_worker_set(3, 1), leader_worker_set(1, 1)], {"w-0": 2}),
}


@pytest.mark.parametrize(("manifests", "expected"), CASES.values(), ids=CASES)
def test_an_object_becomes_its_operators_pods(manifests, expected):
    gpus = {name: pod_extended_resources(pod).get(GPU, 0) for name, pod in pods_of(*manifests).items()}
    assert gpus == expected


def test_every_row_of_the_table_has_a_case():
    tested = {(it[0]["apiVersion"].partition("/")[0], it[0]["kind"]) for it, _ in CASES.values()}
    assert OPERATOR_KINDS.keys() - tested == {("apps.nvidia.com", "NIMBuild")}


@pytest.mark.parametrize(
    ("case", "pod", "labels"),
    [
        ("Ray", "w-g0-worker-1", {"ray.io/cluster": "w", "ray.io/group": "g0", "ray.io/node-type": "worker"}),
        (
            "LeaderWorkerSet",
            "w-1-2",
            {"leaderworkerset.sigs.k8s.io/group-index": "1", "leaderworkerset.sigs.k8s.io/worker-index": "2"},
        ),
        (
            "JobSet",
            "w-b-1-0",
            {"jobset.sigs.k8s.io/replicatedjob-name": "b", "jobset.sigs.k8s.io/job-index": "1"},
        ),
        (
            "MPIJob",
            "w-worker-1",
            {"training.kubeflow.org/job-name": "w", "training.kubeflow.org/job-role": "worker"},
        ),
        (
            "InferenceService",
            "w-predictor-0",
            {"serving.kserve.io/inferenceservice": "w", "component": "predictor"},
        ),
        ("Volcano", "w-ps-0", {"volcano.sh/job-name": "w", "volcano.sh/task-spec": "ps"}),
    ],
)
def test_pods_have_the_labels_that_rules_select_on(case, pod, labels):
    assert labels.items() <= pods_of(*CASES[case][0])[pod]["metadata"]["labels"].items()


GANG_LABEL = {"ray.io/gang-scheduling-enabled": "true"}
TWO_WORKERS = {"replicas": 2, "minReplicas": 1}


@pytest.mark.parametrize(
    ("body", "gangs"),
    [
        (ray_cluster(TWO_WORKERS), {None}),
        (ray_cluster(TWO_WORKERS, labels=GANG_LABEL), {("RayCluster/w", "3")}),
        (ray_cluster(TWO_WORKERS, labels=GANG_LABEL, enableInTreeAutoscaling=True), {("RayCluster/w", "2")}),
        (ray_cluster(TWO_WORKERS, labels=QUEUED, enableInTreeAutoscaling=True), {("RayCluster/w", "3")}),
        (
            leader_worker_set(2, 2, labels=QUEUED),
            {("LeaderWorkerSet/w-0", "2"), ("LeaderWorkerSet/w-1", "2")},
        ),
        (volcano(), {("Job/w", "3")}),
        (volcano(minAvailable=2), {("Job/w", "2")}),
        (kubeflow("TFJob", "tfReplicaSpecs", Worker=(3, 1)), {None}),
        (
            kubeflow(
                "TFJob", "tfReplicaSpecs", "v1", {"schedulingPolicy": {"minAvailable": 2}}, Worker=(3, 1)
            ),
            {("TFJob/w", "2")},
        ),
    ],
)
def test_pods_that_start_together_are_a_gang(body, gangs):
    annotations = (pod["metadata"].get("annotations") for pod in pods_of(body).values())
    assert {it and (it[GANG_ANNOTATION], it[GANG_MIN_ANNOTATION]) for it in annotations} == gangs


@pytest.mark.parametrize(
    "override",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], "nodeSelector": {"pool": "a"}}]},
        {
            "podTemplateOverrides": [
                {"targetJobs": [{"name": "node"}], "spec": {"nodeSelector": {"pool": "a"}}}
            ]
        },
        {
            "runtimePatches": [
                {
                    "trainingRuntimeSpec": {
                        "template": {
                            "spec": {
                                "replicatedJobs": [
                                    {
                                        "name": "node",
                                        "template": {
                                            "spec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}
                                        },
                                    }
                                ]
                            }
                        }
                    }
                }
            ]
        },
    ],
)
def test_a_train_job_overrides_its_pods_in_any_releases_form(override):
    (pod,) = pods_of(train_job({"resourcesPerNode": limits(1)}, **override)).values()
    assert pod["spec"]["nodeSelector"] == {"pool": "a"}


@pytest.mark.parametrize(
    ("given", "bounds", "expected"),
    [
        (None, {"minReplicas": 4, "maxReplicas": 8}, 4),
        (6, {"minReplicas": 4, "maxReplicas": 8}, 6),
        (9, {"maxReplicas": 8}, 8),
        (0, {"minReplicas": 4, "maxReplicas": 8}, 0),
        (0, {"minReplicaCount": 2}, 2),
        (3, {}, 3),
    ],
)
def test_an_autoscaler_keeps_its_target_within_its_bounds(given, bounds, expected):
    (scaled,) = expanded(autoscaler(deployment(), **bounds), deployment(replicas=given)).documents
    assert wanted_pods(scaled.data) == expected


@pytest.mark.parametrize(("metrics", "workers"), [(None, 1), ([{"type": "Resource"}], 3)])
def test_an_elastic_job_is_scaled_to_its_minimum_only_if_it_has_metrics(metrics, workers):
    policy = {"minReplicas": 3, "maxReplicas": 4, "metrics": metrics}
    spec = {"elasticPolicy": policy, "pytorchReplicaSpecs": {"Worker": {"template": template(1)}}}
    assert len(pods_of(manifest("kubeflow.org/v1", "PyTorchJob", spec))) == workers


@pytest.mark.parametrize(
    ("body", "notes"),
    [
        (deployment(replicas=0), 1),
        (job(0), 1),
        (ray_cluster({"replicas": 1}, {"maxReplicas": 8}), 1),
        (deployment(gpus=0, replicas=0), 0),
        (leader_worker_set(1, 1, template(1)), 0),
        (inference_service({"model": MODEL, "workerSpec": {}}), 0),
    ],
)
def test_gpu_pods_that_start_at_zero_replicas_get_a_note(body, notes):
    assert sum("start at zero replicas" in it for it in expanded(body).gaps.notes) == notes


def test_a_queued_job_that_may_start_in_part_is_a_smaller_gang():
    body = job(4, labels=QUEUED, suspend=True)
    body["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    (admitted,) = expanded(body).documents
    minimum = dig(admitted.data, "spec", "template", "metadata", "annotations", GANG_MIN_ANNOTATION)
    assert (wanted_pods(admitted.data), minimum) == (4, "2")


def child(body, name, owner_uid, **metadata):
    owner = {"apiVersion": "v1", "kind": "Any", "name": "w", "uid": owner_uid}
    return body | {"metadata": {"name": name, "uid": name, "ownerReferences": [owner], **metadata}}


def test_an_object_exported_with_its_children_counts_once():
    pod = manifest("v1", "Pod", pod_spec(2))
    ray_job = manifest("ray.io/v1", "RayJob", RAY_JOB, uid="u")
    family = ray_job, child(ray_cluster({"replicas": 1}), "c", "u"), child(pod, "p", "c")
    assert pods_of(*family).keys() == RAY_JOBS_PODS.keys()
    labelled = child(pod, "p", "a StatefulSet", labels={"leaderworkerset.sigs.k8s.io/name": "w"})
    assert list(pods_of(leader_worker_set(1, 1, uid="u"), labelled)) == ["w-0"]
    assert list(pods_of(child(leader_worker_set(1, 1), "w", "w"))) == ["w-0"]


def test_an_unknown_kind_is_covered_only_by_children_with_gpus():
    notebook = manifest("kubeflow.org/v1", "Notebook", {"template": template(1)}, uid="u")
    for gpus, left_out in (1, 0), (0, 1):
        pod = child(manifest("v1", "Pod", pod_spec(gpus)), "p", "u")
        assert len(expanded(notebook, pod).gaps.not_simulated) == left_out


HALF = {"limits": {GPU: "0.5"}}


@pytest.mark.parametrize(
    ("manifests", "words", "path"),
    [
        ([ray_cluster({"replicas": "two"})], "two", "spec.workerGroupSpecs[0].replicas is 'two'"),
        ([ray_cluster({"replicas": -1})], "-1", "spec.workerGroupSpecs[0].replicas must be 0 or more"),
        (
            [ray_cluster({"template": template(nodeSelecter={})})],
            "Selecter",
            "spec.workerGroupSpecs[0].template.spec.nodeSelecter",
        ),
        (
            [leader_worker_set(1, 2, template("0.5"))],
            "0.5",
            "spec.leaderWorkerTemplate.leaderTemplate.spec.containers[0].resources.limits",
        ),
        ([nim(resources=HALF)], "0.5", "spec.resources.limits"),
        (
            [inference_service({"model": MODEL | {"resources": HALF}}), serving_runtime(2)],
            "0.5",
            "spec.predictor.model.resources.limits",
        ),
        (
            [inference_service({"model": MODEL}), serving_runtime("0.5")],
            "0.5",
            "spec.containers[0].resources.limits",
        ),
        (
            [ray_cluster({"replicas": 2**31 - 1, "numOfHosts": 2**31 - 1})],
            "spec:",
            "spec asks for 4611686014132420610 pods",
        ),
    ],
)
def test_a_fault_is_reported_where_the_user_wrote_it(manifests, words, path):
    with pytest.raises(BadInput) as refusal:
        expanded(*manifests)
    assert refusal.value.problem.cause.startswith(
        f"m.yaml, line {line_of(as_yaml(*manifests), words)}: {path}"
    )


def unknown(spec, api_version="example.com/v1", kind="Thing"):
    return manifest(api_version, kind, spec)


@pytest.mark.parametrize(
    "body",
    [
        unknown({"steps": [template(1)]}),
        unknown({"resources": {"requests": {"nvidia.com/mig-1g.10gb": "1"}}}),
        unknown({"resources": {"limits": {GPU: "{{inputs.gpus}}"}}}),
        unknown({"resourceClaims": [{"name": "gpu"}]}),
        unknown({"resources": {"limits": {"gpu": "2"}}}),
        unknown({"executor": {"gpu": {"name": GPU, "quantity": 1}}}),
        unknown({"podSpecPatch": '{"limits": {"nvidia.com/gpu": "1"}}'}),
        unknown({"podSpecPatch": r'"{\"nvidia.com/gpu.shared\": 1}"'}),
        unknown({"manifest": "limits:\n  nvidia.com/gpu: ${GPUS}"}),
        unknown({"manifest": "resourceClaims:\n- resourceClaimTemplateName: one"}),
        unknown({"helm": {"values": "modelSpec:\n- requestGPU: 2"}}),
        unknown({"parameters": [{"name": r"resources.limits.nvidia\.com/gpu", "value": "1"}]}),
        unknown({"sparkConf": {"spark.executor.resource.gpu.amount": "1"}}),
        unknown({"gpu": {"type": "nvidia", "number": 1}}),
        unknown({"accelerators": "A100:8"}),
        unknown({"gpus_per_worker": "{{inputs.gpus}}"}),
        unknown({"template": {"metadata": {"annotations": {"gpu-fraction": "0.5"}}}}),
        unknown(ray_spec({"replicas": 1}), "ray.io/v1", "Raycluster"),
        inference_service({"model": MODEL}),
        inference_service({"model": MODEL | {"resources": limits(1)}}, canary=[{"trafficPercent": 10}]),
        train_job({"resourcesPerNode": {"limits": {"cpu": 2}}}),
        ray_cluster(workerGroupSpec=[{"template": template(1)}]),
        inference_service({"model": MODEL | {"resource": limits(1)}}),
        inference_service({"model": MODEL | {"runtime": "mine"}}),
        llm({"baseRefs": [{"name": "base"}]}),
        train_job({"numNodes": 2}),
        nim(storage={"nimCache": {"profile": "abc"}}),
        nim("NIMBuild"),
        manifest(
            "v1",
            "Pod",
            {"containers": [{"name": "c", "resources": {"limits": {"alpha.kubernetes.io/nvidia-gpu": 1}}}]},
        ),
        manifest("v1", "Pod", pod_spec(), annotations={"gpu-fraction": "0.5"}),
    ],
)
def test_gpu_work_that_is_not_simulated_is_named(body):
    (left_out,) = expanded(body).gaps.not_simulated
    assert left_out.document.data == body


@pytest.mark.parametrize(
    "body",
    [
        unknown(pod_spec(tolerations=[{"key": GPU}], nodeSelector={"nvidia.com/gpu.count": "8"})),
        unknown({"resources": {"limits": {GPU: 0}}}),
        unknown({"gpu": False, "gpuCount": 0, "accelerator": "none", "gpuMetrics": {"port": 9400}}),
        unknown({"values": "nodeSelector:\n  nvidia.com/gpu.count: 8\n  nvidia.com/gpu.present: true"}),
        unknown({"values": {"sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": 4}]}}}}),
        inference_service({"model": {"modelFormat": {"name": "sklearn"}}}),
        train_job({"numNodes": 2}, runtimeRef={"name": "torch-distributed"}),
        unknown({"resourceClaims": {"type": "array"}}, "apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        unknown({"resources": [{"name": GPU, "nominalQuota": 8}]}, "kueue.x-k8s.io/v1beta1", "ClusterQueue"),
        unknown({"capability": {GPU: 8}}, "scheduling.volcano.sh/v1beta1", "Queue"),
        unknown({"hard": {f"requests.{GPU}": 8}}, "v1", "ResourceQuota"),
        serving_runtime(8),
        training_runtime({}, replicated_job("node", 8)),
    ],
)
def test_what_only_mentions_gpus_is_no_alarm(body):
    assert expanded(body).gaps.not_simulated == []
