"""`gpudra replay`, from its files to its report."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY

HEADINGS = "name,submit,duration,gpus,cpu,models\n"
# On two nodes of two GPUs, the shares take a GPU of each node, so `big` waits from 1 h until 2 h.
HISTORY = "a,0,2h,0.5,,\nb,0,3h,0.25,,\nbig,1:00:00,2h,2,,\nprepare,0,1h,0,,\n"


@pytest.fixture
def replay(gpudra):
    def run(rows, *flags):
        Path("jobs.csv").write_text(HEADINGS + rows)
        return gpudra("replay", "jobs.csv", *flags)

    return run


def test_the_report_has_the_waiting_the_use_and_the_fragmentation(replay):
    result = replay(HISTORY, "--node", "n:2=t4:2", "-o", "json")
    report = result.json
    assert (result.status, report["jobs"], report["gpuJobs"], report["waitedJobs"]) == (0, 4, 3, 1)
    assert (report["peakGpus"], report["peakGpusWithoutWaiting"], report["gpuHours"]) == (2.25, 2.75, 5.75)
    assert report["waitSeconds"] == {
        "mean": 900,
        "p50": 0,
        "p90": 3600,
        "p99": 3600,
        "max": 3600,
        "total": 3600,
    }
    sizes = [(it["size"], it["jobs"], it["waitSeconds"]["max"]) for it in report["waitBySize"]]
    assert sizes == [("0", 1, 0), ("<1", 2, 0), ("2", 1, 3600)]
    assert report["fragmentation"] == {
        "waitingSeconds": 3600,
        "meanGpus": 3.25,
        "peakGpus": 3.25,
        "gpuHours": 3.25,
    }
    assert len(report["timeline"]) == 240
    assert report["timeline"][60] == {
        "startSeconds": 3600,
        "endSeconds": 3660,
        "gpusInUse": {"mean": 0.75, "peak": 0.75},
        "jobsWaiting": {"mean": 1, "peak": 1},
        "gpusWaiting": {"mean": 2, "peak": 2},
        "fragmentedGpus": {"mean": 3.25, "peak": 3.25},
    }
    held = [[gpu["jobs"] for gpu in node["gpus"]] for node in report["busiest"]["nodes"]]
    assert held == [[[{"name": "big", "share": 1}]] * 2, [[{"name": "b", "share": 0.25}], []]]


def test_whole_gpus_and_packing(replay):
    report = replay(HISTORY, "--node", "n:2=t4:2", "--whole-gpus", "--placement", "pack", "-o", "json").json
    assert (report["peakGpus"], report["gpuHours"], report["waitSeconds"]["max"]) == (4, 9, 0)


def test_a_job_that_never_runs_is_named_as_text_and_fails_the_command(replay):
    result = replay("ok,0,1h,1,,\n[red]\x1bbig,0,1h,8,,\n", "--node", "t4")
    assert result.status == 1
    assert result.out.startswith("1 job ran with no waiting on 1 GPU in 1 node. 1 job could never run.\n")
    assert r"never runs: [red]\x1bbig: It asks for 8 GPUs, and no node has more than 1." in result.out


@pytest.mark.parametrize(("rows", "status"), [("a,0,1h,2,,", 1), ("a,5,0,1,,", 0)])
def test_a_history_that_takes_no_time_has_a_report(replay, rows, status):
    assert replay(rows, "--node", "t4").status == status


def test_models_are_matched_on_a_node_of_several(replay):
    report = replay("a,0,1,0.5,,V100M16\nb,0,1,1,4,A100|t4\n", "--node", "t4,v100", "-o", "json").json
    (node,) = report["busiest"]["nodes"]
    assert [(it["model"], it["jobs"][0]["name"]) for it in node["gpus"]] == [
        ("Tesla T4", "b"),
        ("Tesla V100-SXM2-16GB", "a"),
    ]
    assert report["notes"] == [
        "The jobs' CPU was not checked on 1 node with none stated",
        "Jobs list these models, which match no GPU of the fleet: A100",
    ]


def test_an_instance_type_has_its_cpus(replay):
    report = replay("a,0,60,0.25,5,L4\nb,0,60,0.25,5,\n", "--node", "g2-standard-8", "-o", "json").json
    assert (report["waitSeconds"]["max"], report["notes"]) == (60, [])


def test_a_list_may_have_unknown_models_and_nodes_without_gpus(replay):
    Path("nodes.csv").write_text("name,model,gpus,cpu\nx,G9 'β\"\\,1,4\ny,P100,1,4\nz,,0,64\n")
    rows = "a,0,1,0.5,,G9 'β\"\\\nb,0,1,0.5,,\nc,0,1,0.5,,\nd,0,1,0,32,\n"
    report = replay(rows, "--nodes", "nodes.csv", "-o", "json").json
    assert [(run["node"], run["waitSeconds"]) for run in report["runs"]] == [
        ("x", 0),
        ("x", 0),
        ("y", 0),
        ("z", 0),
    ]
    assert report["notes"] == [
        "These models are unknown, and taken to be shareable: G9 'β\"\\",
        "1 job held a whole GPU for a fraction, as P100 cannot be shared",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Give --node SPEC or --nodes NODES.csv"),
        (("--node", "h100@mig"), "has GPUs in MIG mode"),
        (("--node", "a=t4", "--node", "a=t4"), "Two nodes are named a"),
        (("--node", "a:5000=t4:200"), "Use at most 200,000"),
        (("--nodes", "."), ". is a directory"),
    ],
)
def test_a_fleet_that_cannot_be_made_is_refused(replay, flags, message):
    assert message in replay(HISTORY, *flags).refusal()


def test_the_guide_shows_what_its_example_prints(gpudra, monkeypatch):
    guide = (REPOSITORY / "docs/guides/replay.md").read_text()
    command, printed = re.search(r"```\n\$ gpudra (.*?)\n(.*?)```", guide, re.DOTALL).groups()
    monkeypatch.chdir(REPOSITORY)
    assert gpudra(*shlex.split(command)).out.split() == printed.split()
