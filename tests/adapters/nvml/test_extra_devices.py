"""Finding the devices of GPUDirect Storage, GDRCopy, MOFED and IMEX on a host."""

import os

import pytest

from core.errors import Code
from core.model.container_edits import ExtraDevices
from tests.support.nvml.standin.roots import add_device_node, put

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device nodes")

ALL = ExtraDevices(gds=True, gdrcopy=True, mofed=True, imex_channels=(0,))
CHANNEL = "nvidia-caps-imex-channels/channel0"
DRIVER = "/run/nvidia/driver"


@pytest.fixture
def host(make_host):
    host = make_host("t4", "operator")
    put(host.proc / "devices", b"195 nvidia\n240 nvidia-fs\n241 gdrdrv\n242 nvidia-caps-imex-channels\n")
    put(host.root / "etc/cufile.json")
    (host.root / "run/udev").mkdir(parents=True)
    return host


def add_devices(host):
    for name, major in ("nvidia-fs0", 240), ("nvidia-fs1", 240), ("gdrdrv", 241), ("infiniband/uverbs7", 231):
        add_device_node(host.dev / name, major)
    for name, major in (
        (CHANNEL, 242),
        ("infiniband/uverbs0", 231),
        ("infiniband/rdma_cm", 10),
        ("infiniband/umad0", 231),
    ):
        add_device_node(host.top / "dev" / name, major)


def test_each_extra_brings_its_variable_nodes_and_files(host):
    add_devices(host)

    edits, problems = host.gpus().extra_edits(ALL)

    assert edits.env == ("NVIDIA_GDS=enabled", "NVIDIA_GDRCOPY=enabled", "NVIDIA_MOFED=enabled")
    assert {node.path: node.host_path for node in edits.device_nodes} == {
        **{f"/dev/{name}": f"{DRIVER}/dev/{name}" for name in ("nvidia-fs0", "nvidia-fs1", "gdrdrv")},
        **{f"/dev/{name}": f"/dev/{name}" for name in ("infiniband/uverbs0", "infiniband/rdma_cm", CHANNEL)},
    }
    assert [(it.path, it.host_path) for it in edits.mounts] == [
        (path, DRIVER + path) for path in ("/run/udev", "/etc/cufile.json")
    ]
    assert not problems


def test_a_missing_stale_or_false_device_is_left_out_with_a_warning(host):
    add_device_node(host.dev / "gdrdrv", 199)
    add_device_node(host.dev / "infiniband/rdma_cm", 10)
    put(host.dev / CHANNEL)

    edits, problems = host.gpus().extra_edits(ALL)

    assert edits.device_nodes == edits.mounts == ()
    assert {problem.code for problem in problems} == {Code.EXTRA_DEVICE_MISSING}
    assert [problem.cause.partition(": ")[2] for problem in problems] == [
        f"there is no character device {DRIVER}/dev/nvidia-fs* or /dev/nvidia-fs*",
        f"{DRIVER}/dev/gdrdrv is stale, since its major number is 199 and the kernel gives gdrdrv 241",
        f"there is no character device /dev/infiniband/uverbs* or {DRIVER}/dev/infiniband/uverbs*",
        f"there is no character device {DRIVER}/dev/{CHANNEL} or /dev/{CHANNEL}",
    ]


@pytest.mark.parametrize(
    ("module", "extras", "keys"),
    [
        ("gdrdrv", ExtraDevices(), ["gdrcopyEnabled"]),
        ("nvidia_fs", ExtraDevices(), ["gdsEnabled", "mofedEnabled"]),
        ("nvidia_fs", ExtraDevices(mofed=False), ["gdsEnabled"]),
        ("ib_uverbs", ExtraDevices(), []),
    ],
)
def test_a_loaded_module_switches_nothing_on_but_warns_while_its_key_is_unset(host, module, extras, keys):
    add_devices(host)
    (host.sys / "module" / module).mkdir()

    edits, problems = host.gpus().extra_edits(extras)

    assert edits.env == edits.device_nodes == edits.mounts == ()
    assert [(it.code, it.remedy.split()[1]) for it in problems] == [
        (Code.EXTRA_DEVICE_OFF, key) for key in keys
    ]
