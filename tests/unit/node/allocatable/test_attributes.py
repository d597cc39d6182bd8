import pytest

from core.model.gpu import DriverInfo, Gpu
from core.model.resource_slice import Version
from core.node.allocatable.resource_slices import nvlink_groups, slice_device
from core.node.inventory import NodeDevice
from tests.support.simulated_node import Rig

BARE = Gpu("GPU-1", index=0, minor=0)


def described(gpu=BARE, version=None):
    return slice_device(NodeDevice("gpu-0", gpu, None), DriverInfo(version, None, "1"), nvlink_group=0)


@pytest.mark.parametrize(
    ("reported", "published"),
    [("535.104.05", "535.104.5"), ("550.00", "550.0.0"), ("470", "470.0.0"), ("1.2.3.4-rc", "1.2.3")],
)
def test_a_driver_version_is_published_as_strict_semver(reported, published):
    assert described(version=reported).attributes["driverVersion"] == Version(published)


def test_what_a_gpu_would_not_say_is_left_out_not_invented():
    device = described(version="unknown")
    assert not device.capacity
    assert not {"productName", "driverVersion", "cudaComputeCapability", "numaNode"} & set(device.attributes)
    assert None not in device.attributes.values()
    assert device.attributes["timeSliceConfigurable"] is False


def test_a_long_name_is_cut_to_the_apis_limit_between_characters():
    assert (
        described(Gpu("GPU-1", 0, 0, product_name="x" + "é" * 40)).attributes["productName"] == "x" + "é" * 31
    )


def test_a_gpu_is_described_in_nvidias_words():
    device = Rig("p4").start().offered()["gpu-0"]
    expected = {
        "type": "gpu",
        "productName": "Tesla P4",
        "architecture": "Pascal",
        "cudaComputeCapability": Version("6.1.0"),
        "driverVersion": Version("580.95.5"),
        "cudaDriverVersion": Version("13.0.0"),
        "index": 0,
        "numaNode": 0,
        "migCapable": False,
    }
    assert expected.items() <= device.attributes.items()
    assert device.capacity["memory"] == 7680 * 1024**2


@pytest.mark.parametrize(
    ("spec", "groups"),
    [("t4:3", [0, 1, 2]), ("v100:4", [0, 0, 2, 2]), ("t4,h100:3", [0, 1, 1, 1]), ("a30,t4,a30", [0, 1, 0])],
)
def test_gpus_that_reach_each_other_share_an_nvlink_group(spec, groups):
    assert [device.attributes["nvlinkGroup"] for device in Rig(spec).start().offered().values()] == groups


def test_an_nvlink_group_reaches_through_a_gpu_in_the_middle():
    links = {"a": ("c",), "b": ("c",), "c": ("a", "b")}
    gpus = [Gpu(bus, n, n, pci_bus_id=bus, nvlinks=ends) for n, (bus, ends) in enumerate(links.items())]
    assert nvlink_groups(gpus) == {"a": 0, "b": 0, "c": 0}
