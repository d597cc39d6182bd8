"""The chart's check of inline configs, held to the agent's."""

import copy
import re
import sys

import pytest
import yaml

from adapters.files.config.load import read_config
from adapters.files.config.schema import ConfigFile
from adapters.files.config.values import CHART_OVERRIDES
from adapters.files.yaml import parse_documents
from core.errors import BadInput
from gpudra.cli.plugin_flags import PLUGIN_FLAGS
from tests.support.cluster import CommandFailed
from tests.support.cluster.chart import CHART
from tests.support.cluster.commands import run
from tests.support.paths import REPOSITORY

SCHEMA = ConfigFile.model_json_schema()
ENTRY = {"name": "gpu", "replicas": 2}
SKELETON = {
    "sharing": {"mps": {"resources": [ENTRY]}, "timeSlicing": {"resources": [ENTRY]}},
    "resources": {kind: [{"pattern": "*", "name": "a"}] for kind in ("gpus", "mig")},
    "gpus": [{"match": {}}],
}
VALUES = (
    *(None, True, -1, 0, 1, 2, 100_000, 100_001, 2.5, {}, [], [0], [1, "02", "0:1", "MIG-a"], [-1], [False]),
    *("", "2", "all", "none", "Mixed", "dra", "memory", "envvar", ["cdi-cri"], ["cdi"], "GPU-a", "a.io/"),
    *(
        False,
        "off",
        "on",
        "evict",
        "nvidia.com/gpu",
        "amd.com/gpu",
        "a" * 52,
        "a" * 53,
        "nvidia.com/" + "a" * 53,
        "\u201cT4\u201d",
    ),
)
AS_WRITTEN = (
    "sharing: {timeslicing: {RESOURCES: [{Name: gpu, REPLICAS: 2}]}}",
    "sharing: {timeslicing: {RESOURCES: [{Name: gpu, REPLICAS: 1}]}}",
    "sharing: {mps: {resources: [{name: gpu, replicas: 2, Replicas: 1}]}}",
    "sharing: {mps: {resources: [{name: gpu, replicas: 2, devices: [0:1]}]}}",
    "sharing: {mps: {resources: [{name: gpu}]}}",
    "sharing:\n  timeSlicing:\n  resources: [{name: gpu, replicas: 2}]",
    "flags:\n  plugin:\n  passDeviceSpecs: true",
    "resources:\n  gpus:\n  pattern: a",
    "flags: {unknown: 1, failOnInitError: no}",
    "flags: {migStrategy: no}",
    "gpus: [{api: dra}]",
)


def paths(node=SCHEMA, path=()):
    """Yield the path of every key that the agent knows."""
    node = SCHEMA["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    for inner in node.get("anyOf", ()):
        yield from paths(inner, path)
    if "items" in node:
        yield from paths(node["items"], (*path, 0))
    for key, inner in node.get("properties", {}).items():
        yield *path, key
        yield from paths(inner, (*path, key))


def with_value(path, value):
    config = section = {path[0]: copy.deepcopy(SKELETON.get(path[0], {}))}
    for step in path[:-1]:
        section = section[step] if isinstance(step, int) else section.setdefault(step, {})
    section[path[-1]] = value
    return yaml.dump(config, Dumper=yaml.CSafeDumper)


def is_refused_by_the_agent(text):
    try:
        read_config(parse_documents(text, "a")[0], "a", {})
    except BadInput:
        return True
    return False


def test_the_charts_copy_of_the_schema_is_current(tmp_path):
    run([sys.executable, REPOSITORY / "deploy/write-config-schema", tmp_path / "schema"], cwd=REPOSITORY)
    assert (tmp_path / "schema").read_text() == (CHART / "config-schema.yaml").read_text()


def test_the_chart_refuses_exactly_the_configs_that_the_agent_does(render):
    # The version has a message of its own.
    texts = [
        *AS_WRITTEN,
        *(with_value(path, it) for path in paths() if path != ("version",) for it in VALUES),
    ]
    with pytest.raises(CommandFailed) as refusal:
        render({"config": {"map": {f"c{number}": text for number, text in enumerate(texts)}}})
    refused = {texts[int(number)] for number in re.findall(r"config\.map\.c(\d+):", refusal.value.stderr)}
    assert refused == set(filter(is_refused_by_the_agent, texts))
    assert 200 < len(refused) < len(texts) - 200


def test_a_refusal_names_the_config_the_key_and_what_is_allowed(render):
    config = {"sharing": {"timeSlicing": {"resources": [{"name": "nvidia.com/gpu", "replicas": 1}]}}}
    expected = "config.map.a: sharing.timeSlicing.resources[0].replicas is 1 but must be at least 2"
    with pytest.raises(CommandFailed, match=re.escape(expected)):
        render({"config": {"map": {"a": config}}, "logLevel": "debug"})


def test_validate_knows_which_key_each_chart_value_overrides():
    helpers = (CHART / "templates/_helpers.tpl").read_text()
    keys = {variable: flag.key for flag in PLUGIN_FLAGS for variable in flag.variables.split()}
    passed_on = re.findall(r"(?m)^([a-z]\w+): ([A-Z_]+)$", helpers)
    assert {value: keys[variable] for value, variable in passed_on if variable in keys} == CHART_OVERRIDES
