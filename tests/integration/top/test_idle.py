"""`gpudra top --idle` finds what is idle on an embedded cluster, and who would run without it."""

from datetime import UTC, datetime, timedelta

import pytest

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD
from core.errors import Code, Unreachable
from gpudra.scenarios import manifests
from gpudra.scenarios.steps.claims import immediate_claim
from tests.support.diagnostics.usage import SILENT, Agents, configure, loaded
from tests.support.diagnostics.workloads import asking, claiming, failing, waiting_pod
from tests.support.scheduling.manifests import apart, container, near, term

BUSY, IDLE = "memory=1Gi,utilization=50", "memory=1Gi,utilization=0"


@pytest.fixture(params=["dra", "device-plugin", "limits through dra"])
def pod(request, world, tmp_path):
    """Gives the builder of a pod that asks for GPUs, under each API."""
    if request.param == "limits through dra":
        world.use_release((1, 36))
        world.api.patch(
            DEVICE_CLASS, "gpu.nvidia.com", "", {"spec": {"extendedResourceName": "nvidia.com/gpu"}}
        )
    api = request.param.rpartition(" ")[2]
    configure(world, tmp_path, f"{{version: v1, gpus: [{{match: {{}}, api: {api}}}]}}")
    return claiming if request.param == "dra" else asking


def start(world, spec, running, waiting=(), seconds=120):
    world.add_node("node-1", spec)
    world.apply(running)
    world.apply(waiting)
    agents = Agents(world)
    agents.watch(seconds)
    return agents


def not_yet_tried(world, items):
    """Store a pod that the scheduler has not looked at."""
    waiting_pod(world, items, "")
    world.api.patch(POD, items[-1]["metadata"]["name"], "default", {"status": {"phase": "Pending"}})


@pytest.fixture
def idle(gpudra):
    """Gives the names of what has been idle for a minute, and of the pods that would run and would wait."""

    def idle(*flags):
        report = gpudra("top", "--idle", "1m", "-o", "json", *flags).json
        lists = report["pods"], report["idle"]["wouldRun"], report["idle"]["wouldWait"]
        return tuple([it["pod"] or it["claim"] for it in each] for each in lists)

    return idle


def test_one_idle_gpu_is_promised_to_one_pod_and_that_pod_then_runs(world, pod, idle, gpudra):
    start(world, "t4:2", [*loaded(pod("busy"), BUSY), *loaded(pod("lazy"), IDLE)], [*pod("a"), *pod("b")])
    assert idle() == (["lazy"], ["a"], ["b"])
    result = gpudra("top", "--idle", "1m")
    assert result.status == 0
    assert result.out.endswith(
        "Idle for 1m: 1.00 GPUs, held by 1 pod\n"
        "Without them, 1 waiting pod would run:\n"
        "  default/a on node-1\n"
        "Would still wait: default/b\n"
    )
    world.delete(POD, "lazy")
    world.eventually(lambda: None)
    assert [world.api.get(POD, name, "default")["spec"].get("nodeName") for name in "ab"] == ["node-1", None]


def test_a_pod_that_needs_more_than_is_idle_does_not_hold_up_the_next(world, pod, idle):
    start(world, "t4:2", [*loaded(pod("busy"), BUSY), *pod("lazy")], [*pod("a-big", 2), *pod("b")])
    assert idle() == (["lazy"], ["b"], ["a-big"])


def test_a_pod_that_could_run_anyway_is_left_out_and_takes_its_gpu(world, pod, idle):
    start(world, "t4:2", pod("lazy"))
    for name in "abc":
        not_yet_tried(world, pod(name))
    assert idle() == (["lazy"], ["b"], ["c"])


def test_pods_are_tried_in_the_schedulers_order_and_only_where_they_may_run(world, idle):
    start(world, "t4", claiming("lazy"))
    not_yet_tried(world, claiming("a-gated", priority=9, schedulingGates=[{"name": "queue"}]))
    not_yet_tried(world, claiming("b-elsewhere", priority=9, nodeSelector={"zone": "b"}))
    not_yet_tried(world, claiming("c-low"))
    not_yet_tried(world, claiming("d-high", priority=5))
    assert idle() == (["lazy"], ["d-high"], ["b-elsewhere", "c-low"])


def test_a_pod_is_promised_a_gpu_only_where_cpu_and_other_pods_allow(world, idle):
    start(world, "t4:3", claiming("lazy", 3))
    world.api.patch(NODE, "node-1", "", {"status": {"allocatable": {"cpu": "3"}}})
    containers = [container(requests={"cpu": 2})]
    not_yet_tried(world, claiming("a-follower", affinity=near(term("web"))))
    for name in "b-web", "c-greedy":
        not_yet_tried(world, claiming(name, containers=containers))
    not_yet_tried(world, claiming("d-shy", affinity=apart(term("web"))))
    world.api.patch(POD, "b-web", "default", {"metadata": {"labels": {"app": "web"}}})
    assert idle() == (["lazy"], ["b-web", "a-follower"], ["c-greedy", "d-shy"])


