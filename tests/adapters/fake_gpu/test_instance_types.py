"""A cloud's instance type is a SPEC, and a file of custom GPUs can describe one that is not built in."""

import re

import pytest

from adapters.fake_gpu.instance_types import INSTANCE_TYPES
from adapters.fake_gpu.models import MODELS
from adapters.k8s.memory.validation.fields import LABEL_KEY, LABEL_VALUE
from core.errors import BadInput
from gpudra.backends import read_node_spec, read_spec, spec_of_node

LABEL = "gpudra.dev/fake-gpus"


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ("p5.48xlarge", "h100:8"),
        (" G5.12XLARGE,\n", "a10g:4"),
        ("g2-standard-24", "l4:2"),
        ("standard_nc80adis_h100_V5", "h100-nvl:2"),
        ("p4d.24xlarge@mig", "a100-40gb:8@mig"),
        ("Standard_NC24ads_A100_v4@mig=3g.40gb/1g.10gb", "a100-80gb-pcie@mig=3g.40gb/1g.10gb"),
    ],
)
def test_an_instance_type_gives_its_gpus(spec, gpus):
    assert read_spec(spec) == read_spec(gpus)


@pytest.mark.parametrize(
    ("spec", "allocatable"),
    [
        # These three are from Karpenter's reference of instance types.
        ("g4dn.xlarge", {"cpu": "3920m", "memory": "14481Mi", "pods": "29"}),
        (
            "g6e.24xlarge",
            {"cpu": "95690m", "memory": "721682Mi", "pods": "492", "vpc.amazonaws.com/efa": "2"},
        ),
        (
            "p5.48xlarge",
            {"cpu": "191450m", "memory": "1938410Mi", "pods": "100", "vpc.amazonaws.com/efa": "32"},
        ),
        # GKE reserves 1024 + 819.2 + 819.2 MiB of the first 16 GiB, 6% of the next 112, and 2% of the rest.
        ("g2-standard-4", {"cpu": "3920m", "memory": "13621Mi", "pods": "110"}),
        ("a2-ultragpu-1g", {"cpu": "11900m", "memory": "163576Mi", "pods": "110"}),
        # AKS's table reserves 140m of 4 CPUs and 740m of 64. For 250 pods it reserves 5050 MiB.
        ("Standard_NC4as_T4_v3", {"cpu": "3860m", "memory": "23522Mi", "pods": "250"}),
        ("Standard_NC64as_T4_v3", {"cpu": "63260m", "memory": "445410Mi", "pods": "250"}),
    ],
)
def test_allocatable_is_what_the_clouds_reservation_leaves(spec, allocatable):
    assert read_node_spec(spec).allocatable == allocatable


def test_every_type_has_valid_labels_and_can_be_named_in_a_nodes_label():
    for instance in INSTANCE_TYPES.values():
        node = read_node_spec(spec_of_node({LABEL: instance.name}, {}))
        assert node.labels["node.kubernetes.io/instance-type"] == instance.name
        for key, value in node.labels.items():
            assert [*LABEL_KEY.faults(key), *LABEL_VALUE.faults(value)] == []


def test_a_label_of_models_is_not_taken_for_an_instance_type():
    for model in MODELS:
        assert spec_of_node({LABEL: f"{model}.2"}, {}) == f"{model}:2"
        assert spec_of_node({LABEL: f"p4.4_{model}"}, {}) == f"p4:4,{model}"


BAD_TYPES = {
    "p5.48xlarg": "'p5.48xlarg' is not known. Did you mean p5.48xlarge or",
    "p5-48xlarge": "Did you mean p5.48xlarge or",
    "ml.g5.2xlarge": "Did you mean g5.2xlarge or",
    "NC24ads_A100_v4": "Did you mean Standard_NC24ads_A100_v4 or",
    "g2-standart-8": "Did you mean g2-standard-8 or",
    "c7i.metal": "'c7i.metal' is not known. For a type that is not built in, give a file",
    "p5.48xlarge:4": "give --node NAME:COUNT=p5.48xlarge",
    "t4,g2-standard-8": "g2-standard-8 is a whole node",
}


@pytest.mark.parametrize(("spec", "message"), BAD_TYPES.items(), ids=BAD_TYPES)
def test_a_wrong_instance_type_is_refused_with_a_remedy(spec, message):
    with pytest.raises(BadInput, match=f"BadGpuSpec: .*{re.escape(message)}"):
        read_spec(spec)


def test_a_misspelt_type_in_a_label_is_quoted_with_its_dot():
    with pytest.raises(BadInput, match=re.escape("'p5.48xlarg' is not known. Did you mean p5.48xlarge")):
        spec_of_node({LABEL: "p5.48xlarg"}, {})


@pytest.fixture
def custom(tmp_path):
    def read(text):
        (tmp_path / "node.yaml").write_text(f"gpus: [{{model: t4}}]\n{text}\n")
        return read_node_spec(str(tmp_path / "node.yaml"))

    return read


def test_a_file_may_state_cpu_memory_and_labels(custom):
    node = custom("cpu: 7.5\nmemory: 64Gi\nlabels: {example.com/rack: r1, spare: ''}")
    assert node.allocatable == node.capacity == {"cpu": "7.5", "memory": "64Gi"}
    assert node.labels == {"example.com/rack": "r1", "spare": ""}
    assert custom("").status() == {}


BAD_FIELDS = {
    "cpu: many": "cpu must be a number of CPUs",
    "cpu: -1": "cpu must be a number of CPUs",
    "memory: 64": "memory must be an amount with its unit, such as 64Gi",
    "memory: 64 GB": "memory must be an amount with its unit",
    "labels: {a b: c}": "is not a label's key",
    "labels: {a: b c}": "labels.a must be at most 63 letters",
    "labels: {a: true}": "labels.a must be a valid string",
}


@pytest.mark.parametrize(("text", "message"), BAD_FIELDS.items(), ids=BAD_FIELDS)
def test_a_bad_field_is_refused_with_its_line(custom, text, message):
    with pytest.raises(BadInput, match=f"node.yaml, line 2: .*{re.escape(message)}"):
        custom(text)
