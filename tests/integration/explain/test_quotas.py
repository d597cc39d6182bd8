"""`simulate` refuses the pods and the claims that a ResourceQuota would."""

import pytest
import yaml

from adapters.k8s.api import POD, QUOTA
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.gangs import GANG_ANNOTATION, GANG_MIN_ANNOTATION
from core.errors import Code, Refusal
from core.model.document import Document
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from gpudra.scenarios import manifests
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from tests.support.diagnostics.workloads import (
    FOUR_REPLICAS,
    GPU,
    allocatable,
    asking,
    claiming,
    failing,
    node,
    workload,
)
from tests.support.paths import REPOSITORY
from tests.support.scheduling.quota_cases import (
    CASES,
    DEVICES,
    claim,
    limit_range,
    of_class,
    pod,
    quota,
    to_be_refused,
)

GPUS = f"requests.{GPU}"


def refused(result):
    pods = [pod["name"] for pod in result.json["pods"] if pod["code"] in ("QuotaExceeded", "PodRefused")]
    return pods + [claim["name"] for claim in result.json["claims"] if claim["refusal"]]


def phases(result):
    return [pod["phase"] for pod in result.json["pods"]]


@pytest.mark.parametrize("items", CASES.values(), ids=CASES)
def test_a_quota_refuses_what_the_api_server_would(simulate, items):
    result = simulate(items, "--node=t4:4")

    assert refused(result) == to_be_refused(items)
    assert result.status == bool(to_be_refused(items))


@pytest.mark.parametrize("order", [1, -1])
def test_a_refused_pod_names_the_quota_and_its_figures_wherever_the_quota_is(simulate, order):
    items = [quota({GPUS: 3}), *workload("Deployment", asking("w", 2), replicas=3)]

    result = simulate(items[::order], "--node=t4:8")

    assert (result.status, phases(result)) == (1, ["Running", "Pending", "Pending"])
    assert result.json["pods"][2]["reason"] == (
        "QuotaExceeded: ResourceQuota team refuses the pod, which asks for 2 of requests.nvidia.com/gpu, "
        "with 2 used and 3 allowed. Raise the quota, or ask for less."
    )


def test_a_refused_pod_does_not_run_on_the_node_that_it_names(simulate):
    items = [quota({"pods": 1}), *asking("a", nodeName="n"), *asking("no", nodeName="n")]

    result = simulate(items, "--node=n=t4:2", "--api=device-plugin")

    assert (phases(result), refused(result)) == (["Running", "Pending"], ["no"])


@pytest.mark.parametrize(("named", "code"), [("n", "ClaimNotAllocated"), ("absent", "NoNodeFits")])
def test_a_pod_that_names_its_node_waits_for_that_whatever_the_quota_on_its_claim(simulate, named, code):
    result = simulate([quota({DEVICES: 0}), *claiming("a", nodeName=named)], "--node=n=t4:2")

    assert (result.status, [pod["code"] for pod in result.json["pods"]]) == (1, [code])


def test_a_refused_claim_holds_its_pod_and_is_never_allocated(simulate):
    immediate = merge(
        claim("c", exactly=of_class()), {"metadata": {"annotations": {MODE_ANNOTATION: IMMEDIATE}}}
    )
    items = [immediate, manifests.pod_using("p", "c"), quota({DEVICES: 0})]

    result = simulate(items, "--node=t4")

    assert refused(result) == ["p", "c"]
    assert result.json["use"][0]["used"] == 0
    assert "ResourceQuota team refuses claim c" in simulate(items[::2], "--node=t4", output="text").out


def test_the_claim_of_a_refused_pod_is_not_charged(simulate):
    hard = quota({"pods": 0}, "short-jobs", scopes=["Terminating"])
    items = [hard, quota({DEVICES: 1}), *claiming("no", activeDeadlineSeconds=9), *claiming("a")]

    assert refused(simulate(items, "--node=t4:2")) == ["no"]


@pytest.mark.parametrize(("release", "expected"), [("1.34", []), ("1.36", ["c"])])
def test_claims_count_as_the_resource_of_their_class_once_dra_serves_limits(simulate, release, expected):
    items = [quota({GPUS: 2}), *claiming("a"), *claiming("b"), *claiming("c")]

    assert refused(simulate(items, "--node=t4:4", f"--kube-version={release}")) == expected


def test_limits_count_as_devices_only_where_dra_serves_them(simulate):
    items = [quota({DEVICES: 1}), *asking("a"), *asking("b")]

    assert refused(simulate(items, "--node=t4:2")) == ["b"]
    assert refused(simulate(items, "--node=t4:2", "--api=device-plugin")) == []


@pytest.mark.parametrize(("key", "code"), [(GPUS, "GangIncomplete"), (DEVICES, "QuotaExceeded")])
def test_a_gang_that_a_quota_cuts_short_does_not_start(simulate, key, code):
    mark = {"metadata": {"annotations": {GANG_ANNOTATION: "g", GANG_MIN_ANNOTATION: "3"}}}
    gang = [merge(asking(name)[0], mark) for name in "abc"]

    result = simulate([quota({key: 2}), *gang], "--node=t4:4")

    assert (phases(result), result.json["pods"][0]["code"]) == (["Pending"] * 3, code)
    assert "Raise the quota" in result.json["pods"][0]["reason"]


