"""`gpudra simulate` as a planner: workloads, many nodes, real fleets, use and stranded capacity."""

import pytest

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE
from adapters.k8s.memory.api_server import merge
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import (
    GPU,
    TAINTS,
    affinity,
    allocatable,
    asking,
    claiming,
    node,
    places,
    use,
    workload,
)


@pytest.mark.parametrize(
    "kind", ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job", "CronJob"]
)
def test_each_workload_kind_makes_its_pods(simulate, kind):
    size = {"parallelism" if kind.endswith("Job") else "replicas": 3}
    result = simulate(workload(kind, **size), "--node=n:2=t4")
    assert (result.status, places(result), result.json["notes"]) == (1, ["n-1", "n-2", None], [])


def test_a_daemon_set_covers_the_nodes_that_suit_it_even_if_cordoned(simulate):
    nodes = [node("tainted", taints=TAINTS), node("n-2", unschedulable=True)]
    result = simulate(
        [*nodes, *workload("DaemonSet")], "--node=n:2=t4", "--node=tainted=t4", "--node=cpu=none"
    )

    assert places(result) == ["n-1", "n-2", None]
    assert result.json["pods"][2]["reason"].startswith("NoDevicesFit: cpu: It publishes no devices")


def test_a_daemon_set_that_suits_no_node_is_named(simulate):
    result = simulate(workload("DaemonSet", claiming("w", nodeSelector={"pool": "other"})), "--node=t4")

    assert [note.partition(",")[0] for note in result.json["notes"]] == ["DaemonSet default/w has no pod"]


def test_what_is_exported_beside_its_owner_is_not_made_twice(simulate):
    def exported(body, uid, owner):
        owners = [{"apiVersion": "apps/v1", "kind": "Any", "name": "w", "uid": owner}]
        return merge(body, {"metadata": {"uid": uid, "ownerReferences": owners}})

    template, deployment = workload("Deployment")
    copies = exported(workload("ReplicaSet")[1], "r", "d"), exported(claiming("w")[1], "p", "r")

    assert places(simulate([template, exported(deployment, "d", "absent"), *copies], "--node=n=t4")) == ["n"]


def test_node_manifests_describe_all_copies_or_make_a_node(simulate):
    nodes = [node("big", {"pool": "big"}), node("own", {"pool": "own"}, {"gpudra.dev/fake-gpus": "l4"})]
    pods = claiming("w", affinity=affinity([("pool", "In", "big", "own")]))

    result = simulate([*nodes, *workload("Deployment", pods, replicas=4)], "--node=t4", "--node=big:02=t4")

    assert places(result) == ["big-01", "big-02", "own", None]


def test_each_copy_of_a_node_has_its_own_gpus_and_knows_what_they_can_do(simulate):
    tunable = claiming("w", selector="device.attributes['gpu.nvidia.com'].timeSliceConfigurable")
    result = simulate(workload("Deployment", tunable, replicas=4), "--node=n:3=p4,t4")

    t4s = [[each["gpus"][1]["uuid"]] for each in result.json["nodes"]]
    assert [pod["containers"][0]["gpus"] for pod in result.json["pods"]] == [*t4s, []]
    assert len({uuid for (uuid,) in t4s}) == 3


@pytest.mark.parametrize(
    ("pods", "api", "offer"), [(claiming, "dra", "Tesla T4"), (asking, "device-plugin", GPU)]
)
def test_what_is_free_is_stranded_where_no_further_pod_would_fit(simulate, pods, api, offer):
    result = simulate(
        workload("Deployment", pods("w", 3), replicas=2), "--node=t4:4", "--node=t4:8", "--api", api
    )
    assert use(result) == {offer: (12, 6, 1)}


def test_many_pods_are_told_by_workload_and_their_reason_once(simulate):
    text = simulate(workload("Deployment", replicas=60), "--node=n:5=t4:2", output="text").out
    lines = [" ".join(line.split()) for line in text.splitlines()]

    assert (lines[1], lines[3]) == ("default/w 10 50 0 5 10", "default/w-10 and 49 more")
    assert lines[-2].startswith("Not modelled: volumes and ports")


@pytest.fixture
def fleet(world, tmp_path):
    """Of two GPUs, one is held by a claim and its pod. Of four units on another node, three are."""
    world.api.patch(DEVICE_CLASS, "gpu.nvidia.com", "", {"spec": {"extendedResourceName": None}})
    world.add_node("real", "t4:2")
    world.apply([manifests.claim("held", manifests.claim_spec()), manifests.pod_using("holder", "held")])
    items = [body for kind in (NODE, SLICE, DEVICE_CLASS, CLAIM, POD) for body in world.api.find(kind)]
    status = {"capacity": {GPU: "4", "cpu": "8"}, "allocatable": {GPU: "4"}}
    items += [{**node("plugin"), "status": status}, *asking("old", 3, nodeName="plugin")]
    (tmp_path / "fleet.json").write_text(allocatable(items))
    return items


