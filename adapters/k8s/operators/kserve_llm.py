"""Works out the pods of KServe's LLMInferenceService, which is merged over the configs that it names."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.k8s.operators.claims import claim_template, device_request, with_claim
from adapters.k8s.operators.fields import Field, last_given
from adapters.k8s.operators.kserve import PREFIX, is_stopped
from adapters.k8s.operators.leader_worker_set import groups
from adapters.k8s.operators.templates import Template
from adapters.k8s.operators.workload import Owner, PodSet, UnknownPodsError, Workload, replicas

_MAIN = "main"
_CONFIG = "LLMInferenceServiceConfig"


def llm_inference_service(owner: Owner) -> Workload:
    configs = _configs(owner)
    layers = [*(config["spec"] for config in configs), owner.spec]
    prefill = [layer["prefill"] for layer in layers if layer["prefill"]]
    pod_sets = _role(owner.name, "decode" if prefill else "both", layers)
    if prefill:
        pod_sets += _role(owner.name, "prefill", prefill)
    return _with_managed_claim(owner, Workload(pod_sets, suspended=is_stopped(owner), references=configs))


def _configs(owner: Owner) -> list[Field]:
    given = owner.neighbours(_CONFIG, "kserve") | owner.neighbours(_CONFIG)
    names = [reference["name"].required() for reference in owner.spec["baseRefs"].items()]
    for name in names:
        # The configs that come with KServe set no replicas and ask for no GPU.
        if name.text() not in given and not name.text().startswith("kserve-config-"):
            reason = f"is based on {_CONFIG} {name.text()}, which is not among the manifests"
            raise UnknownPodsError(name, reason, "Add it")
    return [given[name.text()] for name in names if name.text() in given]


def _role(service: str, role: str, layers: Sequence[Field]) -> list[PodSet]:
    suffix = "-prefill" if role == "prefill" else ""
    scaling = [layer["scaling"]["minReplicas"] for layer in layers]
    count = last_given(*(layer["replicas"] for layer in layers), *scaling).count(1)
    serving = {"kserve.io/component": "workload", "llm-d.ai/role": role}
    main = _template(service, layers, "template").with_labels(serving)
    if not any(layer["worker"] for layer in layers):
        return [replicas(_as(main, f"workload{suffix}"), count, f"{service}-kserve{suffix}")]
    leader = _as(main, f"workload-leader{suffix}")
    worker = _as(_template(service, layers, "worker"), f"workload-worker{suffix}")
    return groups(f"{service}-kserve-mn{suffix}", leader, worker, count, _group_size(layers))


def _template(service: str, layers: Sequence[Field], name: str) -> Template:
    labels = {"app.kubernetes.io/name": service, "app.kubernetes.io/part-of": "llminferenceservice"}
    template = Template().with_labels(labels).with_container(_MAIN)
    for layer in layers:
        template = template.with_metadata(layer).with_field(("spec",), layer[name], "V1PodSpec")
    return template


def _as(template: Template, component: str) -> Template:
    return template.with_labels({"app.kubernetes.io/component": f"llminferenceservice-{component}"})


def _group_size(layers: Sequence[Field]) -> int:
    data, local, pipeline = (
        last_given(*(layer["parallelism"][name] for layer in layers))
        for name in ("data", "dataLocal", "pipeline")
    )
    if data or local:
        return max(data.count(1, least=1) // local.count(1, least=1), 1)
    return pipeline.count(1, least=1)


def _with_managed_claim(owner: Owner, workload: Workload) -> Workload:
    """Give each pod the claim that the service's annotations describe, if they do."""
    device_class, count, selectors, container = (
        owner.annotations[f"{PREFIX}/exp-dra-{name}"]
        for name in ("device-class", "device-count", "cel-selector", "container-name")
    )
    if not device_class.text():
        return workload
    if (devices := count.count_in_text() if count.text() else 1) is None:
        raise count.refusal("must be a whole number")
    expressions = [line.strip() for line in selectors.text().splitlines() if line.strip()]
    request = device_request("device", device_class.text().strip(), devices, expressions)
    claim = {"name": "managed-device", "resourceClaimTemplateName": (name := f"{owner.name}-managed-dra")}
    return replace(
        workload,
        pod_sets=[
            replace(it, template=with_claim(it.template, container.text(_MAIN), claim))
            for it in workload.pod_sets
        ],
        claim_templates=[(claim_template(name, [request]), device_class)],
    )
