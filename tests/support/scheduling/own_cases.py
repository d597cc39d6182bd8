"""Nodes as gpudra's agent offers them, and the claims that people write for each."""

from dataclasses import dataclass
from typing import NamedTuple

import yaml

from adapters.k8s.codecs.claim_specs import decode_class
from core.model.resource_slice import DRIVER_NAME
from tests.support.real_namespace import DEVICE_CLASSES
from tests.support.scheduling.brute_force import Quirk
from tests.support.scheduling.cases import Case

from .quirks import quirks_of

_OWN = f"device.attributes['{DRIVER_NAME}']"
GPU, MIG = "own-gpu.nvidia.com", "own-mig.nvidia.com"

# Copies of the classes that we ship, since other tests leave the originals on the cluster.
CLASSES = {
    name: {"metadata": {"name": name}, "spec": {"selectors": body["spec"]["selectors"]}}
    for body in yaml.safe_load_all(DEVICE_CLASSES.read_text())
    if (name := f"own-{body['metadata']['name']}") in (GPU, MIG)
}


@dataclass(frozen=True)
class OwnCase(Case):
    @property
    def classes(self):
        return {name: decode_class(body) for name, body in CLASSES.items()}


def gpu(where=None, count=1, device_class=GPU, **capacity):
    ask = {"deviceClassName": device_class, "count": count}
    ask |= {"selectors": [{"cel": {"expression": where}}]} if where else {}
    return ask | ({"capacity": {"requests": capacity}} if capacity else {})


def mig(profile=None, count=1):
    return gpu(profile and f"{_OWN}.profile == '{profile}'", count, MIG)


def each(*asks, same=None, distinct=None):
    requests = [{"name": name, "exactly": ask} for name, ask in zip("abc", asks, strict=False)]
    constraints = {"matchAttribute": same, "distinctAttribute": distinct}
    return {"requests": requests, "constraints": [{kind: it} for kind, it in constraints.items() if it]}


def first_of(*asks):
    alternatives = [{"name": name} | ask for name, ask in zip("xyz", asks, strict=False)]
    return {"requests": [{"name": "a", "firstAvailable": alternatives}]}


TURING, HOPPER = (f"{_OWN}.architecture == '{name}'" for name in ("Turing", "Hopper"))
ROOMY = f"device.capacity['{DRIVER_NAME}'].memory.compareTo(quantity('20Gi')) >= 0"
ONE_GPU, ONE_NUMA_NODE = f"{DRIVER_NAME}/parentUUID", f"{DRIVER_NAME}/numaNode"
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
MONITOR = {"deviceClassName": GPU, "allocationMode": "All", "adminAccess": True}

FOR_GPUS = [
    each(gpu()),
    each(gpu(count=2)),
    each(gpu(count=3)),
    each(gpu(TURING)),
    each(gpu(ROOMY)),
    each(gpu(), gpu(TURING)),
    each(gpu(count=2), same=ONE_NUMA_NODE),
    first_of(gpu(HOPPER), gpu()),
    first_of(gpu(ROOMY, 2), gpu(TURING)),
]
FOR_WHOLE_GPUS = [*FOR_GPUS, each(MONITOR), each(gpu(memory="20Gi"))]
FOR_REPLICAS = [*FOR_GPUS, each(gpu(shares="1")), each(gpu(shares="2"))]
FOR_MEMORY = [
    each(gpu()),
    each(gpu(count=2)),
    *(each(gpu(memory=amount)) for amount in ("2Gi", "5G", "10Gi", "20Gi")),
    each(gpu(memory="4Gi"), gpu(memory="12Gi")),
    each(gpu(count=2, memory="4Gi"), distinct=f"{DRIVER_NAME}/uuid"),
    first_of(gpu(memory="40Gi"), gpu(TURING, memory="8Gi")),
]
FOR_PARTITIONS = [
    each(mig()),
    *(each(mig(profile)) for profile in ("1g.10gb", "2g.20gb", "3g.40gb")),
    each(mig("1g.10gb", 2)),
    each(mig("1g.10gb"), mig("2g.20gb")),
    first_of(mig("4g.40gb"), mig("1g.10gb")),
    each(gpu()),
]

TWO_OF_ONE_GPU = each(mig("1g.10gb"), mig("3g.40gb"), same=ONE_GPU)
TWO_SHARES = each(gpu(count=2, memory="4Gi"))


class NodeKind(NamedTuple):
    gpus: str
    config: str
    claims: list
    faulty: tuple[str, ...] = ()
    """The GPUs that have had a fatal Xid, and so are tainted."""
    unless: tuple[tuple[Quirk, dict], ...] = ()
    """More claims, each for a scheduler without this quirk. No slice can keep one that has it from erring."""

    def claims_for(self, release):
        return [*self.claims, *(claim for quirk, claim in self.unless if quirk not in quirks_of(release))]


def _replicas(strategy, count, more=""):
    resources = f"[{{name: nvidia.com/gpu, replicas: {count}}}]"
    return f"sharing: {{{strategy}: {{resources: {resources}}}}}\ngpus: [{{match: {{}}, api: dra}}]\n{more}"


def _on_demand(gpus):
    return yaml.safe_dump({"gpus": [{"match": {"index": index}, "mig": "dynamic"} for index in range(gpus)]})


_STATIC = "h100@mig=3g.40gb/2g.20gb/1g.10gb/1g.10gb"
_BY_MEMORY = "gpus: [{match: {}, shareBy: memory}]"

NODE_KINDS = {
    "whole": NodeKind("t4:4,l4:3,h100:2", "version: v1", FOR_WHOLE_GPUS),
    "whole-tainted": NodeKind(
        "t4:5,h100:4", "version: v1", [*FOR_WHOLE_GPUS, each(gpu() | TOLERANT)], faulty=("0", "5")
    ),
    "time-sliced": NodeKind("t4:2,l4", _replicas("timeSlicing", 2), FOR_REPLICAS),
    "time-sliced-tainted": NodeKind("t4:2,l4:2", _replicas("timeSlicing", 3), FOR_REPLICAS, faulty=("0",)),
    "mps": NodeKind("t4:2,l4", _replicas("mps", 3), FOR_GPUS),
    "memory": NodeKind("t4,l40s:2", _BY_MEMORY, FOR_MEMORY, unless=((Quirk.REPEATS, TWO_SHARES),)),
    "memory-tainted": NodeKind("l40s,t4:2,l40s", _BY_MEMORY, FOR_MEMORY, faulty=("0",)),
    "static": NodeKind(f"{_STATIC},{_STATIC},t4", "version: v1", [*FOR_PARTITIONS, TWO_OF_ONE_GPU]),
    "dynamic": NodeKind(
        "h100:2,t4",
        _on_demand(2),
        [*FOR_PARTITIONS, each(mig("1g.10gb", 3))],
        unless=((Quirk.COUNTER_LEAK, TWO_OF_ONE_GPU),),
    ),
    "dynamic-tainted": NodeKind("h100:3,t4", _on_demand(3), FOR_PARTITIONS, faulty=("0",)),
    "dynamic-alone": NodeKind(
        "h100", _on_demand(1), [each(mig("1g.10gb")), each(mig(), mig(), same=ONE_GPU)]
    ),
}
