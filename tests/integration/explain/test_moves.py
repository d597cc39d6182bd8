"""The advice on pods to move, as `explain` gives it and as it turns out when it is followed."""

import pytest

from adapters.k8s.api import POD
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.gangs import SOURCES
from adapters.k8s.operators.objects import patch_at
from gpudra.scenarios import manifests
from tests.support.diagnostics.copied_fleets import discovered, plugin_node, running, save_fleet
from tests.support.diagnostics.workloads import GPU, asking, claiming, workload


def partition(name, profile):
    return manifests.pod_with_own_claim(name, manifests.partitions_spec([profile]))


def share(name, memory):
    request = {
        "deviceClassName": "shared-by-memory.gpu.nvidia.com",
        "capacity": {"requests": {"memory": memory}},
    }
    return manifests.pod_with_own_claim(
        name, {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}
    )


def phases(world):
    return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in world.api.find(POD)}


def fill(world, *pods, ending=()):
    for items in pods:
        world.apply(items)
    for name in ending:
        world.delete(POD, name)
    world.eventually(lambda: None)


def follow(world, advice, originals):
    moved = [move["pod"].removeprefix("default/") for move in advice["moves"]]
    fill(world, ending=moved)
    fill(world, *(originals[name] for name in moved))


@pytest.mark.parametrize(("pod_of", "rule"), [(claiming, "dra"), (asking, "dra"), (asking, "device-plugin")])
def test_one_small_pod_makes_way_for_a_large_one(world, explain, configured_node, pod_of, rule):
    configured_node("t4:4", f"api: {rule}")
    world.add_node("m", "t4:4")
    small = {name: pod_of(name) for name in "ab"}
    fill(world, *small.values(), pod_of("p", 4))

    advice = explain("pod/p", "-o", "json").json["advice"]

    (move,) = advice["moves"]
    assert (advice["smallest"], move["from"], move["to"]) == (
        True,
        advice["node"],
        *{"m", "n"} - {move["from"]},
    )
    assert f"It would fit on {advice['node']} after moving 1 pod:" in explain().out
    follow(world, advice, small)
    assert set(phases(world).values()) == {"Running"}


@pytest.mark.parametrize(
    ("spec", "rule", "small", "large"),
    [
        ("h100", "mig: dynamic", lambda name: partition(name, "1g.10gb"), partition("p", "3g.40gb")),
        ("l40s:2", "shareBy: memory", lambda name: share(name, "11Gi"), share("p", "40Gi")),
    ],
    ids=["partitions", "shares"],
)
def test_a_pod_moves_within_its_node(world, explain, configured_node, spec, rule, small, large):
    configured_node(spec, rule)
    pods = {name: small(name) for name in "abcdefg"}
    fill(world, *pods.values(), ending="bcdef")
    fill(world, large)

    advice = explain("pod/p", "-o", "json").json["advice"]

    assert [(move["from"], move["to"], len(move["toDevices"])) for move in advice["moves"]] == [("n", "n", 1)]
    assert "of the same node. It has no controller" in explain().out
    follow(world, advice, pods)
    assert phases(world) == dict.fromkeys("agp", "Running")


def test_pods_that_free_nothing_or_must_stay_are_not_moved(world, explain):
    for name in "mn":
        world.add_node(name, "t4:2")
    shared = [
        manifests.claim("both", manifests.claim_spec()),
        *(manifests.pod_using(it, "both") for it in "ab"),
    ]
    fill(world, shared)
    (other,) = {"m", "n"} - {world.api.get(POD, "a", "default")["spec"]["nodeName"]}
    fill(
        world,
        workload("DaemonSet", claiming("w", nodeSelector={manifests.HOSTNAME: other})),
        claiming("p", 2),
    )

    assert (phases(world)["p"], explain("pod/p", "-o", "json").json["advice"]) == ("Pending", None)


def test_a_user_who_may_not_list_all_pods_gets_no_advice(world, explain, as_tenant):
    for name in "mn":
        world.add_node(name, "t4:2")
    fill(world, claiming("a"), claiming("b"), claiming("p", 2))
    assert explain("pod/p", "-o", "json").json["advice"]

    as_tenant()

    assert explain("pod/p", "-o", "json").json["advice"] is None


def test_simulate_names_the_pod_to_move(simulate):
    pods = [*asking("small-0"), *asking("small-1"), *asking("big", 4)]

    (advice,) = simulate(pods, "--node=n:2=t4:4").json["advice"]

    assert (advice["pod"], [(it["pod"], it["to"]) for it in advice["moves"]]) == (
        "default/big",
        [("default/small-0", "n-2")],
    )
    text = simulate(pods, "--node=n:2=t4:4", output="text").out
    assert "default/big would fit on n-1 after moving 1 pod:\n  default/small-0 fits on n-2." in text


def test_simulate_moves_the_pods_of_a_real_fleet(world, simulate):
    for name in "mn":
        world.add_node(name, "t4:2")
    fill(world, workload("Deployment", replicas=2))

    (advice,) = simulate(claiming("p", 2), "--cluster").json["advice"]

    assert [(it["pod"], it["to"], it["hasController"]) for it in advice["moves"]] == [
        ("default/w-0", "n", True)
    ]


def test_simulate_advises_when_cpu_is_what_is_scattered(simulate):
    def with_cpu(name, amount):
        (pod,) = asking(name)
        pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": amount}
        return pod

    fleet = save_fleet([plugin_node(name, {GPU: 4, "cpu": 8}) for name in "mn"])
    report = simulate([with_cpu("a", "3"), with_cpu("b", "3"), with_cpu("big", "7")], fleet).json
    assert (report["fragmented"], [len(it["moves"]) for it in report["advice"]]) == (True, [1])


def test_a_pod_that_names_its_node_is_not_moved(simulate):
    pods = [*asking("a", nodeName="n-1"), *asking("b", nodeName="n-2"), *asking("big", 2)]
    report = simulate(pods, "--node=n:2=t4:2", "--api=device-plugin").json
    assert (report["fragmented"], report["advice"]) == (True, [])


def test_a_pod_that_a_rehearsal_kept_on_its_node_may_still_move(simulate):
    nodes = [plugin_node(name, {GPU: 2}, discovered("Tesla-T4", 2, 15360)) for name in "mn"]
    fleet = save_fleet([*nodes, running("a", "m"), running("b", "n")])
    (advice,) = simulate(asking("big", 2), fleet, "--rehearse").json["advice"]
    assert [(it["pod"], it["to"]) for it in advice["moves"]] == [("default/a", "n")]


@pytest.mark.parametrize("path", [path for source in SOURCES for path in source.names], ids=str)
def test_the_advice_warns_of_a_member_of_a_gang(simulate, path):
    members = [merge(running(name, name), patch_at(path, "g")) for name in "mn"]
    fleet = save_fleet([*(plugin_node(name, {GPU: 2}) for name in "mn"), *members])
    assert "so its whole job may restart" in simulate(asking("big", 2), fleet, output="text").out
