"""Limits that DRA serves, in `simulate` and `explain`."""

import pytest

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE
from adapters.k8s.codecs.claims import extended_requests
from adapters.k8s.memory.api_server import merge
from core.errors import Code, Unreachable
from core.model.config import ServingApi
from core.node.config_manager import ConfigFlags
from gpudra.scenarios import manifests
from gpudra.settings import Settings
from tests.support.diagnostics.workloads import (
    GPU,
    SEVERAL_CONTAINERS,
    allocatable,
    asking,
    claiming,
    failing,
    on_release,
    places,
    use,
    workload,
)

BY_CLASS = "deviceclass.resource.kubernetes.io/"


def device_class(name, product, resource=GPU):
    selector = {"cel": {"expression": f"device.attributes['gpu.nvidia.com'].productName == '{product}'"}}
    spec = {"selectors": [selector], "extendedResourceName": resource}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": name},
        "spec": spec,
    }


def only_group(explain):
    (group,) = explain("pod/p", "-o", "json").json["ruledOut"]
    return group


def test_an_unchanged_mig_limit_gets_a_partition_on_demand(simulate):
    result = simulate([manifests.pod_asking("p", "nvidia.com/mig-1g.10gb")], "--mig=dynamic", "--node=h100")

    (partition,) = result.json["nodes"][0]["gpus"][0]["migInstances"]
    assert (result.status, partition["profile"], result.json["notes"]) == (0, "1g.10gb", [])
    assert result.json["pods"][0]["containers"][0]["gpus"] == [partition["uuid"]]


def test_a_mig_limit_on_whole_gpus_is_told_of_partitions_on_demand(simulate):
    (pod,) = simulate([manifests.pod_asking("p", "nvidia.com/mig-1g.10gb")], "--node=h100").json["pods"]
    assert ("--mig dynamic" in pod["reason"], "device-plugin" in pod["reason"]) == (True, False)


def test_the_claim_is_the_schedulers_and_goes_with_its_pod(world):
    world.add_node("n", "t4")
    world.apply(asking("p"))

    (claim,), pod = world.api.find(CLAIM), world.api.get(POD, "p", "default")
    (owner,) = claim["metadata"]["ownerReferences"]
    assert claim["metadata"]["annotations"] == {"resource.kubernetes.io/extended-resource-claim": "true"}
    assert (owner["uid"], owner["controller"]) == (pod["metadata"]["uid"], True)
    assert pod["status"]["extendedResourceClaimStatus"]["resourceClaimName"] == claim["metadata"]["name"]
    world.delete(POD, "p")
    assert world.eventually(lambda: world.api.find(CLAIM)) == []


def test_init_containers_borrow_from_later_containers_and_share_the_rest(world):
    world.add_node("n", "t4:8")
    world.apply([SEVERAL_CONTAINERS])

    (claim,), pod = world.api.find(CLAIM), world.api.get(POD, "p", "default")
    counts = {it["name"]: it["exactly"]["count"] for it in claim["spec"]["devices"]["requests"]}
    sidecar, lack, main = "container-1-request-0", "container-2-request-0", "container-3-request-1"
    assert counts == {sidecar: 1, lack: 2, main: 1}
    assert [(container, request) for container, _, request in extended_requests(pod)] == [
        *(("sidecar", sidecar), ("main", main)),
        *(("early", sidecar), ("early", main), ("early", lack)),
        *(("late", main), ("late", lack)),
    ]
    seen = {name: set(world.gpus_seen(pod, name)) for name in ("sidecar", "late", "main")}
    assert (len(seen["late"]), seen["main"] < seen["late"], seen["sidecar"] & seen["late"]) == (
        3,
        True,
        set(),
    )


def test_of_classes_with_one_resource_the_newer_wins_and_then_the_first_by_name(world):
    world.add_node("n", "t4,p4,l4")
    world.apply([device_class("z", "NVIDIA L4"), device_class("y", "Tesla P4"), *asking("first")])
    world.apply([device_class("zz", "NVIDIA L4"), *asking("second")])

    requests = (claim["spec"]["devices"]["requests"][0] for claim in world.api.find(CLAIM))
    assert [request["exactly"]["deviceClassName"] for request in requests] == ["y", "zz"]


