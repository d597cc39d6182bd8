"""Manifests for `plan`, and small seeded cases with an exhaustive search that shares no code with it."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

MEMORY_MIB = {"t4": 15360, "l40s": 46068, "h100": 81559}
# The memory slices of each placement on an H100.
PLACEMENTS = {
    "1g.10gb": [{n} for n in range(7)],
    "2g.20gb": [{0, 1}, {2, 3}, {4, 5}],
    "3g.40gb": [{0, 1, 2, 3}, {4, 5, 6, 7}],
    "4g.40gb": [{0, 1, 2, 3}],
}
SHARES_CONFIG = "{version: v1, gpus: [{match: {}, shareBy: memory}]}"


def deployment(name, replicas=1, gpus=0, cpus=0, claim=None, **more):
    resources = {"limits": {"nvidia.com/gpu": gpus}, "requests": {"cpu": cpus}}
    spec = {"containers": [{"name": "main", "image": "x", "resources": resources}], **more}
    if claim:
        resources["claims"] = [{"name": "gpu"}]
        spec["resourceClaims"] = [{"name": "gpu", **claim}]
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def claim(name, device_class="gpu.nvidia.com", config=(), **more):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": device_class, **more}}]
    spec = {"devices": {"requests": requests, "config": list(config)}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name},
        "spec": spec,
    }


def service(name, replicas=1, cpus=0, **request):
    own = claim(name, **request)
    template = {**own, "kind": "ResourceClaimTemplate", "spec": {"spec": own["spec"]}}
    return [template, deployment(name, replicas, 0, cpus, {"resourceClaimTemplateName": name})]


def at_least(memory):
    expression = f"device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('{memory}')) >= 0"
    return [{"cel": {"expression": expression}}]


def node(name, cpus=None, labels=None, **spec):
    status = {"allocatable": {"cpu": cpus}} if cpus else {}
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


@dataclass(frozen=True)
class Machine:
    name: str
    model: str
    gpus: int
    cpus: int
    price: Decimal | None


@dataclass(frozen=True)
class Pod:
    cpus: int
    gpus: int = 0
    gib: int = 0
    """With `gpus`, each must have this much memory. Without, it is a share."""
    profile: str | None = None


@dataclass(frozen=True)
class Case:
    mode: str
    machines: list[Machine]
    pods: list[Pod]
    spares: int

    def manifests(self):
        documents = [node(it.name, it.cpus) for it in self.machines]
        for number, (pod, replicas) in enumerate(
            (it, self.pods.count(it)) for it in dict.fromkeys(self.pods)
        ):
            if request := _request(pod):
                documents += service(f"s{number}", replicas, pod.cpus, **request)
            else:
                documents.append(deployment(f"s{number}", replicas, pod.gpus, pod.cpus))
        return documents


def _request(pod):
    if pod.profile:
        return {"device_class": f"profile-{pod.profile}.mig.nvidia.com"}
    if pod.gib and not pod.gpus:
        capacity = {"requests": {"memory": f"{pod.gib}Gi"}}
        return {"device_class": "shared-by-memory.gpu.nvidia.com", "capacity": capacity}
    return pod.gib and {"count": pod.gpus, "selectors": at_least(f"{pod.gib}Gi")}


def seeded_case(seed):
    rng, mode = random.Random(seed), ("whole", "mig", "shares")[seed % 3]
    is_priced, machines = rng.random() < 0.7, []
    for name in "abc"[: rng.randint(2, 3)]:
        model = "h100" if name == "a" else rng.choice(list(MEMORY_MIB))
        gpus = rng.choice([1, 2, 3, 4] if mode == "whole" else [1, 2])
        price = Decimal(rng.randint(50, 400) * gpus) / 100 if is_priced else None
        machines.append(Machine(name, model, gpus, rng.choice([8, 12, 16, 32]), price))
    pods = []
    while len(pods) < 7:
        pods += [_seeded_pod(rng, mode, machines[0])] * rng.choice([1, 1, 2])
    return Case(mode, machines, pods, spares=rng.choice([0, 0, 0, 1, 1, 2]))


def _seeded_pod(rng, mode, first):
    cpus = rng.choice([1, 2, 3, 5, 7])
    if rng.random() < 0.1:
        return Pod(cpus)
    if mode == "shares":
        return Pod(cpus, gib=rng.choice([5, 9, 14, 22, 27, 35, 41, 44, 60]))
    if mode == "mig" and rng.random() < 0.8:
        return Pod(cpus, profile=rng.choice(list(PLACEMENTS)))
    return Pod(cpus, rng.randint(1, first.gpus), rng.choice([0, 20, 60]) if mode == "whole" else 0)


def cheapest(case):
    """Return the least cost or GPUs, and then the fewest nodes, of any fleet that survives every loss."""

    def rank(counts):
        weights = (it.gpus if it.price is None else it.price for it in case.machines)
        return sum(weight * count for weight, count in zip(weights, counts, strict=True)), sum(counts)

    fleets = itertools.product(range(len(case.pods) + case.spares + 1), repeat=len(case.machines))
    return rank(next(counts for counts in sorted(fleets, key=rank) if survives(case, counts)))


def survives(case, counts):
    machines = [it for it, count in zip(case.machines, counts, strict=True) for _ in range(count)]
    if len(machines) <= case.spares:
        return False
    pods = tuple(sorted(case.pods, key=lambda it: (-it.gpus, -it.gib, it.profile or "")))
    return all(_holds(left, pods) for left in itertools.combinations(machines, len(machines) - case.spares))


@cache
def _holds(machines, pods):
    nodes = [(it, it.cpus, (frozenset(),) * it.gpus) for it in machines]
    return all(_fit([pod], nodes, set()) for pod in pods) and _fit(pods, nodes, set())


def _fit(pods, nodes, failed):
    """Try the first pod in every place. A GPU is the set of its slices or GiB that are taken."""
    if not pods:
        return True
    if (key := (len(pods), frozenset(Counter((it.name, *rest) for it, *rest in nodes).items()))) in failed:
        return False
    for at, (machine, cpus, gpus) in enumerate(nodes):
        for taken in _ways(pods[0], machine, gpus) if pods[0].cpus <= cpus else ():
            if _fit(pods[1:], [*nodes[:at], (machine, cpus - pods[0].cpus, taken), *nodes[at + 1 :]], failed):
                return True
    failed.add(key)
    return False


def _ways(pod, machine, gpus):
    memory_gib = MEMORY_MIB[machine.model] // 1024
    if pod.gpus:
        idle = [at for at, taken in enumerate(gpus) if not taken][: pod.gpus]
        if len(idle) == pod.gpus and pod.gib <= memory_gib:
            yield tuple(frozenset(range(8)) if at in idle else taken for at, taken in enumerate(gpus))
    elif pod.profile or pod.gib:
        for at, taken in enumerate(gpus):
            if pod.profile:
                parts = [it for it in PLACEMENTS[pod.profile] if machine.model == "h100" and not it & taken]
            else:
                parts = [range(len(taken), len(taken) + pod.gib)] * (len(taken) + pod.gib <= memory_gib)
            yield from ((*gpus[:at], taken.union(it), *gpus[at + 1 :]) for it in parts)
    else:
        yield gpus
