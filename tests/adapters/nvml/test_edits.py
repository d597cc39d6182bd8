"""What containers get, under each kind of driver root."""

import shutil
import subprocess
from pathlib import Path

import pytest

from adapters.nvml.container_edits import builder as container_files
from adapters.nvml.host.libraries import find_nvml, read_soname
from adapters.nvml.host.root import Root
from core.errors import Code, Unreachable
from core.model.container_edits import ContainerEdits, DeviceNode
from core.model.gpu import DriverInfo, Gpu, TimeSlice
from tests.support.nvml.fixtures import MakeHost
from tests.support.nvml.standin import LAYOUTS, Host, compiled
from tests.support.nvml.standin.roots import (
    MORE_LAYOUTS,
    MULTIARCH,
    Layout,
    add_device_node,
    install_driver,
    install_hook,
    link,
    put,
)

VERSION = "580.95.05"
DRIVER = DriverInfo(VERSION, (13, 0), "epoch")
GPU = Gpu("GPU-0", 0, minor=0, pci_bus_id="0000:10:00.0")


def sources(edits: ContainerEdits) -> dict[str, str]:
    return {mount.path: mount.host_path for mount in edits.mounts}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_a_container_the_same_view(make_host: MakeHost, layout: str) -> None:
    host = make_host("t4", layout)
    gpus, where = host.gpus(), host.layout
    survey = gpus.discover()

    edits = gpus.driver_edits(survey.driver) + gpus.gpu_edits(survey.gpus[0])

    def on_host(*parts: str) -> str:
        return str(Path(where.host_path, *parts))

    names = (
        "libcuda.so.1",
        "libcuda.so",
        "libnvidia-ml.so.1",
        "libnvidia-nvvm.so.4",
        f"libnvidia-gpucomp.so.{VERSION}",
    )
    assert sources(edits) == {
        **{
            f"{directory}/{name}": on_host(where.libraries, f"{name.partition('.so')[0]}.so.{VERSION}")
            for directory in (f"/usr/lib/{MULTIARCH}", "/usr/lib64")
            for name in names
        },
        **{
            f"/usr/local/nvidia/lib64/{name}": on_host(
                where.libraries, f"{name.partition('.so')[0]}.so.{VERSION}"
            )
            for name in names[:3]
        },
        "/usr/bin/nvidia-smi": on_host(where.programs, "nvidia-smi"),
        f"/lib/firmware/nvidia/{VERSION}/gsp_ga10x.bin": on_host(
            where.firmware, "nvidia", VERSION, "gsp_ga10x.bin"
        ),
        "/etc/vulkan/icd.d/nvidia_icd.json": on_host(where.vulkan, "vulkan/icd.d/nvidia_icd.json"),
    }
    dev = "/run/nvidia/driver/dev" if layout == "operator" else "/dev"
    nodes = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia0")
    assert edits.device_nodes == tuple(DeviceNode(f"/dev/{name}", f"{dev}/{name}") for name in nodes)
    assert (edits.env, edits.hooks) == (("TRITON_LIBCUDA_PATH=/usr/local/nvidia/lib64",), ())
    assert gpus.time_slice(survey.gpus[0].uuid) is TimeSlice.DEFAULT


def move_driver(host: Host, layout: Layout) -> None:
    for directory in "usr", "lib", "etc":
        shutil.rmtree(host.root / directory)
    install_driver(host.root, layout, VERSION, host.driver.socket)


@pytest.mark.parametrize("name", MORE_LAYOUTS)
def test_the_driver_is_found_wherever_a_distribution_keeps_it(host: Host, name: str) -> None:
    usual = sources(host.gpus().driver_edits(DRIVER))
    move_driver(host, layout := MORE_LAYOUTS[name])

    mounts = sources(host.gpus().driver_edits(DRIVER))

    assert set(mounts) == set(usual)
    assert mounts["/usr/bin/nvidia-smi"] == f"/{layout.programs}/nvidia-smi"
    assert find_nvml(Root(Path("/"), host.root)).host_path == mounts["/usr/lib64/libnvidia-ml.so.1"]


