"""Which Kubernetes `simulate` models, and what differs between releases."""

import pytest

from adapters.k8s.api import DEVICE_CLASS, NODE, SLICE
from adapters.k8s.memory.api_server import merge
from core.errors import BadInput
from core.model.resource_slice import Taint
from gpudra.scenarios import manifests
from gpudra.scenarios.manifests import set_dra_version
from tests.support.diagnostics.workloads import (
    GPU,
    allocatable,
    asking,
    claiming,
    node,
    on_release,
    places,
    use,
    workload,
)

IS_H100 = "device.attributes['gpu.nvidia.com'].productName.contains('H100')"


def with_request(request, name="p"):
    return manifests.pod_with_own_claim(name, {"devices": {"requests": [{"name": "gpu", **request}]}})


def h100_or_any(name):
    best = {
        "name": "best",
        "deviceClassName": "gpu.nvidia.com",
        "selectors": [{"cel": {"expression": IS_H100}}],
    }
    return with_request(
        {"firstAvailable": [best, {"name": "any", "deviceClassName": "gpu.nvidia.com"}]}, name
    )


@pytest.mark.parametrize(
    ("given", "modelled", "offer", "code"),
    [
        (None, "v1.37.0", "Tesla T4", None),
        ("1.36", "v1.36.3", "Tesla T4", None),
        ("v1.35.2", "v1.35.2", "Tesla T4", "ResourceNotServed"),
        ("1.34.3-gke.1", "v1.34.3", "Tesla T4", "ResourceNotServed"),
        ("1.33.4+k3s1", "v1.33.4", GPU, None),
        ("1.23", "v1.23.0", GPU, None),
    ],
)
def test_a_pod_with_limits_on_each_release(simulate, given, modelled, offer, code):
    result = simulate(asking("p"), "--node=t4", *[f"--kube-version={given}"] * bool(given))

    assert (result.json["kubeVersion"], list(use(result))) == (modelled, [offer])
    assert (result.status, result.json["pods"][0]["code"]) == (int(bool(code)), code)


