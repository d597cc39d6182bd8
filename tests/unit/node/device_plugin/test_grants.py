"""What the containers of both APIs get besides their GPUs, and how GPUs are named to NVIDIA's runtime."""

import json
from dataclasses import replace

import pytest

from adapters.fake_gpu.container_edits import FakeContainerEdits
from core.errors import Code, Unreachable
from core.model.container_edits import ContainerEdits, channel_missing
from tests.support.simulated_node import Rig

GPU = "nvidia.com/gpu"
EXTRAS = """
flags: {gdsEnabled: true, gdrcopyEnabled: true, mofedEnabled: true, plugin: {deviceListStrategy: %s}}
imex: {channelIDs: [0]}
"""
VARIABLES = {"NVIDIA_GDS": "enabled", "NVIDIA_GDRCOPY": "enabled", "NVIDIA_MOFED": "enabled"}
NAMES = (
    "nvidia-fs0",
    "gdrdrv",
    "infiniband/uverbs0",
    "infiniband/rdma_cm",
    "nvidia-caps-imex-channels/channel0",
)
NODES = {f"/dev/{name}" for name in NAMES}
CHANNEL_MOUNT = "/var/run/nvidia-container-devices/imex/0"
NO_FILES = Unreachable(Code.DRIVER_FILES_MISSING, "There is no libcuda", "Install it")


def as_real(gpus):
    """Return a rig whose GPUs need CDI or NVIDIA's runtime, on a node that has both."""
    rig = Rig(gpus)
    rig.as_real, rig.runtime = True, replace(rig.runtime, handlers={"nvidia": True}, default_handler="nvidia")
    return rig


@pytest.fixture
def no_channel(monkeypatch):
    def extra_edits(_self, extras):
        return ContainerEdits(), [channel_missing(0, extras.imex_required, "it is not there")]

    monkeypatch.setattr(FakeContainerEdits, "extra_edits", extra_edits)


def granted(rig, index=0):
    return rig.services.plugin_service.allocate(GPU, [rig.uuid(index)])


def in_spec(rig):
    """Return the variables and device nodes that the node's only CDI spec gives every container."""
    (name,) = rig.cdi.names()
    edits = json.loads(rig.cdi.read(name))["containerEdits"]
    return dict(entry.split("=") for entry in edits["env"]), {node["path"] for node in edits["deviceNodes"]}


def test_a_claim_gets_the_extras_and_follows_the_config():
    rig = Rig("t4").configure(EXTRAS % "envvar" + "gpus: [{match: {}, api: dra}]").start()
    rig.hold("gpu-0")
    env, nodes = in_spec(rig)
    assert (env.items() >= VARIABLES.items(), nodes >= NODES) == (True, True)

    rig.configure("{}").reconcile()

    env, nodes = in_spec(rig)
    assert (env.keys() & VARIABLES.keys(), nodes & NODES) == (set(), set())


@pytest.mark.parametrize("strategy", ["envvar", "volume-mounts", "cdi-cri", "cdi-annotations"])
def test_each_list_strategy_hands_over_the_extras_in_nvidias_way(strategy):
    rig = as_real("t4").configure(EXTRAS % strategy).start()

    grant = granted(rig)

    assert grant.env.items() >= VARIABLES.items()
    assert grant.env.get("NVIDIA_IMEX_CHANNELS") == ("0" if strategy == "envvar" else None)
    assert (CHANNEL_MOUNT in [mount.path for mount in grant.mounts]) == (strategy == "volume-mounts")
    assert in_spec(rig)[1] >= NODES


def test_simulated_gpus_give_the_nodes_without_nvidias_runtime():
    grant = granted(Rig("t4").configure(EXTRAS % "envvar").start())
    assert {node.path for node in grant.device_nodes} >= NODES


def test_nvidias_runtime_is_told_of_the_extras_even_where_no_spec_can_be_written():
    rig = as_real("t4").configure(EXTRAS % "envvar")
    rig.fail("cdi.write", NO_FILES)

    assert granted(rig.start()).env.items() >= {**VARIABLES, "NVIDIA_IMEX_CHANNELS": "0"}.items()


@pytest.mark.usefixtures("no_channel")
def test_a_missing_channel_is_left_out_with_one_warning():
    rig = as_real("t4").configure(EXTRAS % "[envvar, volume-mounts]").start()
    rig.reconcile()

    grant = granted(rig)

    assert "NVIDIA_IMEX_CHANNELS" not in grant.env
    assert CHANNEL_MOUNT not in [mount.path for mount in grant.mounts]
    assert rig.warnings() == ["ExtraDeviceMissing"]


@pytest.mark.usefixtures("no_channel")
def test_a_missing_channel_that_is_required_stops_both_apis():
    rig = as_real("t4:2").configure(
        "imex: {channelIDs: [0], required: true}\ngpus: [{match: {index: 1}, api: device-plugin}]"
    )
    rig.start()

    with pytest.raises(Unreachable, match="ExtraDeviceMissing: IMEX channel 0"):
        rig.services.configurator.common_edits()
    assert not any(unit.healthy for unit in rig.units.get(GPU, ()))
    assert not rig.services.plugin_service.allocate_table.gpus
    assert not rig.offered()


def test_gpus_are_named_by_uuid_while_nvml_numbers_them_otherwise():
    rig = (
        Rig("t4:3")
        .configure("flags: {plugin: {deviceIDStrategy: index, deviceListStrategy: envvar}}")
        .start()
    )
    assert granted(rig, 2).env["NVIDIA_VISIBLE_DEVICES"] == "2"

    rig.machine.lose("0")
    rig.reconcile()
    assert granted(rig, 2).env["NVIDIA_VISIBLE_DEVICES"] == rig.uuid(2)

    rig.machine.reset("0")
    rig.reconcile()
    assert granted(rig, 2).env["NVIDIA_VISIBLE_DEVICES"] == "2"