def test_the_search_path_names_more_directories_and_comes_first(host: Host) -> None:
    install_driver(
        host.root, Layout("/", "srv/nv/lib", "srv/nv/bin", "fw", "fw", True), VERSION, host.driver.socket
    )
    mounts = sources(host.gpus(search_path=["/srv/nv/lib", "/srv/nv/bin"]).driver_edits(DRIVER))
    assert mounts["/usr/bin/nvidia-smi"] == "/srv/nv/bin/nvidia-smi"
    assert mounts["/usr/lib64/libcuda.so.1"] == f"/srv/nv/lib/libcuda.so.{VERSION}"


def test_of_two_installed_versions_the_running_one_is_found(host: Host) -> None:
    install_driver(host.root, MORE_LAYOUTS["debian-tesla"], "535.274.02", host.driver.socket)
    root = Root(Path("/"), host.root)

    assert "/tesla-535/" in find_nvml(root, "535.274.02").host_path
    assert find_nvml(root, "470.1") == find_nvml(root, VERSION) == find_nvml(root)


def test_a_driver_of_another_version_or_half_installed_is_described(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    host.install("590.44.01")
    put(host.root / f"usr/lib64/libcuda.so.{VERSION}")

    with pytest.raises(Unreachable) as failure:
        host.gpus(search_path=["/opt/typo"]).driver_edits(DRIVER)

    directory, problem = "/run/nvidia/driver/usr/lib64", failure.value.problem
    assert problem.cause == (
        f"There is no libcuda.so.{VERSION} under /run/nvidia/driver (mounted at {host.root}); "
        f"it has {directory}/libcuda.so.{VERSION} (not a 64-bit library), {directory}/libcuda.so.590.44.01, "
        f"{directory}/libnvidia-ml.so.590.44.01; of the search path it lacks /opt/typo; "
        f"driver {VERSION} is running"
    )
    for words in (
        "reboot",
        "--driver-search-path",
        "driverSearchPath",
        "--nvidia-driver-root",
        "nvidiaDriverRoot",
    ):
        assert words in problem.remedy


def test_a_missing_driver_that_the_operator_has_is_pointed_to(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    gpus = host.gpus(host_driver_root=Path("/"), container_driver_root=host.top)

    with pytest.raises(Unreachable, match="the GPU Operator's driver is in /run/nvidia/driver"):
        gpus.driver_edits(DRIVER)


def test_nixos_programs_bring_the_store_paths_that_they_name(host: Host) -> None:
    package, glibc = "/nix/store/abc-nvidia-x11", "/nix/store/def-glibc"
    move_driver(host, Layout("/", f"{package[1:]}/lib", "run/current-system/sw/bin", "fw", "fw", True))
    link(host.root / "run/opengl-driver", "/nix/store/ghi-graphics-drivers")
    for file in host.local(f"{package}/lib").glob("lib*"):
        link(host.root / "nix/store/ghi-graphics-drivers/lib" / file.name, f"{package}/lib/{file.name}")
    put(host.local(f"{glibc}/lib/ld.so"))
    command = [
        "cc",
        "-xc",
        "-",
        f"-Wl,--dynamic-linker={glibc}/lib/ld.so",
        "-o",
        "run/current-system/sw/bin/nvidia-smi",
    ]
    subprocess.run(command, input=b"int main() {}", cwd=host.root, check=True)

    mounts = sources(host.gpus().driver_edits(DRIVER))

    assert (mounts[package], mounts[glibc]) == (package, glibc)
    assert mounts["/run/opengl-driver"] == "/nix/store/ghi-graphics-drivers"


def test_what_the_toolkit_gives_graphics_programs_is_given_where_they_look(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    platforms = [
        f"egl/egl_external_platform.d/{it}.json"
        for it in ("09_nvidia_wayland2", "20_nvidia_xcb", "20_nvidia_xlib")
    ]
    modules = "/usr/lib64/xorg/modules/updates/drivers/nvidia_drv.so"
    for path in *(f"usr/local/share/{name}" for name in platforms), "usr/bin/nvidia-xconfig", modules[1:]:
        put(host.root / path)
    directory, producer = host.root / "usr/lib64", f"libnvidia-vulkan-producer.so.{VERSION}"
    put(directory / producer, compiled.library(producer))
    put(directory / f"libvdpau_nvidia.so.{VERSION}", compiled.library("libvdpau_nvidia.so.1"))
    for release in "1.1.0", "1.1.2":
        put(directory / f"libnvidia-egl-gbm.so.{release}", compiled.library("libnvidia-egl-gbm.so.1"))
    link(directory / "libnvidia-egl-gbm.so.1", "libnvidia-egl-gbm.so.1.1.2")

    mounts = sources(host.gpus().driver_edits(DRIVER))

    assert {*(f"/usr/share/{name}" for name in platforms), "/usr/bin/nvidia-xconfig", modules} <= set(mounts)
    assert {"/usr/lib64/libnvidia-vulkan-producer.so", "/usr/lib64/vdpau/libvdpau_nvidia.so.1"} <= set(mounts)
    assert mounts["/usr/lib64/libnvidia-egl-gbm.so.1"].endswith(".1.1.2")


def test_links_never_lead_out_of_the_root(tmp_path: Path) -> None:
    root = Root(Path("/run/driver"), tmp_path)
    put(tmp_path / "usr/lib/real")
    for name, target in {
        "lib": "/usr/lib",
        "up": "../../../lib/real",
        "out": "/bin/sh",
        "loop": "loop",
    }.items():
        link(tmp_path / name, target)

    assert root.find("/up").host_path == root.find("/lib/../lib/real").host_path == "/run/driver/usr/lib/real"
    assert root.find("/out") is root.find("/loop") is root.find("/up/below") is None


def test_libraries_in_an_unusual_directory_are_found_through_the_loaders_cache(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    (host.root / "usr/lib64").rename(host.root / "unusual")
    put(host.root / "etc/ld.so.cache", b"glibc-ld.so.cache1.1\xff\0libc.so.6\0/unusual/libnvidia-ml.so.1\0")

    mounts = sources(host.gpus().driver_edits(DRIVER))

    assert mounts["/usr/lib64/libcuda.so.1"] == f"/run/nvidia/driver/unusual/libcuda.so.{VERSION}"


def test_libraries_are_named_by_soname_or_else_by_the_hosts_links(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    directory = host.root / "usr/lib64"
    put(directory / f"libnameless.so.{VERSION}", compiled.library(None))
    link(directory / "libnameless.so.2", f"libnameless.so.{VERSION}")
    link(directory / "libnameless.so", "libnameless.so.2")
    put(directory / f"vdpau/libvdpau_nvidia.so.{VERSION}", compiled.library("libvdpau_nvidia.so.1"))
    put(directory / "libnvidia-egl-gbm.so.1.1.2", compiled.library("libnvidia-egl-gbm.so.1"))
    put(directory / f"libthirtytwo.so.{VERSION}", b"\x7fELF\x01\x01")
    put(directory / "libleftover.so.470.57.02", compiled.library(None))

    mounts = sources(host.gpus().driver_edits(DRIVER))

    wanted = ("libnameless.so.2", "libnameless.so", "vdpau/libvdpau_nvidia.so.1", "libnvidia-egl-gbm.so.1")
    assert {f"/usr/lib64/{name}" for name in wanted} <= set(mounts)
    assert not [path for path in mounts if "thirtytwo" in path or "leftover" in path]


def test_a_damaged_library_has_no_soname(tmp_path: Path) -> None:
    whole, file = compiled.library("libcuda.so.1"), tmp_path / "library"
    for content in (b"", whole[:40], whole[:100], whole[:1000], whole[:6] + b"\xff" * 5000):
        file.write_bytes(content)
        assert read_soname(file) is None


def test_graphics_files_and_sockets_come_along_when_present(host: Host) -> None:
    files = (
        "/usr/share/glvnd/egl_vendor.d/10_nvidia.json",
        "/usr/lib/xorg/modules/drivers/nvidia_drv.so",
        "/usr/sbin/nvidia-persistenced",
        "/run/nvidia-persistenced/socket",
    )
    for path in files:
        put(host.local(path))
    link(host.root / "var/run", "/run")
    for name in "card1", "renderD128", "controlD65":
        (host.sys / "bus/pci/devices" / GPU.pci_bus_id / "drm" / name).mkdir(parents=True)
    for name in "dri/card0", "dri/card1", "dri/renderD128":
        add_device_node(host.dev / name)
    gpus = host.gpus()

    mounts = {mount.host_path: mount for mount in gpus.driver_edits(DRIVER).mounts}

    assert ["ro" in mounts[path].options for path in files] == [True, True, True, False]
    assert mounts[files[-1]].path == "/var/run/nvidia-persistenced/socket"
    nodes = [node.path for node in gpus.gpu_edits(GPU).device_nodes]
    assert nodes == ["/dev/nvidia0", "/dev/dri/card1", "/dev/dri/renderD128"]


@pytest.mark.parametrize(
    "missing",
    [
        "dev/nvidia0",
        "dev/nvidiactl",
        "dev/nvidia-uvm",
        f"usr/lib64/libcuda.so.{VERSION}",
        f"usr/lib64/libnvidia-ml.so.{VERSION}",
    ],
)
def test_edits_fail_while_something_essential_is_missing(
    make_host: MakeHost, tmp_path: Path, missing: str
) -> None:
    host = make_host("t4", "operator")
    host.age()
    gpus = host.gpus()
    complete = gpus.driver_edits(DRIVER) + gpus.gpu_edits(GPU)

    (host.root / missing).rename(tmp_path / "aside")
    with pytest.raises(Unreachable, match=Path(missing).name) as failure:
        gpus.driver_edits(DRIVER) + gpus.gpu_edits(GPU)
    (tmp_path / "aside").rename(host.root / missing)

    assert failure.value.problem.code is Code.DRIVER_FILES_MISSING
    assert gpus.driver_edits(DRIVER) + gpus.gpu_edits(GPU) == complete


def test_remembered_edits_follow_every_change_on_the_host(host: Host) -> None:
    gpus = host.gpus()

    def after_remembering(change: object, *args: object, driver: DriverInfo = DRIVER) -> str:
        host.age()
        gpus.driver_edits(DRIVER)
        change(*args)
        return " ".join(sources(gpus.driver_edits(driver)).values())

    assert "nvidia-imex" in after_remembering(put, host.root / "opt/bin/nvidia-imex")
    assert "gsp_ga10x" not in after_remembering(shutil.rmtree, host.root / "lib/firmware/nvidia" / VERSION)
    assert VERSION not in after_remembering(
        host.install, "590.44.01", driver=DriverInfo("590.44.01", None, "")
    )
    with pytest.raises(Unreachable, match=f"no libcuda.so.{VERSION}"):
        gpus.driver_edits(DRIVER)


def test_after_a_survey_edits_call_no_nvml_spawn_nothing_and_search_nothing(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    install_hook(host.root / "usr/bin/nvidia-cdi-hook")
    host.age()
    gpus = host.gpus()
    survey = gpus.discover()
    host.driver.calls.clear()
    monkeypatch.delattr(subprocess, "Popen")
    monkeypatch.delattr(container_files, "find_libraries")

    edits = gpus.driver_edits(survey.driver) + gpus.gpu_edits(survey.gpus[0])

    assert edits.hooks
    assert not host.driver.calls
