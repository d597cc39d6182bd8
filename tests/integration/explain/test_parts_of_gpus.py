"""What `explain` says of partitions, shares and tainted GPUs."""

import pytest

from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import claiming

ON_DEMAND = "--mig dynamic"
FOUR = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}"


@pytest.fixture
def add_node(world, tmp_path):
    def add(spec, rule="", more=""):
        config = tmp_path / "config.yaml"
        config.write_text(f"version: v1\ngpus:\n- {{match: {{product: '*'}}, api: dra, {rule}}}\n{more}")
        world.use_configs(config)
        world.add_node("n", spec)

    return add


@pytest.fixture
def why(gpudra, world):
    """Applies pods in turn, and gives the cause, the facts and the remedy for the last, which is `p`."""

    def why(*pods):
        for pod in pods:
            world.apply(pod)
        (group,) = gpudra("explain", "pod/p", "-n", "default", "-o", "json").json["ruledOut"]
        return group["cause"], [each["fact"] for each in group["found"]], group["remedy"]

    return why


def wanting(name, *asks):
    requests = [{"name": f"r{number}", "exactly": ask} for number, ask in enumerate(asks)]
    return manifests.pod_with_own_claim(name, {"devices": {"requests": requests}})


def partition(profile, count=1):
    selector = {"cel": {"expression": f"device.attributes['gpu.nvidia.com'].profile == '{profile}'"}}
    return {"deviceClassName": "mig.nvidia.com", "selectors": [selector], "count": count}


def memory(amount):
    return {"deviceClassName": "gpu.nvidia.com", "capacity": {"requests": {"memory": amount}}}


@pytest.mark.parametrize(
    "asks",
    [
        [{"deviceClassName": "gpu.nvidia.com"}],
        [partition("7g.80gb")],
        [partition("3g.40gb"), partition("3g.40gb")],
        [partition("3g.40gb"), partition("1g.10gb")],
    ],
)
def test_the_partition_in_the_way_is_named_and_not_the_one_that_it_blocks(add_node, why, asks):
    add_node("h100", "mig: dynamic")
    _, facts, remedy = why(wanting("a", partition("4g.40gb")), wanting("p", *asks))
    assert facts == ["gpu-0-mig-4g40gb-5-0 is held by claim default/a-gpu, for pod default/a"]
    assert "wait for a claim" in remedy.lower()


def test_a_profile_of_another_gpu_is_answered_with_all_of_this_one(add_node, why):
    add_node("h100", "mig: dynamic")
    _, facts, remedy = why(wanting("p", partition("3g.20gb")))
    assert facts == ["profile is 1g.10gb, 1g.10gb+me, 1g.20gb, 2g.20gb, 3g.40gb, 4g.40gb, 7g.80gb"]
    assert ON_DEMAND not in remedy


@pytest.mark.parametrize(("spec", "helps"), [("h100", True), ("h100@mig=2g.20gb", True), ("t4", False)])
def test_partitions_on_demand_are_suggested_for_gpus_that_can_have_them(add_node, why, spec, helps):
    add_node(spec)
    assert (ON_DEMAND in why(wanting("p", partition("3g.40gb")))[2]) is helps


def test_a_claim_for_a_whole_gpu_is_told_that_the_gpu_is_split(add_node, why):
    add_node("h100@mig=3g.40gb/2g.20gb")
    _, facts, remedy = why(claiming("p"))
    assert (facts, ON_DEMAND in remedy) == (["gpu-0 is split into 3g.40gb, 2g.20gb"], False)


def test_each_share_is_told_with_its_size(add_node, why):
    add_node("l40s", "shareBy: memory")
    cause, facts, _ = why(wanting("a", memory("30Gi")), wanting("p", memory("20Gi")))
    assert cause.endswith("the only match is short of memory (20Gi wanted)")
    assert facts == [
        "a share of gpu-0 (memory: 30Gi, shares: 1) is held by claim default/a-gpu, for pod default/a"
    ]


@pytest.mark.parametrize(("spec", "rule"), [("t4", ""), ("h100", "mig: dynamic")])
def test_a_tainted_gpu_is_told_with_its_fault(world, add_node, why, spec, rule):
    add_node(spec, rule)
    world.hosts[0].machine.xid("0", 48)
    world.eventually(lambda: None)
    cause, (fact,), _ = why(claiming("p"))
    assert cause.endswith("the only match is tainted gpu.nvidia.com/xid=48:NoSchedule")
    assert fact.startswith("gpu-0 is withdrawn (GpuXid): gpu-0 reported Xid 48")


