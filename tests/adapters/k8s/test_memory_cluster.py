"""The in-memory cluster refuses what a real one refuses, and takes what a real one takes."""

import re

import pytest

from adapters.files.reader import read_documents
from adapters.files.yaml import parse_documents
from adapters.k8s.api import NODE, POD, Conflict
from adapters.k8s.codecs.claim_specs import built_in_classes
from adapters.k8s.memory.api_server import MemoryApi
from core.errors import BadInput
from gpudra.simulation.cluster import EmbeddedCluster
from tests.support.paths import REPOSITORY

CLASS = "deviceClassName: gpu.nvidia.com"
CONTAINERS = "containers: [{name: c, image: i}]"


def manifest(kind, spec, version="v1", metadata="name: a"):
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{{metadata}}}\nspec: {{{spec}}}\n---\n"


def claim(ask="", devices="", version="v1"):
    spec = f"devices: {{requests: [{{name: gpu, exactly: {{{CLASS}, {ask}}}}}], {devices}}}"
    return manifest("ResourceClaim", spec, f"resource.k8s.io/{version}")


def pod(spec="", container="", **more):
    return manifest("Pod", f"containers: [{{name: c, image: i, {container}}}], {spec}", **more)


def deployment(spec="", label="a"):
    template = f"{{metadata: {{labels: {{app: a}}}}, spec: {{{CONTAINERS}}}}}"
    return manifest(
        "Deployment", f"selector: {{matchLabels: {{app: {label}}}}}, template: {template}, {spec}", "apps/v1"
    )


def opaque(parameters):
    return f"config: [{{opaque: {{driver: gpu.nvidia.com, parameters: {parameters}}}}}]"


def apply(text):
    embedded = EmbeddedCluster()
    return embedded.cluster.api, embedded.apply(parse_documents(text, "in.yaml"))


REFUSED = {
    "exactly.cuont is not a known field. Change it to count": claim("cuont: 2"),
    "exactly.count is 'two' but must be a whole number": claim("count: two"),
    "exactly.count is too large": claim(f"count: {2**63}"),
    "exactly.count must be above zero": claim("count: -1"),
    "and absent with allocationMode All": claim("count: 2, allocationMode: All"),
    "allocationMode must be ExactCount or All": claim("allocationMode: all"),
    "deviceClassName is ''": claim().replace("gpu.nvidia.com", "''"),
    "cel.expression is refused": claim("selectors: [{cel: {expression: 'device.'}}]"),
    "selectors must be a list": claim("selectors: {cel: {expression: 'true'}}"),
    "asks for admin access, which its namespace does not allow": claim("adminAccess: true"),
    "Write gpu.nvidia.com/uuid": claim(devices="constraints: [{matchAttribute: uuid}]"),
    "names 'x', which is no request": claim(devices="constraints: [{matchAttribute: a/b, requests: [x]}]"),
    "config[0].opaque is missing": claim(devices="config: [{requests: [gpu]}]"),
    "parameters must hold named fields": claim(devices=opaque("text")),
    "parameters is larger than 10 KiB": claim(devices=opaque(f"{{a: {'x' * 11_000}}}")),
    "exactly does not exist in v1beta1. Use apiVersion resource.k8s.io/v1": claim(version="v1beta1"),
    "It belongs under spec.devices.requests.exactly": claim().replace(f"exactly: {{{CLASS}, }}", CLASS),
    "no current cluster serves a ResourceClaim": claim(version="v1alpha3"),
    "spec differs from that of the existing ResourceClaim a": claim() + claim("count: 2"),
    "Change it to ResourceClaim": claim().replace("ResourceClaim", "ResourceCliam"),
    "Change it to Pod": pod().replace("Pod", "pod"),
    "metadata.name is missing": pod(metadata=""),
    "metadata.name is 'A_b', which is not a valid name": pod(metadata="name: A_b"),
    "metadata.generateName is 'A b'": pod(metadata="generateName: A b"),
    "must have just one of resourceClaimName and": pod("resourceClaims: [{name: gpu}]"),
    "names 'gpu', which is no entry of resourceClaims": pod(container="resources: {claims: [{name: gpu}]}"),
    "memory must be a quantity": pod(container="resources: {limits: {memory: 1GB}}"),
    "args[0] is '1' but must be text. Put it in quotes": pod(container="args: [1]"),
    "containers[1].name repeats 'c'": manifest("Pod", "containers: [{name: c}, {name: c}]"),
    "selector does not match the template's labels": deployment(label="b"),
    "asks for 1000000 pods": deployment("replicas: 1000000"),
    "must be Never or OnFailure": manifest("Job", f"template: {{spec: {{{CONTAINERS}}}}}", "batch/v1"),
    "has no apiVersion": "version: v1\n",
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_a_manifest_that_a_real_server_refuses_is_refused_with_its_line(message, text):
    with pytest.raises(BadInput, match=f"BadManifest: in.yaml, line [0-9]+: .*{re.escape(message)}"):
        apply(text)


TAKEN = {
    "applied twice": (claim("count: null") + pod("resourceClaims: [{name: a, resourceClaimName: a}]")) * 2,
    "empty strings for absent names": pod(metadata="name: '', generateName: a-, namespace: ''"),
    "numbers as quantities and ports": pod(
        container="resources: {limits: {cpu: 0.5}}, livenessProbe: {httpGet: {port: 80}}"
    ),
    "a template with no spec": "apiVersion: resource.k8s.io/v1\nkind: ResourceClaimTemplate\n"
    "metadata: {name: a}\n---\n" + pod("resourceClaims: [{name: a, resourceClaimTemplateName: a}]"),
    "admin access in a namespace labelled later": claim("adminAccess: true")
    + pod()
    + manifest(
        "Namespace", "", metadata="name: default, labels: {resource.kubernetes.io/admin-access: 'true'}"
    ),
    "exported from a cluster": "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: "
    f"{{name: a, uid: b, resourceVersion: '9', creationTimestamp: 2026-01-02T03:04:05Z}}, "
    f"spec: {{{CONTAINERS}}}}}",
}


@pytest.mark.parametrize("text", TAKEN.values(), ids=TAKEN)
def test_a_manifest_that_a_real_server_takes_is_taken(text):
    api, passed_over = apply(text)
    assert (len(api.find(POD)), passed_over) == (1, {})


def test_other_kinds_are_counted_and_passed_over():
    kinds = {"Service": "v1", "Ingress": "networking.k8s.io/v1", "Job": "batch.volcano.sh/v1alpha1"}
    kinds["ResourceSlice"] = "resource.k8s.io/v1"
    _, passed_over = apply("".join(manifest(kind, "", version) for kind, version in kinds.items()))
    named = "Service", "Ingress.networking.k8s.io", "Job.batch.volcano.sh", "ResourceSlice.resource.k8s.io"
    assert passed_over == dict.fromkeys(named, 1)


def test_a_stale_write_is_a_conflict():
    api = MemoryApi()
    stale = api.create(NODE, {"metadata": {"name": "a"}})
    api.patch(NODE, "a", "", {"spec": {"unschedulable": True}})
    with pytest.raises(Conflict):
        api.replace(NODE, stale)


def test_the_classes_to_deploy_are_the_built_in_ones():
    deployed = read_documents(REPOSITORY / "deploy/device-classes.yaml")
    assert [document.data for document in deployed] == built_in_classes()
