"""`validate` against prepare.

Prepare's plan is run on every allocation that a claim could get. The first allocation with each outcome is
then given to an agent, which must prepare or refuse it likewise.
"""

import json
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.cel.selectors import CelSelectors
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import lay_out
from adapters.k8s.api import CLAIM, ref_of
from adapters.k8s.codecs.claim_specs import (
    built_in_classes,
    decode_claim_spec,
    decode_class,
    encode_allocation,
)
from adapters.k8s.codecs.claims import decode_claim
from core.errors import BadInput, Refusal
from core.model.claim import AllocatedDevice
from core.model.config import Sharing
from core.model.document import Document
from core.model.resource_slice import DRIVER_NAME, without_replica
from core.node.device_config.plan import choose_config, plan_claim
from gpudra.scenarios.manifests import claim, gpu_config
from gpudra.validation.manifests import CheckedFile, ManifestChecks
from tests.support.sharing.nodes import allocatable, node
from tests.support.simulated_node import NODE_NAME, Rig
from tests.support.validate_verdicts import ERROR, OK, gpu, verdict

MIB = 1024**2
# These are the known GPUs that are the best of those which some generated selector matches.
KNOWN = (
    *map(gpu, ("p4", "p40", "t4", "h100", "b200")),
    *(gpu("h100", profile) for profile in ("1g.10gb", "7g.80gb")),
    gpu("b200", "7g.180gb"),
)
_SMALL, *_OTHERS = MODELS["h100"].mig_profiles
_HUGE = replace(_OTHERS[-1], name="7g.4000gb", memory_bytes=4_000_000 * MIB)
_ROOMIER = replace(_SMALL, memory_bytes=10200 * MIB), *_OTHERS
UNKNOWN = (
    gpu("h100", product_name="Future", memory_mib=4_000_000),
    gpu("p4", product_name="Forgotten", memory_mib=4_000_000),
    gpu("h100", "7g.4000gb", product_name="Future", mig_profiles=(_HUGE,)),
    gpu("h100", "1g.10gb", product_name="Future", mig_profiles=_ROOMIER),
    gpu("t4", memory_mib=16384),  # ECC is off.
    gpu("h100", "1g.10gb", mig_profiles=_ROOMIER),
)
_ENTRY = "{resources: [{name: nvidia.com/gpu, replicas: 2}]}"
WAYS = (
    "gpus: [{match: {}, api: dra}]",
    "gpus: [{match: {}, api: dra, shareBy: memory}]",
    *(f"gpus: [{{match: {{}}, api: dra}}]\nsharing: {{{how}: {_ENTRY}}}" for how in ("mps", "timeSlicing")),
)

IT = f"device.attributes['{DRIVER_NAME}']"
PLAIN_SELECTORS = (
    f"{IT}.productName == 'Tesla T4'",
    f'"Tesla P4" == {IT}["productName"]',
    f"{IT}.productName in ['Tesla P4', 'NVIDIA H100 80GB HBM3']",
    f"({IT}.productName == 'Tesla T4' || {IT}.productName == 'Future') && {IT}.index >= 0",
    f"{IT}.architecture == 'Pascal'",
    f"has({IT}.profile) && {IT}.profile == '1g.10gb'",
    f"has({IT}.sharing) && {IT}.sharing == 'mps'",
    f"!has({IT}.sharing)",
)
OBSCURE_SELECTORS = (
    f"{IT}.productName.contains('T4') && {IT}.index < 100",
    f"{IT}.cudaComputeCapability.isLessThan(semver('7.0.0'))",
    f"{IT}.productName == 'Tesla T4' && false || true",
    f"{IT}.architecture == 'Pascal' && true ? false : true",
    f"!({IT}.productName == 'Tesla P4')",
)
CLASSES = {body["metadata"]["name"]: body for body in built_in_classes()}
CLASS_NAMES = (
    *(f"{kind}gpu.nvidia.com" for kind in ("", "", "unshared.", "mps.", "time-sliced.", "shared-by-memory.")),
    *(f"{kind}mig.nvidia.com" for kind in ("", "profile-1g.10gb.")),
)
LIMITS = st.sampled_from(
    ("4Ki", "1Gi", "6Gi", "9984Mi", "10100Mi", "10Gi", "15800Mi", "17Gi", "80Gi", "500Gi")
)
SELECTORS = CelSelectors()


