"""A large simulation takes shortcuts. Seeded fleets must give the same report with and without them."""

import json
import random
from dataclasses import dataclass, field

import pytest

from adapters.fake_gpu.state import uuid_for
from adapters.k8s.api import NODE, SLICE
from adapters.k8s.memory import replicas, warnings
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.kubelet import Kubelet
from adapters.k8s.memory.scheduler import Scheduler
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.filter.node_classes import NodeClasses
from gpudra.scenarios.manifests import claim_spec, gpu_config, partitions_spec, pod_with_own_claim
from gpudra.settings import Settings
from gpudra.simulation import cluster, run
from tests.support.scheduling.manifests import (
    HOST,
    ZONE,
    apart,
    container,
    deployment,
    node,
    save,
    spread,
    term,
)
from tests.support.scheduling.quota_cases import quota

GPU = "nvidia.com/gpu"
OWN = "device.attributes['gpu.nvidia.com']"
OF_THIRD_NODE, OF_ELEVENTH_NODE = uuid_for("GPU", "n-3/1"), uuid_for("GPU", "n-11/1")
SPLIT = "a30:2@mig=2g.12gb/1g.6gb/1g.6gb"


def sharing(strategy, **more):
    return {"version": "v1", "sharing": {strategy: {"resources": [{"name": GPU, "replicas": 2}], **more}}}


def changed(spec, **fields):
    spec["devices"]["requests"][0]["exactly"] |= fields
    return spec


def under_mps():
    return {"devices": claim_spec()["devices"] | {"config": [gpu_config({"strategy": "MPS"})]}}


def limits(count, resource=GPU, **fields):
    return {"containers": [container("main", limits={resource: count}, **fields)]}


WHOLE = [claim_spec(1), claim_spec(1), claim_spec(2), claim_spec(3), limits(1), limits(2)]
LIMITS = [limits(1), limits(1), limits(2), limits(3)]
TWO_CONTAINERS = {"containers": [container(name, limits={GPU: 1}) for name in "ab"]}
OVERRIDING = limits(1, env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
PARTITIONS = [partitions_spec(["1g.6gb"]), partitions_spec(["2g.12gb", "1g.6gb"], of_one_gpu=True)]
SHARE = changed(
    claim_spec(), deviceClassName="shared-by-memory.gpu.nvidia.com", capacity={"requests": {"memory": "6Gi"}}
)
RULE = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "DeviceTaintRule",
    "metadata": {"name": "broken"},
    "spec": {"deviceSelector": {"pool": "n-2"}, "taint": {"key": "broken", "effect": "NoExecute"}},
}
SMALL = node("n", {"cpu": "5", "memory": "10Gi"}) | {"metadata": {"name": "n"}}
APART = limits(1) | {"affinity": apart(term("w0"))}
SPREAD = limits(1) | {"topologySpreadConstraints": [spread("w0")]}
ON_ONE_HOST = limits(1) | {"nodeSelector": {HOST: "n-11"}}
PLUGIN = "--api=device-plugin"


@dataclass(frozen=True)
class Case:
    spec: str
    asks: list
    """Each is the spec of a claim, or part of that of a pod. Every one is used, in a seeded order."""
    flags: tuple = ()
    configs: dict = field(default_factory=dict)
    manifests: tuple = ()
    is_copied: bool = True
    scale: int = 1
    """A larger case has Pending pods that many alike nodes refuse."""


