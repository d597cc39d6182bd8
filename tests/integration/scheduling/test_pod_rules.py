from collections import Counter
from random import Random

import pytest

from adapters.k8s.codecs.pods import decode_node_info, decode_requirements
from adapters.k8s.memory.scheduling_cycle import SchedulingCycle
from core.errors import Problem
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.topology_checks import DomainPods
from core.scheduling.trial_fleet import PodPlacement, TrialFleet
from tests.support.scheduling.manifests import HOST, ZONE, apart, deployment, near, node, pod, spread, term
from tests.support.scheduling.random_fleets import random_fleet

FLEET = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "a3", "b1")]
WEB = {"app": "web"}


def nodes_of(result):
    return [it["node"] for it in result.json["pods"]]


def last_reason(result):
    return result.json["pods"][-1]["reason"]


def trial_fleet(nodes):
    return TrialFleet(
        NodeFilter(Allocator(None), {}, AllocatedState(), None),
        (decode_node_info(it, (), {}) for it in nodes),
    )


@pytest.mark.parametrize(("key", "running", "place"), [(HOST, 4, "it"), (ZONE, 2, f"its {ZONE}")])
def test_anti_affinity_allows_one_replica_in_each_domain(simulate, key, running, place):
    result = simulate(deployment("web", 5, affinity=apart(term("web", key))), fleet=FLEET)
    assert (result.status, len(set(nodes_of(result)) - {None}), nodes_of(result).count(None)) == (
        1,
        running,
        5 - running,
    )
    assert f"any pod with app=web in namespace default, and {place} has one" in last_reason(result)
    assert "pod default/web-0 is on a1" in last_reason(result)


def test_a_copied_pods_anti_affinity_keeps_away_only_the_pods_that_it_selects(simulate):
    guard = pod("guard", nodeName="a1", affinity=apart(term("web")))
    result = simulate(pod("a", labels={"app": "other"}), pod("b", labels=WEB), fleet=[FLEET[0], guard])
    assert nodes_of(result) == ["a1", None]
    assert "Another pod's anti-affinity keeps any pod with app=web" in last_reason(result)


def test_a_pod_waits_for_the_one_that_it_is_drawn_to_and_then_follows_it(simulate):
    follower = pod("follower", affinity=near(term("web")))
    assert "needs a pod with app=web in namespace default, and it has none. Start such a pod" in last_reason(
        simulate(follower, fleet=FLEET)
    )
    leader = pod("leader", labels=WEB, nodeSelector={ZONE: "b"})
    assert nodes_of(simulate(follower, leader, fleet=FLEET)) == ["b1", "b1"]


def test_the_first_of_pods_that_are_drawn_to_each_other_goes_anywhere(simulate):
    rules = near(term("web", ZONE)) | apart(term("web"))
    assert nodes_of(simulate(deployment("web", 4, affinity=rules), fleet=FLEET)) == ["a1", "a2", "a3", None]


def test_a_namespace_selector_reads_the_labels_of_namespaces(simulate):
    team = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "labels": {"tier": "gold"}}}
    others = [pod("x", labels=WEB, nodeName="a2"), pod("y", labels=WEB, nodeName="b1", namespace="team")]
    drawn = pod("p", affinity=near(term("web", namespaceSelector={"matchLabels": {"tier": "gold"}})))
    assert nodes_of(simulate(drawn, fleet=[team, *FLEET, *others])) == ["b1"]


def test_a_spread_goes_back_to_a_zone_that_it_had_to_skip(simulate):
    result = simulate(deployment("web", 8, topologySpreadConstraints=[spread("web")]), fleet=FLEET)
    assert Counter(name[0] for name in nodes_of(result)) == {"a": 4, "b": 4}


def test_workloads_that_let_each_other_on_by_turns_need_no_round_for_each_turn(simulate, monkeypatch):
    monkeypatch.setattr("adapters.k8s.memory.cluster._MAX_ROUNDS", 4)
    rules = {"labels": WEB, "topologySpreadConstraints": [spread("web", nodeAffinityPolicy="Ignore")]}
    pair = [deployment(zone, 20, nodeSelector={ZONE: zone}, **rules) for zone in "ab"]
    assert simulate(*pair, fleet=FLEET).status == 0


def test_a_rule_that_selects_by_a_pods_own_label_gets_a_note(simulate):
    by_name = {"matchLabels": {"statefulset.kubernetes.io/pod-name": "db-0"}}
    result = simulate(pod("p", affinity=apart({"labelSelector": by_name, "topologyKey": HOST})), fleet=FLEET)
    assert "lack the label statefulset.kubernetes.io/pod-name" in result.json["ignoredConstraints"][0]


def test_a_full_zone_holds_the_others_back(simulate):
    fleet = [*FLEET[:3], node("b1", {"pods": "1"}, {ZONE: "b"})]
    result = simulate(deployment("web", 4, topologySpreadConstraints=[spread("web")]), fleet=fleet)
    assert nodes_of(result).count(None) == 1
    assert "would exceed maxSkew 1 (a has 2, and the emptiest has 1)" in last_reason(result)


@pytest.mark.parametrize(
    ("fields", "running", "reason"),
    [
        ({"minDomains": 3}, 2, "fewer domains than minDomains 3"),
        ({"topologyKey": "rack"}, 0, "lacks the label rack"),
    ],
)
def test_a_spread_needs_its_domains(simulate, fields, running, reason):
    result = simulate(deployment("web", 3, topologySpreadConstraints=[spread("web", **fields)]), fleet=FLEET)
    assert nodes_of(result).count(None) == 3 - running
    assert reason in last_reason(result)