@st.composite
def asks(draw, most=1):
    ask = {"deviceClassName": draw(st.sampled_from(CLASS_NAMES)), "count": draw(st.integers(1, most))}
    if selector := draw(st.none() | st.sampled_from(PLAIN_SELECTORS + OBSCURE_SELECTORS)):
        ask["selectors"] = [{"cel": {"expression": selector}}]
    if ask["deviceClassName"].startswith("shared-by") and draw(st.booleans()):
        ask["capacity"] = {"requests": {"memory": "6Gi"}}
    return ask


@st.composite
def configs(draw, names, kinds):
    keys = st.sampled_from(("0", "0", "1", "2", "GPU-named", "MIG-named", "gpu-0"))
    mps = {
        "defaultActiveThreadPercentage": st.sampled_from((0, 50, 51)),
        "defaultPinnedDeviceMemoryLimit": LIMITS,
        "defaultPerDevicePinnedMemoryLimit": st.dictionaries(keys, LIMITS, max_size=2),
        "multiUser": st.booleans(),
    }
    under_mps = {"strategy": "MPS", "mpsConfig": draw(st.fixed_dictionaries({}, optional=mps))}
    sharing = draw(st.sampled_from((under_mps, under_mps, under_mps, {"strategy": "TimeSlicing"})))
    entry = gpu_config(sharing, draw(st.sampled_from((*kinds * 4, "GpuConfig", "MigDeviceConfig"))))
    return entry | {"requests": draw(st.lists(st.sampled_from(names), max_size=1))}


@st.composite
def claims(draw):
    shape = draw(st.sampled_from(("one", "one", "two", "either")))
    each = [draw(asks(2))] if shape == "one" else [draw(asks()), draw(asks())]
    requests = [{"name": name, "exactly": ask} for name, ask in zip("ab", each, strict=False)]
    names = [request["name"] for request in requests]
    if shape == "either":
        requests = [
            {"name": "r", "firstAvailable": [{"name": it["name"], **it["exactly"]} for it in requests]}
        ]
        names = ["r", "r/a", "r/b"]
    kinds = ["MigDeviceConfig" if "mig." in ask["deviceClassName"] else "GpuConfig" for ask in each]
    devices = {"requests": requests, "config": draw(st.lists(configs(names, kinds), min_size=1, max_size=2))}
    if shape == "one" and draw(st.booleans()):
        devices["constraints"] = [{"distinctAttribute": f"{DRIVER_NAME}/uuid"}]
    body = claim("one", {"devices": devices})
    return body | {"metadata": {"name": "one", "namespace": "default", "uid": "uid"}}


@cache
def fleet(gpus):
    """Return each sort of device that agents publish for these GPUs, with its offer and its driver."""
    sorts = {}
    for way in WAYS:
        offered = allocatable(node(list(gpus), f"flags: {{migStrategy: single}}\n{way}"))
        for device in offered.devices:
            offer = offered.by_name[without_replica(device.name)]
            sorts.setdefault((offer.device.name, device.attributes.get("sharing")), (device, offer))
    return list(sorts.values()), offered.inventory.driver


@cache
def matching(gpus, selectors):
    def matches(device):
        try:
            return all(SELECTORS.matches(selector, DRIVER_NAME, device) for selector in selectors)
        except BadInput:
            return False

    return [offer for device, offer in fleet(gpus)[0] if matches(device)]


def allocations(body, gpus):
    """Yield each as a list of an ask, an offer and a UUID. Two devices with one UUID are one device."""
    claim_spec = decode_claim_spec(body)

    def ways_to_serve(request):
        for ask in request.alternatives:
            offers = matching(gpus, (*decode_class(CLASSES[ask.device_class]).selectors, *ask.selectors))
            for chosen in combinations_with_replacement(offers, ask.count):
                yield [(ask, offer) for offer in chosen]

    for ways in product(*map(list, map(ways_to_serve, claim_spec.requests))):
        got = [each for way in ways for each in way]
        for suffixes in permutations(("named", "a", "z"), len(got)):
            yield [(*each, suffix) for each, suffix in zip(got, suffixes, strict=True)]
        if len(got) == 2 and got[0][1] is got[1][1] and got[0][1].shared and not claim_spec.constraints:
            yield [(*each, "named") for each in got]