CASES = {
    "whole GPUs": Case("h100:4", WHOLE),
    "a full fleet": Case(
        "t4:2", [*WHOLE, APART, claim_spec(1, f"{OWN}.uuid == '{OF_ELEVENTH_NODE}'")], scale=3
    ),
    "a full fleet of partitions": Case("a30@mig=2g.12gb/1g.6gb", [*PARTITIONS, claim_spec()], scale=3),
    "a full fleet of the plugin": Case("t4:2", [*LIMITS, APART, ON_ONE_HOST], (PLUGIN,), scale=3),
    "a fleet that is short of CPU": Case("t4:2", [*WHOLE, APART], manifests=(SMALL,), scale=3),
    "an older release": Case("t4:4", WHOLE, ("--kube-version=1.34",)),
    "CPU and memory": Case("t4:4", WHOLE, manifests=(SMALL,)),
    "an instance type, zones and a quota": Case(
        "g2-standard-24",
        [*WHOLE[:3], SPREAD],
        tuple(f"--label=n-{n}:{ZONE}={zone}" for n, zone in enumerate("aaab", 1)),
        manifests=(quota({f"requests.{GPU}": 7}),),
    ),
    "a lost node": Case("t4:3", WHOLE, ("--fail-node=n-1", "--fail-node=n-3")),
    "a lost node of the plugin": Case("t4:3", LIMITS, (PLUGIN, "--fail-node=n-1")),
    "a taint rule": Case("t4:3", WHOLE, manifests=(RULE,)),
    "selectors": Case(
        "t4:2,l4:2",
        [*WHOLE[:3], *(claim_spec(1, f"{OWN}.{it}") for it in (f"uuid == '{OF_THIRD_NODE}'", "index > 2"))],
    ),
    "a config that names a GPU": Case(
        "t4:2",
        WHOLE[:3],
        configs={"a": {"gpus": [{"match": {"uuid": OF_THIRD_NODE}, "api": "device-plugin"}]}},
        is_copied=False,
    ),
    "tuning": Case("t4:2,p4:2", [*WHOLE[:3], claim_spec(1, time_slice="Long"), under_mps()]),
    "strict tuning": Case("p4:3", [*WHOLE[:3], claim_spec(1, time_slice="Long")], ("--strict-tuning",)),
    "the device plugin": Case("h100:4", [*LIMITS, TWO_CONTAINERS, OVERRIDING], (PLUGIN,)),
    "CDI": Case(
        "t4:4",
        [*LIMITS, OVERRIDING],
        (PLUGIN,),
        {"a": {"version": "v1", "flags": {"plugin": {"deviceListStrategy": "cdi-cri"}}}},
    ),
    "both APIs": Case(
        "t4:2,l4:2",
        [*WHOLE, OVERRIDING, claim_spec(1, time_slice="Long")],
        configs={"a": {"gpus": [{"match": {"index": n}, "api": "device-plugin"} for n in (0, 1)]}},
    ),
    "replicas of the plugin": Case("t4:2", LIMITS, (PLUGIN,), {"a": sharing("timeSlicing")}),
    "replicas that are refused": Case(
        "t4:2", LIMITS, (PLUGIN,), {"a": sharing("timeSlicing", failRequestsGreaterThanOne=True)}
    ),
    "replicas under DRA": Case("t4:2", WHOLE, ("--api=dra",), {"a": sharing("timeSlicing")}, is_copied=False),
    "MPS": Case("t4:2", LIMITS, (PLUGIN,), {"a": sharing("mps")}, is_copied=False),
    "shares": Case(
        "t4:2", [SHARE, SHARE], (), {"a": {"gpus": [{"match": {}, "shareBy": "memory"}]}}, (), False
    ),
    "static MIG": Case(f"{SPLIT},t4", [*PARTITIONS, limits(1, "nvidia.com/mig-1g.6gb"), claim_spec()]),
    "static MIG of the plugin": Case(
        SPLIT,
        [limits(1, "nvidia.com/mig-1g.6gb"), limits(2, "nvidia.com/mig-1g.6gb")],
        (PLUGIN,),
        {"a": {"version": "v1", "flags": {"migStrategy": "mixed"}}},
        is_copied=False,
    ),
    "dynamic MIG": Case("a30@mig,h100", [*PARTITIONS, claim_spec()], ("--mig=dynamic",)),
    "declared MIG": Case(
        "a30:2@mig",
        [*PARTITIONS, claim_spec()],
        ("--mig=declared", "--label=n:nvidia.com/mig.config=all-balanced"),
        is_copied=False,
    ),
    "labels that pick configs": Case(
        "t4:2",
        LIMITS,
        (PLUGIN, "--default-config=a", *(f"--label=n-{n}:nvidia.com/device-plugin.config=b" for n in (2, 4))),
        {"a": {"version": "v1"}, "b": sharing("timeSlicing")},
    ),
}


def workloads(case, rng):
    for number, ask in enumerate(rng.sample(case.asks, len(case.asks))):
        name, requests = f"w{number}", {"cpu": rng.randint(1, 3), "memory": f"{rng.randint(1, 6)}Gi"}
        if "devices" in ask:
            template, pod = pod_with_own_claim(name, ask)
            yield template
            ask = pod["spec"]
        containers = [
            it | {"resources": it["resources"] | {"requests": requests}} for it in ask["containers"]
        ]
        yield deployment(name, rng.randint(1, 5) * (2 * case.scale - 1), **ask | {"containers": containers})


def arguments(case, seed, directory):
    rng = random.Random(seed)
    (configs := directory / "configs").mkdir()
    for name, config in case.configs.items():
        (configs / name).write_text(json.dumps(config))
    manifests = save(directory / "pods.json", *case.manifests, *workloads(case, rng))
    flags = (*case.flags, f"--config={configs}") if case.configs else case.flags
    return (
        "simulate",
        f"--node=n:{rng.randint(4, 6) * case.scale}={case.spec}",
        *flags,
        "-o",
        "json",
        manifests,
    )


