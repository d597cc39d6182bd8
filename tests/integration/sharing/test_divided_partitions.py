"""A GPU instance that no single compute instance fills is not offered, and the warning says why."""

from dataclasses import replace

import pytest

from adapters.fake_gpu.state import ComputeInstance
from core.errors import Refusal
from tests.support.nvml.standin import Host
from tests.support.sharing.nodes import MIXED, ON_DEMAND, node

ALONE, BESIDE_ANOTHER = "a100-40gb@mig=3g.20gb", "a100-40gb@mig=3g.20gb/2g.10gb"


def with_computes(machine, *sizes):
    def step(gpu):
        (instance,) = (it for it in gpu.mig_instances if it.profile == "3g.20gb")
        computes = tuple(ComputeInstance(*each) for each in enumerate(sizes))
        return gpu.with_instance(replace(instance, computes=computes))

    machine.change("0", step)


def said(rig):
    return " ".join(event["message"] for event in rig.events() if event["reason"] == "GpuInMigMode")


@pytest.mark.parametrize("gpus", [ALONE, BESIDE_ANOTHER])
@pytest.mark.parametrize("config", ["version: v1", MIXED, "flags: {migStrategy: none}", ON_DEMAND])
def test_a_divided_instance_is_said_to_be_divided(gpus, config):
    message = said(node(gpus, config, prepare=lambda machine: with_computes(machine, 1, 2)))
    assert "is divided into 2 compute instances" in message
    assert "-dci" in message
    assert "Make some" not in message


@pytest.mark.parametrize(
    ("sizes", "words"), [((), "has no compute instance"), ((1,), "one compute instance, of only 1 of its 3")]
)
def test_an_empty_or_partly_filled_instance_is_told_apart(sizes, words):
    assert words in said(node(ALONE, prepare=lambda machine: with_computes(machine, *sizes)))


@pytest.mark.parametrize("gpus", [ALONE, BESIDE_ANOTHER])
def test_a_claim_whose_partition_has_since_been_divided_is_told_so(gpus):
    rig = node(gpus)
    claim = rig.claim(next(name for name in rig.offered() if "3g20gb" in name))
    with_computes(rig.machine, 1, 1, 1)
    rig.reconcile()
    with pytest.raises(Refusal, match="divided into 3 compute instances"):
        rig.prepare(claim)


def test_nvml_tells_how_an_instance_is_divided(tmp_path):
    with Host(tmp_path, ALONE) as host:
        with_computes(host.machine, 1, 2)
        ((partition,),) = (gpu.partitions for gpu in host.gpus().discover().gpus)
    assert (partition.uuid, partition.compute_sizes) == (None, (1, 2))