def as_prepared(body, allocation):
    """Return the allocated devices with their GPUs, and their offers by name."""
    devices, offers = [], {}
    for ask, offer, suffix in allocation:
        partitions = tuple(replace(it, uuid=f"MIG-{suffix}") for it in offer.device.gpu.partitions)
        its_gpu = replace(offer.device.gpu, uuid=f"GPU-{suffix}", partitions=partitions)
        offers[suffix] = offer = replace(offer, device=replace(offer.device, name=suffix, gpu=its_gpu))
        share = ("share", ask.capacity) if offer.shared else ()
        devices.append(
            (AllocatedDevice(ask.name, DRIVER_NAME, NODE_NAME, suffix, False, *share), offer.device)
        )
    return devices, offers


def allocated(body, devices):
    return body | {"status": {"allocation": encode_allocation(body, devices, CLASSES, NODE_NAME)}}


def agent_with(offers, gpus):
    """Start an agent that makes these offers, each from a GPU of its own whose UUID ends in its name."""
    rules, sharing = [], {}
    for index, offer in enumerate(offers.values()):
        by_memory = {"shareBy": "memory"} if offer.sharing is Sharing.MEMORY else {}
        rules.append({"match": {"index": index}, "api": "dra", **by_memory})
        if offer.shared and not by_memory:
            section = sharing.setdefault("mps" if offer.mps else "timeSlicing", {"resources": []})
            section["resources"].append({"name": "gpu", "replicas": offer.replicas, "devices": [index]})
    rig = Rig().configure(json.dumps({"flags": {"migStrategy": "single"}, "gpus": rules, "sharing": sharing}))
    specs = [replace(gpus[it.device.gpu.index], uuid=f"GPU-{name}") for name, it in offers.items()]
    rig.machine.install(
        tuple(
            replace(it, mig_instances=tuple(replace(part, uuid=f"MIG-{name}") for part in it.mig_instances))
            for name, it in zip(offers, lay_out(specs, NODE_NAME), strict=True)
        )
    )
    return rig.start()


def refusal_by_an_agent(body, devices, offers, gpus):
    """Return the code with which an agent refuses to prepare the allocation, or None if it prepares it."""
    rig = agent_with(offers, gpus)
    names = {offer.device.uuid: offer.device.name for offer in allocatable(rig).offers}
    results = [
        replace(it, device=names[device.uuid], share_id=it.share_id and f"share-{number}")
        for number, (it, device) in enumerate(devices)
    ]
    try:
        rig.prepare(ref_of(rig.api.create(CLAIM, allocated(body, results))))
    except Refusal as refusal:
        return refusal.problem.code
    finally:
        rig.kill()
    return None


def outcomes(body, gpus):
    """Yield for each allocation None if it is refused, or else the entries that are in force."""
    decoded, confirmed = {}, set()
    for allocation in allocations(body, gpus):
        devices, offers = as_prepared(body, allocation)
        if (names := tuple(ask.name for ask, _, _ in allocation)) not in decoded:
            decoded[names] = decode_claim(allocated(body, [it for it, _ in devices]))
        try:
            plan_claim(decoded[names], devices, offers, fleet(gpus)[1])
        except Refusal as refusal:
            code, outcome = refusal.problem.code, None
        else:
            in_force = (choose_config(decoded[names].configs, *device) for device in devices)
            code, outcome = None, frozenset(filter(None, in_force))
        if (code, outcome) not in confirmed:
            confirmed.add((code, outcome))
            assert refusal_by_an_agent(body, devices, offers, gpus) is code, allocation
        yield outcome


def is_always_refused(body, gpus):
    tried = False
    for outcome in outcomes(body, gpus):
        if outcome is not None:
            return False
        tried = True
    return tried


def works_in_every_part(body, gpus):
    in_force = set()
    for outcome in outcomes(body, gpus):
        in_force |= outcome or set()
        if len(in_force) == len(body["spec"]["devices"]["config"]):
            return True
    return False


@pytest.mark.parametrize("examples", [60, pytest.param(1500, marks=pytest.mark.long)])
def test_validate_refuses_the_claims_that_prepare_must_and_none_that_work(examples):
    seen, checks = Counter(), ManifestChecks([], is_mps_off=False)

    @settings(max_examples=examples)
    @given(claims())
    def agree(body):
        checks.check([Document("claim", body)], checked := CheckedFile("claim", "manifests"))
        said = verdict(checked)
        if said is ERROR:
            assert not works_in_every_part(body, KNOWN + UNKNOWN), checked
        elif is_always_refused(body, KNOWN):
            assert said is not OK
            is_plain = not any(selector in str(body) for selector in OBSCURE_SELECTORS)
            assert not (is_plain and is_always_refused(body, KNOWN + UNKNOWN)), checked
        seen[said] += 1

    agree()
    assert len(seen) == 3, seen
