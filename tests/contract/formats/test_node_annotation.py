"""The command line and an agent of different releases understand the same report on a Node."""

import json
from dataclasses import replace

import pytest

from adapters.k8s.codecs.node_annotations import encode_report, read_report
from core.model.node_status import RuntimeReport
from tests.contract.formats.node_report import GPU, LOST, REPORT
from tests.contract.formats.samples import assert_has_values_of, sample, values_by_path

NAME = "node-status-annotation.json"


def read(document):
    return read_report({"metadata": {"annotations": {"gpudra.dev/status": json.dumps(document)}}})


def test_a_report_of_format_1_is_read_whole_and_written_back():
    assert read(sample(NAME)) == REPORT
    written = json.loads(encode_report(REPORT))
    assert_has_values_of(NAME, written)
    assert values_by_path(written).keys() - values_by_path(sample(NAME)).keys() == {"/runtime"}


def test_a_report_has_the_container_runtime():
    report = replace(REPORT, runtime=RuntimeReport("containerd 2.1.4", ("cdi-cri",), "it has CDI", LOST))
    written = json.loads(encode_report(report))
    assert written["runtime"] == {
        "name": "containerd 2.1.4",
        "listStrategies": ["cdi-cri"],
        "listReason": "it has CDI",
        "unknown": sample(NAME)["problems"][0],
    }
    assert read(written) == report


def test_what_a_newer_agent_adds_to_a_report_is_passed_over():
    document = sample(NAME)
    gpu = document["cards"][0]
    for part in document, document["config"], gpu, gpu["problem"], gpu["partitions"][0]:
        part["addedLater"] = {"any": [1]}
    gpu["profiles"][0].append("added later")
    assert read(document) == REPORT


def test_a_value_of_another_type_is_converted():
    document = sample(NAME)
    document["cards"][0] |= {"index": "3", "onDemand": "yes please", "uuid": 7}
    assert read(document).gpus[0] == replace(GPU, uuid="7")


@pytest.mark.parametrize(("key", "other"), [("agentVersion", "agent_version"), ("cards", "gpus")])
def test_a_report_that_spells_a_key_otherwise_is_not_read(key, other):
    document = sample(NAME)
    document[other] = document.pop(key)
    assert read(document) is None
