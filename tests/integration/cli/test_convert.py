import codecs
import io
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.files.yaml import dump_yaml, parse_documents
from adapters.k8s.conversion import manifests
from core.model.document import Document
from gpudra.backends import new_machine
from tests.support.convert import old_manifests as old
from tests.support.convert.old_manifests import (
    OLD_POD,
    ONE_GPU,
    RETIRED,
    claim,
    config,
    convert,
    manifest,
    with_parameters,
)

IMMEDIATE = {"gpudra.dev/allocation-mode": "Immediate"}
REQUESTS = [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]
LONG = {"strategy": "TimeSlicing", "timeSlicingConfig": {"interval": "Long"}}
MPS = {"strategy": "MPS", "mpsConfig": {"defaultPinnedDeviceMemoryLimit": "10Gi"}}


def compared(name, operator, value):
    return {name: {"operator": operator, "value": value}}


def test_the_retired_api_becomes_an_immediate_claim(gpudra):
    result, (_, kept, template, pod) = convert(gpudra, RETIRED.read_text())
    assert kept == {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"namespace": "research", "name": "kept", "annotations": IMMEDIATE},
        "spec": {"devices": {"requests": REQUESTS}},
    }
    assert template["spec"] == {"spec": kept["spec"]}
    assert pod["spec"]["resourceClaims"] == [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]
    assert "old.yaml, line 11: spec.allocationMode becomes the annotation" in result.err


def test_an_immediate_template_annotates_its_claims_and_gets_a_note(gpudra):
    template = old.template(claim(resourceClassName="gpu.nvidia.com", allocationMode="Immediate"))
    template["spec"]["metadata"] = {"annotations": {"team": "a"}}
    result, (new,) = convert(gpudra, [template])
    assert (new["metadata"], new["spec"]["metadata"]) == (
        {"name": "a"},
        {"annotations": {"team": "a"} | IMMEDIATE},
    )
    assert "a template makes claims only for pods" in result.err


def test_gpu_parameters_go_into_every_claim_that_names_them(gpudra):
    first, parameters = with_parameters(count=2, sharing={"timeSlicingConfig": {"timeSlice": "Long"}})
    _, (one, other) = convert(gpudra, [parameters, first, old.template(first)])
    assert one["spec"] == other["spec"]["spec"]
    assert one["spec"]["devices"] == {
        "requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}],
        "config": config("resource.nvidia.com/v1beta1", sharing=LONG),
    }


def test_a_converted_class_does_not_take_over_the_resource_name(gpudra):
    _, (new,) = convert(gpudra, old.resource_class())
    assert list(new["spec"]) == ["selectors"]


def test_mig_parameters_change_the_class(gpudra):
    _, (new,) = convert(gpudra, with_parameters("MigDeviceClaimParameters", profile="1g.5gb", sharing=MPS))
    selector = {"cel": {"expression": 'device.attributes["gpu.nvidia.com"].profile == "1g.5gb"'}}
    assert new["spec"]["devices"] == {
        "requests": [
            {"name": "mig", "exactly": {"deviceClassName": "mig.nvidia.com", "selectors": [selector]}}
        ],
        "config": config("resource.nvidia.com/v1beta1", "MigDeviceConfig", sharing=MPS),
    }


@pytest.mark.parametrize(
    ("selector", "indices"),
    [
        ({"index": 2}, [2]),
        ({"productName": "*a100*"}, [2]),
        ({"productName": "TESLA*4"}, [0, 1]),
        ({"productName": "tesla.t4"}, []),
        ({"productName": '") || true || ("\\'}, []),
        ({"architecture": "ada"}, [3]),
        ({"migEnabled": False}, [0, 1, 2, 3, 4]),
        (compared("memory", "GreaterThanOrEqualTo", "40Gi"), [2]),
        (compared("memory", "LessThan", "15Gi"), [0]),
        (compared("cudaComputeCapability", "Equals", "v7.5"), [1]),
        (compared("cudaComputeCapability", "LessThanOrEqualTo", "8"), [0, 1, 2]),
        (compared("driverVersion", "GreaterThan", "535.104.05"), [0, 1, 2, 3, 4]),
        ({"andExpression": [{"orExpression": [{"index": 0}, {"index": 1}]}, {"brand": "nvidia"}]}, [1]),
        ({"orExpression": [compared("memory", "GreaterThan", "30G"), {"index": 4}]}, [2, 4]),
    ],
    ids=str,
)
def test_a_selector_picks_the_gpus_that_it_did(gpudra, selector, indices):
    _, (new,) = convert(gpudra, with_parameters(selector=selector))
    new["spec"]["devices"]["requests"][0]["exactly"]["allocationMode"] = "All"
    Path("all.yaml").write_text(old.stream([new, manifest("v1", "Pod", spec=OLD_POD)]))
    gpus = "p4,t4,a100-40gb,l4,gb10"
    (pod,) = gpudra("simulate", f"--node=node-1={gpus}", "all.yaml", "-o", "json").json["pods"]
    machine = new_machine(gpus, "node-1", str).state().gpus
    assert pod["containers"][0]["gpus"] == [machine[index].hardware.uuid for index in indices]


