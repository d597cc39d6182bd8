import itertools
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from core.model.config import ServingApi
from core.model.gpu import DriverInfo, Gpu
from core.node.allocatable.labels import LABEL_KEYS, node_labels
from core.node.allocatable.offers import DeviceOffer
from core.node.inventory import NodeDevice
from gpudra.backends import read_spec
from tests.support.simulated_node import Rig

LEGAL = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
DRIVER = DriverInfo("550.107.02", (12, 5), "1")
MIB = 1024**2
NUMBERS = itertools.count()


def offer(
    product,
    mib=None,
    capability=None,
    serving_api=ServingApi.DEVICE_PLUGIN,
    resource="nvidia.com/gpu",
    replicas=1,
):
    gpu = Gpu("GPU-0", 0, 0, product, compute_capability=capability, memory_bytes=mib and mib * MIB)
    return DeviceOffer(NodeDevice(f"gpu-{next(NUMBERS)}", gpu, None), serving_api, resource, replicas)


def labels_of(*offers, machine=None):
    labels = node_labels(DRIVER, offers, machine)
    return {key.removeprefix("nvidia.com/"): value for key, value in labels.items() if value is not None}


def test_a_shared_t4_is_labelled_as_by_feature_discovery():
    assert labels_of(offer("Tesla T4", 15360, (7, 5), replicas=4), machine="PowerEdge R740\n") == {
        "cuda.driver-version.major": "550",
        "cuda.driver-version.minor": "107",
        "cuda.driver-version.revision": "02",
        "cuda.driver-version.full": "550.107.02",
        "cuda.driver.major": "550",
        "cuda.driver.minor": "107",
        "cuda.driver.rev": "02",
        "cuda.runtime-version.major": "12",
        "cuda.runtime-version.minor": "5",
        "cuda.runtime-version.full": "12.5",
        "cuda.runtime.major": "12",
        "cuda.runtime.minor": "5",
        "gpu.product": "Tesla-T4-SHARED",
        "gpu.count": "1",
        "gpu.memory": "15360",
        "gpu.replicas": "4",
        "gpu.sharing-strategy": "time-slicing",
        "gpu.compute.major": "7",
        "gpu.compute.minor": "5",
        "gpu.family": "turing",
        "gpu.present": "true",
        "gpu.machine": "PowerEdge-R740",
        "mig.capable": "false",
        "mps.capable": "false",
    }


def test_a_renamed_resource_needs_no_suffix():
    labels = labels_of(offer("GA102 [GeForce RTX 3090]", resource="nvidia.com/gpu.shared", replicas=2))
    assert (labels["gpu.product"], labels["gpu.replicas"]) == ("GA102-GeForce-RTX-3090", "2")


def test_a_long_name_is_cut_and_keeps_its_suffix():
    assert labels_of(offer("X" * 60, replicas=2))["gpu.product"] == "X" * 56 + "-SHARED"


def test_no_figure_is_invented():
    labels = labels_of(offer("NVIDIA GB10"))
    assert not {"gpu.memory", "gpu.family"} & labels.keys()
    assert labels["gpu.machine"] == "unknown"


def test_a_display_gpu_does_not_speak_for_the_node():
    display, a100s = (
        offer("NVIDIA T400", 2048, (7, 5)),
        [offer("NVIDIA A100", 40960, (8, 0)) for _ in range(4)],
    )
    assert labels_of(display, *a100s) == labels_of(*a100s)
    assert labels_of(display, a100s[0]) == labels_of(a100s[0])


def test_excluded_gpus_do_not_count():
    excluded = offer("NVIDIA H100", 81559, serving_api=ServingApi.NONE)
    assert labels_of(excluded, excluded, offer("Tesla T4")) == labels_of(offer("Tesla T4"))


def test_a_node_whose_gpus_are_all_excluded_loses_every_label_but_the_one_that_agents_are_placed_by():
    labels = node_labels(DRIVER, [offer("Tesla T4", serving_api=ServingApi.NONE)], None)
    assert labels == dict.fromkeys(set(LABEL_KEYS) - {"nvidia.com/gpu.present"})


RACK = "7b968a6d-c8aa-45e1-9e07-e1e51be99c31"


@pytest.mark.parametrize(
    ("cliques", "expected"),
    [
        ([f"{RACK}.1", f"{RACK}.1"], f"{RACK}.1"),
        ([None, f"{RACK}.32766"], f"{RACK}.32766"),
        ([f"{RACK}.1", f"{RACK}.2"], None),
        ([f"{RACK}.1", f"0{RACK[1:]}.1"], None),
        ([None, None], None),
    ],
)
def test_the_clique_is_that_of_the_gpus_in_a_fabric_if_they_agree(cliques, expected):
    gpus = [GpuSpec(MODELS["b200"], clique=clique) for clique in cliques]
    assert labels_on(gpus, "version: v1")["gpu.clique"] == expected


