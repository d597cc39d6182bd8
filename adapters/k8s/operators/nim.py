"""Works out the pods of the NIM Operator's NIMService and NIMPipeline."""

import json
from collections.abc import Iterator

from adapters.k8s.api import Json, dig
from adapters.k8s.operators.claims import claim_template, device_request, with_claim
from adapters.k8s.operators.fields import Field, last_given
from adapters.k8s.operators.gpu_requests import GPU
from adapters.k8s.operators.leader_worker_set import groups
from adapters.k8s.operators.templates import Template
from adapters.k8s.operators.workload import Owner, PodSet, UnknownPodsError, Workload, replicas, unmodelled
from core.model.resource_slice import DRIVER_NAME

_POD_FIELDS = ("nodeSelector", "tolerations", "schedulerName", "priorityClassName", "runtimeClassName")
_OPERATORS = {
    "Equal": "==",
    "NotEqual": "!=",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
}


def nim_service(owner: Owner) -> Workload:
    return _services({owner.name: owner.spec})


def nim_pipeline(owner: Owner) -> Workload:
    services = owner.spec["services"].items()
    disabled = [it for it in services if not it["enabled"].is_true()]
    enabled = {
        it["name"].required().text(): it["spec"].required() for it in services if it["enabled"].is_true()
    }
    return _services(enabled, disabled)


def nim_build(owner: Owner) -> Workload:
    reason = "takes as many GPUs as a profile in its NIMCache says, which only the cluster knows"
    raise UnknownPodsError(owner.spec, reason, "Give its pod as a Job instead")


def _services(specs: dict[str, Field], disabled: list[Field] | None = None) -> Workload:
    return Workload(
        [pod_set for name, spec in specs.items() for pod_set in _pod_sets(name, spec)],
        claim_templates=[it for name, spec in specs.items() for it in _claim_templates(name, spec)],
        references=disabled or (),
        notes=[f"does not enable its service {it['name'].text()}" for it in disabled or ()],
        ignored=[
            text
            for spec in specs.values()
            for text in (*unmodelled(spec, "storage"), *unmodelled(spec["multiNode"], "computeDomain"))
        ],
    )


def _pod_sets(name: str, spec: Field) -> list[PodSet]:
    scale, multi_node = spec["scale"], spec["multiNode"]
    count = (scale["hpa"]["minReplicas"] if scale["enabled"].is_true() else spec["replicas"]).count(1)
    template = _with_gpus(_template(name, spec), name, spec)
    if not multi_node:
        pod_affinity = ("spec", "affinity", "podAffinity"), spec["podAffinity"], "V1PodAffinity"
        return [replicas(template.with_field(*pod_affinity).with_pod_fields(spec, "affinity"), count, name)]
    size = last_given(multi_node["size"], multi_node["parallelism"]["pipeline"]).count(1, least=1)
    leader, worker = (template.with_labels({"nim-llm-role": role}) for role in ("leader", "worker"))
    return groups(f"{name}-lws", leader, worker, count, size)


def _template(name: str, spec: Field) -> Template:
    labels = {
        "app": name,
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/part-of": "nim-service",
        "app.kubernetes.io/managed-by": "k8s-nim-operator",
    }
    template = Template().with_labels(labels).with_metadata(spec).with_pod_fields(spec, *_POD_FIELDS)
    return template.with_resources(_container(name), spec["resources"])


def _container(service: str) -> str:
    return f"{service.replace('.', '-')[:59]}-ctr"


def _with_gpus(template: Template, name: str, spec: Field) -> Template:
    for position, entry in enumerate(spec["draResources"].items()):
        claim = {"name": f"claim-{position}"}
        if entry["claimCreationSpec"]:
            claim["resourceClaimTemplateName"] = f"{name}-claim-{position}"
        for field in "resourceClaimName", "resourceClaimTemplateName":
            claim |= {field: entry[field].text()} if entry[field] else {}
        requests = [it.text() for it in entry["requests"].items()]
        template = with_claim(template, _container(name), claim, requests)
        template = template.with_source(("spec", "resourceClaims", claim["name"]), entry)
    resources = spec["resources"].value
    if spec["draResources"].value or any(GPU in (dig(resources, it) or ()) for it in ("limits", "requests")):
        return template
    return template.with_amounts(_container(name), {GPU: _default_gpus(spec)})


def _default_gpus(spec: Field) -> int:
    if multi_node := spec["multiNode"]:
        return last_given(multi_node["gpusPerPod"], multi_node["parallelism"]["tensor"]).count(1, least=1)
    if (profile := spec["storage"]["nimCache"]["profile"]).text():
        reason = "takes as many GPUs as its profile says, which only the cluster knows"
        raise UnknownPodsError(profile, reason, f"Give {GPU} in spec.resources.limits")
    return 1


def _claim_templates(name: str, spec: Field) -> Iterator[tuple[Json, Field]]:
    for position, entry in enumerate(spec["draResources"].items()):
        if creation := entry["claimCreationSpec"]:
            requests = list(map(_request, creation["devices"].required().items()))
            yield claim_template(f"{name}-claim-{position}", requests), creation


def _request(device: Field) -> Json:
    driver = device["driverName"].text(DRIVER_NAME)
    expressions = [
        f"device.driver == {json.dumps(driver)}",
        *(it.text() for it in device["celExpressions"].items()),
        *(_expression(driver, "attributes", it) for it in device["attributeSelectors"].items()),
        *(_expression(driver, "capacity", it) for it in device["capacitySelectors"].items()),
    ]
    device_class = device["deviceClassName"].text(DRIVER_NAME)
    return device_request(
        device["name"].required().text(), device_class, device["count"].count(1), expressions
    )


def _expression(driver: str, section: str, selector: Field) -> str:
    domain, _, name = selector["key"].required().text().rpartition("/")
    subject, value = f"device.{section}[{json.dumps(domain or driver)}].{name}", selector["value"].required()
    if not (operator := _OPERATORS.get(selector["op"].text("Equal"))):
        raise selector["op"].refusal(f"must be one of {', '.join(_OPERATORS)}")
    if section == "capacity":
        return f"{subject}.compareTo(quantity({json.dumps(str(value.value))})) {operator} 0"
    if value["versionValue"]:
        return f"{subject}.compareTo(semver({json.dumps(value['versionValue'].text())})) {operator} 0"
    given = last_given(value["boolValue"], value["intValue"], value["stringValue"]).required()
    return f"{subject} {operator} {json.dumps(given.value)}"
