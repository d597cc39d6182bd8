"""The surface that needs no process: the commands that read files, and those that read a cluster."""

import json
import re
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from adapters.k8s.api import CLAIM, NODE, SLICE, TAINT_RULE
from adapters.k8s.client import credentials, live
from adapters.k8s.client import live as server
from adapters.k8s.codecs.node_annotations import encode_report
from core.errors import Code, Unreachable
from core.model.repair import Intervention, RepairStep
from gpudra.scenarios import manifests
from gpudra.scenarios.embedded_world import EmbeddedWorld
from tests.support import plan_cases
from tests.support.diagnostics.copied_fleets import discovered, plugin_node, running, save_fleet
from tests.support.diagnostics.installation import SERVER
from tests.support.diagnostics.maintenance import virtual_waits
from tests.support.diagnostics.repairs import REPAIRING, change_gpu, repair
from tests.support.diagnostics.workloads import GPU, asking, raise_xid, workload
from tests.support.paths import REPOSITORY

from .keys import key_lines
from .runs import INPUTS
from .top import run_top, top_world

SPEC = "t4,l4:3,a100-40gb@mig=3g.20gb/2g.10gb,h100@mig,t4,l4,a30@mig=2g.12gb,t4"

_STATUS = "gpudra.dev/status"
_PROBLEM = {"code": "RuntimeUnknown", "cause": "It is silent", "remedy": "Ask it"}


def _workloads():
    claims = yaml.safe_load((INPUTS / "claims.yaml").read_text())
    items = [
        it
        for name, devices in claims.items()
        for it in manifests.pod_with_own_claim(name, {"devices": devices})
    ]
    for resource in "sliced", "halved", "mig-2g.12gb":
        items.append(manifests.pod_asking(resource.partition("-")[0], f"nvidia.com/{resource}"))
    return items


def _write(name, document):
    Path(name).write_text(json.dumps(document))
    return name


def _allocatable(name, items):
    return _write(name, {"apiVersion": "v1", "kind": "List", "items": items})


def run_file_commands(runs):
    """Run the commands that need no cluster. Return the steps, and the keys that input files may have."""
    _simulate(runs)
    _validate(runs)
    _plan(runs)
    _replay(runs)
    runs.report("devices", "--fake-gpus", SPEC, when="with GPUs")
    runs.report("devices", "--fake-gpus", "t4:0", when="with no GPU")
    runs.run("devices", "--fake-gpus", "no-such-model", when="with a bad SPEC")
    runs.run("devices", "--no-such-flag", when="with an unknown flag")
    on_host = "--host-root", Path.cwd(), "--container-runtime-endpoint", Path.cwd() / "runtime.sock"
    runs.report("doctor --local", "--fake-gpus", "t4", *on_host, when="with a GPU")
    runs.report("doctor --local", "--fake-gpus", "t4:0", *on_host, when="with no GPU")
    runs.run("convert", _allocatable("current.json", _workloads()), when="with current manifests")
    runs.run("convert", "missing.yaml", when="with a missing file")
    runs.run("fake-gpu show", when="with no simulated GPUs")
    for tag in "good", "bad", "broken":
        runs.report("test", INPUTS / "scenarios.feature", "--tag", tag, when=f"with a {tag} scenario")
    steps = runs.report("test", "--list-steps", when="listing the steps")["steps"]
    phrases = [it["phrase"] for it in steps] + [
        f"{it['phrase']} takes a node" for it in steps if it["takesNode"]
    ]
    return {"steps": phrases, "inputs": [*_custom_gpus(runs), *_parameters(runs)]}


def _plan(runs):
    def report(items, flags, when):
        path = _write("plan.json", {"apiVersion": "v1", "kind": "List", "items": items})
        runs.report("plan", *flags.split(), path, when=when)

    stated = plan_cases.service("small", 2, capacity={"requests": {"memory": "4Gi"}})
    items = [plan_cases.node("n", 8), *stated, plan_cases.deployment("large", gpus=2)]
    items[0]["status"]["allocatable"]["memory"] = "64Gi"
    report(items, "--node-type n=h100:2 --price n=$9", "with a fleet for every pod")
    selecting = plan_cases.service("small", 2, selectors=plan_cases.at_least("4Gi"))
    report(selecting, "--node-type h100 --time-limit 0.001s", "with no time to simulate every fleet")
    daemon = {**plan_cases.deployment("logs", cpus=9), "kind": "DaemonSet"}
    del daemon["spec"]["replicas"]
    unknown = {**plan_cases.deployment("odd", gpus=1), "apiVersion": "example.com/v1", "kind": "Trainer"}
    report([*items, daemon, unknown], "--node-type n=t4 --node-type t4", "with a pod that no type runs")
    runs.run("plan", "--node-type", "t4", "--price", "t4=free", "plan.json", when="with a bad price")


