import pytest

from adapters.k8s.codecs.compute import pod_compute
from tests.support.scheduling.manifests import container, deployment, node, pod

GIB = 1024**3
SIDECAR = container("sidecar", {"cpu": 1}, restartPolicy="Always")
INIT = container("init", {"cpu": 3})
SMALL = node("small", {"cpu": "4", "memory": "16Gi", "pods": "3", "hugepages-2Mi": "0", "rdma/ib": "1"})


def phases(result):
    return [it["phase"] for it in result.json["pods"]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (pod("p"), {}),
        (pod("p", {"cpu": 0}, {"cpu": 2, "memory": "1Gi", "nvidia.com/gpu": 1}), {"memory": GIB}),
        (pod("p", {"cpu": 0.0001, "memory": "1500m"}), {"cpu": 1, "memory": 2}),
        (pod("p", {"cpu": 1}, initContainers=[INIT, SIDECAR]), {"cpu": 3000}),
        (pod("p", {"cpu": 1}, initContainers=[SIDECAR, INIT]), {"cpu": 4000}),
        (pod("p", {"cpu": 5}, initContainers=[SIDECAR, INIT], overhead={"cpu": "250m"}), {"cpu": 6250}),
        (pod("p", {"cpu": 1}, resources={"requests": {"cpu": 2}}, overhead={"cpu": 1}), {"cpu": 3000}),
        (
            pod("p", {"cpu": 1}, resources={"limits": {"cpu": 8, "memory": "1Gi"}}),
            {"cpu": 1000, "memory": GIB},
        ),
    ],
)
def test_a_pod_is_charged_its_peak_with_the_api_servers_defaults(body, expected):
    assert pod_compute(body) == {**expected, "pods": 1}


@pytest.mark.parametrize(
    ("asked", "running", "reason"),
    [
        ({"cpu": 64}, 0, "requests 64 of cpu, and it has 4. Request at most 4"),
        (
            {"memory": "10G"},
            1,
            "requests 10G of memory, and it has 16Gi, too much of it in use (6847Mi is free)",
        ),
        ({"cpu": 1, "hugepages-2Mi": "4Mi"}, 0, "Add a node that has hugepages-2Mi"),
        ({"rdma/ib": 1}, 1, "asks for 1 rdma/ib, and it has 1, with 1 in use"),
        ({}, 3, "It has as many pods as it may have, which is 3"),
    ],
)
def test_pods_fill_what_a_node_states(simulate, asked, running, reason):
    result = simulate(deployment("web", 4, None, asked), fleet=[SMALL])
    assert (result.status, phases(result).count("Running")) == (1, running)
    assert reason in result.json["pods"][-1]["reason"]


@pytest.mark.parametrize("api", ["dra", "device-plugin"])
@pytest.mark.parametrize("section", ["capacity", "allocatable"])
def test_a_node_manifest_gives_a_simulated_node_all_but_its_gpus(simulate, api, section):
    amounts = {"cpu": 4, "rdma/ib": "2", "nvidia.com/hostdev": "2", "nvidia.com/gpu": "8"}
    limits = {"cpu": 3, "nvidia.com/gpu": 1, "rdma/ib": 1, "nvidia.com/hostdev": 1}
    described = {**node("g"), "status": {section: amounts}}
    result = simulate(
        described, deployment("train", 2, None, limits), flags=["--node=g=t4:2", f"--api={api}"]
    )
    assert phases(result) == ["Running", "Pending"]
    assert "3 of cpu" in result.json["pods"][1]["reason"]
    assert [(use["total"], use["used"]) for use in result.json["use"]] == [(2, 1)]


def test_a_request_that_no_node_can_be_checked_for_gets_a_note(simulate):
    result = simulate(pod("p", {"cpu": 1, "ephemeral-storage": "1Ti"}), fleet=[SMALL])
    assert phases(result) == ["Running"]
    assert "Requests for ephemeral-storage, as in pod default/p, are not checked" in result.json["notes"][0]


def test_a_copied_fleets_pods_count_until_they_end(simulate):
    ended = {**pod("done", {"cpu": 4}, nodeName="small"), "status": {"phase": "Succeeded"}}
    fleet = [SMALL, pod("old", {"cpu": 3}, nodeName="small"), ended]
    assert phases(simulate(deployment("web", 2, {"cpu": 1}), fleet=fleet)) == ["Running", "Pending"]


def test_a_kubelet_fails_a_pod_that_names_a_node_without_room(simulate):
    pods = [
        pod("a", {"cpu": 2}, {"rdma/ib": 1}, nodeName="small"),
        pod("b", {"cpu": 2}, nodeName="small"),
        pod("c", None, {"rdma/ib": 1}, nodeName="small"),
        pod("d", nodeName="small", nodeSelector={"pool": "other"}),
        pod("e", {"cpu": 1}),
    ]
    result = simulate(*pods, fleet=[SMALL, pod("old", {"cpu": 1}, nodeName="small")])
    assert phases(result) == ["Running", "Failed", "Failed", "Failed", "Running"]
    assert [it["code"] for it in result.json["pods"][1:4]] == ["OutOfcpu", "OutOfrdma/ib", "NodeAffinity"]


@pytest.mark.parametrize(("effect", "code"), [("NoExecute", "TaintToleration"), ("NoSchedule", None)])
def test_a_kubelet_heeds_only_a_taint_that_evicts(simulate, effect, code):
    tainted = node("n", taints=[{"key": "broken", "effect": effect}])
    assert simulate(pod("p", nodeName="n"), fleet=[tainted]).json["pods"][0]["code"] == code


def test_a_kubelet_names_cpu_before_memory(simulate):
    result = simulate(pod("p", {"memory": "1Ti", "cpu": 99}, nodeName="small"), fleet=[SMALL])
    assert result.json["pods"][0]["code"] == "OutOfcpu"


def test_an_instance_type_holds_only_so_many_pods(simulate):
    assert phases(simulate(deployment("web", 30), flags=["--node=g4dn.xlarge"])).count("Running") == 29


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (pod("p", {"memory": "8GB"}), "must be a quantity"),
        (pod("p", {"cpu": -1}), "must be 0 or more"),
        (pod("p", {"cpu": 2}, {"cpu": "1500m"}), "requests.cpu is more than its limit of 1500m"),
        (pod("p", {"cpu": 1, "hugepages-2Mi": "2Mi"}), "has no limit"),
        (pod("p", {"cpu": 1}, {"hugepages-2Mi": "3Mi"}), "is not a whole number of pages"),
        (pod("p", None, {"hugepages-2Mi": "2Mi"}), "neither cpu nor memory"),
        (pod("p", resources={"limits": {"nvidia.com/gpu": 1}}), "cannot be set for a whole pod"),
        (
            pod("p", {"cpu": 2}, resources={"requests": {"cpu": 1}}),
            "less than the 2 that the containers request",
        ),
        (
            pod("p", {"cpu": 1}, {"cpu": 3}, resources={"limits": {"cpu": 2}}),
            "more than the pod's limit of 2",
        ),
        (node("small", {"memory": "lots"}), "must be a quantity"),
        (node("small", {"cpu": -4}), "must be 0 or more"),
        (node("small", {"rdma/ib": "500m"}), "must be a whole number"),
    ],
)
def test_what_an_api_server_refuses_is_refused(simulate, body, complaint):
    assert complaint in simulate(body, fleet=[SMALL]).refusal()
