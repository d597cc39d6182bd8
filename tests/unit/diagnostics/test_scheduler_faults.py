"""The doctor's check of the scheduler's known faults."""

import re
from dataclasses import replace

import pytest

from adapters.k8s.api import SLICE
from core.errors import Code
from core.model import releases
from core.model.resource_slice import DRIVER_NAME, Feature
from tests.support.diagnostics.installation import Cluster, gpu, plugin_gpu, problem, ready

ALL_ON = frozenset(Feature)
NAMES = {it: name for name, it in vars(releases).items() if isinstance(it, releases.KnownSchedulerBug)}


def with_gpus(version, features=None, count=1):
    cluster = Cluster(version=version, features=features)
    cluster.add_node("n", ready(*map(gpu, range(count))))
    return cluster


def add_partition(cluster):
    draws = [{"counterSet": "gpu-0", "counters": {"slice-0": {"value": "1"}}}]
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 2}
    device = {"name": "gpu-0-mig-1g10gb-19-0", "consumesCounters": draws}
    spec = {"driver": DRIVER_NAME, "nodeName": "n", "pool": pool, "devices": [device]}
    if cluster.release < (1, 35):  # Until then, counters are in the slice of their devices.
        spec["sharedCounters"] = [{"name": "gpu-0", "counters": draws[0]["counters"]}]
    cluster.create(SLICE, {"metadata": {"name": "partitions"}, "spec": spec})


def faults(cluster, server=None):
    """Return the release that fixes each fault that is found, by the fault's name."""
    findings = cluster.examine(server)["scheduler"].findings
    assert all(it.problem.code is Code.SCHEDULER_FAULT and it.nodes == ("n",) for it in findings)
    return {
        next(name for fault, name in NAMES.items() if fault.what in it.problem.cause): re.findall(
            r"to (\S+) or newer", it.problem.remedy
        )[0]
        for it in findings
    }


@pytest.mark.parametrize(
    ("faulty", "mended"),
    [("1.32.11", "1.32.12"), ("1.33.7", "1.33.8"), ("1.34.3", "1.34.4"), ("1.35.0", "1.35.1")],
)
def test_every_branch_gave_a_device_twice_until_its_own_patch(faulty, mended):
    assert faults(with_gpus(f"v{faulty}-gke.100")) == {"DEVICE_GIVEN_TWICE": mended}
    verdict = with_gpus(f"v{mended}").examine()["scheduler"]
    assert (verdict.outcome, verdict.summary.split(" that")[0]) == ("pass", f"{mended} has 0 known faults")


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("v1.33.8", {}),
        ("v1.34.9", {"WRONG_DEVICE_CHECKED": "1.35.0", "COUNTERS_STAY_CHARGED": "1.36.3"}),
        ("v1.35.5", {"CRASH_ON_ALL": "1.35.6", "COUNTERS_STAY_CHARGED": "1.36.3"}),
        ("v1.36.2", {"CRASH_ON_TAINT_RULES": "1.36.3", "COUNTERS_STAY_CHARGED": "1.36.3"}),
        ("v1.37.0", {}),
    ],
)
def test_the_faults_of_a_node_with_counters(version, expected):
    cluster = with_gpus(version, ALL_ON)
    cluster.publish("n", [])
    add_partition(cluster)
    assert faults(cluster) == expected


def test_a_fault_is_not_named_where_its_gate_is_off_or_nothing_published_meets_it():
    assert faults(with_gpus("v1.34.9", count=3)) == {}
    assert faults(with_gpus("v1.36.0", count=2)) == {}
    assert faults(with_gpus("v1.36.3", count=3)) == {"DISTINCT_FORGETS": "1.37.0"}
    classic = Cluster(version="v1.35.0", features=ALL_ON)
    classic.add_node("n", ready(plugin_gpu()), allocatable={"nvidia.com/gpu": "1"})
    assert faults(classic) == {}


def test_a_release_that_counters_would_crash_is_said_to_get_a_fixed_set_of_partitions():
    cluster = Cluster(version="v1.36.1")
    cluster.add_node("n", ready(gpu(on_demand=True)))
    (finding,) = cluster.examine()["scheduler"].findings
    assert "1.36.2 or newer; until then no counters are published" in finding.problem.remedy
    add_partition(cluster)
    assert "any claim can crash it, so upgrade gpudra" in str(cluster.examine()["scheduler"].findings)


@pytest.mark.parametrize(
    ("version", "fault", "provoke"),
    [
        ("v1.34.9", "TOLERATIONS_DROPPED", lambda it: it.add_rule("drain", "NoExecute", pool="n")),
        ("v1.34.9", "DISTINCT_IGNORED", lambda it: it.publish("n", ["gpu-0", "gpu-1"])),
        ("v1.33.0", "SIXTEEN_DEVICES_AT_MOST", lambda it: it.publish("n", [f"gpu-{n}" for n in range(17)])),
        ("v1.34.9", "EMPTY_RESOURCE_HIDES_DRA", lambda it: it.leave_behind("n", "nvidia.com/gpu")),
    ],
)
def test_a_fault_is_named_once_the_node_can_meet_it(version, fault, provoke):
    cluster = with_gpus(version, ALL_ON)
    cluster.name_class(DRIVER_NAME, "nvidia.com/gpu")
    assert fault not in faults(cluster)
    provoke(cluster)
    assert fault in faults(cluster)


@pytest.mark.parametrize("version", ["unknown", "v0.0.0-master+abc"])
def test_an_unknown_version_is_not_ok(cluster, version):
    verdict = cluster.examine(replace(cluster.server, version=version))["scheduler"]
    assert verdict.outcome == "unknown"
    assert version in verdict.findings[0].problem.cause


@pytest.mark.parametrize(("version", "outcome"), [("v1.35.6", "unknown"), ("v1.36.3", "warn")])
def test_a_gate_that_cannot_be_read_is_not_taken_for_off(version, outcome):
    cluster = with_gpus(version, count=3)
    verdict = cluster.examine(replace(cluster.server, features=problem(Code.API_FORBIDDEN)))["scheduler"]
    assert verdict.outcome == outcome
    assert verdict.findings[0].problem.cause.startswith("If DRAConsumableCapacity is on, the scheduler")


def test_a_release_newer_than_gpudra_is_said_to_be(cluster):
    verdict = cluster.examine(replace(cluster.server, version="v1.99.0"))["scheduler"]
    assert "knows no release after 1.37" in verdict.summary
