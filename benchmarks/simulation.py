"""`gpudra simulate` on a large fleet, as a user runs it: from starting the process to its last line."""

import json
import random
import sys

from benchmarks.processes import costed
from benchmarks.timing import print_table
from gpudra.scenarios import manifests

NODES, PODS, WORKLOADS = 5000, 25_000, 250
SHARED_NODE = "device plugin", "DRA replicas", "DRA shares"


def workload(replicas, count=1, claims=True, name="train"):
    template, pod = manifests.pod_with_own_claim(name, manifests.claim_spec(count))
    if not claims:
        resources = {"limits": {"nvidia.com/gpu": count}}
        pod["spec"] = {"containers": [{"name": "main", "image": "ubuntu", "resources": resources}]}
    labels = {"app": name}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
    }
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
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


def mix(pods, sizes, claims=True):
    """Return workloads that each have their own size, container name, CPU and memory."""
    rng, items = random.Random(0), []
    for number in range(WORKLOADS):
        template, deployment = workload(pods // WORKLOADS, rng.choice(sizes), claims, f"app-{number}")[
            "items"
        ]
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        container["name"] = f"app-{number}"
        container["resources"]["requests"] = {"cpu": rng.randint(1, 16), "memory": f"{rng.randint(4, 64)}Gi"}
        items += [template, deployment] if claims else [deployment]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def simulate(nodes, manifest, *flags):
    """Return how many pods run, and what the process costs with JSON output and with text."""
    argv = [sys.executable, "-m", "gpudra", "simulate", f"--node=n:{nodes}", *flags, "-"]
    output, with_json = costed([*argv, "-o", "json"], json.dumps(manifest))
    running = sum(pod["phase"] == "Running" for pod in json.loads(output)["pods"])
    output, with_text = costed(argv, json.dumps(manifest))
    assert f"{running} of " in output.replace(",", ""), output[-500:]
    return running, with_json, with_text


def run():
    fleet, plugin = f"{NODES}=h100:8", "--api=device-plugin"
    fitting, too_large = (1, 1, 1, 1, 1, 1, 2, 2), (1, 2, 4, 8)
    cases = {
        "500 one-GPU pods on 100 nodes": (True, "100=h100:8", workload(500)),
        "One Deployment, claims": (True, fleet, workload(PODS)),
        "One Deployment, limits served by DRA": (True, fleet, workload(PODS, claims=False)),
        "One Deployment, device-plugin API": (True, fleet, workload(PODS, claims=False), plugin),
        "One Deployment of eight-GPU pods": (False, fleet, workload(PODS, 8)),
        "Mix of 1 or 2 GPUs, claims": (True, fleet, mix(PODS, fitting)),
        "Mix of 1 or 2 GPUs, on `p5.48xlarge`": (True, f"{NODES}=p5.48xlarge", mix(PODS, fitting)),
        "Mix of 1 to 8 GPUs, claims": (False, fleet, mix(PODS, too_large)),
        "Mix of 1 to 8 GPUs, limits served by DRA": (False, fleet, mix(PODS, too_large, claims=False)),
        "Mix of 1 to 8 GPUs, device-plugin API": (False, fleet, mix(PODS, too_large, claims=False), plugin),
    }
    rows = []
    for name, (all_run, nodes, manifest, *flags) in cases.items():
        running, with_json, with_text = simulate(nodes, manifest, *flags)
        pods = sum(it["spec"].get("replicas", 0) for it in manifest["items"])
        assert running == pods if all_run else 0 < running < pods, f"{name}: {running} of {pods} pods ran"
        times = (f"{it:.1f} s" for it in (with_json.seconds, with_json.cpu_seconds, with_text.seconds))
        rows.append(
            [name, f"{pods - running:,}", *times, f"{max(with_json.peak_mib, with_text.peak_mib):.0f} MiB"]
        )
    print_table(["Simulation", "Pending", "Time", "CPU", "Time, as text", "Memory"], rows)
