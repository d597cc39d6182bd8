"""Works out the pods of a VLLMRuntime, of vLLM's production stack."""

from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.gpu_requests import GPU
from adapters.k8s.operators.templates import Template
from adapters.k8s.operators.workload import Owner, Workload, replicas

_TERMS = ("spec", "affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms")


def vllm_runtime(owner: Owner) -> Workload:
    config, scaling = owner.spec["deploymentConfig"].required(), owner.spec["autoscalingConfig"]
    template = (
        _with_resources(Template().with_labels({"app": owner.name}), "vllm", config["resources"])
        .with_field(("metadata", "labels"), owner.labels, "dict(str, str)")
        .with_field(("spec", "tolerations"), config["toleration"], "list[V1Toleration]")
        .with_field(_TERMS, config["nodeSelectorTerms"], "list[V1NodeSelectorTerm]")
    )
    if (sidecar := config["sidecarConfig"])["enabled"].is_true():
        template = _with_resources(template, sidecar["name"].text("sidecar"), sidecar["resources"])
    count = config["replicas"].count(1)
    if scaling["enabled"].is_true():
        count = max(count, scaling["minReplicas"].count(1))
    return Workload([replicas(template, count, owner.name)])


def _with_resources(template: Template, container: str, resources: Field) -> Template:
    template = template.with_container(container)
    for field, name in ("cpu", "cpu"), ("memory", "memory"), ("gpu", resources["gpuType"].text(GPU)):
        if amount := resources[field].text():
            template = template.with_amounts(container, {name: amount})
            for section in "limits", "requests":
                path = "spec", "containers", container, "resources", section, name
                template = template.with_source(path, resources[field])
    return template