def _replay(runs):
    Path("jobs.csv").write_text("name,submit,duration,gpus,cpu\na,0,1.5,0.5,1\nb,0.5,9,1,1\nc,0,9,2,1\n")
    runs.report("replay", "jobs.csv", "--node", "t4:2", when="with every job run")
    runs.report("replay", "jobs.csv", "--node", "t4", when="with a job that never runs")
    runs.report("replay", "jobs.csv", "--node", "none", when="with no GPU")
    runs.run("replay", "missing.csv", "--node", "t4", when="with a missing file")


def _simulate(runs):
    immediate = manifests.claim("early", manifests.claim_spec(30))
    immediate["metadata"]["annotations"] = {"gpudra.dev/allocation-mode": "Immediate"}
    template = {
        "metadata": {"labels": {"app": "a"}},
        "spec": manifests.pod_asking("", "nvidia.com/sliced")["spec"],
    }
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "owner"},
        "spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template},
    }
    unrelated = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "unrelated"}}
    many = _allocatable("many.json", [*_workloads(), immediate, deployment, unrelated])
    runs.report(
        "simulate", many, "--node", f"a={SPEC}", "--config", INPUTS / "config.yaml", when="with a waiting pod"
    )
    one = _allocatable("one.json", manifests.pod_with_own_claim("one", manifests.claim_spec()))
    runs.report("simulate", one, "--node", "t4", when="with every pod running")
    declared = "--mig=declared", "--node=h100", "--node=a30", "--label=nvidia.com/mig.config=all-1g.10gb"
    runs.report("simulate", one, *declared, when="with a failed MIG layout")
    full = _allocatable("full.json", [it for name in "abc" for it in asking(name)])
    runs.report("simulate", full, "--node=n:2=t4:2", "--fail-node=n-1", when="with a lost node")
    scattered = _allocatable("scattered.json", [*asking("a"), *asking("b"), *asking("c", 2)])
    runs.report("simulate", scattered, "--node=n:2=t4:2", when="with a fragmented fleet")
    labelled = [plugin_node(it, {GPU: 1}, discovered("Tesla-T4", 1, 15360)) for it in "ab"]
    fleet = save_fleet(
        [
            *labelled,
            plugin_node("c", {GPU: 0}, {f"{GPU}.present": "true"}),
            *(running(it, "a") for it in "pqr"),
        ]
    )
    runs.report("simulate", fleet, "--rehearse", when="with a rehearsal that stops a pod")
    runs.run("simulate", "missing.yaml", "--node", "t4", when="with a missing file")


def _validate(runs):
    unrelated = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "unrelated"}}
    values = _write("values.yaml", {"config": {"map": {"plain": "version: v1"}}})
    good = INPUTS / "config.yaml", values, _allocatable("mixed.json", [*_workloads()[:2], unrelated])
    runs.report("validate", REPOSITORY / "examples/mig-layouts", when="with MIG layouts")
    runs.report("validate", *good, when="with good files")
    Path("warned.yaml").write_text("version: v1\nflags: {mpsRoot: /run/mps}\n")
    runs.report("validate", "warned.yaml", when="with a warning")
    Path("bad.yaml").write_text("version: v1\nflags: {migStrategy: some}\n")
    runs.report("validate", "bad.yaml", when="with a fault")
    runs.report("validate", "missing.yaml", when="with a missing file")


def _custom_gpus(runs):
    runs.report("devices", "--fake-gpus", INPUTS / "gpus.yaml", when="with every key of custom GPUs")
    return key_lines("custom GPUs", [yaml.safe_load((INPUTS / "gpus.yaml").read_text())])


def _parameters(runs):
    samples = yaml.safe_load((INPUTS / "parameters.yaml").read_text())
    samples = [{"apiVersion": "resource.nvidia.com/v1beta1", **it} for it in samples]
    claims = []
    for number, sample in enumerate(samples):
        spec = (
            manifests.claim_spec() if sample["kind"] == "GpuConfig" else manifests.partitions_spec(["1g.5gb"])
        )
        spec["devices"]["config"] = [{"opaque": {"driver": "gpu.nvidia.com", "parameters": sample}}]
        claims.append(manifests.claim(f"claim-{number}", spec))
    runs.report(
        "validate", _allocatable("claims.json", claims), when="with every key of a claim's parameters"
    )
    choices = {"apiVersion", "kind", "strategy", "interval"}
    return key_lines("claim parameters", samples, choices, {"defaultPerDevicePinnedMemoryLimit"})


