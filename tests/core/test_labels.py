import re

from hypothesis import given
from hypothesis import strategies as st

from core.cards import Card, Driver
from core.node.inventory import Gpu
from core.offering.labels import LABEL_KEYS, node_labels
from core.offering.offers import Offer
from core.report import Door

LEGAL = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
DRIVER = Driver("550.107.02", (12, 5), "1")
MIB = 1024**2


def offer(product, mib=None, capability=None, door=Door.DEVICE_PLUGIN, resource="nvidia.com/gpu", replicas=1):
    card = Card("GPU-0", 0, 0, product, compute_capability=capability, memory_bytes=mib and mib * MIB)
    return Offer(Gpu("gpu-0", card, None), door, resource, replicas)


def labels_of(*offers, machine=None):
    labels = node_labels(DRIVER, offers, machine)
    return {key.removeprefix("nvidia.com/"): value for key, value in labels.items()}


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
    assert (labels["gpu.memory"], labels["gpu.family"], labels["gpu.machine"]) == (None, None, "unknown")


def test_a_display_card_does_not_speak_for_the_node():
    display, a100 = offer("NVIDIA T400", 2048, (7, 5)), offer("NVIDIA A100", 40960, (8, 0))
    assert labels_of(display, *[a100] * 4) == labels_of(*[a100] * 4)
    assert labels_of(display, a100) == labels_of(a100)


def test_excluded_cards_do_not_count():
    excluded = offer("NVIDIA H100", 81559, door=Door.NONE)
    assert labels_of(excluded, excluded, offer("Tesla T4")) == labels_of(offer("Tesla T4"))
    assert set(labels_of(excluded).values()) == {None}


TEXT = st.none() | st.text("aZ9 -_.[]()é\n", max_size=90) | st.text(max_size=90)
OFFERS = st.builds(
    offer,
    st.sampled_from(["A100", "T400"]) | TEXT,
    st.sampled_from([None, 2048, 40960]),
    st.sampled_from([None, (4, 0), (8, 0)]),
    st.sampled_from(Door),
    st.sampled_from(["nvidia.com/gpu", "nvidia.com/gpu.shared"]),
    st.integers(1, 3),
)


@given(st.lists(OFFERS, max_size=3), TEXT, TEXT)
def test_every_label_is_legal(offers, version, machine):
    labels = node_labels(Driver(version, None, "1"), offers, machine)
    assert tuple(labels) == LABEL_KEYS
    assert all(LEGAL.fullmatch(value or "") for value in labels.values())


@given(st.lists(OFFERS, max_size=6), st.data())
def test_the_order_of_the_cards_does_not_matter(offers, data):
    assert labels_of(*data.draw(st.permutations(offers))) == labels_of(*offers)