def test_the_example_keeps_each_team_to_its_gpus_however_it_asks(simulate, tmp_path):
    (tmp_path / "config.yaml").write_text(f"version: v1\n{FOUR_REPLICAS}")
    quotas = list(yaml.safe_load_all((REPOSITORY / "examples/teams/quotas.yaml").read_text()))
    training = [*asking("a", 2), *claiming("b", 2), *asking("no-limit"), *claiming("no-claim")]
    sliced = {
        "devices": {"requests": [{"name": "gpu", "exactly": of_class(1, "time-sliced.gpu.nvidia.com")}]}
    }
    notebooks = [it for name in ("c", "d", "no-third") for it in manifests.pod_with_own_claim(name, sliced)]
    notebooks = manifests.in_namespace("notebooks", [*notebooks, *asking("no-whole")])

    whole = simulate([*quotas, *manifests.in_namespace("training", training)], "--node=t4:8")
    shared = simulate([*quotas, *notebooks], "--node=t4", "--config=config.yaml", "--api=dra")

    assert (phases(whole)[:2], refused(whole)) == (["Running"] * 2, ["no-limit", "no-claim"])
    assert (phases(shared)[:2], refused(shared)) == (["Running"] * 2, ["no-third", "no-whole"])


@pytest.mark.parametrize(
    ("bounds", "own", "expected"),
    [
        ({"default": {"cpu": 1}}, {}, ["w-2"]),
        ({"max": {"cpu": 2}}, {}, ["w-1", "w-2"]),
        ({"default": {"cpu": 2}, "defaultRequest": {"cpu": "500m"}}, {}, []),
        ({"defaultRequest": {"cpu": "500m"}}, {"cpu": 1}, ["w-2"]),
        ({"default": {"memory": "1Gi"}}, {}, ["w-0", "w-1", "w-2"]),
    ],
)
def test_the_defaults_of_a_limit_range_are_what_a_quota_counts(simulate, bounds, own, expected):
    deployment = workload("Deployment", [pod("w", limits=own)], replicas=3)

    result = simulate([*deployment, quota({"requests.cpu": 2}), limit_range(**bounds)], "--node=t4")

    assert refused(result) == expected


def in_default(body, **more):
    return merge(body, {"metadata": {"namespace": "default"}, **more})


@pytest.mark.parametrize(
    ("copied", "given", "expected"),
    [
        ([in_default(quota({GPUS: 3}), status={"used": {GPUS: "2"}})], [], ["b", "c"]),
        ([in_default(quota({GPUS: 3}), status={"used": {GPUS: "2"}})], [quota({GPUS: 4})], ["c"]),
        ([], [quota({GPUS: 3})], ["c"]),
    ],
    ids=["its own", "raised", "new"],
)
def test_a_copied_fleet_has_used_some_of_a_quota(simulate, tmp_path, copied, given, expected):
    existing = in_default(asking("old", nodeName="real")[0])
    (tmp_path / "fleet.json").write_text(allocatable([node("real"), existing, *copied]))
    items = [*given, *asking("a"), *asking("b"), *asking("c")]

    assert refused(simulate(items, "--fleet=fleet.json", "--node=t4:4")) == expected


def test_a_clusters_quotas_are_copied_or_said_to_be_unread(simulate, world):
    world.api.create(QUOTA, in_default(quota({"pods": 1}), status={"used": {"pods": "1"}}))
    assert refused(simulate([pod("p")], "--cluster", "--node=extra=t4")) == ["p"]

    failing(world, [QUOTA.plural], Refusal(Code.API_FORBIDDEN, "Forbidden", "Ask"))
    result = simulate([pod("p")], "--cluster", "--node=extra=t4")

    assert result.status == 0
    assert any("may not list resourcequotas" in note for note in result.json["notes"])
    assert simulate([pod("p")], "--cluster", "--node=extra=t4", "--strict").status == 1


def test_a_quota_spares_earlier_pods_and_admits_a_refused_one_when_there_is_room():
    embedded = EmbeddedCluster()
    embedded.add_node(Settings("n"), "t4:4")

    def apply(*items):
        embedded.apply(Document("test", item) for item in items)
        return {it["metadata"]["name"]: it["status"]["phase"] for it in embedded.cluster.api.find(POD)}

    apply(*claiming("a"), *claiming("b"))
    assert apply(quota({DEVICES: 1}), *claiming("c")) == {"a": "Running", "b": "Running", "c": "Pending"}
    for name in "ab":
        embedded.cluster.delete(POD, name, "default")
    assert apply() == {"c": "Running"}


def test_keys_that_limit_nothing_here_get_a_note(simulate):
    notes = simulate([quota({f"limits.{GPU}": 0, "count/jobs.batch": 1}), pod("p")], "--node=t4").json[
        "notes"
    ]

    assert notes == [
        f"In ResourceQuota default/team, limits.{GPU} has no effect. Write {GPUS}",
        "`count/jobs.batch`, as in ResourceQuota default/team, is not simulated",
    ]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (quota({"pods": "many"}), "must be a quantity"),
        (quota({"pods": -1}), "must not be negative"),
        (quota({"request.cpu": 1}), "Change it to requests.cpu"),
        (quota({"pods": 1}, scopes=["Besteffort"]), "which is not allowed"),
        ({**quota({}), "kind": "Resourcequota"}, "Change it to ResourceQuota"),
    ],
)
def test_a_bad_quota_is_refused(simulate, body, complaint):
    assert complaint in simulate([body], "--node=t4").refusal()