def test_a_gpu_that_needs_a_reset_for_mig_says_so(add_node, why):
    add_node("a100-80gb", "mig: dynamic")
    _, (fact,), remedy = why(wanting("p", partition("3g.40gb")))
    assert ("it needs a reset to switch MIG on" in fact, ON_DEMAND in remedy) == (True, False)


def shares(count):
    """With None, it asks for a replica."""
    return {
        "deviceClassName": "gpu.nvidia.com",
        **({"capacity": {"requests": {"shares": count}}} if count else {}),
    }


@pytest.mark.parametrize(
    ("held", "wanted", "state"),
    [
        ([None], 4, "the only match is short of shares (4 wanted)"),
        ([None, 3], 1, "1 is in use and 1 is short of shares (1 wanted)"),
        ([None, 1], 4, "the only match is short of shares (4 wanted)"),
        ([None] * 4, 1, "all 4 matches are in use"),
        ([None] * 4, 2, "the only match is short of shares (2 wanted)"),
        ([2], 3, "the only match is short of shares (3 wanted)"),
    ],
)
def test_a_busy_gpu_is_short_of_shares_and_all_its_holders_are_named(add_node, why, held, wanted, state):
    add_node("t4", more=FOUR)
    holders = [wanting(f"h{number}", shares(count)) for number, count in enumerate(held)]
    cause, facts, remedy = why(*holders, wanting("p", shares(wanted)))
    assert cause.endswith(state)
    assert sorted(fact.rpartition("/")[2] for fact in facts) == [f"h{n}" for n in range(len(held))]
    assert remedy.startswith("Wait")


def test_shares_that_fit_only_one_by_one_name_the_holder_of_a_replica(add_node, why):
    add_node("t4", more=FOUR)
    _, (fact,), remedy = why(wanting("a", shares(None)), wanting("p", shares(2), shares(2)))
    assert (fact.endswith("for pod default/a"), "wait for a claim" in remedy) == (True, True)


@pytest.mark.parametrize("held", [0, 1, 4])
def test_more_shares_than_an_idle_gpu_has_are_not_worth_waiting_for(add_node, why, held):
    add_node("t4", more=FOUR)
    cause, facts, remedy = why(
        *(wanting(f"h{n}", shares(None)) for n in range(held)), wanting("p", shares(5))
    )
    assert cause.endswith("the only match is without the requested capacity (shares: 5)")
    assert (facts, remedy.startswith("Ask for an amount")) == ([], True)


@pytest.mark.parametrize(
    ("kind", "config", "gpus", "setting"),
    [
        ("shared-by-memory", "", "shared by memory", "`shareBy: memory`"),
        ("time-sliced", "", "time-sliced", "`sharing.timeSlicing`"),
        ("mps", FOUR, "shared through MPS", "`sharing.mps`"),
        ("unshared", FOUR, "not shared", "leave a GPU unshared"),
    ],
)
@pytest.mark.parametrize("by_limit", [False, True])
def test_a_class_says_how_no_gpu_is_shared(add_node, why, kind, config, gpus, setting, by_limit):
    add_node("t4", more=config)
    name = f"{kind}.gpu.nvidia.com"
    limited = [manifests.pod_asking("p", f"deviceclass.resource.kubernetes.io/{name}")]
    cause, _, remedy = why(limited if by_limit else wanting("p", {"deviceClassName": name}))
    assert f"none matches (the class {name} takes only GPUs that are {gpus}, which" in cause
    assert setting in remedy


@pytest.mark.parametrize(
    ("release", "profile"), [((1, 34, 3), "3g.40gb"), ((1, 34, 3), "1g.10gb"), ((1, 36, 0), "3g.40gb")]
)
def test_a_mig_resource_is_not_sought_on_gpus_that_have_no_such_partition(
    world, why, tmp_path, release, profile
):
    world.use_release(release)
    rules = "[{match: {index: 0}, api: device-plugin}, {match: {index: 1}, api: dra}]"
    (config := tmp_path / "config.yaml").write_text(
        f"version: v1\nflags: {{migStrategy: mixed}}\ngpus: {rules}"
    )
    world.use_configs(config)
    world.add_node("n", "h100@mig=3g.40gb/2g.20gb,l40s")

    cause, facts, remedy = why(*([manifests.pod_asking(it, f"nvidia.com/mig-{profile}")] for it in "ap"))

    assert "gpu-0 is split into" in " ".join(facts)
    assert "gpu-1" not in " ".join(facts)
    assert "--api" not in cause + remedy