def test_a_class_among_the_manifests_keeps_nothing_of_the_built_in_one_of_its_name(simulate):
    plain = merge(device_class("gpu.nvidia.com", "Tesla T4"), {"spec": {"extendedResourceName": None}})
    mig = {**device_class("mig.nvidia.com", ""), "spec": {"extendedResourceName": GPU}}

    assert places(simulate([plain, *asking("p"), *claiming("q")], "--node=n=t4:2")) == [None, "n"]
    assert places(simulate([plain, mig, *asking("p")], "--node=n=a100-40gb@mig=3g.20gb")) == ["n"]


def test_a_workload_that_is_given_again_loses_the_fields_that_it_leaves_out(simulate):
    first = workload("Deployment", asking("w", nodeSelector={"a": "b"}), replicas=2)
    assert places(simulate([*first, *workload("Deployment", asking("w"))], "--node=n=t4:2")) == ["n"]


@pytest.mark.parametrize("amount", ["500m", "1.5"])
def test_a_fraction_of_a_class_gives_no_device_and_a_note(simulate, amount):
    result = simulate([manifests.pod_asking("p", f"{BY_CLASS}gpu.nvidia.com", amount)], "--node=t4:2")

    assert result.json["pods"][0]["containers"][0]["gpus"] == []
    assert "gives no device, because its amount is not a whole number" in result.json["notes"][0]


def test_a_profiles_plus_sign_is_refused_with_the_name_to_write(simulate):
    result = simulate([manifests.pod_asking("p", "nvidia.com/mig-1g.10gb+me")], "--node=h100")
    assert "is not a valid resource name. Write nvidia.com/mig-1g.10gb.me" in result.refusal()


def test_a_pod_with_limits_and_a_claim_gets_a_gpu_for_each(simulate):
    template, pod = claiming("p")
    pod["spec"]["containers"][0]["resources"]["limits"] = {GPU: 1}
    result = simulate([template, pod], "--node=small=t4", "--node=large=t4:2")

    assert (places(result), len(result.json["pods"][0]["containers"][0]["gpus"])) == (["large"], 2)


def test_each_node_serves_the_limit_in_its_own_way_and_counts_it_once(simulate, tmp_path):
    status = {"capacity": {GPU: "2"}, "allocatable": {GPU: "2"}}
    plugin = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "plugin"}, "status": status}
    (tmp_path / "fleet.json").write_text(allocatable([plugin]))

    result = simulate(
        workload("Deployment", asking("w", 2), replicas=3), "--fleet=fleet.json", "--node=n=t4:3"
    )

    assert (places(result), [claim["node"] for claim in result.json["claims"]]) == (
        ["plugin", "n", None],
        ["n"],
    )
    assert use(result) == {GPU: (2, 2, 0), "Tesla T4": (3, 2, 1)}


def test_a_free_gpu_is_not_stranded_while_a_pod_with_limits_could_have_it(simulate):
    assert use(simulate(asking("p"), "--node=t4:2")) == {"Tesla T4": (2, 1, 0)}


def test_a_claim_that_waits_is_told_of_the_pod_whose_limits_hold_the_gpu(world, explain):
    world.add_node("n", "t4")
    world.apply([*asking("classic"), *claiming("p")])

    assert only_group(explain)["found"][0]["fact"] == "gpu-0 is held by pod default/classic, for its limits"


def test_a_copied_fleet_keeps_its_pods_in_the_pool(world, simulate):
    world.add_node("n", "t4")
    world.apply(asking("classic"))

    result = simulate(asking("p"), "--cluster")

    assert "gpu-0 is held by pod default/classic, as nvidia.com/gpu" in result.json["pods"][0]["reason"]
    assert use(result) == {"Tesla T4": (1, 1, 0)}


def test_a_pod_that_dra_serves_is_charged_to_a_later_device_plugin_as_by_the_scheduler(world, explain):
    world.add_node("n", "t4")
    world.apply(asking("classic"))
    world.api.patch(NODE, "n", "", {"status": {"capacity": {GPU: "1"}, "allocatable": {GPU: "1"}}})
    world.apply(asking("p"))

    group = only_group(explain)

    assert "it has 1, with 1 charged to pods that DRA serves" in group["cause"]
    assert f"pod default/classic has 1 {GPU} through DRA" in group["found"][-1]["fact"]
    assert [(it.offer, it.used) for it in world._embedded.cluster.utilization()] == [
        (GPU, 0),
        ("Tesla T4", 1),
    ]