def run_cluster_commands(runs):
    """Run the commands that read a cluster. Return the lines of what its agents publish."""
    _run_without_cluster(runs)
    Path("configs").mkdir()
    Path("configs/every-way").write_text((INPUTS / "config.yaml").read_text())
    Path("configs/single").write_text("{version: v1, flags: {migStrategy: single}}")
    world = EmbeddedWorld()
    world.add_node("plain", f"{INPUTS / 'gpus.yaml'}")
    world.add_node("unified-memory", "gb10")
    world.use_configs(Path("configs").absolute(), "single")
    world.add_node("single", "a30@mig=4g.24gb")
    world.use_configs(Path("configs").absolute(), "every-way")
    world.add_node("shared", SPEC)
    world.apply(_workloads())
    world.eventually(lambda: None)
    with _as_live(world.api):
        published = set(_published(world.api))
        runs.report("explain", "pod/whole", "-n", "default", when="with a running pod")
        runs.report("explain", "pod/too-many", "-n", "default", when="with a waiting pod")
        runs.run("explain", "pod/missing", "-n", "default", when="with a missing pod")
        runs.report("status", when="with a healthy fleet")
        runs.report("doctor", when="with a healthy fleet")
        _save_and_simulate(runs, world.api)

        for command in "clear", "uncordon", "cordon":
            runs.run(command, "shared", "gpu-4", when="with a known GPU")
            runs.run(command, "missing", "gpu-4", when="with a missing node")
        world.eventually(lambda: None)
        published |= set(_published(world.api))

        _add_troubles(world.api)
        runs.report("status", when="with faults")
        runs.report("doctor", when="with faults")
        _forbid(world.api, "devicetaintrules")
        runs.report("explain", "pod/too-many", "-n", "default", when="with a forbidden list")
        runs.report("explain", "claim/fitting", "-n", "default", when="with an unused claim")
        _forbid(world.api, "resourceclaims", "resourceslices", "deviceclasses", "pods", "daemonsets")
        runs.report("status", when="with forbidden lists")
        runs.report("doctor", when="with forbidden lists")
    Path("top").mkdir()
    world, agents = top_world(Path("top").absolute())
    with _as_live(world.api):
        run_top(runs, world, agents)
    _explain_workload(runs)
    _maintain(runs)
    return published


def _explain_workload(runs):
    world = EmbeddedWorld()
    world.add_node("n", "t4")
    pods = [manifests.claim("c", manifests.claim_spec()), manifests.pod_using("w", "c")]
    world.apply(workload("Deployment", pods, replicas=2))
    with _as_live(world.api):
        runs.report("explain", "deploy/w", "-n", "default", when="with a ready workload")
        raise_xid(world)
        evicting = repair(RepairStep.EVICTING, "w-0")
        change_gpu(world.api, "n", repair=evicting, needs=Intervention.REBOOT)
        runs.report("explain", "deploy/w", "-n", "default", when="with a faulty GPU")
        runs.report("explain", "pod/w-0", "-n", "default", when="with a faulty GPU")


def _maintain(runs):
    world = EmbeddedWorld()
    world.add_node("n", "t4")
    world.apply(manifests.pod_with_own_claim("bare", manifests.claim_spec()))
    world.eventually(lambda: None)
    with _as_live(world.api), virtual_waits(world):
        runs.report("reset", "n", "0", when="with a held GPU")
        runs.report("drain", "n", "0", when="with a pod that is left")
        runs.report("drain", "n", "0", "--force", when="with every pod evicted")
        runs.report("reset", "n", "0", when="with a free GPU")
        for command in "drain", "reset":
            runs.run(command, "missing", "0", when="with a missing node")


def _run_without_cluster(runs):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        kubeconfig = {
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{refusing.getsockname()[1]}"}}
            ],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        on_one_gpu = ([it, "n", "0"] for it in ("cordon", "drain", "reset"))
        for command, *arguments in ["status"], ["doctor"], ["explain", "pod/p"], *on_one_gpu:
            runs.run(
                command, *arguments, "--kubeconfig", _write("refusing", kubeconfig), when="with no API server"
            )
            runs.run(command, *arguments, "--kubeconfig", "missing", when="with a missing kubeconfig")


@contextmanager
def _as_live(api):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "close", lambda: None, raising=False)
        patch.setattr(credentials, "load_credentials", lambda *_: None)
        patch.setattr(live, "LiveApi", lambda _: api)
        patch.setattr(server, "describe_server", lambda _: SERVER)
        yield