def published(embedded):
    """What a reader of the API server sees of the nodes, without what counts writes or tells the time."""
    api = embedded.cluster.api
    nodes = [
        (it["metadata"]["labels"], it["metadata"]["annotations"], it["status"].get("allocatable"))
        for it in api.find(NODE)
    ]
    slices = {
        it["metadata"]["name"]: it["spec"] | {"pool": it["spec"]["pool"]["name"]} for it in stored(api, SLICE)
    }
    return nodes, slices


def take_no_shortcuts(monkeypatch):
    monkeypatch.setattr(cluster, "can_be_copied", lambda *_: False)
    monkeypatch.setattr(cluster, "AlikeNodesAllocator", Allocator)  # With it, nodes have no classes.
    monkeypatch.setattr(NodeClasses, "relevant", lambda _, requirements: requirements)
    for module in replicas, warnings:
        monkeypatch.setattr(module, "template_key", lambda _: object())
    # Every run of the scheduler and of a kubelet takes place, and every refusal is worded.
    for owner, name in (Scheduler, "_has_bound"), (Scheduler, "_settled_at"), (Kubelet, "_settled"):
        monkeypatch.setattr(owner, name, property(lambda _: None, lambda *_: None), raising=False)


def compare(gpudra, monkeypatch, directory, case, seed):
    clusters, copied, build = [], [], run.new_cluster

    def spy(*args):
        clusters.append(embedded := build(*args))
        copied.append(any(it.is_copy for it in embedded.nodes.values()))
        return embedded

    monkeypatch.setattr(run, "new_cluster", spy)
    command = arguments(case, seed, directory)
    quick = gpudra(*command)
    take_no_shortcuts(monkeypatch)
    thorough = gpudra(*command)

    assert thorough.status in (0, 1), thorough.err
    assert any(pod["phase"] == "Running" for pod in thorough.json["pods"])
    assert case.scale == 1 or any(pod["phase"] == "Pending" for pod in thorough.json["pods"])
    assert copied == [case.is_copied, False]
    assert (quick.status, quick.json) == (thorough.status, thorough.json)
    assert published(clusters[0]) == published(clusters[1])


@pytest.mark.parametrize("name", CASES)
def test_shortcuts_do_not_change_the_report(gpudra, monkeypatch, tmp_path, name):
    compare(gpudra, monkeypatch, tmp_path, CASES[name], name)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", CASES)
def test_nor_do_they_with_other_seeds(gpudra, monkeypatch, tmp_path, name, seed):
    compare(gpudra, monkeypatch, tmp_path, CASES[name], seed)


@pytest.mark.parametrize("order", [1, -1])
def test_pods_that_differ_only_in_labels_each_count_against_stranding(gpudra, tmp_path, order):
    twins = [deployment(name, 1, **limits(1)) for name in ("shunned", "welcome")]
    picky = deployment("picky", 1, **limits(3), affinity=apart(term("shunned")))
    manifests = save(tmp_path / "pods.json", picky, *twins[::order])
    (use,) = gpudra("simulate", "--node=t4:5", "-o", "json", manifests).json["use"]
    assert (use["free"], use["stranded"]) == (1, 0)


def simulation(directory, pods, show=None):
    manifests = save(directory / "pods.json", deployment("train", pods, **limits(1)))
    flags = run.SimulationFlags(
        [manifests], ["n:30=t4:4"], (), False, None, None, None, Settings(node_name="")
    )
    return run.run_simulation(flags, show)


def test_one_agent_serves_a_fleet_of_identical_nodes(tmp_path):
    nodes = simulation(tmp_path, 120).embedded.nodes
    assert [name for name, it in nodes.items() if not it.is_copy] == ["n-01"]


def test_a_copy_that_is_sampled_knows_its_holders(tmp_path, monkeypatch):
    def usage():
        node = simulation(tmp_path, 40).embedded.nodes["n-07"]
        was_copy, gpus = node.is_copy, node.usage().gpus
        return was_copy, [
            (gpu.uuid, [it for device in gpu.devices for it in device.containers]) for gpu in gpus
        ]

    was_copy, of_copy = usage()
    take_no_shortcuts(monkeypatch)
    assert was_copy
    assert usage() == (False, of_copy)
    assert [len(holders) for _, holders in of_copy] == [1, 1, 0, 0]


def test_a_simulation_says_how_far_it_has_come(tmp_path):
    simulation(tmp_path, 110, (shown := []).append)
    assert shown == [
        "Started 30 of 30 nodes",
        "Created 100 pods",
        "Placed 100 of 110 pods",
        "Placed 110 of 110 pods",
        "Started 100 of 110 pods",
        "Started 110 of 110 pods",
    ]