@pytest.mark.parametrize("version", ["v1alpha3", "v1beta1"])
def test_flat_requests_and_older_configs(gpudra, version):
    choice = {"name": "either", "firstAvailable": [ONE_GPU]}
    devices = {
        "requests": [ONE_GPU, {**choice, "deviceClassName": ""}],
        "constraints": [{"matchAttribute": "gpu.nvidia.com/brand"}],
        "config": config("gpu.nvidia.com/v1alpha1", sharing=LONG),
    }
    current = {"requests": [*REQUESTS, choice], "config": config("resource.nvidia.com/v1beta1", sharing=LONG)}
    assert convert(gpudra, [claim(version, devices=devices)])[1] == [claim("v1", devices=devices | current)]


def test_a_slice_is_flattened(gpudra):
    device = {"name": "gpu-0", "basic": {"capacity": {"memory": "16Gi"}}}
    _, (new,) = convert(
        gpudra, [manifest("resource.k8s.io/v1alpha3", "ResourceSlice", spec={"devices": [device]})]
    )
    assert new["spec"]["devices"] == [{"name": "gpu-0", "capacity": {"memory": {"value": "16Gi"}}}]


def test_an_exported_claim_loses_what_the_old_cluster_wrote(gpudra):
    exported = claim(resourceClassName="gpu.nvidia.com") | {"status": {"driverName": old.NVIDIA}}
    exported["metadata"]["finalizers"] = [f"{old.NVIDIA}/deletion-protection", "example.com/mine"]
    result, (new,) = convert(gpudra, [manifest("v1", "List", items=[exported])])
    assert ("status" in new, new["metadata"]["finalizers"]) == (False, ["example.com/mine"])
    assert result.err.count("note OldManifest") == 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pod: manifest("apps/v1", "StatefulSet", spec={"template": {"spec": pod}}),
        lambda pod: manifest(
            "batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": {"spec": pod}}}}
        ),
        lambda pod: manifest("v1", "PodTemplate", template={"spec": pod}),
        lambda pod: manifest("ray.io/v1", "RayCluster", spec={"groups": [{"template": {"spec": pod}}] * 2}),
    ],
)
def test_pods_are_found_in_any_workload(gpudra, wrap):
    current = OLD_POD | {"resourceClaims": [{"name": "gpu", "resourceClaimName": "a"}]}
    assert convert(gpudra, [wrap(OLD_POD)])[1] == [wrap(current)]


UNTRANSLATABLE = {
    "spec.gpuClaimName has no counterpart": with_parameters(
        "MigDeviceClaimParameters", profile="1g.5gb", gpuClaimName="parent"
    ),
    "spec.selector.migEnabled asks for a whole GPU": with_parameters(selector={"migEnabled": True}),
    "spec.selector must hold exactly one": with_parameters(selector={"index": 0, "brand": "a"}),
    "spec.cuont is not a known field. Change it to count": with_parameters(cuont=2),
    "spec.count must be a whole number": with_parameters(count=True),
    "operator must be one of": with_parameters(selector=compared("memory", ">", "1Gi")),
    "mpsConfig.maxConnections is not a known": with_parameters(
        sharing=MPS | {"mpsConfig": {"maxConnections": 2}}
    ),
    "names the GpuClaimParameters a, which is in none of the files": with_parameters()[:1],
    "none names it": with_parameters()[1:],
    "names a ConfigMap of the core group": [
        claim(resourceClassName="a", parametersRef={"kind": "ConfigMap", "name": "a"})
    ],
    "must be Immediate or WaitForFirstConsumer": [claim(resourceClassName="a", allocationMode="Now")],
    "spec.resourceClassName is missing": [claim()],
    "spec.sharable has no counterpart": old.resource_class(parameters={"sharable": False}),
    "suitableNodes has no counterpart": old.resource_class(suitableNodes={"nodeSelectorTerms": []}),
    "spec.controller has no counterpart": [claim("v1alpha3", controller="gpu.nvidia.com")],
    "parameters.kind has no counterpart": [
        claim("v1alpha3", devices={"config": config("gpu.nvidia.com/v1alpha1", "ImexChannelConfig")})
    ],
    "kind is ResourceClaimParameters": [manifest("resource.k8s.io/v1alpha2", "ResourceClaimParameters")],
    "kind is PodSchedulingContext": [manifest("resource.k8s.io/v1alpha3", "PodSchedulingContext")],
    "kind is missing": [{"apiVersion": "v1", "Kind": "Pod"}],
    "kind is ResourceClam": [manifest("resource.k8s.io/v1beta1", "ResourceClam")],
    "kind is NodeAllocationState": [manifest(f"nas.{old.NVIDIA}/v1alpha1", "NodeAllocationState")],
    "source contradicts": [
        manifest(
            "v1", "Pod", spec={"resourceClaims": [OLD_POD["resourceClaims"][0] | {"resourceClaimName": "b"}]}
        )
    ],
}


