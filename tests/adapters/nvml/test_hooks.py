"""Choosing the container toolkit's hook, and asking of it only what it can do."""

import os
from pathlib import Path

import pytest

from adapters.nvml.backend import NvmlBackend
from adapters.nvml.container_edits import hook
from adapters.nvml.errors import Deadlines
from core.errors import Code
from core.model.container_edits import ContainerEdits
from tests.support.nvml.fixtures import MakeHost
from tests.support.nvml.standin import Host
from tests.support.nvml.standin.roots import add_device_node, install_hook, install_shell, link, put

OLD_SUBCOMMANDS = ("update-ldcache", "create-symlinks", "chmod")
TOOLKIT = "/usr/local/nvidia/toolkit"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can chroot")


def edits_of(gpus: NvmlBackend) -> ContainerEdits:
    survey = gpus.discover()
    return gpus.driver_edits(survey.driver) + gpus.gpu_edits(survey.gpus[0])


def needs_no_hook(edits: ContainerEdits) -> bool:
    return not edits.hooks and "/usr/lib64/libcuda.so.1" in [mount.path for mount in edits.mounts]


def warning_of(gpus: NvmlBackend) -> str:
    return " ".join(it.message for it in gpus.discover().warnings if it.code is Code.NO_CDI_HOOK)


def hooks_called(gpus: NvmlBackend) -> set[tuple[str, str]]:
    return {(call.host_path, call.args[0]) for call in edits_of(gpus).hooks}


def test_a_node_without_a_usable_hook_says_why_and_what_is_lost(host: Host) -> None:
    gpus = host.gpus()
    assert "neither nvidia-cdi-hook nor nvidia-ctk is in the usual directories under /;" in warning_of(gpus)
    assert "ld.so.cache does not list them" in warning_of(gpus)

    link(host.local("/bin"), "usr/bin")
    install_hook(host.local("/usr/bin/nvidia-cdi-hook"), ("update-ldcache",))
    install_hook(host.local("/usr/bin/nvidia-ctk"), ("create-symlinks",))
    reasons = "/usr/bin/nvidia-cdi-hook lacks create-symlinks; /usr/bin/nvidia-ctk lacks update-ldcache"
    assert f"hook: {reasons}; containers" in warning_of(gpus)

    install_hook(host.local("/usr/bin/nvidia-ctk"))
    assert not warning_of(gpus)


@needs_root
def test_the_gpu_operators_script_is_asked_on_the_host(make_host: MakeHost) -> None:
    host, path = make_host("t4", "operator"), f"{TOOLKIT}/nvidia-cdi-hook"
    install_shell(host.top)
    put(host.local(path), f'#! /bin/sh\nPATH={TOOLKIT}:$PATH {path}.real "$@"\n'.encode(), executable=True)
    gpus = host.gpus()
    assert "exited with status 127" in warning_of(gpus)

    install_hook(host.local(f"{path}.real"))
    assert hooks_called(gpus) == {(path, "nvidia-cdi-hook")}

    driver = gpus.discover().driver
    host.local(f"{path}.real").unlink()
    assert needs_no_hook(gpus.driver_edits(driver))


@needs_root
@pytest.mark.parametrize("name", ["nvidia-cdi-hook", "nvidia-ctk"])
def test_a_wrapper_that_goes_by_its_name_is_called_by_that_name(make_host: MakeHost, name: str) -> None:
    host = make_host("t4", "talos")
    install_shell(host.top)
    install_hook(host.local(f"/usr/local/real/{name}"))
    put(
        host.local("/usr/local/bin/wrapper"),
        b'#!/bin/sh\nexec /usr/local/real/${0##*/} "$@"',
        executable=True,
    )
    link(host.local(f"/usr/local/bin/{name}"), "/usr/local/bin/wrapper")
    gpus = host.gpus()
    assert hooks_called(gpus) == {(f"/usr/local/bin/{name}", name)}

    driver = gpus.discover().driver
    host.local(f"/usr/local/bin/{name}").unlink()
    assert needs_no_hook(gpus.driver_edits(driver))


