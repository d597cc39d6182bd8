"""`simulate` places a gang's minimum at once, or none of its pods."""

import pytest

from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.gang_scheduling import GangScheduler
from adapters.k8s.memory.gangs import GANG_ANNOTATION, GANG_MIN_ANNOTATION
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import GPU, asking, claiming, node, places, use
from tests.support.scheduling import manifests as scheduling

KUEUE = "kueue.x-k8s.io/pod-group"
ONLY_THREE = "GangDoesNotFit: Only 3 of the 4 pods that gang train needs at once fit. The next does not: "


def pod_group(api_version, **spec):
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "train"}, "spec": spec}


def annotated(minimum, name="train"):
    return {"metadata": {"annotations": {GANG_ANNOTATION: name, GANG_MIN_ANNOTATION: str(minimum)}}}


def members(mark, count, make=asking, name="w"):
    made = (item for number in range(count) for item in make(f"{name}{number}"))
    return [merge(item, mark) if item["kind"] == "Pod" else item for item in made]


def reasons(result):
    return [pod["reason"] for pod in result.json["pods"]]


def running(result):
    return [pod["name"] for pod in result.json["pods"] if pod["phase"] == "Running"]


VOLCANO = pod_group("scheduling.volcano.sh/v1beta1", minMember=4)
NATIVE = pod_group("scheduling.k8s.io/v1beta1", schedulingPolicy={"gang": {"minCount": 4}})
IN_NATIVE = {"spec": {"schedulingGroup": {"podGroupName": "train"}}}
IN_VOLCANO = {"metadata": {"annotations": {"scheduling.k8s.io/group-name": "train"}}}
SOURCES = {
    "annotations": ([], annotated(4)),
    "kubernetes": ([NATIVE], IN_NATIVE),
    "volcano": ([VOLCANO], IN_VOLCANO),
    "volcano's own key": (
        [VOLCANO],
        {"metadata": {"annotations": {"scheduling.volcano.sh/group-name": "train"}}},
    ),
    "scheduler-plugins": (
        [pod_group("scheduling.x-k8s.io/v1alpha1", minMember=4)],
        {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}},
    ),
    "kueue": (
        [],
        {"metadata": {"labels": {f"{KUEUE}-name": "train"}, "annotations": {f"{KUEUE}-total-count": "4"}}},
    ),
}


@pytest.mark.parametrize(("groups", "mark"), SOURCES.values(), ids=SOURCES)
def test_a_gang_that_does_not_fit_leaves_its_room_to_later_pods(simulate, groups, mark):
    result = simulate([*members(mark, 4), *asking("later", 3), *groups], "--node=t4:3")

    assert (result.status, running(result)) == (1, ["later"])
    assert all(reason.startswith("GangDoesNotFit: None of the 4 pods") for reason in reasons(result)[:4])


@pytest.mark.parametrize(("make", "api"), [(asking, "dra"), (asking, "device-plugin"), (claiming, "dra")])
def test_a_gang_takes_all_its_gpus_or_none(simulate, make, api):
    gang = members(annotated(4), 4, make)

    short = simulate(gang, "--node=t4:2", "--node=t4", f"--api={api}")
    enough = simulate(gang, "--node=n:2=t4:2", f"--api={api}")

    assert all(reason.startswith(ONLY_THREE) for reason in reasons(short))
    assert not any(pod["node"] for pod in short.json["pods"])
    assert not any(claim["allocated"] for claim in short.json["claims"])
    assert [used for _, used, _ in use(short).values()] == [0]
    assert short.json["gpusShort"] == 1
    assert enough.status == 0
    assert len({gpu for pod in enough.json["pods"] for gpu in pod["containers"][0]["gpus"]}) == 4


def test_a_pod_like_the_members_gets_the_room_that_they_were_refused(simulate):
    result = simulate([*members(annotated(3), 3), *asking("later")], "--node=t4:2")

    assert running(result) == ["later"]


def test_pods_beyond_the_minimum_wait_alone(simulate):
    result = simulate(members(annotated(2), 4), "--node=t4:3")

    assert running(result) == ["w0", "w1", "w2"]
    assert result.json["pods"][3]["code"] == "NoDevicesFit"


def test_cpu_counts_for_a_gang(simulate):
    def hungry(name):
        return asking(name, containers=[{"name": "c", "resources": {"limits": {"cpu": 2, GPU: 1}}}])

    small = {**node("n"), "status": {"allocatable": {"cpu": 7}}}
    result = simulate([small, *members(annotated(4), 4, hungry)], "--node=n=t4:4")

    assert reasons(result)[0].startswith(f"{ONLY_THREE}n: The pod requests 2 of cpu")


def near(app, kind="podAffinity"):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def labelled(mark, app):
    return merge(mark, {"metadata": {"labels": {"app": app}}})


def test_a_gang_that_needs_a_node_for_each_pod_leaves_no_trace_on_other_pods(simulate):
    def apart(name):
        return asking(name, affinity=near("train", "podAntiAffinity"))

    gang = members(labelled(annotated(4), "train"), 4, apart)

    result = simulate([*gang, *apart("later")], "--node=n:3=t4:4")

    assert running(result) == ["later"]
    assert reasons(result)[0].startswith("GangDoesNotFit: Only 2 of the 4 pods")
    assert [group["obstacle"] for group in result.json["waiting"]] == ["other"]
    assert simulate(gang, "--node=n:4=t4").status == 0