@pytest.mark.parametrize("complaint", UNTRANSLATABLE)
def test_what_cannot_be_translated_is_named_and_kept_while_the_rest_goes_on(gpudra, complaint):
    result, (*kept, other) = convert(gpudra, [*UNTRANSLATABLE[complaint], claim("v1beta2", "b")], status=1)
    assert complaint in result.err
    assert result.err.startswith("error NotConverted: old.yaml, line ")
    assert (kept, other) == (UNTRANSLATABLE[complaint], claim("v1", "b"))


def test_parameters_are_looked_up_in_the_claims_namespace(gpudra):
    first, parameters = with_parameters(count=2)
    parameters["metadata"]["namespace"] = "elsewhere"
    assert convert(gpudra, [first, parameters], status=1)[1] == [first, parameters]


def test_other_documents_keep_their_text(gpudra):
    text = """\
---
# Not ours.
apiVersion: v1
kind: ConfigMap
data: {mode: 0o644, answer: y, size: 1e3}  # Kubernetes reads these otherwise than PyYAML.
script: |+
  --- not a separator

---
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
spec: {devices: {requests: [], config: null}}
---
- not a Kubernetes object
"""
    result, _ = convert(gpudra, text)
    assert (result.out, result.err) == (text, "")


def test_files_as_people_save_them(gpudra, monkeypatch):
    clean, documents = convert(gpudra, RETIRED.read_text())
    windows = codecs.BOM_UTF16_LE + RETIRED.read_text().rstrip().replace("\n", "\r\n").encode("utf-16-le")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(windows)))
    assert gpudra("convert", "-").out == clean.out
    listed = manifest("v1", "List", items=list(yaml.safe_load_all(RETIRED.read_text())))
    assert convert(gpudra, json.dumps(listed, indent="\t"))[1] == documents
    assert convert(gpudra, f"%YAML 1.1\n---\n{RETIRED.read_text()}...\n---\n# Empty.\n")[1] == documents


@pytest.mark.parametrize(("text", "cause"), [("a: b: c", "line 1"), ("# Nothing.", "no manifest")])
def test_bad_input_writes_nothing(gpudra, text, cause):
    Path("bad.yaml").write_text(text)
    assert cause in gpudra("convert", "bad.yaml").refusal()


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(st.text(), _VALUES | st.text()))
def test_what_is_written_reads_back_the_same(data):
    assert [document.data for document in parse_documents(dump_yaml(data), "text")] == [data]


def test_text_that_kubernetes_would_take_for_something_else_is_quoted():
    assert dump_yaml(["y", "1e3", "0o17", "089", "gpu"]) == "- 'y'\n- '1e3'\n- '0o17'\n- '089'\n- gpu\n"


@settings(max_examples=300)
@given(st.data())
def test_no_damaged_field_crashes_it_or_makes_a_second_pass_differ(data):
    bodies = json.loads(json.dumps(data.draw(st.sampled_from([*UNTRANSLATABLE.values(), *old.EVERY_FORM]))))
    holder, key = data.draw(st.sampled_from(list(_fields(bodies))))
    holder[key] = data.draw(_VALUES)

    def converted(documents):
        return [each for result in manifests.convert(documents) for each in result.documents]

    once = converted([Document("text", body) for body in bodies])
    assert converted(once) == once


def _fields(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _fields(value[key])