def _save_and_simulate(runs, api):
    fleet = _allocatable("fleet.json", [*api.find(NODE), *api.find(SLICE)])
    pod = _allocatable("pod.json", manifests.pod_with_own_claim("one", manifests.claim_spec()))
    runs.report("simulate", pod, "--fleet", fleet, when="with a saved fleet")


def _add_troubles(api):
    """Store what no embedded agent or scheduler would. Nothing runs afterwards, so it stays."""
    report = json.loads(api.get(NODE, "shared")["metadata"]["annotations"][_STATUS])
    report["runtime"] = {**report["runtime"], "unknown": _PROBLEM}
    for gpu in report["cards"]:
        gpu["partitions"] = [{**it, "problem": _PROBLEM} for it in gpu["partitions"]]
    api.patch(NODE, "shared", "", {"metadata": {"annotations": {_STATUS: json.dumps(report)}}})
    api.create(NODE, {"metadata": {"name": "no-gpus"}})
    repairing = {_STATUS: encode_report(REPAIRING)}
    api.create(NODE, {"metadata": {"name": "repairing", "annotations": repairing}})
    api.create(NODE, {"metadata": {"name": "no-agent", "labels": {"nvidia.com/gpu.present": "true"}}})
    for name, readiness in ("idle", "Idle"), ("not-ready", "NotReady"):
        other = {**report, "readiness": readiness, "cards": [], "problems": [_PROBLEM]}
        api.create(NODE, {"metadata": {"name": name, "annotations": {_STATUS: json.dumps(other)}}})

    api.create(
        CLAIM, {"metadata": {"name": "fitting", "namespace": "default"}, "spec": manifests.claim_spec()}
    )
    partition = report["cards"][4]["partitions"][0]["name"]
    results = [
        {
            "request": "gpu",
            "driver": "gpu.nvidia.com",
            "pool": "shared",
            "device": it,
            "consumedCapacity": {"memory": "1Gi"},
        }
        for it in ("gpu-0", partition, "gpu-99")
    ]
    consumers = [
        {"resource": "pods", "name": "pod", "uid": "1"},
        {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "group", "uid": "2"},
    ]
    annotations = {"resource.kubernetes.io/extended-resource-claim": "true"}
    api.create(
        CLAIM,
        {
            "metadata": {"name": "by-hand", "namespace": "default", "annotations": annotations},
            "spec": manifests.claim_spec(),
            "status": {"allocation": {"devices": {"results": results}}, "reservedFor": consumers},
        },
    )
    taint = {"key": "example.com/repair", "value": "soon", "effect": "NoSchedule"}
    api.create(
        TAINT_RULE,
        {"metadata": {"name": "repair"}, "spec": {"deviceSelector": {"pool": "shared"}, "taint": taint}},
    )


def _forbid(api, *plurals):
    def find(kind, *arguments, find=api.find, **keywords):
        if kind.plural in plurals:
            raise Unreachable(Code.API_FORBIDDEN, "It is forbidden", "Allow it")
        return find(kind, *arguments, **keywords)

    api.find = find


def _published(api):
    for node in api.find(NODE):
        labels = (re.sub(r"mig-\w+\.\w+", "mig-PROFILE", it) for it in node["metadata"]["labels"])
        yield from (f"node label {it}" for it in labels if "kubernetes.io/" not in it)
        annotations = node["metadata"]["annotations"]
        yield from (f"node annotation {it}" for it in annotations)
        yield from (
            f"node resource {it}" for it in node.get("status", {}).get("allocatable", ()) if "/" in it
        )
    for body in api.find(SLICE):
        for counter_set in body["spec"].get("sharedCounters", ()):
            yield from (f"counter {it}" for it in counter_set["counters"])
        for device in body["spec"].get("devices", ()):
            yield from _device_lines(device)
    for claim in api.find(CLAIM):
        for entry in claim.get("status", {}).get("devices", ()):
            yield from key_lines("claim status data", [entry["data"]], {"type", "sharing"})
            yield from (f"claim status condition {it['type']} {it['reason']}" for it in entry["conditions"])


def _device_lines(device):
    attributes = device["attributes"]
    lead = f"device of type {attributes['type']['string']}"
    yield from (f"{lead} attribute {name}: {next(iter(value))}" for name, value in attributes.items())
    yield from (f"{lead} capacity {it}" for it in device.get("capacity", ()))
    yield from (f"device taint {it['key']}" for it in device.get("taints", ()))
    if sharing := attributes.get("sharing"):
        yield f"device attribute sharing = {sharing['string']}"
    if attributes.get("profile", {}).get("string") in (None, "3g.20gb", "3g.40gb"):
        yield f"device name {device['name']}"
