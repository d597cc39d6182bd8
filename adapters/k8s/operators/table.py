"""Lists the operators' kinds whose pods are simulated. One more row adds a kind."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from adapters.k8s.operators import job_set, kserve, kubeflow, leader_worker_set, nim, ray, volcano
from adapters.k8s.operators.kserve_llm import llm_inference_service
from adapters.k8s.operators.train_job import train_job
from adapters.k8s.operators.vllm import vllm_runtime
from adapters.k8s.operators.workload import Owner, Workload


class OperatorKind(NamedTuple):
    group: str
    name: str
    workload: Callable[[Owner], Workload]
    label: str
    """This label of a pod has the object's name, by which an exported pod is known to be the object's."""
    scale: tuple[str, ...] = ()
    """This is the field that an autoscaler sets."""


def _kubeflow(name: str, specs_field: str, scales: bool = False) -> OperatorKind:
    scale = ("spec", specs_field, "Worker", "replicas") if scales else ()
    workload = partial(kubeflow.training_job, specs_field)
    return OperatorKind("kubeflow.org", name, workload, f"{kubeflow.PREFIX}/job-name", scale)


_NAME = "app.kubernetes.io/name"
_JOB_SET_NAME = f"{job_set.PREFIX}/jobset-name"
_RAY_ORIGIN = "ray.io/originated-from-cr-name"

_ROWS = (
    OperatorKind("ray.io", "RayCluster", ray.ray_cluster, "ray.io/cluster"),
    OperatorKind("ray.io", "RayJob", ray.ray_job, _RAY_ORIGIN),
    OperatorKind("ray.io", "RayCronJob", ray.ray_cron_job, "ray.io/cronjob-name"),
    OperatorKind("ray.io", "RayService", ray.ray_service, _RAY_ORIGIN),
    OperatorKind(
        "leaderworkerset.x-k8s.io",
        "LeaderWorkerSet",
        leader_worker_set.leader_worker_set,
        f"{leader_worker_set.PREFIX}/name",
        scale=("spec", "replicas"),
    ),
    OperatorKind("jobset.x-k8s.io", "JobSet", job_set.job_set, _JOB_SET_NAME),
    _kubeflow("PyTorchJob", "pytorchReplicaSpecs", scales=True),
    _kubeflow("TFJob", "tfReplicaSpecs"),
    _kubeflow("XGBoostJob", "xgbReplicaSpecs"),
    _kubeflow("JAXJob", "jaxReplicaSpecs", scales=True),
    _kubeflow("PaddleJob", "paddleReplicaSpecs", scales=True),
    _kubeflow("MXJob", "mxReplicaSpecs"),
    _kubeflow("MPIJob", "mpiReplicaSpecs"),
    OperatorKind("trainer.kubeflow.org", "TrainJob", train_job, _JOB_SET_NAME),
    OperatorKind(
        kserve.PREFIX, "InferenceService", kserve.inference_service, f"{kserve.PREFIX}/inferenceservice"
    ),
    OperatorKind(kserve.PREFIX, "LLMInferenceService", llm_inference_service, _NAME),
    OperatorKind("batch.volcano.sh", "Job", volcano.volcano_job, "volcano.sh/job-name"),
    OperatorKind("batch.volcano.sh", "CronJob", volcano.volcano_cron_job, "volcano.sh/job-name"),
    OperatorKind("apps.nvidia.com", "NIMService", nim.nim_service, _NAME),
    OperatorKind("apps.nvidia.com", "NIMPipeline", nim.nim_pipeline, _NAME),
    OperatorKind("apps.nvidia.com", "NIMBuild", nim.nim_build, _NAME),
    OperatorKind(
        "production-stack.vllm.ai",
        "VLLMRuntime",
        vllm_runtime,
        "app",
        scale=("spec", "deploymentConfig", "replicas"),
    ),
)
OPERATOR_KINDS = {(row.group, row.name): row for row in _ROWS}
