"""GPUDRA_KUBERNETES_BIN, and what the harness passes to the programs of each release."""

import pytest

from tests.support.cluster import programs
from tests.support.cluster.clusters import GATES_ON_IN_1_36, MAIN_GATES, gates_to_pass, optional_apis
from tests.support.cluster.release import PROGRAMS, UnusablePrograms


@pytest.fixture
def given(tmp_path, monkeypatch):
    for name in PROGRAMS:
        write_program(tmp_path / name, "echo Kubernetes v1.36.3-gke.1")
    monkeypatch.setenv(programs.BIN_VARIABLE, str(tmp_path))
    return tmp_path


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda kubelet: kubelet.unlink(), "has no executable kubelet"),
        (lambda kubelet: kubelet.chmod(0o644), "has no executable kubelet"),
        (lambda kubelet: kubelet.write_bytes(b"\x7fELF"), "kubelet does not run"),
        (lambda kubelet: write_program(kubelet, "echo Kubernetes v0.0.0-master"), "names no release"),
        (lambda kubelet: write_program(kubelet, "echo Kubernetes v1.35.0"), "mixes .* kubelet 1.35.0"),
        (lambda kubelet: kubelet.parent.rename(f"{kubelet.parent}-moved"), "is not a directory"),
    ],
)
def test_a_directory_that_is_not_one_whole_release_is_refused(given, spoil, complaint):
    spoil(given / "kubelet")
    with pytest.raises(UnusablePrograms, match=f"GPUDRA_KUBERNETES_BIN: .*{complaint}.* Set it to"):
        programs.install()


@pytest.mark.parametrize(
    ("minor", "off_by_default", "api"),
    [
        (34, GATES_ON_IN_1_36, ["v1alpha3"]),
        (35, MAIN_GATES, ["v1alpha3"]),
        (36, ["DRADeviceTaintRules"], ["v1beta2"]),
        (37, [], []),
    ],
)
def test_the_main_cluster_asks_a_release_only_for_what_it_has_off(minor, off_by_default, api):
    gates = gates_to_pass({**MAIN_GATES, "DynamicResourceAllocation": True}, {*off_by_default, "Other"})
    assert gates == dict.fromkeys(off_by_default, True)
    assert optional_apis(minor, gates) == {f"resource.k8s.io/{version}" for version in api}
    assert optional_apis(minor, {}) == set()


def test_a_gate_that_is_switched_off_or_misspelt_is_left_for_the_programs_to_judge():
    wanted = {"DRADeviceTaints": False, "DRADeviceTaint": True}
    assert gates_to_pass(wanted, set()) == wanted