BAD = {
    "'latest' is not a Kubernetes version. Give one from 1.23 to 1.37": ([], ["--kube-version=latest"]),
    "'' is not a Kubernetes version": ([], ["--kube-version="]),
    "'1.34.x' is not": ([], ["--kube-version=1.34.x"]),
    "Kubernetes 1.22 is not modelled": ([], ["--kube-version=1.22"]),
    "Kubernetes 1.38 is not modelled": ([], ["--kube-version=1.38.0"]),
    "1.31 has no DRA that gpudra serves": ([], ["--kube-version=1.31", "--api=dra"]),
    "Kubernetes 1.31 does not serve DRA. Use Kubernetes 1.34": (claiming("q"), ["--kube-version=1.31"]),
    "does not serve DRA unless it is switched on": (claiming("q"), ["--kube-version=1.33"]),
    "or newer, or give --api dra": (claiming("q"), ["--kube-version=1.33"]),
    "spec.resourceClaims would be dropped": (claiming("q")[1:], ["--kube-version=1.30"]),
    "Use resource.k8s.io/v1beta1": (claiming("q"), ["--kube-version=1.32", "--api=dra"]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_gives_one_line_and_status_2(simulate, message):
    items, flags = BAD[message]
    assert message in simulate([*items, *asking("p")], "--node=t4", *flags).refusal()


@pytest.mark.parametrize(("version", "api_version"), [("1.32", "v1beta1"), ("1.33", "v1beta2")])
def test_asking_for_dra_stands_for_switching_it_on_where_it_is_opt_in(simulate, version, api_version):
    template, pod = claiming("p")
    set_dra_version(template, f"resource.k8s.io/{api_version}")

    result = simulate([template, pod, *asking("q")], "--node=n=t4:2", "--api=dra", "--kube-version", version)

    assert places(result) == ["n", None]
    assert "Upgrade to 1.36, then run `helm upgrade`" in result.json["pods"][1]["reason"]


@pytest.mark.parametrize(("version", "warnings"), [("1.35", ["ConfigUnmet"]), ("1.36", [])])
def test_partitions_are_made_on_demand_from_1_36(simulate, version, warnings):
    pod = manifests.pod_with_own_claim("p", manifests.partitions_spec(["3g.40gb"]))
    result = simulate(pod, "--node=n=h100", "--mig=dynamic", "--kube-version", version)

    assert [event["reason"] for event in result.json["events"] if event["type"] == "Warning"] == warnings


def test_alternatives_are_refused_where_they_are_off(simulate):
    template, pod = h100_or_any("p")
    set_dra_version(template, "resource.k8s.io/v1beta2")
    result = simulate([template, pod], "--node=t4", "--api=dra", "--kube-version=1.33")

    assert "has `firstAvailable`, which is off in Kubernetes 1.33" in result.refusal()


def test_a_field_that_the_release_drops_is_named_even_if_given_twice(simulate):
    ask = {"deviceClassName": "gpu.nvidia.com", "capacity": {"requests": {"memory": "1Ti"}}}
    result = simulate(with_request({"exactly": ask}) * 2, "--node=n=t4", "--kube-version=1.35")

    (note,) = result.json["notes"]
    assert (places(result), note.split(" is dropped")[0]) == (
        ["n"],
        "`capacity`, as in ResourceClaimTemplate default/p,",
    )


@pytest.mark.parametrize(
    ("version", "homes"), [("1.34", ["t-1", "t-2", "h", "t-1"]), ("1.35", ["h", "h", "t-1", "t-2"])]
)
def test_from_1_35_a_pod_goes_where_it_gets_its_earliest_alternative(simulate, version, homes):
    pods = workload("Deployment", h100_or_any("w"), replicas=4)
    assert places(simulate(pods, "--node=t:2=t4:2", "--node=h=h100:2", "--kube-version", version)) == homes


def test_a_score_is_not_kept_once_another_pod_has_taken_the_gpu(simulate):
    pods = [*h100_or_any("a"), *claiming("b", selector=IS_H100), *h100_or_any("c")]
    result = simulate(pods, "--node=t=t4", "--node=h=h100:2,t4")

    assert places(result) == ["h", "h", "t"]


@pytest.mark.parametrize(("has_gate", "home"), [(False, None), (True, "n")])
def test_a_copied_fleet_is_of_its_own_release_and_features(world, simulate, tmp_path, has_gate, home):
    on_release(world, (1, 34, 3)) if has_gate else world.use_release((1, 34, 3))
    world.add_node("n", "t4")
    world.api.patch(NODE, "n", "", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.3-eks-1"}}})
    items = [body for kind in (NODE, SLICE, DEVICE_CLASS) for body in world.api.find(kind)]
    (tmp_path / "fleet.json").write_text(allocatable(items))

    result = simulate(asking("p"), "--fleet=fleet.json")

    assert (result.json["kubeVersion"], places(result)) == ("v1.34.3", [home])
    assert result.json == simulate(asking("p"), "--cluster").json
    assert places(simulate(asking("p"), "--cluster", "--kube-version=1.36")) == [home]


def test_a_copied_fleet_is_at_least_of_the_release_that_serves_its_objects(world, simulate, tmp_path):
    old = {**node("old"), "status": {"nodeInfo": {"kubeletVersion": "v1.31.2"}}}
    (tmp_path / "fleet.json").write_text(allocatable([old, world.api.get(DEVICE_CLASS, "gpu.nvidia.com")]))

    result = simulate(claiming("p"), "--fleet=fleet.json", "--node=n=t4")

    assert (result.json["kubeVersion"], places(result)) == ("v1.34.0", ["n"])


def test_a_copied_fleet_without_dra_gives_new_nodes_the_device_plugin(simulate, tmp_path):
    old = {**node("old"), "status": {"nodeInfo": {"kubeletVersion": "v1.29.1"}}}
    (tmp_path / "fleet.json").write_text(allocatable([old]))

    assert use(simulate(asking("p"), "--fleet=fleet.json", "--node=t4")) == {GPU: (1, 1, 0)}


def fleet_of(tmp_path, version):
    old = {**node("old"), "status": {"nodeInfo": {"kubeletVersion": version}}}
    (tmp_path / "fleet.json").write_text(allocatable([old]))
    return "--fleet=fleet.json"


RULE = manifests.taint_rule("r", Taint("fan", effect="NoSchedule"), device="gpu-9")


@pytest.mark.parametrize(
    ("own", "more", "flags", "modelled", "why"),
    [
        ("1.30", [], [], "v1.34.4", "1.30 does not serve DRA"),
        ("1.30", [], ["--api=dra"], "v1.34.4", "which --api dra needs"),
        ("1.33", [], ["--api=dra"], "v1.34.4", "is resource.k8s.io/v1, which Kubernetes 1.33 does not serve"),
        ("1.30", [RULE], [], "v1.37.0", "1.30 does not serve DRA"),
        ("1.36", [RULE], [], "v1.37.0", "does not serve devicetaintrules"),
    ],
)
def test_a_fleets_release_gives_way_with_a_note(simulate, tmp_path, own, more, flags, modelled, why):
    arguments = [*more, *claiming("p")], fleet_of(tmp_path, f"v{own}.2"), "--node=n=t4", *flags
    result = simulate(*arguments)

    (note,) = (note for note in result.json["notes"] if f"the fleet's {own}, which would refuse" in note)
    assert (result.json["kubeVersion"], places(result), why in note) == (modelled, ["n"], True)
    assert why in simulate(*arguments, f"--kube-version={own}").refusal()


def test_a_fleet_of_an_unknown_release_gets_the_newest_rules(simulate, tmp_path):
    report = simulate(asking("p"), fleet_of(tmp_path, "v1.38.0"), "--node=t4").json

    assert report["kubeVersion"] == "v1.37.0"
    assert "1.38 is newer than gpudra knows, so the rules of 1.37 apply" in report["notes"][0]


def test_the_claims_of_a_pod_group_are_named_as_not_simulated(simulate):
    template, pod = claiming("p")
    group = {"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "metadata": {"name": "g"}}
    group["spec"] = {"schedulingPolicy": {"basic": {}}, "resourceClaims": pod["spec"]["resourceClaims"]}
    member = merge(pod, {"spec": {"schedulingGroup": {"podGroupName": "g"}}})

    _, note = simulate([group, template, member], "--node=t4").json["notes"]

    assert note == "`resourceClaims`, as in PodGroup default/g, is not simulated"


def test_derived_attributes_are_refused_by_name(simulate):
    ask = {"deviceClassName": "gpu.nvidia.com", "derivedAttributes": [{"name": "a.b/c", "expression": "1"}]}
    (pod,) = simulate(with_request({"exactly": ask}), "--node=t4").json["pods"]

    assert (pod["code"], "derivedAttributes" in pod["reason"]) == ("FeatureUnsupported", True)


def copied(tmp_path, devices, **spec):
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    typed = [merge({"attributes": {"type": {"string": "gpu"}}}, device) for device in devices]
    spec = {"driver": "gpu.nvidia.com", "nodeName": "n", "pool": pool, "devices": typed, **spec}
    body = {"apiVersion": "resource.k8s.io/v1", "kind": SLICE.name, "metadata": {"name": "s"}, "spec": spec}
    (tmp_path / "fleet.json").write_text(allocatable([node("n"), body]))
    return "--fleet=fleet.json"


COUNTERS = {"counters": {"c": {"value": "1"}}}
UNSUPPORTED = {
    "skipNodeOperations": ({}, {"skipNodeOperations": ["*"]}),
    "compatibilityGroups": (
        {"consumesCounters": [{"counterSet": "s", **COUNTERS, "compatibilityGroups": ["a"]}]},
        {"sharedCounters": [{"name": "s", **COUNTERS}]},
    ),
}


@pytest.mark.parametrize("field", UNSUPPORTED)
@pytest.mark.parametrize("pods", [claiming, asking])
def test_a_copied_device_with_a_field_that_is_not_followed_is_named(simulate, tmp_path, pods, field):
    device, spec = UNSUPPORTED[field]
    (pod,) = simulate(pods("p"), copied(tmp_path, [{"name": "gpu-0", **device}], **spec)).json["pods"]

    assert (pod["code"], field in pod["reason"]) == ("FeatureUnsupported", True)
    assert ": gpudra does not support" in pod["reason"]
    assert ". Let a real cluster's scheduler decide" in pod["reason"]
    assert "Ask for another resource" not in pod["reason"]


def test_a_scenario_without_dra_is_told_of_no_flag_of_simulate(world):
    world.use_release((1, 33, 8))
    with pytest.raises(BadInput) as caught:
        world.apply(claiming("p"))

    assert caught.value.problem.remedy == "Use Kubernetes 1.34 or newer"


def test_a_scenario_chooses_its_release_before_anything_else(world):
    world.add_node("n", "t4")
    with pytest.raises(AssertionError, match="must come before every node"):
        world.use_release((1, 34, 3))


@pytest.mark.parametrize(("second", "told"), [([1, 2], None), ([2], "numa is [0, 1] on 1 device, [2] on 1")])
def test_a_constraint_over_list_attributes_is_modelled(simulate, tmp_path, second, told):
    lists = enumerate(([0, 1], second))
    fleet = copied(tmp_path, [{"name": f"gpu-{n}", "attributes": {"numa": {"ints": it}}} for n, it in lists])
    template, pod = claiming("p", 2)
    template["spec"]["spec"]["devices"]["constraints"] = [{"matchAttribute": "gpu.nvidia.com/numa"}]

    result = simulate([template, pod], fleet)

    assert (result.status, (told or "") in (result.json["pods"][0]["reason"] or "")) == (
        int(bool(told)),
        True,
    )
