"""Works out the pods of KServe's InferenceService, whose predictor is merged into a serving runtime."""

from dataclasses import replace
from math import ceil

from adapters.k8s.api import dig
from adapters.k8s.operators.fields import Field, last_given
from adapters.k8s.operators.gpu_requests import GPU, stated_requests
from adapters.k8s.operators.templates import Template
from adapters.k8s.operators.workload import Owner, PodSet, UnknownPodsError, Workload, replicas
from core.model.quantity import parse_quantity

PREFIX = "serving.kserve.io"
_MAIN, _WORKER = "kserve-container", "worker-container"
_FRAMEWORKS = (
    *("sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx"),
    *("huggingface", "pmml", "lightgbm", "paddle"),
)
# KServe comes with a runtime for each of these, and none of those asks for a GPU.
_BUILT_IN_FORMATS = (*_FRAMEWORKS, "autogluon", "mlflow", "tensorrt", "vLLM")
_EXPLAINERS = ("art", "alibi", "aix")
_WORKER_FIELDS = ("affinity", "nodeSelector", "resourceClaims", "schedulerName", "tolerations", "volumes")


def inference_service(owner: Owner) -> Workload:
    workload = _predictor(owner, owner.spec["predictor"].required())
    pod_sets = list(workload.pod_sets)
    if owner.spec["canary"].value and any(it.template.asks_for_gpus for it in pod_sets):
        reason = "has canaries, which take GPUs as its predictor does and are not simulated"
        raise UnknownPodsError(owner.spec["canary"], reason, "Give each as an InferenceService of its own")
    for component in "transformer", "explainer":
        if spec := owner.spec[component]:
            template = _component(owner, component, spec, Template())
            if explainer := last_given(*(spec[name] for name in _EXPLAINERS)):
                template = template.with_resources(_MAIN, explainer["resources"])
            else:
                spec["containers"].required()
            pod_sets.append(replicas(template, _replicas(spec), f"{owner.name}-{component}"))
    return replace(workload, pod_sets=pod_sets, suspended=is_stopped(owner))


def is_stopped(owner: Owner) -> bool:
    return owner.annotations[f"{PREFIX}/stop"].text().lower() == "true"


def _replicas(component: Field) -> int:
    """A component that may scale to zero still starts with one pod, and needs one to serve."""
    return component["minReplicas"].count(1) or 1


def _component(owner: Owner, name: str, spec: Field, base: Template) -> Template:
    labels = {f"{PREFIX}/inferenceservice": owner.name, "component": name, "app": f"isvc.{owner.name}-{name}"}
    inherited = base.with_field(("metadata", "labels"), owner.labels, "dict(str, str)")
    return inherited.with_metadata(spec).with_pod_fields(spec).with_labels(labels)


def _predictor(owner: Owner, spec: Field) -> Workload:
    name = "-".join(filter(None, (owner.name, spec["name"].text(), "predictor")))
    form = next((it for it in ("model", *_FRAMEWORKS) if spec[it]), None)
    if not form:
        spec["containers"].required()
        return Workload([replicas(_component(owner, "predictor", spec, Template()), _replicas(spec), name)])
    model = spec[form]
    runtime = _runtime(owner, spec, model["modelFormat"]["name"].text(form), model["runtime"].text())
    base = (
        Template().with_metadata(runtime["spec"]).with_pod_fields(runtime["spec"]) if runtime else Template()
    )
    template = _component(owner, "predictor", spec, base).with_resources(_MAIN, model["resources"])
    if runtime and runtime["spec"]["multiModel"].is_true() and template.asks_for_gpus:
        reason = "is served by ModelMesh, whose GPUs belong to no one service"
        raise UnknownPodsError(model, reason, "Give the runtime's pods as a Deployment instead")
    if spec["workerSpec"]:
        pod_sets = _multi_node(name, spec, runtime, template)
    else:
        pod_sets = [replicas(template, _replicas(spec), name)]
    if runtime:
        return Workload(pod_sets, references=[runtime])
    return Workload(pod_sets, ignored=[_missing_runtime(model, pod_sets)])


