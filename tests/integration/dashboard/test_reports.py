"""The pages of `--html` in Chromium, opened as files, and the FILEs that the flag refuses."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from core.model.config import MigPolicy, ServingApi
from core.model.document import Document
from core.node.config_manager import ConfigFlags
from gpudra.reports.maps import NodeOutline, nodes_to_draw
from gpudra.scenarios import manifests
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from tests.support.dashboard.browser import gpu, opened
from tests.support.diagnostics.copied_fleets import discovered, objects_of, plugin_node, running, save_fleet
from tests.support.diagnostics.workloads import GPU, allocatable, asking, claiming, workload
from tests.support.paths import REPOSITORY

pytestmark = pytest.mark.xdist_group("dashboard")

MARKUP = "</script><img src=x onerror=alert(1)><!--"
PAGE = Path("report.html")
COMMANDS = {
    "simulate": ("simulate", "--node=t4", "input"),
    "plan": ("plan", "--node-type=t4", "input"),
    "replay": ("replay", "--node=t4", "input"),
}


@contextmanager
def report(browser, **options):
    with opened(browser, PAGE.resolve().as_uri(), **options) as page:
        assert page.locator(".answer").count() == 1
        yield page


def saved(items):
    Path("pods.json").write_text(allocatable(items))
    return "pods.json"


def part(page, title):
    return page.locator(f'[aria-label="{title}"]')


def widths(marks):
    """Return how much of its parent's width each mark takes."""
    script = "all => all.map(it => it.getBoundingClientRect().width / it.parentNode.clientWidth)"
    return pytest.approx(marks.evaluate_all(script), abs=0.02)


def extent(chart, mark):
    """Return where a mark begins and ends in time, and how high it reaches on the chart's own axis."""
    box = chart.locator(mark).evaluate(
        "it => { const { x, y, width } = it.getBBox(); return [x, y, width]; }"
    )
    left, top, width = (it / 1000 for it in box)
    highest = float(chart.locator(".ticks.up span").last.inner_text())
    return pytest.approx((left, left + width, (1 - top) * highest), abs=0.01)


def described():
    return json.loads(re.search(r'type="application/json">(.*)</script>', PAGE.read_text())[1])


def holders_drawn():
    (drawn,) = described()["sections"][-1]["blocks"][0]["maps"]
    return [[pod for it in each["holders"] for pod in it["pods"]] for each in drawn["nodes"][0]["gpus"]]


def test_simulate_draws_who_holds_each_partition_share_and_replica(gpudra, browser):
    example = REPOSITORY / "examples/dashboard"
    result = gpudra("simulate", f"--config={example}/configs", example / "teams.yaml", "--html", PAGE)

    assert (result.status, result.out.splitlines()[-1]) == (1, "29 of 31 pods running, on 14 of 16 GPUs.")
    with report(browser) as page:
        answer = "29 of 31 pods running, on 14 of 16 GPUs. 2 GPUs short (NVIDIA H200)."
        expect(page.locator(".answer.fault h2")).to_have_text(answer)
        expect(page.locator(".entry h3")).to_have_text("research/sweep-0, research/sweep-1")
        expect(page.locator("[data-gpu]")).to_have_count(16)
        expect(gpu(page, "mig/gpu-0").locator(".profile")).to_have_text(["3g.40gb", "3g.40gb"])
        assert widths(gpu(page, "lab/gpu-0").locator(".held")) == [0.25] * 3
        assert widths(gpu(page, "serve/gpu-2").locator(".held")) == [24 / 45]
        gpu(page, "serve/gpu-2").click()
        expect(page.locator(".holders li")).to_have_text(re.compile("search/rank-2.*53% · 24 GiB"))
        page.keyboard.press("Escape")
        page.get_by_role("searchbox").fill("pretrain")
        expect(page.locator("[data-gpu]")).to_have_count(3)