def test_a_gang_that_another_pod_repels_does_not_hold_back_an_alike_one(simulate):
    repelled = members(labelled(annotated(2, "a"), "noisy"), 2, name="a")
    welcome = members(labelled(annotated(2, "b"), "quiet"), 2, name="b")
    first = asking("first", affinity=near("noisy", "podAntiAffinity"))

    assert running(simulate([*first, *repelled, *welcome], "--node=t4:4")) == ["first", "b0", "b1"]


def test_a_member_may_have_an_affinity_for_a_later_one(simulate):
    workers = members(annotated(3), 2, lambda name: asking(name, affinity=near("leader")))
    leader = members(labelled(annotated(3), "leader"), 1, name="leader")

    assert places(simulate([*workers, *leader], "--node=n:2=t4:3")) == ["n-1"] * 3


def test_members_that_share_a_claim_share_its_gpu_and_its_node(simulate):
    gang = members(annotated(3), 3, lambda name: [manifests.pod_using(name, "shared")])

    result = simulate([manifests.claim("shared", manifests.claim_spec()), *gang], "--node=n:2=t4")

    assert places(result) == ["n-1"] * 3


def test_a_member_that_names_its_node_counts_towards_the_minimum(simulate):
    first, *others = members(annotated(3), 3)
    pinned = merge(first, {"spec": {"nodeName": "n"}})

    assert simulate([pinned, *others], "--node=n=t4:3", "--api=device-plugin").status == 0


def test_a_gang_waits_for_its_missing_pods_and_for_its_pod_group(simulate):
    few = simulate([VOLCANO, *members(IN_VOLCANO, 3)], "--node=t4:4")
    no_group = simulate([NATIVE, *members(IN_VOLCANO, 1)], "--node=t4:4")

    assert reasons(few)[2].startswith("GangIncomplete: Gang train needs 4 pods at once, and has only 3.")
    assert "has no PodGroup train of scheduling.volcano.sh" in reasons(no_group)[0]


@pytest.mark.parametrize("source", ["volcano", "kueue"])
def test_a_copied_member_whose_node_is_lost_needs_only_its_own_room(simulate, tmp_path, source):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1", "controller": True}
    member = merge(scheduling.pod("w", nodeName="a"), {"metadata": {"ownerReferences": [owner]}})
    fleet = scheduling.node("a"), scheduling.node("b"), merge(member, SOURCES[source][1])
    scheduling.save(tmp_path / "fleet.json", *fleet)

    result = simulate([scheduling.pod("p")], "--fleet=fleet.json", "--fail-node=a")

    assert (result.status, sorted(running(result))) == (0, ["p", "w"])


def test_gangs_of_one_name_in_two_namespaces_are_two(simulate):
    gang = members(annotated(2), 2)

    result = simulate([*manifests.in_namespace("a", gang), *manifests.in_namespace("b", gang)], "--node=t4:3")

    assert [bool(place) for place in places(result)] == [True, True, False, False]
    assert "Only 1 of the 2 pods" in reasons(result)[2]


def test_kubernetes_own_groups_follow_their_policy_and_the_release(simulate):
    pods = members(IN_NATIVE, 4, claiming)
    basic = pod_group("scheduling.k8s.io/v1beta1", schedulingPolicy={"basic": {}})

    lenient = simulate([basic, *pods], "--node=t4:3")
    old = simulate([NATIVE, *pods], "--node=t4:3", "--kube-version=1.34")

    assert running(lenient) == running(old) == ["w0", "w1", "w2"]
    assert "needs the feature gate GenericWorkload" in lenient.json["notes"][0]
    assert "has no effect before Kubernetes 1.36" in old.json["notes"][0]


def test_alike_gangs_that_do_not_fit_are_tried_once_a_round(simulate, monkeypatch):
    trials, real = [], GangScheduler._try
    monkeypatch.setattr(GangScheduler, "_try", lambda self, pods: trials.append(self) or real(self, pods))
    gangs = [it for name in "abcde" for it in members(annotated(4, name), 4, claiming, name)]

    result = simulate(gangs, "--node=t4:3")

    assert len(trials) == len(set(trials))
    assert "Only 3 of the 4 pods that gang e needs" in reasons(result)[-1]
    assert "template e3" in reasons(result)[-1]


@pytest.mark.parametrize(
    ("items", "complaint"),
    [
        (members(annotated("many"), 1), "gang-min must be a whole number"),
        (members({"metadata": {"labels": {f"{KUEUE}-name": "g"}}}, 1), "total-count must be a whole number"),
        ([merge(VOLCANO, {"spec": {"minMember": "4"}})], "minMember is '4' but must be a whole number"),
        ([merge(VOLCANO, {"spec": [4]})], "spec must hold named fields"),
        ([merge(NATIVE, {"spec": {"schedulingPolicy": None}})], "minCount must be 1 or more"),
    ],
)
def test_a_bad_minimum_is_refused(simulate, items, complaint):
    assert complaint in simulate(items, "--node=t4").refusal()
