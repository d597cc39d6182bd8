"""deploy/kind/up, with stand-ins for Docker, kind and Helm that only record how they were called."""

import shutil

import pytest

from tests.support.cluster.commands import run
from tests.support.paths import REPOSITORY

SCRIPT = REPOSITORY / "deploy/kind/up"
RECORDER = """#!/bin/sh
echo "${0##*/} $*" >>"$CALLS"
case "$1 $2" in
  "image inspect") echo sha256:00000000123456789abc ;;
  "get clusters") echo "$CLUSTERS" ;;
esac
"""


@pytest.fixture
def programs(tmp_path):
    for name in "bash", "dirname", "grep":
        (tmp_path / name).symlink_to(shutil.which(name))
    for name in "docker", "kind", "helm":
        (tmp_path / name).write_text(RECORDER)
        (tmp_path / name).chmod(0o755)
    return tmp_path


@pytest.mark.parametrize(("clusters", "creates"), [("gpudra-old", True), ("other\ngpudra", False)])
def test_it_installs_the_image_that_it_loaded_on_its_own_cluster_only(programs, clusters, creates):
    env = {"PATH": str(programs), "CALLS": str(programs / "calls"), "CLUSTERS": clusters}
    run([SCRIPT, "--set", "logLevel=debug"], env=env, cwd=programs)

    calls = (programs / "calls").read_text()
    assert ("kind create cluster" in calls) == creates
    *_, load, install = calls.splitlines()
    assert load == "kind load docker-image --name gpudra localhost/gpudra:kind-123456789abc"
    assert "--kube-context kind-gpudra" in install
    assert install.endswith("image.tag=kind-123456789abc --wait --set logLevel=debug")
    files = [word for word in calls.split() if word.startswith("deploy/")]
    assert len(files) == 3 + creates
    assert all((REPOSITORY / file).exists() for file in files)


def test_a_missing_program_is_named_before_anything_is_built(programs):
    (programs / "helm").unlink()
    result = run([SCRIPT], env={"PATH": str(programs), "CALLS": str(programs / "calls")}, check=False)
    assert result.returncode == 2
    assert "helm is not on PATH" in result.stderr
    assert not (programs / "calls").exists()