def sharing(claim, **loads):
    pods = (loaded([manifests.pod_using(name, claim)], load)[0] for name, load in loads.items())
    return [manifests.claim(claim, manifests.claim_spec()), *pods]


@pytest.mark.parametrize(
    ("load", "expected"), [(BUSY, (["x"], [], ["a"])), (IDLE, (["x", "y"], ["a"], []))], ids=["busy", "idle"]
)
def test_a_shared_claim_is_freed_only_if_all_its_pods_are_idle(world, idle, load, expected):
    start(world, "t4", sharing("shared", x=IDLE, y=load), claiming("a"))
    assert idle() == expected


def test_waiting_pods_that_share_a_claim_need_its_gpu_once(world, idle):
    start(world, "t4", claiming("lazy"), [*sharing("shared", a=BUSY, b=BUSY), *claiming("c")])
    assert idle() == (["lazy"], ["a", "b"], ["c"])


def test_a_pod_with_one_busy_gpu_is_listed_apart_and_frees_nothing(world, pod, idle, gpudra):
    agents = start(world, "t4:2", pod("half", 2), pod("a"))
    page = agents.page("node-1")
    body = page.body.replace(b'"idleSeconds":', b'"idleSeconds":0,"unread":', 1)
    agents.answers["node-1"] = page._replace(body=body)
    assert idle() == ([], [], ["a"])
    (partly,) = gpudra("top", "--idle", "1m", "-o", "json").json["idle"]["partlyIdle"]
    assert (partly["pod"], [it["gpu"] for it in partly["devices"]]) == ("half", ["gpu-1"])
    assert "only some of their devices idle:\nPOD" in gpudra("top", "--idle", "1m").out


def allocated_ago(world, claim, seconds):
    at = (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
    world.api.patch(CLAIM, claim, "default", {"status": {"allocation": {"allocationTimestamp": at}}})


@pytest.mark.parametrize(("age", "expected"), [(3600, (["spare"], ["a"], [])), (0, ([], [], ["a"]))])
def test_a_claim_without_pods_is_idle_once_it_is_that_old(world, idle, age, expected):
    start(world, "t4", [immediate_claim("spare", manifests.claim_spec())], claiming("a"))
    allocated_ago(world, "spare", age)
    assert idle() == expected


def test_a_claim_that_a_waiting_pod_will_use_is_not_given_to_another(world, idle):
    start(world, "t4", [immediate_claim("spare", manifests.claim_spec())], claiming("a"))
    allocated_ago(world, "spare", 3600)
    not_yet_tried(world, [manifests.pod_using("owner", "spare")])
    assert idle() == (["spare"], [], ["a"])


def test_only_the_namespaces_idle_pods_are_given_up(world, idle):
    theirs = manifests.in_namespace("web", claiming("theirs"))
    start(world, "t4:2", [*claiming("ours"), *theirs], [*claiming("a"), *claiming("b")])
    assert idle() == (["ours", "theirs"], ["a", "b"], [])
    assert idle("-n", "web") == (["theirs"], ["a"], ["b"])


def test_a_busy_fleet_has_nothing_idle(world, gpudra):
    start(world, "t4:2", loaded(claiming("busy"), BUSY))
    result = gpudra("top", "--idle", "90s")
    assert (result.status, result.out) == (0, "No pod or claim has been idle for 1m30s.\n")


def test_an_agent_that_has_watched_too_briefly_is_named(world, gpudra):
    start(world, "t4", claiming("lazy"))
    result = gpudra("top", "--idle", "1h")
    assert result.status == 1
    assert result.out.startswith(
        "No pod or claim is known to have been idle for 1h.\n"
        "Agents that have watched for less than 1h: node-1 (2m"
    )


def test_a_pod_whose_utilization_the_gpu_cannot_tell_is_never_called_idle(world, gpudra):
    partition = manifests.pod_with_own_claim("part", manifests.partitions_spec(["2g.12gb"]))
    start(world, "a30@mig=2g.12gb", loaded(partition, IDLE))
    result = gpudra("top", "--idle", "1m")
    assert result.status == 1
    assert result.out.endswith("Agents cannot tell whether these are idle: default/part.\n")


def test_a_silent_agents_pods_are_never_called_idle(world, idle, gpudra):
    start(world, "t4", claiming("lazy"), claiming("a")).answers["node-1"] = SILENT
    assert idle() == ([], [], ["a"])
    result = gpudra("top", "--idle", "1m")
    assert (result.status, "Use is not known on node-1" in result.out) == (3, True)


def test_without_the_rights_for_a_forecast_the_idle_pods_are_still_listed(world, gpudra):
    start(world, "t4", claiming("lazy"), claiming("a"))
    failing(world, [NODE.plural], Unreachable(Code.API_FORBIDDEN, "It is forbidden", "Allow it"))
    result = gpudra("top", "node-1", "--idle", "1m")
    assert result.status == 3
    assert "default/lazy" in result.out
    assert "It is not known which pods would then run.\n  ApiForbidden: " in result.out
