"""`gpudra simulate` on a large fleet, as a user runs it: from starting the process to its last line."""

import json
import sys

from benchmarks.processes import costed
from benchmarks.timing import print_table
from gpudra.scenarios import manifests

NODES, PODS = 1000, 5000
SHARED_NODE = "device plugin", "DRA replicas", "DRA shares"


def workload(replicas, count=1, claims=True):
    template, pod = manifests.pod_with_own_claim("train", manifests.claim_spec(count))
    if not claims:
        resources = {"limits": {"nvidia.com/gpu": count}}
        pod["spec"] = {"containers": [{"name": "main", "image": "ubuntu", "resources": resources}]}
    labels = {"app": "train"}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
    }
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "train"}, "spec": spec}
    return {"apiVersion": "v1", "kind": "List", "items": [template, deployment]}


def sharing(replicas):
    resources = [{"name": "nvidia.com/gpu", "replicas": replicas}]
    return {"version": "v1", "sharing": {"timeSlicing": {"resources": resources}}}


def on_one_node(manner, pods, directory):
    """Return the arguments for a simulation in which the pods fill the time-sliced GPUs of one node."""
    manifest, each = workload(pods, claims=manner != "device plugin"), 2 if manner == "DRA shares" else 1
    if manner == "DRA shares":
        (request,) = manifest["items"][0]["spec"]["spec"]["devices"]["requests"]
        request["exactly"]["capacity"] = {"requests": {"shares": each}}
    (directory / "pods.json").write_text(json.dumps(manifest))
    (directory / "config.json").write_text(json.dumps(sharing(pods * each // 2)))
    api = "device-plugin" if manner == "device plugin" else "dra"
    return [
        "simulate",
        "--node=t4:2",
        f"--api={api}",
        f"--config={directory}/config.json",
        f"{directory}/pods.json",
    ]


def simulate(nodes, manifest, running, *flags):
    argv = [sys.executable, "-m", "gpudra", "simulate", f"--node=n:{nodes}=h100:8", *flags, "-o", "json", "-"]
    output, cost = costed(argv, json.dumps(manifest))
    ran = sum(pod["phase"] == "Running" for pod in json.loads(output)["pods"])
    assert ran == running, f"{ran} pods ran, not {running}"
    return cost


def run():
    cases = {
        "500 one-GPU pods on 100 nodes": (NODES // 10, workload(PODS // 10), PODS // 10),
        "5,000 one-GPU pods on 1,000 nodes": (NODES, workload(PODS), PODS),
        "The same, device-plugin API": (NODES, workload(PODS, claims=False), PODS, "--api=device-plugin"),
        "5,000 eight-GPU pods, of which 4,000 cannot run": (NODES, workload(PODS, 8), NODES),
    }
    rows = []
    for name, case in cases.items():
        clock, cpu, _ = simulate(*case)
        rows.append([name, f"{clock:.1f} s", f"{cpu:.1f} s"])
    print_table(["Simulation, on nodes of 8 GPUs", "Time", "CPU"], rows)