def test_simulate_shows_a_lost_node_the_moves_and_what_is_left_out(gpudra, browser):
    unknown = {
        "apiVersion": "x.io/v1",
        "kind": "Run",
        "metadata": {"name": MARKUP},
        "spec": asking("p")[0]["spec"],
    }
    pods = [*workload("Deployment", replicas=3), *workload("Deployment", claiming("big", 3), "big"), unknown]
    nodes = "--node=a=t4", "--node=b=t4:3", "--node=c=t4:3"
    result = gpudra("simulate", *nodes, "--fail-node=a", saved(pods), "--html", PAGE, "-o", "json")

    with report(browser) as page:
        expect(page.locator(".answer h2")).to_contain_text("This answer is incomplete")
        expect(part(page, "Not simulated")).to_contain_text(MARKUP)
        moved = [f"default/{it['name']}" for it in result.json["displacedPods"]]
        expect(part(page, "Displaced pods").locator("td:first-child")).to_have_text(moved)
        expect(part(page, "a")).to_contain_text("lost with --fail-node")
        expect(part(page, "Pods to move")).to_contain_text(result.json["advice"][0]["moves"][0]["pod"])


def test_a_copied_node_with_no_agent_is_drawn_with_its_old_and_new_pods(gpudra):
    fleet = [plugin_node("old", {GPU: 4}, discovered("Tesla-T4", 4, 15360)), running("there", "old")]
    gpudra("simulate", save_fleet(fleet), saved(asking("new", 2)), "--html", PAGE)

    assert holders_drawn() == [["default/there"], ["default/new"], ["default/new"], []]
    assert "not always known which GPU" in PAGE.read_text()


def test_a_pod_that_a_copied_report_lists_is_drawn_once(gpudra):
    world = EmbeddedCluster()
    world.add_node(Settings("old", config_flags=ConfigFlags(ServingApi.DEVICE_PLUGIN)), "t4:2")
    world.apply([Document("pod", *asking("there"))])
    gpudra("simulate", save_fleet(objects_of(world.cluster)), "--html", PAGE)
    assert holders_drawn() == [["default/there"], []]


def test_the_answer_counts_a_copied_gpu_once_however_many_partitions_it_offers(gpudra):
    world = EmbeddedCluster()
    world.add_node(Settings("old", config_flags=ConfigFlags(mig=MigPolicy.DYNAMIC)), "h100:2")
    world.settle()
    gpudra("simulate", save_fleet(objects_of(world.cluster)), saved(claiming("new")), "--html", PAGE)
    assert described()["answers"] == ["1 of 1 pod running, on 1 of 2 GPUs."]


def test_the_answer_says_which_gpus_it_does_not_count(gpudra):
    fleet = save_fleet([plugin_node("old", {GPU: 4}, discovered("Tesla-T4", 4, 15360))])
    result = gpudra("simulate", fleet, "--node=new=t4", saved([*asking("a", 2), *asking("b")]))
    assert result.out.splitlines()[-1] == (
        "2 of 2 pods running, on 1 of 1 GPU, not counting those that a device plugin serves on 1 copied node."
    )


def test_a_map_that_is_cut_short_keeps_named_and_rare_nodes():
    nodes = [*(NodeOutline(f"full-{it}", 8, "full") for it in range(100)), NodeOutline("idle", 8, "idle")]
    assert nodes_to_draw(nodes, 32, first={"full-70"}) == {"full-70", "full-0", "idle", "full-1"}


