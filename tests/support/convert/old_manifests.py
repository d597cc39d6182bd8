"""Old manifests, and a way to convert them."""

import json
from pathlib import Path

import yaml

RETIRED = Path(__file__).with_name("retired.yaml")
NVIDIA = "gpu.resource.nvidia.com"
ONE_GPU = {"name": "gpu", "deviceClassName": "gpu.nvidia.com"}
OLD_POD = {
    "restartPolicy": "Never",
    "containers": [{"name": "main", "image": "ubuntu", "resources": {"claims": [{"name": "gpu"}]}}],
    "resourceClaims": [{"name": "gpu", "source": {"resourceClaimName": "a"}}],
}


def manifest(api_version, kind, name="a", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def claim(version="v1alpha2", name="a", **spec):
    return manifest(f"resource.k8s.io/{version}", "ResourceClaim", name, spec=spec)


def template(of):
    return {**of, "kind": "ResourceClaimTemplate", "spec": {"spec": of["spec"]}}


def with_parameters(kind="GpuClaimParameters", name="a", **spec):
    ref = {"apiGroup": NVIDIA, "kind": kind, "name": name}
    return [
        claim(name=name, resourceClassName="gpu.nvidia.com", parametersRef=ref),
        manifest(f"{NVIDIA}/v1alpha1", kind, name, spec=spec),
    ]


def resource_class(name="a", parameters=None, **fields):
    old = manifest("resource.k8s.io/v1alpha2", "ResourceClass", name, **{"driverName": NVIDIA, **fields})
    if parameters is None:
        return [old]
    old["parametersRef"] = {"apiGroup": NVIDIA, "kind": "DeviceClassParameters", "name": name}
    return [old, manifest(f"{NVIDIA}/v1alpha1", "DeviceClassParameters", name, spec=parameters)]


def config(api_version, kind="GpuConfig", **fields):
    parameters = {"apiVersion": api_version, "kind": kind, **fields}
    return [{"opaque": {"driver": "gpu.nvidia.com", "parameters": parameters}}]


def stream(documents):
    return "".join(f"---\n{json.dumps(document)}\n" for document in documents)


def convert(gpudra, documents, status=0):
    """The result and its documents. A second conversion must change nothing."""
    Path("old.yaml").write_text(documents if isinstance(documents, str) else stream(documents))
    result = gpudra("convert", "old.yaml")
    assert result.status == status, result.err
    Path("new.yaml").write_text(result.out)
    again = gpudra("convert", "new.yaml")
    assert (again.status, again.out) == (status, result.out)
    return result, list(yaml.safe_load_all(result.out))


_SELECTOR = {
    "andExpression": [
        {"orExpression": [{"productName": "*t4 (a)*"}, {"brand": "nvidia"}, {"uuid": 'a"b'}, {"index": 1}]},
        {"migEnabled": False},
        {"memory": {"value": "8G", "operator": "GreaterThan"}},
        {"cudaComputeCapability": {"value": "7.5", "operator": "Equals"}},
    ]
}
_FLAT = {"requests": [ONE_GPU | {"count": 2}], "config": config("gpu.nvidia.com/v1alpha1")}
EVERY_FORM = [
    with_parameters(selector=_SELECTOR, count=1, sharing={"timeSlicingConfig": {"timeSlice": "Long"}}),
    with_parameters("MigDeviceClaimParameters", "mig", profile="1g.5gb", sharing={"strategy": "MPS"}),
    resource_class("ours", {"sharable": True}, structuredParameters=True),
    resource_class("theirs", driverName="fpga.example.com"),
    [template(claim(name="early", resourceClassName="gpu.nvidia.com", allocationMode="Immediate"))],
    [claim("v1alpha3", "alpha", devices=_FLAT), template(claim("v1beta1", "beta", devices=_FLAT))],
    [manifest("resource.k8s.io/v1alpha3", "DeviceClass", "tuned", spec={"config": _FLAT["config"]})],
    [manifest("v1", "Pod", spec=OLD_POD), manifest("batch/v1", "Job", spec={"template": {"spec": OLD_POD}})],
]
