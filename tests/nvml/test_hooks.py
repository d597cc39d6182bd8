"""Choosing the container toolkit's hook, and asking of it only what it can do."""

from pathlib import Path

import pytest

from adapters.nvml.deadlines import Deadlines
from adapters.nvml.gpus import NvmlGpus
from core.edits import ContainerEdits

from .conftest import MakeHost
from .standin import Host
from .standin.roots import add_device_node, install_hook, put

OLD_SUBCOMMANDS = ("update-ldcache", "create-symlinks", "chmod")


def edits_of(gpus: NvmlGpus) -> ContainerEdits:
    survey = gpus.survey()
    return gpus.driver_edits(survey.driver) + gpus.card_edits(survey.cards[0])


def needs_no_hook(edits: ContainerEdits) -> bool:
    return not edits.hooks and "/usr/lib64/libcuda.so.1" in [mount.path for mount in edits.mounts]


def test_the_hosts_hook_links_the_libraries_of_a_driver_kept_elsewhere(make_host: MakeHost) -> None:
    host = make_host("t4", "operator")
    install_hook(host.local("/usr/local/nvidia/toolkit/nvidia-cdi-hook"))
    (host.sys / "bus/pci/devices/0000:10:00.0/drm/renderD128").mkdir(parents=True)
    add_device_node(host.dev / "dri/renderD128")

    edits = edits_of(host.gpus())

    assert {hook.host_path for hook in edits.hooks} == {"/usr/local/nvidia/toolkit/nvidia-cdi-hook"}
    assert [" ".join(hook.args) for hook in edits.hooks] == [
        "nvidia-cdi-hook create-symlinks"
        " --link libcuda.so.580.95.05::/usr/lib64/libcuda.so.1"
        " --link libcuda.so.580.95.05::/usr/lib64/libcuda.so"
        " --link libnvidia-ml.so.580.95.05::/usr/lib64/libnvidia-ml.so.1"
        " --link libnvidia-nvvm.so.580.95.05::/usr/lib64/libnvidia-nvvm.so.4",
        "nvidia-cdi-hook enable-cuda-compat --host-driver-version=580.95.05",
        "nvidia-cdi-hook update-ldcache --folder /usr/lib64",
        "nvidia-cdi-hook disable-device-node-modification",
        "nvidia-cdi-hook create-symlinks --link ../renderD128::/dev/dri/by-path/pci-0000:10:00.0-render",
    ]
    libraries = [mount.path for mount in edits.mounts if ".so" in mount.path]
    assert len(libraries) == 4
    assert all(path.startswith("/usr/lib64/") and path.endswith(".580.95.05") for path in libraries)


def test_an_old_nvidia_ctk_is_asked_only_for_what_it_has(host: Host) -> None:
    install_hook(host.local("/usr/bin/nvidia-ctk"), OLD_SUBCOMMANDS)

    calls = [hook.args[:3] for hook in edits_of(host.gpus(host_root=None)).hooks]

    assert calls == [("nvidia-ctk", "hook", "create-symlinks"), ("nvidia-ctk", "hook", "update-ldcache")]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("#!/bin/sh\nprintf 'COMMANDS:\\n   update-ldcache  or create-symlinks'", "lacks create-symlinks"),
        ("#!/bin/sh\necho broken; exit 1", "status 1: broken"),
        ("#!/bin/sh\nsleep 60", "did not finish"),
        ("#!/nonexistent", "cannot be run"),
    ],
)
def test_a_hook_that_cannot_be_verified_is_reported_once_and_not_used(
    host: Host, caplog: pytest.LogCaptureFixture, script: str, reason: str
) -> None:
    put(host.local("/usr/bin/nvidia-cdi-hook"), script.encode(), executable=True)
    gpus = host.gpus(deadlines=Deadlines(program_seconds=0.5 if "sleep" in script else 20))

    assert needs_no_hook(edits_of(gpus))
    assert needs_no_hook(edits_of(gpus))
    assert caplog.text.count(reason) == 1


def test_the_operators_choice_of_hook_is_the_only_one_considered(
    host: Host, caplog: pytest.LogCaptureFixture
) -> None:
    install_hook(host.local("/usr/bin/nvidia-cdi-hook"))
    gpus = host.gpus(hook_path=Path("/opt/tools/nvidia-ctk"))
    assert needs_no_hook(edits_of(gpus))
    assert "/opt/tools/nvidia-ctk cannot be seen" in caplog.text

    install_hook(host.local("/opt/tools/nvidia-ctk"))

    assert {hook.host_path for hook in edits_of(gpus).hooks} == {"/opt/tools/nvidia-ctk"}


def test_a_replaced_hook_is_not_trusted_until_the_next_survey(host: Host) -> None:
    install_hook(host.local("/usr/bin/nvidia-cdi-hook"))
    host.age()
    gpus = host.gpus()
    driver = gpus.survey().driver
    assert len(gpus.driver_edits(driver).hooks) == 4

    install_hook(host.local("/usr/bin/nvidia-cdi-hook"), OLD_SUBCOMMANDS)

    assert needs_no_hook(gpus.driver_edits(driver))
    assert len(edits_of(gpus).hooks) == 2
