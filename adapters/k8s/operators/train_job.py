"""Works out the pods of Kubeflow Trainer's TrainJob, which fills in the JobSet of a runtime."""

from collections.abc import Iterator

from adapters.k8s.operators import job_set
from adapters.k8s.operators.fields import Field, last_given
from adapters.k8s.operators.templates import Template
from adapters.k8s.operators.workload import Owner, PodSet, UnknownPodsError, Workload
from core.model.document import Document

_NODE = "node"
"""This is the name of the trainer's container, and usually of its job."""
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_BUILT_IN_WITHOUT_GPUS = (
    *(f"{it}-distributed" for it in ("deepspeed", "jax", "mlx", "torch", "xgboost")),
    "torch-distributed-with-cache",
)
_TRAINERS_JOB = {
    "name": _NODE,
    "template": {"metadata": {"labels": {_STEP_LABEL: "trainer"}}},
}


def train_job(owner: Owner) -> Workload:
    reference = owner.spec["runtimeRef"].required()
    kind, name = reference["kind"].text("ClusterTrainingRuntime"), reference["name"].required().text()
    if not (runtime := owner.neighbours(kind).get(name)):
        return _without_runtime(owner, f"{kind} {name}", may_add_gpus=name not in _BUILT_IN_WITHOUT_GPUS)
    spec = runtime["spec"]
    jobs = spec["template"]["spec"]["replicatedJobs"].required().items()
    return Workload(
        [_pods(owner, spec, job, job_set.job_template(job)) for job in jobs],
        suspended=owner.spec["suspend"].is_true(),
        is_gang=bool(spec["podGroupPolicy"].fields()),
        references=[runtime],
        notes=job_set.stage_notes(jobs),
    )


def _without_runtime(owner: Owner, runtime: str, may_add_gpus: bool) -> Workload:
    """Assume the usual runtime, which has one job and leaves its resources to the TrainJob."""
    usual = Field.root(Document(runtime, {"mlPolicy": {}, "job": _TRAINERS_JOB}))
    pods = _pods(owner, usual, usual["job"], Template().with_container(_NODE))
    if may_add_gpus and not pods.template.asks_for_gpus:
        reason = f"may get GPUs from {runtime}, which is not among the manifests"
        raise UnknownPodsError(owner.spec["runtimeRef"], reason, "Add it")
    return Workload(
        [pods],
        suspended=owner.spec["suspend"].is_true(),
        ignored=[f"is simulated without {runtime}, which is not among the manifests"],
    )


def _pods(owner: Owner, runtime: Field, job: Field, template: Template) -> PodSet:
    trainer, policy, name = owner.spec["trainer"], runtime["mlPolicy"], job["name"].required().text()
    for metadata, spec in _overrides(owner.spec, name):
        template = template.with_metadata(metadata).with_pod_fields(spec)
    is_trainer = job["template"]["metadata"]["labels"][_STEP_LABEL].text() == "trainer"
    launcher_trains = policy["mpi"]["runLauncherAsNode"].is_true()
    has_container = any(it["name"] == _NODE for it in template.spec["containers"])
    if has_container and (is_trainer or (launcher_trains and name == _NODE)):
        template = template.with_resources(_NODE, trainer["resourcesPerNode"])
    size = job["template"]["spec"]["parallelism"].count(1)
    if policy["mpi"] and name == _NODE and trainer["numNodes"]:
        size = max(trainer["numNodes"].count(1) - 1, 1) if launcher_trains else trainer["numNodes"].count(1)
    elif is_trainer:
        nodes = policy["numNodes"] if policy["mpi"] else last_given(policy["numNodes"], trainer["numNodes"])
        size = nodes.count(1 if policy else size)
    annotations = runtime["template"]["metadata"]["annotations"]
    jobs = 1 if is_trainer else job_set.job_count(job)
    return job_set.replicated(owner.name, annotations, job, template, jobs, size)


def _overrides(spec: Field, job: str) -> Iterator[tuple[Field, Field]]:
    """Yield the metadata and the spec of each override of a job's pods. Each release has had its own form."""
    for override in (*spec["podSpecOverrides"].items(), *spec["podTemplateOverrides"].items()):
        if any(target["name"].text() == job for target in override["targetJobs"].items()):
            yield override["metadata"], override["spec"] or override
    for patch in spec["runtimePatches"].items():
        for patched in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].items():
            if patched["name"].text() == job:
                template = patched["template"]["spec"]["template"]
                yield template["metadata"], template["spec"]