def labels_on(gpus, config, present=(), prefix=""):
    labels = Rig(gpus).configure(config).start().services.status_builder.labels(None, present)
    short = {key.removeprefix("nvidia.com/"): value for key, value in labels.items()}
    return {key: value for key, value in short.items() if key.startswith(prefix)}


MIXED, SINGLE = (f"{{version: v1, flags: {{migStrategy: {name}}}}}" for name in ("mixed", "single"))
SMALLEST = {
    "product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb",
    "count": "4",
    "memory": "4864",
    "replicas": "1",
    "sharing-strategy": "none",
    "multiprocessors": "14",
    "slices.gi": "1",
    "slices.ci": "1",
    "engines.copy": "1",
    **dict.fromkeys(("engines.decoder", "engines.encoder", "engines.jpeg", "engines.ofa"), "0"),
}


def test_under_mixed_each_profile_is_described_beside_its_gpus():
    labels = labels_on("a100-40gb:2@mig=1g.5gb/1g.5gb/3g.20gb", MIXED)
    assert {fact: labels[f"mig-1g.5gb.{fact}"] for fact in SMALLEST} == SMALLEST
    keys = "mig-3g.20gb.count", "gpu.product", "gpu.count", "gpu.replicas", "gpu.slices.gi"
    assert [labels[key] for key in keys] == ["2", "NVIDIA-A100-SXM4-40GB", "2", "0", None]


def test_under_single_the_partitions_stand_in_for_the_gpus():
    labels = labels_on("a100-40gb:2@mig=1g.5gb/1g.5gb", SINGLE)
    assert {fact: labels[f"gpu.{fact}"] for fact in SMALLEST} == SMALLEST
    assert labels["mig.strategy"] == "single"
    assert labels_on("a100-40gb", SINGLE)["gpu.product"] == "NVIDIA-A100-SXM4-40GB"


@pytest.mark.parametrize("gpus", ["a30@mig=1g.6gb/2g.12gb", "a30,a30@mig=1g.6gb", "a30@mig"])
def test_under_single_an_uneven_layout_is_marked_invalid(gpus):
    labels = labels_on(gpus, SINGLE)
    facts = [labels[f"gpu.{fact}"] for fact in ("product", "count", "replicas", "memory", "sharing-strategy")]
    assert facts == ["NVIDIA-A30-MIG-INVALID", "0", "0", "0", ""]


def test_a_gpu_that_waits_for_its_partitions_can_be_found_by_its_labels():
    labels = labels_on("a30@mig", MIXED)
    assert (labels["gpu.present"], labels["mig.capable"], labels["gpu.replicas"]) == ("true", "true", "0")


def test_a_gpu_partitioned_on_demand_counts_once():
    labels = labels_on("h100,t4:2", "{version: v1, gpus: [{match: {index: 0}, mig: dynamic}]}")
    assert (labels["gpu.product"], labels["gpu.count"], labels["mig.strategy"]) == ("Tesla-T4", "2", None)


def test_the_labels_of_a_profile_that_has_gone_are_removed_and_no_others():
    present = "mig-2g.10gb.count", "mig-1g.5gb.me.engines.ofa", "mig.config", "mig-2g.10gb.owner"
    labels = labels_on("a100-40gb", MIXED, [f"nvidia.com/{key}" for key in present], prefix="mig")
    assert labels == {"mig.capable": "true", "mig.strategy": "mixed", present[0]: None, present[1]: None}


def test_a_long_name_with_brackets_keeps_its_profile_and_sharing_suffix():
    (gpu,) = read_spec("a100-40gb@mig=1g.5gb+me")
    named = replace(gpu, model=replace(gpu.model, product_name="[" + "X" * 58 + "]"))
    shared = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}"
    labels = labels_on([named], f"{{version: v1, flags: {{migStrategy: single}}, {shared}}}")
    assert labels["gpu.product"] == "X" * 42 + "-MIG-1g.5gb.me-SHARED"


TEXT = st.none() | st.text("aZ9 -_.[]()é\n", max_size=90) | st.text(max_size=90)
OFFERS = st.builds(
    offer,
    st.sampled_from(["A100", "T400"]) | TEXT,
    st.sampled_from([None, 2048, 40960]),
    st.sampled_from([None, (4, 0), (8, 0)]),
    st.sampled_from(ServingApi),
    st.sampled_from(["nvidia.com/gpu", "nvidia.com/gpu.shared"]),
    st.integers(1, 3),
)


@given(st.lists(OFFERS, max_size=3), TEXT, TEXT)
def test_every_label_is_legal(offers, version, machine):
    labels = node_labels(DriverInfo(version, None, "1"), offers, machine)
    all_excluded = {offer.serving_api for offer in offers} == {ServingApi.NONE}
    assert labels.keys() == set(LABEL_KEYS) - ({"nvidia.com/gpu.present"} if all_excluded else set())
    assert all(LEGAL.fullmatch(value or "") for value in labels.values())


@given(st.lists(OFFERS, max_size=6), st.data())
def test_the_order_of_the_gpus_does_not_matter(offers, data):
    assert labels_of(*data.draw(st.permutations(offers))) == labels_of(*offers)