def test_plan_compares_its_options_and_has_a_map_of_each(gpudra, browser):
    spec = manifests.claim_spec()
    spec["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": "7Gi"}}
    pods = saved(workload("Deployment", manifests.pod_with_own_claim("w", spec), replicas=4))
    types = "--node-type=small=t4", "--node-type=large=t4:4", "--price=small=2", "--price=large=6"
    assert gpudra("plan", *types, pods, "--html", PAGE).status == 0

    with report(browser) as page:
        expect(page.locator(".answer.ok h2")).to_have_text(
            "2 x small (2 GPUs, cost 4) runs 4 pods with GPUs shared by memory. That is the minimum. "
            "With no change, it takes 1 x large (4 GPUs, cost 6)."
        )
        labels = ["2 x small, shares", "1 x large, whole GPUs", "4 x small, whole GPUs"]
        expect(part(page, "Options").locator(".label")).to_have_text(labels)
        assert widths(part(page, "Options").locator(".track .first")) == [4 / 8, 6 / 8, 8 / 8]
        expect(page.locator(".node")).to_have_count(2)
        assert widths(page.locator(".map .held")) == [7 / 15] * 4
        page.get_by_role("link", name=labels[1]).click()
        expect(page.locator(".node")).to_have_count(1)


def test_replay_charts_the_waiting_and_keeps_names_as_text_on_a_phone(gpudra, browser):
    Path("jobs.csv").write_text(
        f"name,submit,duration,gpus\n{MARKUP},3600,6h,3\nnext,10800,4h,2\nhalf,3600,1h,0.5\n"
    )
    Path("nodes.csv").write_text(f"name,model,gpus\n{MARKUP},T4,4\n")
    command = "replay", "jobs.csv", "--nodes=nodes.csv"
    assert gpudra(*command, "--html", PAGE) == gpudra(*command)

    with report(browser, viewport={"width": 400, "height": 800}, color_scheme="dark") as page:
        expect(page.locator(".answer h2")).to_contain_text("1 of 3 jobs waited on 4 GPUs")
        use = part(page, "GPUs in use")
        expect(use.locator(".axis")).to_have_text(["GPUs", "Time since the first job arrived, in hours"])
        expect(use.locator(".ticks.across span")).to_have_text(["0", "5", "10"])
        assert (extent(use, "path.capacity"), extent(use, "path.peak")) == ((0, 1, 4), (0, 1, 3.5))
        assert extent(use, "path.waits").expected[:2] == pytest.approx((0.2, 0.6), abs=0.01)
        assert extent(part(page, "GPUs that the waiting jobs ask for"), "path.mean") == (0, 1, 2)
        assert extent(part(page, "GPUs free but of no use to the waiting jobs"), "path.mean") == (0, 1, 1)
        assert widths(page.locator(".track .first")) == [0, 1, 0]
        expect(page.locator(".node h3")).to_have_text(MARKUP)
        expect(page.locator(".tile .holder")).to_have_text([MARKUP] * 3 + ["half"])
        assert page.evaluate("[document.images.length, document.documentElement.scrollWidth]") == [0, 400]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("missing/report.html", "cannot be written: No such file"),
        (".", "is a directory"),
        ("input", "is one of the inputs"),
        ("link.html", "is one of the inputs"),
        ("forgotten.yaml", "is a .yaml file"),
        ("-", "standard output"),
    ],
)
def test_a_file_that_must_not_be_written_is_refused_before_the_input_is_read(gpudra, command, file, cause):
    Path("input").write_text("{ not read")
    Path("link.html").symlink_to("input")
    assert cause in gpudra(*COMMANDS[command], f"--html={file}").refusal()
    assert Path("input").read_text() == "{ not read"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_failed_run_leaves_the_file_as_it_was(gpudra, command):
    Path("input").write_text("{ wrong")
    PAGE.write_text("earlier")
    assert "--html" not in gpudra(*COMMANDS[command], "--html", PAGE).refusal()
    assert (PAGE.read_text(), sorted(map(str, Path().iterdir()))) == ("earlier", ["input", "report.html"])


def test_a_page_is_replaced_through_a_link_and_keeps_its_mode(gpudra):
    Path("input").write_text("submit,duration,gpus\n0,1,1\n")
    PAGE.touch(0o600)
    Path("latest.html").symlink_to(PAGE)
    gpudra(*COMMANDS["replay"], "--html=latest.html")
    assert (described()["command"], PAGE.stat().st_mode & 0o777) == ("replay", 0o600)
