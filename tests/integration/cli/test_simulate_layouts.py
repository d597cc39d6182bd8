"""`simulate` with labelled nodes and declared MIG layouts."""

import json
import re
from pathlib import Path

import pytest

from gpudra.scenarios import manifests
from tests.support.paths import REPOSITORY

EXAMPLE = REPOSITORY / "examples/mig-layouts/layouts.yaml"
LABEL = "nvidia.com/mig.config"


@pytest.fixture
def simulate(gpudra):
    return lambda *flags: gpudra("simulate", "--mig=declared", no_pods(), *flags)


def write(name, *objects):
    Path(name).write_text("".join(f"---\n{json.dumps(it)}\n" for it in objects))
    return name


def no_pods():
    return write("empty.yaml", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "empty"}})


def outcomes(result):
    return {
        node["name"]: (
            node["migLayout"] and node["migLayout"]["state"],
            [sorted(it["profile"] for it in gpu["migInstances"]) for gpu in node["gpus"]],
        )
        for node in result.json["nodes"]
    }


def test_the_guide_shows_what_its_example_prints(gpudra, monkeypatch):
    guide = (REPOSITORY / "docs/guides/mig-layouts.md").read_text()
    command, shown = re.search(r"\$ gpudra (simulate .*?[^\\])\n(.*?)\.\.\.\n", guide, re.DOTALL).groups()
    monkeypatch.chdir(REPOSITORY)
    result = gpudra(*command.replace("\\", "").split())
    assert (result.status, result.out[: len(shown)]) == (0, shown)


def test_a_label_is_for_all_nodes_or_for_one_name_and_the_last_one_wins(simulate):
    nodes = "--node=new:2=h100", "--node=old=a100-40gb"
    labels = f"--label={LABEL}=halves", f"--label=new:{LABEL}=all-7g.80gb", f"--label=new-2:{LABEL}=halves"
    result = simulate(*nodes, *labels, f"--mig-layouts={EXAMPLE}", "-ojson")
    assert result.status == 0
    assert outcomes(result) == {
        "new-1": ("success", [["7g.80gb"]]),
        "new-2": ("success", [["3g.40gb"] * 2]),
        "old": ("success", [["3g.20gb"] * 2]),
    }


def test_a_node_manifest_names_a_layout_which_is_applied_before_any_pod_arrives(simulate):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {LABEL: "all-7g.80gb"}}}
    whole = manifests.pod_with_own_claim("whole", manifests.claim_spec())
    part = manifests.pod_with_container_for_each("part", manifests.partitions_spec(["7g.80gb"]))
    result = simulate("--node=a=a100-80gb", "--node=b=t4", write("in.yaml", node, *whole, *part), "-ojson")
    assert (result.status, outcomes(result)) == (0, {"a": ("success", [["7g.80gb"]]), "b": (None, [[]])})
    assert {pod["name"]: pod["node"] for pod in result.json["pods"]} == {"whole": "b", "part": "a"}


def test_a_failed_layout_gives_its_cause_once_and_status_1(simulate):
    flags = "--node=new:3=h100", "--node=old=a100-40gb", f"--label={LABEL}=all-1g.5gb"
    result = simulate(*flags)
    rows = [" ".join(line.split()) for line in result.out.splitlines()]
    assert result.status == 1
    assert "new-1 and 2 more all-1g.5gb failed -" in rows
    assert "old all-1g.5gb success gpu-0 (7 x 1g.5gb)" in rows
    assert result.out.count("MigLayoutUnknown: There is no MIG layout 'all-1g.5gb'") == 1
    assert "pending" not in result.out
    assert "new-3 all-1g.5gb failed -" in " ".join(simulate(*flags, "-owide").out.split())
    assert simulate(*flags, "-ojson").json["nodes"][0]["migLayout"]["code"] == "MigLayoutUnknown"


def test_without_declared_layouts_the_label_gets_a_message(gpudra):
    result = gpudra("simulate", no_pods(), "--node=h100", f"--label={LABEL}=all-1g.10gb", "-ojson")
    assert outcomes(result) == {"node-1": (None, [[]])}
    assert [event["reason"] for event in result.json["events"]] == ["MigLayoutIgnored"]


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--label=all-1g.10gb"], "has no value"),
        ([f"--label={LABEL}=all-1g.10gb+me"], "which is not a valid value"),
        (["--label=a b=c"], "which is not a valid key"),
        (["--label=other:a=b"], "names no node; the nodes are node-1"),
        (["--label=a=b", "--mig-layouts=missing.yaml"], "missing.yaml cannot be read"),
        (["--label=a=b", f"--mig-layouts={EXAMPLE}", "--mig=dynamic"], "has no effect with --mig dynamic"),
    ],
)
def test_bad_input_is_refused(simulate, flags, told):
    result = simulate("--node=h100", *flags)
    assert (result.status, result.out) == (2, "")
    assert told in " ".join(result.err.split())