def _runtime(owner: Owner, predictor: Field, model_format: str, name: str) -> Field | None:
    """Return the runtime that KServe would choose among those given. The namespace's own come first."""
    for kind in "ServingRuntime", "ClusterServingRuntime":
        runtimes = owner.neighbours(kind)
        if name in runtimes:
            return runtimes[name]
        offers = [
            (supported["priority"].count(0), runtime)
            for runtime in runtimes.values()
            if not (name or runtime["spec"]["disabled"].is_true())
            and bool(runtime["spec"]["workerSpec"]) == bool(predictor["workerSpec"])
            for supported in runtime["spec"]["supportedModelFormats"].items()
            if supported["name"].text() == model_format and supported["autoSelect"].is_true()
        ]
        if offers:
            return max(offers, key=lambda offer: offer[0])[1]
    return None


def _missing_runtime(model: Field, pod_sets: list[PodSet]) -> str:
    name, model_format = model["runtime"].text(), model["modelFormat"]["name"].text()
    is_built_in = name.startswith("kserve-") if name else model_format in ("", *_BUILT_IN_FORMATS)
    if not (is_built_in or any(it.template.asks_for_gpus for it in pod_sets)):
        runtime = f"the runtime {name or f'for {model_format}'}"
        reason = f"may get GPUs from {runtime}, which is not among the manifests"
        source = model["runtime" if name else "modelFormat"]
        raise UnknownPodsError(source, reason, "Add that ServingRuntime or ClusterServingRuntime")
    return "is simulated without its serving runtime, which is not among the manifests"


def _multi_node(name: str, predictor: Field, runtime: Field | None, head: Template) -> list[PodSet]:
    own = predictor["workerSpec"]
    layers = [runtime["spec"]["workerSpec"], own] if runtime else [own]
    worker = Template().with_labels({**head.labels, "app": f"isvc.{name}-worker"})
    for layer in layers:
        worker = worker.with_pod_fields(layer, *_WORKER_FIELDS)
        worker = worker.with_resources(_WORKER, next(iter(layer["containers"].items()), layer)["resources"])
    pipeline, tensor = (
        last_given(*(layer[size] for layer in layers)).count(1, least=1)
        for size in ("pipelineParallelSize", "tensorParallelSize")
    )
    if runtime and runtime["spec"]["annotations"]["multinode/executor-backend"].text() == "mp":
        nodes, of_head, of_worker = pipeline, tensor, tensor
    else:
        nodes, of_head, of_worker = _ray_nodes(
            pipeline * tensor, _requested(head, _MAIN), _requested(worker, _WORKER)
        )
    if of_head + (nodes - 1) * of_worker < pipeline * tensor:
        raise own.refusal(
            f"needs {pipeline * tensor} GPUs, which its head's and workers' requests do not add up to"
        )
    return [
        replicas(_with_gpus(head, _MAIN, of_head), _replicas(predictor), name),
        replicas(_with_gpus(worker, _WORKER, of_worker if nodes > 1 else 0), nodes - 1, f"{name}-worker"),
    ]


def _ray_nodes(total: int, of_head: int, of_worker: int) -> tuple[int, int, int]:
    """Return the number of pods, and the GPUs of the head and of a worker. A request of 0 is not given."""
    if not of_worker:
        return 1 + max(total - (of_head or 1), 0), of_head or 1, 1
    nodes = ceil(total / of_worker)
    if nodes == 1 or of_head >= total:
        return 1, total, 0
    return nodes, of_head or total - of_worker * (nodes - 1), of_worker


def _resources(template: Template, container: str) -> dict[str, object]:
    return next(it for it in template.spec["containers"] if it["name"] == container).get("resources") or {}


def _requested(template: Template, container: str) -> int:
    """KServe reads only the request. It overwrites a limit that is given alone."""
    return ceil(parse_quantity(str(dig(_resources(template, container), "requests", GPU) or 0)))


def _with_gpus(template: Template, container: str, count: int) -> Template:
    stated = (path[-1] for path in stated_requests(_resources(template, container)) if len(path) == 2)
    return template.with_amounts(container, {str(next(stated, GPU)): count})
