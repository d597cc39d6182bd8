"""A manifest in the shape of a cloud's own samples runs on that cloud's instance types."""

from pathlib import Path

import pytest
import yaml

ZONE = "topology.kubernetes.io/zone"


def pod(selector, **limits):
    container = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1, **limits}}}
    spec = {"nodeSelector": selector, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "sample"}, "spec": spec}


@pytest.fixture
def node_chosen(gpudra):
    def simulate(flags, *manifests):
        Path("sample.yaml").write_text(yaml.safe_dump_all(manifests))
        (placed,) = gpudra("simulate", "-o", "json", *flags.split(), "sample.yaml").json["pods"]
        return placed["node"] if placed["phase"] == "Running" else None

    return simulate


@pytest.mark.parametrize(
    ("selector", "node"),
    [
        ({"karpenter.k8s.aws/instance-gpu-name": "a10g", "eks.amazonaws.com/instance-family": "g5"}, "aws"),
        ({"cloud.google.com/gke-accelerator": "nvidia-l4", ZONE: "us-central1-a"}, "google"),
        ({"accelerator": "nvidia", "karpenter.azure.com/sku-gpu-name": "T4"}, "azure"),
        ({"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}, None),
    ],
)
def test_a_clouds_labels_choose_its_node(node_chosen, selector, node):
    flags = "--node aws=g5.xlarge --node google=g2-standard-8 --node azure=standard_nc4as_t4_v3"
    assert node_chosen(flags, pod(selector)) == node


@pytest.mark.parametrize("api", ["dra", "device-plugin"])
def test_a_pod_gets_only_what_is_allocatable(node_chosen, api):
    flags, efa = f"--api {api} --node n=g5.8xlarge", "vpc.amazonaws.com/efa"
    assert node_chosen(flags, pod({}, cpu="31850m", memory="118312Mi", **{efa: 1})) == "n"
    for too_much in {"cpu": 32}, {"memory": "128Gi"}, {efa: 2}:
        assert node_chosen(flags, pod({}, **too_much)) is None


def test_a_label_flag_and_a_node_manifest_override_the_types_own(node_chosen):
    metadata = {"name": "n", "labels": {"cloud.google.com/gke-gpu-driver-version": "default"}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": {"cpu": "8"}}}
    sample = pod({**metadata["labels"], ZONE: "b", "cloud.google.com/gke-gpu": "true"}, cpu=8)
    assert node_chosen(f"--node n=g2-standard-8 --label {ZONE}=b", node, sample) == "n"
