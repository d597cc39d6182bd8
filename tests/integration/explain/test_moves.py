"""The advice on pods to move, as `explain` gives it and as it turns out when it is followed."""

import pytest

from adapters.k8s.api import POD
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import asking, claiming, workload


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
