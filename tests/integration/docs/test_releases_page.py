"""docs/reference/kubernetes.md follows the table of releases, and claims only runs that can be made."""

import re

import pytest

from core.errors import Code
from core.model.releases import CRASH_ON_ALL, GATES, NEWEST, SCHEDULER_FAULTS, release
from core.model.resource_slice import Feature
from tests.support.cluster.programs import VERSIONS
from tests.support.diagnostics.installation import Cluster, ready
from tests.support.paths import REPOSITORY

PAGE = (REPOSITORY / "docs/reference/kubernetes.md").read_text()


def table(*headings):
    """Return the rows of the table that begins with these headings, each as a dict."""
    lines = PAGE[PAGE.index(f"| {' | '.join(headings)} |") :].partition("\n\n")[0].splitlines()
    names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(names, row, strict=True)) for row in rows]


def spans(row):
    return [tuple(map(release, it.split(" until "))) for it in row["From, until fixed in"].split("; ")]


RELEASES = {release(row["Release"])[:2]: row for row in table("Release", "DRA API")}
OF_SCHEDULER, OF_KUBELET = table("Fault", "The scheduler"), table("Fault", "The kubelet")


def test_each_release_has_a_row():
    assert list(RELEASES) == [(1, minor) for minor in range(23, NEWEST[1] + 1)]


def test_each_gate_is_listed_with_its_releases():
    listed = {
        row["Gate"].strip("`"): (release(row["Exists from"])[:2], release(row["On from"])[:2])
        for row in table("Gate")
    }
    expected = {gate.name: (gate.since, gate.on_from) for gate in GATES.values()}
    assert {name: listed.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("column", "feature"),
    [
        ("One pool", Feature.EXTENDED_RESOURCES),
        ("Shares by memory", Feature.CONSUMABLE_CAPACITY),
        ("MIG on demand", Feature.PARTITIONABLE_DEVICES),
        ("Taints", Feature.DEVICE_TAINTS),
        ("Rules", Feature.TAINT_RULES),
    ],
)
def test_each_column_follows_its_gate(column, feature):
    since = GATES[Feature.DEVICE_TAINTS if feature is Feature.TAINT_RULES else feature].since
    for minor, row in RELEASES.items():
        word, _, first_patch = row[column].partition(", from ")
        assert word == ("yes" if minor >= GATES[feature].on_from else "gate" if minor >= since else "-")
        waits_for = CRASH_ON_ALL.fixed_in(minor) if feature is CRASH_ON_ALL.needs else None
        assert release(first_patch) == (waits_for or ())


def test_each_fault_of_the_scheduler_is_listed_with_its_releases_and_its_gate():
    assert [(row["The scheduler"], spans(row), row["Needs"].strip("`")) for row in OF_SCHEDULER] == [
        (
            fault.what,
            [((*first, 0)[:3], mended) for first, mended in fault.affects],
            GATES[fault.needs].name if fault.needs else "",
        )
        for fault in SCHEDULER_FAULTS
    ]


def test_each_release_names_the_faults_of_its_patches():
    for minor, row in RELEASES.items():
        names = [
            fault["Fault"]
            for fault in (*OF_SCHEDULER, *OF_KUBELET)
            if any(first[:2] <= minor and (*minor, 0) < mended for first, mended in spans(fault))
        ]
        assert row["[Faults](#known-faults)"] == (", ".join(names) or "-")


def test_the_kubelets_faults_are_those_that_the_doctor_warns_of():
    cluster = Cluster()
    versions = {f"v1.{minor}.{patch}" for minor in range(32, NEWEST[1] + 1) for patch in range(6)}
    for version in versions:
        cluster.add_node(version, ready())
        cluster.set_software(version, version, "containerd://2.1.4")
    findings = cluster.examine()["kubelet"].findings
    assert {(it.problem.code, node) for it in findings for node in it.nodes} == {
        (Code(row["`doctor` warns with"].strip("`")), version)
        for row in OF_KUBELET
        for version in versions
        if any(first <= release(version) < mended for first, mended in spans(row))
    }


def test_only_the_harness_releases_are_said_to_be_run():
    assert set(re.findall(r"Run on ([0-9.]+[0-9])", PAGE)) == set(VERSIONS)
