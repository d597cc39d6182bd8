"""gpudra as users install it: from a wheel or a git URL, into an environment far from this checkout."""

import json
import shutil
from urllib.request import urlopen

import pytest

from gpudra.scenarios import manifests
from tests.support.cluster.commands import run
from tests.support.dashboard.browser import dashboard
from tests.support.paths import REPOSITORY

pytestmark = pytest.mark.xdist_group("packages")


@pytest.mark.parametrize("command", ["gpudra", "kubectl-gpudra"])
def test_simulate_works(installed, command, tmp_path):
    selector = "device.attributes['gpu.nvidia.com'].productName == 'Tesla T4'"
    documents = manifests.pod_with_own_claim("app", manifests.claim_spec(selector=selector))
    (tmp_path / "app.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    argv = [installed / command, "simulate", "--node=old=p4", "--node=new=t4", "app.yaml", "--output=json"]

    (pod,) = json.loads(run(argv, cwd=tmp_path, env={}).stdout)["pods"]
    assert (pod["phase"], pod["node"], len(pod["containers"][0]["gpus"])) == ("Running", "new", 1)


def test_the_dashboard_serves_every_file_of_its_page(installed):
    with dashboard("--node=t4", program=installed / "gpudra") as url:
        for file in (REPOSITORY / "gpudra/dashboard/static").iterdir():
            with urlopen(url + file.name) as response:
                assert response.read() == file.read_bytes()


def test_the_package_offers_its_types(installed):
    assert list(installed.parent.glob("lib/*/site-packages/gpudra/py.typed"))


def test_a_report_finds_its_static_files(installed, tmp_path):
    (tmp_path / "jobs.csv").write_text("submit,duration,gpus\n0,1,1\n")
    run([installed / "gpudra", "replay", "jobs.csv", "--node=t4", "--html=page.html"], cwd=tmp_path, env={})
    assert (REPOSITORY / "gpudra/reports/static/report.css").read_text() in (
        tmp_path / "page.html"
    ).read_text()


def test_a_users_scenarios_run(installed, tmp_path):
    shutil.copytree(REPOSITORY / "examples/scenarios", tmp_path / "mine")
    result = run([installed / "gpudra", "test", "mine"], cwd=tmp_path, env={})
    assert result.stdout.endswith("2 scenarios: 2 passed\n")
