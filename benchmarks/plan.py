"""`gpudra plan` on 500 services, as a user runs it: from starting the process to its last line."""

import json
import random
import sys

import yaml

from benchmarks.processes import costed
from benchmarks.timing import print_table

# The prices are round figures for an hour, and no vendor's.
PRICES = {"g4dn.12xlarge": 3.9, "g6.2xlarge": 1, "g6e.12xlarge": 10.5, "p4d.24xlarge": 22, "p5.48xlarge": 55}


def service(name, gpus, memory_gib, cpus, replicas, shape):
    """Yield a Deployment that asks for GPUs with a `limit`, a `selector` or an `amount` of memory."""
    selector = f"device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('{memory_gib}Gi')) >= 0"
    exactly = {"deviceClassName": "gpu.nvidia.com", "count": gpus}
    if shape == "amount":
        exactly["capacity"] = {"requests": {"memory": f"{memory_gib}Gi"}}
    else:
        exactly["selectors"] = [{"cel": {"expression": selector}}]
    resources = {"requests": {"cpu": f"{cpus}m", "memory": f"{4 * cpus}Mi"}}
    pod = {"containers": [{"name": "server", "image": "server", "resources": resources}]}
    if shape == "limit":
        resources["limits"] = {"nvidia.com/gpu": gpus}
    else:
        resources["claims"] = [{"name": "gpu"}]
        pod["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": name}]
        yield {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": name},
            "spec": {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}},
        }
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def services(count, shape="selector", distinct_cpu=False, seed=0):
    rng, documents = random.Random(seed), []
    for number in range(count):
        gpus = rng.choices([1, 2, 4, 8], [70, 18, 9, 3])[0]
        memory_gib = rng.choice([4, 8, 12, 16, 20, 24, 32, 38, 44, 60, 72])
        cpus, replicas = gpus * rng.choice([1, 2, 4, 6, 8, 12, 16]), rng.choice([1, 1, 1, 2, 2, 3, 4])
        millicores = 1000 * cpus - number * distinct_cpu
        documents += service(f"service-{number}", gpus, memory_gib, millicores, replicas, shape)
    return yaml.safe_dump_all(documents)


def plan(manifests, *flags):
    types = [f"--node-type={name}" for name in PRICES]
    output, (clock, cpu, _) = costed(
        [sys.executable, "-m", "gpudra", "plan", *types, *flags, "-ojson", "-"], manifests
    )
    report = json.loads(output)
    best, measure = report["options"][0], "cost" if report["options"][0]["cost"] else "gpus"
    placed = sum(len(node["pods"]) for node in best["placement"])
    assert placed == report["pods"], f"{placed} pods ran, not {report['pods']}"
    gap = best[measure] / report["lowerBound"][measure] - 1
    figures = f"{report['pods']:,}", str(sum(best["nodes"].values())), f"{gap:.1%}"
    return [*figures, f"{clock:.1f} s", f"{cpu:.1f} s"]


def run():
    prices = [f"--price={name}={price}" for name, price in PRICES.items()]
    cases = {
        "500 services with limits": (services(500, "limit"), *prices),
        "The same, each with its own CPU request": (services(500, "limit", distinct_cpu=True), *prices),
        "500 services that select GPUs by memory": (services(500), *prices),
        "The same, without prices": (services(500),),
        "500 services that request an amount of memory": (services(500, "amount"), *prices),
        "50 services that select GPUs by memory, with every option simulated": (services(50), *prices),
    }
    rows = [[name, *plan(*case)] for name, case in cases.items()]
    print_table(["Plan over five node types", "Pods", "Nodes", "Above the lower bound", "Time", "CPU"], rows)
