"""Seeded random nodes and pods, as API objects, that use every feature and often only just fit."""

from dataclasses import dataclass, replace
from fractions import Fraction
from random import Random

from adapters.k8s.codecs.claim_specs import decode_claim_spec, decode_class, encode_allocation
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.codecs.resource_slices import encode_counters, encode_device, pools_by_node
from core.model.claim import AllocatedDevice
from core.model.resource_slice import Device, RequestPolicy, Taint, Version
from core.scheduling.allocator.counters import AllocatedState, overbooked, share_of

from .random_claims import CLASSES, DRIVER, any_claims

GI = Fraction(2**30)
POLICIES = [
    None,
    RequestPolicy(2 * GI),
    RequestPolicy(2 * GI, minimum=2 * GI),
    RequestPolicy(4 * GI, minimum=2 * GI, maximum=6 * GI, step=2 * GI),
    RequestPolicy(GI, minimum=GI, step=3 * GI),
    RequestPolicy(2 * GI, valid_values=(2 * GI, 4 * GI)),
]
TAINTS = [Taint("xid", "79"), Taint("xid", "48", "NoExecute"), Taint("drain")]
PARTITIONS = {"whole": (0, 1, 2), "wide": (0, 1), "left": (0,), "middle": (1,), "right": (2,)}


@dataclass(frozen=True)
class Case:
    node: str
    slices: list
    holders: list
    """Claims that are allocated already."""
    claims: list
    """The pod's."""

    @property
    def pools(self):
        return pools_by_node(self.slices).get(self.node, [])

    @property
    def claim_specs(self):
        return list(map(decode_claim_spec, self.claims))

    @property
    def classes(self):
        return {name: decode_class(body) for name, body in CLASSES.items()}

    @property
    def usage(self):
        usage = AllocatedState()
        for claim in self.holders:
            usage.add(claim["metadata"]["name"], allocated_devices(claim))
        return usage


def any_case(seed, counters_apart=False):
    """From Kubernetes 1.35, counters are in a slice apart from the devices."""
    random, node = Random(seed), f"case-{seed}"
    slices = _any_pool(random, node, DRIVER, random.choice([2, 3, 3, 4, 5]), counters_apart)
    if random.random() < 0.25:
        slices += _any_pool(random, node, random.choice([DRIVER, "nic.example.com"]), 1, counters_apart)
    for number, body in enumerate(slices):
        body["metadata"] = {"name": f"{node}-{number}"}
    case = Case(node, slices, [], any_claims(random, node))
    for _ in range(random.choice([0, 0, 1, 1, 2, 3])):
        fuller = replace(case, holders=[*case.holders, _any_holder(random, case)])
        case = case if overbooked(fuller.pools, fuller.usage) else fuller
    return case


def _any_pool(random, node, driver, gpus, counters_apart):
    partitioned = random.random() < 0.3
    devices = [_any_gpu(random, f"gpu-{index}") for index in range(gpus)]
    if random.random() < 0.3:
        devices = [_twin(devices[0], device.name) for device in devices]
    if partitioned:
        parts = [_with_counters(devices[:2], counters_apart)]
    else:
        parts = [[{"devices": devices}], [{"devices": devices[:1]}, {"devices": devices[1:]}]]
    parts = random.choice(parts)
    pool = {"name": f"{node}-{gpus}", "generation": 2, "resourceSliceCount": len(parts)}
    pool["resourceSliceCount"] += random.random() < 0.07
    specs = [part | {"pool": pool} for part in parts]
    if random.random() < 0.15:
        stale = {"devices": [_any_gpu(random, name) for name in ("gpu-0", "gone")]}
        specs.insert(random.randint(0, 1), stale | {"pool": pool | {"generation": 1}})
    for spec in (spec for spec in specs if "devices" in spec):
        spec["devices"] = [encode_device(device, "resource.k8s.io/v1") for device in spec["devices"]]
    return [{"spec": spec | {"driver": driver, "nodeName": node}} for spec in specs]


def _any_gpu(random, name):
    attributes = {
        "uuid": name,
        "model": random.choice(["t4", "a100"]),
        "firmware": Version(random.choice(["1.9.0", "1.10.0"])),
        "topology.example.com/root": random.choice([1, 1, 1, True, "1"]),
    } | ({"numa": random.randrange(3)} if random.random() < 0.93 else {})
    taints = tuple(random.sample(TAINTS, random.choice([0] * 10 + [1, 1, 2])))
    gpu = Device(name, attributes, {"memory": random.choice([8, 8, 12]) * GI}, taints=taints)
    if random.random() < 0.7:
        return gpu
    policies = {"memory": policy} if (policy := random.choice(POLICIES)) else {}
    if random.random() < 0.5:
        gpu = replace(gpu, capacity={**gpu.capacity, "shares": Fraction(random.choice([2, 3]))})
        policies["shares"] = RequestPolicy(Fraction(1))
    return replace(gpu, shareable=True, policies=policies)


def _twin(gpu, name):
    return replace(gpu, name=name, attributes={**gpu.attributes, "uuid": name})


def _with_counters(gpus, apart):
    """Each GPU has three memory slices, and engines for only two partitions."""
    totals, devices = {}, []
    for gpu in gpus:
        totals |= {(gpu.name, f"slice-{n}"): Fraction(1) for n in range(3)} | {(gpu.name, "engines"): 2}
        for name, span in PARTITIONS.items():
            counters = {(gpu.name, f"slice-{n}"): Fraction(1) for n in span} | {(gpu.name, "engines"): 1}
            attributes = {**gpu.attributes, "size": len(span)}
            devices.append(replace(gpu, name=f"{gpu.name}-{name}", attributes=attributes, counters=counters))
    parts = {"sharedCounters": encode_counters(totals, "name")}, {"devices": devices}
    return list(parts) if apart else [parts[0] | parts[1]]


def _any_holder(random, case):
    pool = random.choice(case.pools)
    device, admin = random.choice(pool.devices), random.random() < 0.15
    share = share_of(device, ()) if device.shareable else None
    ask = {"deviceClassName": "random-any"} | ({"adminAccess": True} if admin else {})
    claim = {
        "metadata": {"name": f"{case.node}-holder-{len(case.holders)}"},
        "spec": {"devices": {"requests": [{"name": "held", "exactly": ask}]}},
    }
    result = AllocatedDevice("held", pool.driver, pool.name, device.name, admin, None, share)
    return claim | {"status": {"allocation": encode_allocation(claim, [result], CLASSES, case.node)}}
