"""gpudra as users install it: from a wheel or a git URL, into an environment far from this checkout."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gpudra.scenarios import manifests
from gpudra.scenarios.looking import uuids_seen
from tests.harness.commands import run
from tests.paths import REPOSITORY
from tests.real_world import RealHost

pytestmark = pytest.mark.xdist_group("packages")

UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository with the working tree committed, so that what git ignores is missing, as for a user."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(REPOSITORY, folder, dirs_exist_ok=True, ignore=_not_source)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", "."], ["commit", "--message=Everything"]:
        run([*git, *command], cwd=folder, env=env)
    return folder


def _not_source(_, names):
    return [
        name
        for name in names
        if name in (".git", ".venv", ".hypothesis") or name.endswith(("cache", "cache__"))
    ]


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, clone, tmp_path_factory):
    """The bin folder of an environment that has gpudra and what it declares, and no tool of the tests."""
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+{clone.as_uri()}"
    if request.param == "wheel":
        run([UV, "build", f"--python={sys.executable}", "--out-dir", folder, clone], timeout=240)
        (source,) = folder.glob("*.whl")
    run([UV, "venv", f"--python={sys.executable}", folder / "env"])
    pins = REPOSITORY / "requirements.lock"
    run([UV, "pip", "install", f"--python={folder / 'env'}", f"--constraint={pins}", source], timeout=240)
    return folder / "env/bin"


@pytest.mark.parametrize("command", ["gpudra", "kubectl-gpudra"])
def test_simulate_works(installed, command, tmp_path):
    selector = "device.attributes['gpu.nvidia.com'].productName == 'Tesla T4'"
    documents = manifests.pod_with_own_claim("app", manifests.claim_spec(selector=selector))
    (tmp_path / "app.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    argv = [installed / command, "simulate", "--node=old=p4", "--node=new=t4", "app.yaml", "--output=json"]

    (pod,) = json.loads(run(argv, cwd=tmp_path, env={}).stdout)["pods"]
    assert (pod["phase"], pod["node"], len(pod["containers"][0]["gpus"])) == ("Running", "new", 1)


def test_a_users_scenarios_run(installed, tmp_path):
    shutil.copytree(REPOSITORY / "examples/scenarios", tmp_path / "mine")
    result = run([installed / "gpudra", "test", "mine"], cwd=tmp_path, env={})
    assert result.stdout.endswith("2 scenarios: 2 passed\n")


@pytest.mark.cluster
def test_run_gives_a_pod_its_card(installed, real):
    real.hosts.append(host := RealHost(real.node, flags=()))
    argv = ["env", "--chdir=/", "--unset=PYTHONPATH", installed / "gpudra", "run", "--fake-gpus=t4"]
    host.agent = real.node.spawn("agent", argv)
    host.await_log("Published devices")

    real.apply(manifests.pod_with_own_claim("app", manifests.claim_spec()))
    (card,) = host.machine.state().cards
    assert real.eventually(lambda: uuids_seen(real, "app")) == [card.hardware.uuid]