def test_a_class_without_the_field_is_told_to_upgrade_the_chart(world, explain):
    world.add_node("n", "t4")
    for body in world.api.find(DEVICE_CLASS):
        world.api.patch(DEVICE_CLASS, body["metadata"]["name"], "", {"spec": {"extendedResourceName": None}})
    world.apply(asking("p"))

    group = only_group(explain)

    assert (group["code"], f"`extendedResourceName: {GPU}`" in group["cause"]) == ("ResourceNotServed", True)
    for setting in "`helm upgrade`", "DRAExtendedResource", "api: device-plugin":
        assert setting in group["remedy"]


UNKNOWN = {
    "nvidia.com/gpu.shared": ("ResourceNotServed", f"Ask for one of {GPU}, "),
    "nvidia.com/mig-1g.11gb": ("ResourceNotServed", "Ask for one of nvidia.com/mig-1g.10gb, "),
    f"{BY_CLASS}nope": ("DeviceClassNotFound", "kubectl get deviceclasses"),
    "example.com/fpga": ("NoNodeFits", "Add a node that has example.com/fpga"),
}


@pytest.mark.parametrize("resource", UNKNOWN)
def test_a_resource_that_no_class_stands_for(world, explain, resource):
    world.add_node("n", "t4")
    world.apply([manifests.pod_asking("p", resource)])

    group, (code, remedy) = only_group(explain), UNKNOWN[resource]

    assert (group["code"], remedy in group["remedy"]) == (code, True)


@pytest.mark.parametrize(("release", "code"), [((1, 34, 3), "SchedulerFault"), ((1, 35, 0), None)])
def test_a_leftover_of_0_hides_the_dra_gpus_before_1_35(world, explain, release, code):
    on_release(world, release)
    world.add_node("n", "t4")
    world.api.patch(NODE, "n", "", {"status": {"capacity": {GPU: "0"}, "allocatable": {GPU: "0"}}})
    world.apply(asking("p"))

    report = explain("pod/p", "-o", "json").json

    assert (report["waiting"], [it["code"] for it in report["ruledOut"]]) == (bool(code), [code] * bool(code))


def test_on_1_34_a_pod_that_names_a_class_runs_without_devices_and_is_told(world, explain, simulate):
    on_release(world, (1, 34, 3))
    world.add_node("n", "t4")
    pod = manifests.pod_asking("p", f"{BY_CLASS}gpu.nvidia.com", 5)
    world.apply([pod])

    assert explain().out.startswith("Pod default/p is Running on n, without the devices that it asks for.")
    assert "give devices only from Kubernetes 1.35" in simulate([pod], "--cluster").json["notes"][0]


def test_a_pod_whose_claim_cannot_be_prepared_has_its_node_and_does_not_start(world, explain):
    world.add_node("n", "t4")
    world.hosts[0].kill_agent()
    world.apply(asking("p"))

    assert explain().out.startswith("Pod default/p is Pending on n.")
    assert "No agent is running on n" in explain().out


def test_a_fleet_without_slices_takes_no_right_to_list_claims_or_classes(world, explain):
    world.add_node("n", "none")
    world.apply([merge(asking("p")[0], {"spec": {"nodeSelector": {"a": "b"}}})])
    for body in world.api.find(SLICE):
        world.api.delete(SLICE, body["metadata"]["name"])
    forbidden = Unreachable(Code.API_FORBIDDEN, "It is forbidden", "Grant it")
    failing(world, ["resourceclaims", "deviceclasses", "devicetaintrules"], forbidden)

    assert (explain().status, "forbidden" in explain().out) == (1, False)


@pytest.mark.parametrize("pods", [asking, claiming])
def test_full_replicas_are_told_without_the_device_for_several_shares(world, explain, tmp_path, pods):
    sharing = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}"
    (config := tmp_path / "config.yaml").write_text(f"version: v1\n{sharing}")
    world._embedded.add_node(
        Settings("n", config_path=config, config_flags=ConfigFlags(ServingApi.DRA)), "t4"
    )
    world.apply([*asking("a"), *asking("b"), *pods("p")])

    group = only_group(explain)

    assert group["cause"].endswith("wants 1 device, but all 2 matches are in use")
    assert [it["fact"].split()[0] for it in group["found"]] == ["gpu-0-replica-0", "gpu-0-replica-1"]
    assert [(it.total, it.used) for it in world._embedded.cluster.utilization()] == [(1, 1)]


def test_a_limit_beyond_what_a_claim_holds_is_not_called_a_claim(simulate):
    (pod,) = simulate(asking("p", 33), "--node=t4").json["pods"]
    assert pod["reason"].startswith("NoDevicesFit: The pod's limits ask for 33 devices, and under DRA they")