def test_a_link_that_leads_elsewhere_on_the_host_is_not_put_in_the_spec(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    install_hook(host.root / "opt/tools/nvidia-ctk")
    link(host.root / "usr/bin/nvidia-ctk", "/opt/tools/nvidia-ctk")

    assert hooks_called(host.gpus()) == {("/run/nvidia/driver/opt/tools/nvidia-ctk", "nvidia-ctk")}


@needs_root
def test_a_hook_that_failed_is_asked_again_later(host: Host, monkeypatch: pytest.MonkeyPatch) -> None:
    install_shell(host.top)
    put(host.local("/usr/bin/nvidia-cdi-hook"), b'#!/bin/sh\nexec /opt/later "$@"', executable=True)
    gpus = host.gpus()
    assert warning_of(gpus)
    install_hook(host.local("/opt/later"))
    assert warning_of(gpus)

    monkeypatch.setattr(hook, "RETRY_SECONDS", 0)

    assert not warning_of(gpus)


def test_the_hosts_hook_links_the_libraries_of_a_driver_kept_elsewhere(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    install_hook(host.local("/usr/local/nvidia/toolkit/nvidia-cdi-hook"))
    (host.sys / "bus/pci/devices/0000:10:00.0/drm/renderD128").mkdir(parents=True)
    add_device_node(host.dev / "dri/renderD128")

    edits = edits_of(host.gpus())

    assert {call.host_path for call in edits.hooks} == {"/usr/local/nvidia/toolkit/nvidia-cdi-hook"}
    assert [" ".join(call.args) for call in edits.hooks] == [
        "nvidia-cdi-hook create-symlinks"
        " --link libcuda.so.580.95.05::/usr/lib64/libcuda.so.1"
        " --link libcuda.so.580.95.05::/usr/lib64/libcuda.so"
        " --link libnvidia-ml.so.580.95.05::/usr/lib64/libnvidia-ml.so.1"
        " --link libnvidia-nvvm.so.580.95.05::/usr/lib64/libnvidia-nvvm.so.4",
        "nvidia-cdi-hook enable-cuda-compat --host-driver-version=580.95.05",
        "nvidia-cdi-hook update-ldcache --folder /usr/lib64",
        "nvidia-cdi-hook disable-device-node-modification",
        "nvidia-cdi-hook update-application-profile",
        "nvidia-cdi-hook create-symlinks --link ../renderD128::/dev/dri/by-path/pci-0000:10:00.0-render",
    ]
    libraries = [mount.path for mount in edits.mounts if ".so" in mount.path]
    assert len(libraries) == 4
    assert all(path.startswith("/usr/lib64/") and path.endswith(".580.95.05") for path in libraries)


def test_an_old_nvidia_ctk_is_asked_only_for_what_it_has(host: Host) -> None:
    install_hook(host.local("/usr/bin/nvidia-ctk"), OLD_SUBCOMMANDS)

    calls = [call.args[:3] for call in edits_of(host.gpus(host_root=None)).hooks]

    assert calls == [("nvidia-ctk", "hook", "create-symlinks"), ("nvidia-ctk", "hook", "update-ldcache")]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("#!/bin/sh\nprintf 'COMMANDS:\\n   update-ldcache  or create-symlinks'", "lacks create-symlinks"),
        ("#!/bin/sh\necho broken; exit 1", "status 1: broken"),
        ("#!/bin/sh\nwhile :; do :; done", "did not finish"),
        ("#!/nonexistent", "No such file or directory"),
    ],
)
def test_a_hook_that_cannot_be_verified_is_reported_once_and_not_used(
    host: Host, caplog: pytest.LogCaptureFixture, script: str, reason: str
) -> None:
    install_shell(host.top)
    put(host.local("/usr/bin/nvidia-cdi-hook"), script.encode(), executable=True)
    gpus = host.gpus(deadlines=Deadlines(program_seconds=0.5 if "while" in script else 20))

    assert needs_no_hook(edits_of(gpus))
    assert needs_no_hook(edits_of(gpus))
    assert caplog.text.count(reason) == 1
    assert reason in warning_of(gpus)


def test_the_operators_choice_of_hook_is_the_only_one_considered(host: Host) -> None:
    install_hook(host.local("/usr/bin/nvidia-cdi-hook"))
    gpus = host.gpus(hook_path=Path("/opt/tools/nvidia-ctk"))
    assert needs_no_hook(edits_of(gpus))
    assert "/opt/tools/nvidia-ctk cannot be seen" in warning_of(gpus)

    install_hook(host.local("/opt/tools/nvidia-ctk"))

    assert {call.host_path for call in edits_of(gpus).hooks} == {"/opt/tools/nvidia-ctk"}


def test_a_replaced_hook_is_not_trusted_until_the_next_survey(host: Host) -> None:
    install_hook(host.local("/usr/bin/nvidia-cdi-hook"))
    host.age()
    gpus = host.gpus()
    driver = gpus.discover().driver
    assert len(gpus.driver_edits(driver).hooks) == 5

    install_hook(host.local("/usr/bin/nvidia-cdi-hook"), OLD_SUBCOMMANDS)

    assert needs_no_hook(gpus.driver_edits(driver))
    assert len(edits_of(gpus).hooks) == 2