@pytest.mark.parametrize(("keys", "expected"), [([], None), (["pod-template-hash"], "a1")])
def test_a_deployments_pods_have_a_template_hash_of_their_own(simulate, keys, expected):
    old = pod("old", labels={**WEB, "pod-template-hash": "5d4f"}, nodeName="a1")
    new = deployment("web", 2, affinity=apart(term("web", matchLabelKeys=keys)))
    assert nodes_of(simulate(new, fleet=[FLEET[0], old])) == [expected, None]


def test_a_jobs_pods_have_its_name_as_a_label(simulate):
    by_name = {"labelSelector": {"matchLabels": {"job-name": "train"}}, "topologyKey": HOST}
    template = {"spec": pod("p", restartPolicy="Never", affinity=apart(by_name))["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}}
    result = simulate({**job, "spec": {"parallelism": 2, "template": template}}, fleet=FLEET[:1])
    assert nodes_of(result) == ["a1", None]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"affinity": apart(term("web", ""))}, "topologyKey is '', which is not a valid key"),
        ({"affinity": near({"topologyKey": HOST, "matchLabelKeys": ["a"]})}, "needs a labelSelector"),
        ({"affinity": near(term("a b"))}, "is not a valid value"),
        ({"topologySpreadConstraints": [spread("web", maxSkew=0)]}, "maxSkew must be 1 or more"),
        (
            {"topologySpreadConstraints": [spread("web", whenUnsatisfiable="Never")]},
            "Use one of DoNotSchedule",
        ),
        ({"topologySpreadConstraints": [spread("web"), spread("db")]}, "repeats"),
    ],
)
def test_what_an_api_server_refuses_is_refused(simulate, spec, complaint):
    assert complaint in simulate(pod("p", **spec), fleet=FLEET[:1]).refusal()


def test_a_trial_fleet_follows_pods_and_nodes_as_they_come_and_go():
    fleet, web = (
        trial_fleet(FLEET),
        decode_requirements(pod("p", labels=WEB, topologySpreadConstraints=[spread("web")])),
    )

    def fitting():
        return tuple(it for it in fleet.nodes if isinstance(fleet.try_on("p", web, it), PodPlacement))

    fleet.add(first := fleet.try_on("first", web, "a1"))
    assert fitting() == ("b1",)
    fleet.remove_node("b1")
    assert fitting() == ("a1", "a2", "a3")
    fleet.add_node(decode_node_info(FLEET[3], (), {}))
    assert fitting() == ("b1",)
    fleet.remove(first)
    assert len(fitting()) == 4


@pytest.mark.parametrize(
    "rules",
    [
        {"affinity": apart(term("web"))},
        {"topologySpreadConstraints": [spread("web")]},
        {"topologySpreadConstraints": [spread("web"), spread("web", HOST)]},
        {"topologySpreadConstraints": [spread("web")], "affinity": apart(term("web"))},
    ],
)
def test_each_replica_looks_at_only_a_few_nodes(monkeypatch, rules):
    """The nodes are in order of zone and unevenly loaded, so the emptiest are often the ones ruled out."""
    size, looks, count_near = 300, [], DomainPods.count_near
    fleet = trial_fleet(node(f"n{n}", labels={ZONE: str(3 * n // size)}) for n in range(size))
    other, web = (decode_requirements(it) for it in (pod("other"), pod("p", labels=WEB, **rules)))
    for n in range(size):
        fleet.add(fleet.try_on(f"other-{n}", other, f"n{n // 3 * 3}"))
    monkeypatch.setattr(DomainPods, "count_near", lambda *args: looks.append(1) or count_near(*args))

    cycle = SchedulingCycle(fleet.node_filter, fleet.nodes)
    for n in range(size):
        name, _ = cycle.place(web)
        fleet.add(PodPlacement(f"web-{n}", name, web.resource_use({}, {}), {}))

    assert len(looks) < 20 * size


def test_a_cycle_chooses_as_if_it_tried_every_node_for_every_pod():
    fitted = Counter()
    for seed in range(30):
        made = random_fleet(seed, 5, ["x", "y"], size=(9, 14))
        fleet = trial_fleet(made.nodes)
        cycle = SchedulingCycle(fleet.node_filter, fleet.nodes)
        for n, (body, _) in enumerate(Random(seed).choices(made.pods, k=40)):
            requirements = decode_requirements(body)
            tries = (fleet.try_on(f"p{n}", requirements, name) for name in fleet.nodes)
            fits = [it for it in tries if isinstance(it, PodPlacement)]
            best = min(fits, key=lambda it: len(fleet.nodes[it.node].pod_resources), default=None)
            outcome = cycle.place(requirements)
            assert (None if isinstance(outcome, Problem) else outcome[0]) == (best and best.node), (seed, n)
            fitted[bool(best)] += 1
            if best:
                fleet.add(best)
    assert min(fitted[True], fitted[False]) > 300


@pytest.mark.parametrize(
    "edited", [pod("p", labels=["web"]), pod("p", affinity=apart(term("web", [HOST])), nodeName="a1")]
)
def test_a_copied_pod_that_no_server_would_return_is_refused(simulate, edited):
    assert "is not a Pod as the API server returns it" in simulate(pod("q"), fleet=[*FLEET, edited]).refusal()