def test_a_real_fleet_keeps_what_is_held_and_may_be_added_to(simulate, fleet):
    wanted = [
        *workload("Deployment", replicas=3),
        *asking("a"),
        *asking("b"),
        manifests.pod_using("c", "held"),
    ]
    result = simulate(wanted, "--fleet=fleet.json", "--node=new=l4")

    assert places(result) == ["plugin", None, "real", "new", "real", None]
    assert use(result) == {GPU: (4, 4, 0), "NVIDIA L4": (1, 1, 0), "Tesla T4": (2, 2, 0)}
    assert result.json["pods"][2]["containers"][0]["gpus"] == [result.json["nodes"][0]["gpus"][0]["uuid"]]


def test_a_class_that_the_real_fleet_lacks_is_missed(simulate, fleet, world):
    world.api.delete(DEVICE_CLASS, "gpu.nvidia.com")
    assert simulate(claiming("p"), "--cluster").json["pods"][0]["code"] == "DeviceClassNotFound"


BAD = {
    "There is no node to simulate": ([], []),
    "'x' is not a number of nodes": ([], ["--node=n:x=t4"]),
    "999,999,999 nodes are too many": ([], ["--node=n:999999999=t4"]),
    "6,000 nodes are too many": ([], ["--node=a:3000=t4", "--node=b:3000=t4"]),
    "each give a fleet": ([], ["--cluster", "--fleet=in.json"]),
    "--context is only for --cluster": ([], ["--node=t4", "--context=a"]),
    "There is no Node in in.json": ([], ["--fleet=in.json"]),
    "is not a Node as the API server returns it": ([node("n", taints=[{}])], ["--fleet=in.json"]),
    "names no simulated node. Add --node n=SPEC": ([node("n")], ["--node=t4"]),
    "taints[0].effect is 'No'": ([node("n", taints=[{"key": "a", "effect": "No"}])], ["--node=n=t4"]),
    "operator is 'in'": (claiming("q", affinity=affinity([("a", "in", "b")])), ["--node=t4"]),
    "must have at least one value": (claiming("q", affinity=affinity([("a", "In")])), ["--node=t4"]),
    "its operator must be Exists": (claiming("q", tolerations=[{"value": "a"}]), ["--node=t4"]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_gives_one_line_and_status_2(simulate, message):
    items, flags = BAD[message]
    assert message in simulate([*items, *claiming("p")], *flags).refusal()


def test_pods_with_alike_claims_are_each_told_of_their_own(simulate):
    claims = [manifests.claim(f"for-{name}", manifests.claim_spec(2)) for name in "ab"]
    result = simulate([*claims, *(manifests.pod_using(name, f"for-{name}") for name in "ab")], "--node=t4")

    for pod in result.json["pods"]:
        assert f"Request gpu of claim default/for-{pod['name']} wants 2 devices" in pod["reason"]


def test_a_partition_is_shown_with_its_gpu(simulate):
    template, pod = claiming("p")
    template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] = "mig.nvidia.com"
    result = simulate([template, pod], "--node=a30@mig=1g.6gb/2g.12gb", output="text")

    assert "gpu-0 (1g.6gb of NVIDIA A30)" in result.out
    assert result.out.endswith("on 1 of 1 GPU.\n")


@pytest.mark.parametrize(("count", "status", "row"), [(1, 0, "default/c n gpu-0"), (2, 1, "default/c - -")])
def test_an_immediate_claim_that_waits_is_a_no(simulate, count, status, row):
    immediate = {"metadata": {"annotations": {"gpudra.dev/allocation-mode": "Immediate"}}}
    claim = merge(manifests.claim("c", manifests.claim_spec(count)), immediate)
    result = simulate([claim], "--node=n=t4", output="text")

    assert (result.status, " ".join(result.out.splitlines()[1].split())) == (status, row)


def test_a_tainted_gpu_is_no_capacity(simulate, fleet, tmp_path):
    (body,) = (each for each in fleet if each["kind"] == SLICE.name)
    body["spec"]["devices"][1]["taints"] = [{"key": "broken", "effect": "NoSchedule"}]
    (tmp_path / "fleet.json").write_text(allocatable(fleet))

    assert use(simulate(claiming("p"), "--fleet=fleet.json"))["Tesla T4"] == (1, 1, 0)
