"""The GPU port's contract for MIG. It changes GPUs, and so needs simulated ones."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from adapters.fake_gpu import mig
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from core.errors import GpuCallFailed, NotSupported
from core.model.gpu import MigModeStuck, MigPlacement, PartitionFailed, PartitionInUse
from tests.support.cluster.waiting import wait_for
from tests.support.gpu_calls import at, opened


def layout(partitions):
    return [(str(partition.placement), bool(partition.uuid)) for partition in partitions]


def test_every_profile_can_be_made_twice_and_destroyed_twice(build):
    gpus, gpu = opened(build("a100-40gb@mig"))
    made = set()

    for profile in gpu.mig_profiles:
        placement = MigPlacement(profile, profile.starts[-1])
        partition = gpus.create_partition(gpu.uuid, placement)
        assert gpus.create_partition(gpu.uuid, placement) == partition
        assert (partition.placement, partition.uuid[:4], partition.compute_id) == (placement, "MIG-", 0)
        assert list(gpus.partitions(gpu.uuid)) == [partition]
        gpus.destroy_partition(gpu.uuid, placement)
        gpus.destroy_partition(gpu.uuid, placement)
        assert not gpus.partitions(gpu.uuid)
        made.add(partition.uuid)

    assert len(made) == 7


def test_hopper_switches_at_once_and_a_partition_made_again_has_its_old_uuid(build):
    gpus, gpu = opened(build("h100"))
    placement, made = at(gpu, "3g.40gb", 4), []
    with pytest.raises(PartitionFailed, match="Not Supported"):
        gpus.create_partition(gpu.uuid, placement)

    for _ in range(2):
        gpus.set_mig_mode(gpu.uuid, True)
        gpus.set_mig_mode(gpu.uuid, True)
        made.append(gpus.create_partition(gpu.uuid, placement))
        assert gpus.mig_enabled(gpu.uuid)
        assert gpus.discover().gpus == (replace(gpu, mig_enabled=True, partitions=(made[0],)),)
        gpus.destroy_partition(gpu.uuid, placement)
        gpus.set_mig_mode(gpu.uuid, False)
        gpus.destroy_partition(gpu.uuid, placement)
        assert gpus.discover().gpus == (gpu,)


def test_a_switch_that_cannot_be_had_changes_nothing_even_after_a_reboot(build):
    rig = build("a100-40gb,a30@mig,h100,h100@mig=1g.10gb,t4")
    gpus, *cards, t4 = opened(rig)
    rig.machine.set_processes("2", 1)
    before = rig.machine.state()

    for gpu, why in zip(cards, ["without a reset"] * 2 + ["while it is in use"] * 2, strict=True):
        with pytest.raises(MigModeStuck, match=why):
            gpus.set_mig_mode(gpu.uuid, not gpu.mig_enabled)
    with pytest.raises(NotSupported):
        gpus.set_mig_mode(t4.uuid, True)
    gpus.set_mig_mode(t4.uuid, False)

    assert rig.machine.state() == before
    assert (gpus.mig_enabled(t4.uuid), list(gpus.partitions(t4.uuid))) == (False, [])


def test_a_placement_that_does_not_fit_is_refused_and_its_neighbours_are_left_alone(build):
    gpus, gpu, other = opened(build("a100-40gb@mig=3g.20gb/1g.5gb+me,h100"))
    refused = {
        at(gpu, "1g.5gb", 3): "Insufficient Resources",
        at(gpu, "4g.20gb", 0): "Insufficient Resources",
        at(gpu, "1g.5gb+me", 6): "Insufficient Resources",
        at(gpu, "2g.10gb", 5): "Invalid Argument",
        at(other, "1g.20gb", 6): "could not be made",
    }

    for placement, why in refused.items():
        with pytest.raises(PartitionFailed, match=why):
            gpus.create_partition(gpu.uuid, placement)
        gpus.destroy_partition(gpu.uuid, placement)

    assert tuple(gpus.partitions(gpu.uuid)) == gpu.partitions


def test_half_built_and_half_destroyed_partitions_are_taken_up_where_they_stopped(build):
    rig = build("h100@mig")
    gpus, gpu = opened(rig)
    placement, half = at(gpu, "2g.20gb", 2), [("2g.20gb at slice 2", False)]

    for step, left in ("create-gpu-instance", []), ("create-compute-instance", half):
        rig.machine.fail("0", step, times=1)
        with pytest.raises(PartitionFailed, match="Unknown Error"):
            gpus.create_partition(gpu.uuid, placement)
        assert layout(gpus.partitions(gpu.uuid)) == left
    assert gpus.create_partition(gpu.uuid, placement).uuid

    rig.machine.fail("0", "destroy-compute-instance", times=1)
    rig.machine.fail("0", "destroy-gpu-instance", "in-use", times=3)
    for error in GpuCallFailed, PartitionInUse, PartitionInUse, PartitionInUse:
        with pytest.raises(error):
            gpus.destroy_partition(gpu.uuid, placement)
    assert layout(gpus.discover().gpus[0].partitions) == half
    gpus.destroy_partition(gpu.uuid, placement)
    assert not gpus.partitions(gpu.uuid)


def test_changes_by_hand_show_at_the_next_survey_and_a_busy_partition_stays(build):
    rig = build("a100-40gb@mig=4g.20gb/2g.10gb")
    gpus, gpu = opened(rig)
    busy = gpu.partitions[0]
    rig.machine.set_processes("0", 1, busy.instance_id)

    rig.machine.partition("0", ["1g.5gb", "4g.20gb", "1g.5gb"])

    with pytest.raises(PartitionInUse):
        gpus.destroy_partition(gpu.uuid, busy.placement)
    kept, *new = gpus.discover().gpus[0].partitions
    assert (kept, layout(new)) == (busy, [("1g.5gb at slice 4", True), ("1g.5gb at slice 5", True)])


def test_an_instance_divided_by_hand_is_listed_but_never_handed_out(build):
    rig = build("a30@mig")
    gpus, gpu = opened(rig)
    placement = at(gpu, "4g.24gb", 0)
    rig.machine.change("0", partial(mig.create_gpu_instance, placement=placement))

    for _ in range(2):
        rig.machine.change("0", partial(mig.create_compute_instance, instance_id=0, slices=2))
        assert layout(gpus.partitions(gpu.uuid)) == [("4g.24gb at slice 0", False)]
        with pytest.raises(PartitionFailed, match="divided"):
            gpus.create_partition(gpu.uuid, placement)

    gpus.destroy_partition(gpu.uuid, placement)
    assert not gpus.partitions(gpu.uuid)


def test_a_gpu_that_denies_mig_queries_costs_only_what_it_denies(build):
    rig = build("a100-80gb:4@mig=3g.40gb,a100-80gb@mig,h100")
    for index, call in (0, "partitions"), (1, "mig-profiles"), (2, "memory"), (5, "mig-profiles"):
        rig.machine.fail(str(index), call, "no-permission")

    _, no_partitions, no_profiles, no_memory, sound, empty, whole = opened(rig)

    for gpu in no_partitions, no_profiles, no_memory:
        assert (gpu.mig_enabled, gpu.partitions) == (True, ())
        assert "Insufficient Permissions" in gpu.mig_fault
    assert layout(sound.partitions) == [("3g.40gb at slice 0", True)]
    assert [gpu.mig_fault for gpu in (sound, empty, whole)] == [None] * 3


def test_variants_of_one_size_stay_distinct(build):
    plain, *others = MODELS["h100"].mig_profiles
    variants = [
        replace(plain, name=plain.name + suffix, id=number)
        for number, suffix in enumerate(("+gfx", "+me.all", "-me"), 40)
    ]
    names = ("1g.10gb", "1g.10gb+me", "1g.10gb+gfx", "1g.10gb+me.all", "1g.10gb-me")
    model = replace(MODELS["h100"], mig_profiles=(plain, *variants, *others))

    _, gpu = opened(build([GpuSpec(model, names)]))

    assert tuple(partition.placement.profile.name for partition in gpu.partitions) == names


def test_a_slow_teardown_delays_no_other_gpu(build):
    rig = build("h100:2@mig=7g.80gb")
    gpus, slow, quick = opened(rig)
    rig.machine.fail("0", "destroy-gpu-instance", "stall", seconds=12)

    with ThreadPoolExecutor() as threads:
        teardown = threads.submit(gpus.destroy_partition, slow.uuid, at(slow, "7g.80gb", 0))
        wait_for(lambda: not rig.machine.gpu("0").mig_instances[0].computes, "the first step", interval=0.01)
        gpus.destroy_partition(quick.uuid, at(quick, "7g.80gb", 0))
        gpus.create_partition(quick.uuid, at(quick, "1g.10gb", 6))
        assert len(gpus.discover().gpus) == 2
        assert not teardown.done()
        rig.machine.mend("0")

    assert (teardown.result(), list(gpus.partitions(slow.uuid))) == (None, [])


def test_a_survey_during_a_slow_change_shows_every_change_before_it(build):
    rig = build("h100@mig=3g.40gb/2g.20gb")
    gpus, gpu = opened(rig)
    gpus.destroy_partition(gpu.uuid, gpu.partitions[0].placement)
    rig.machine.fail("0", "destroy-gpu-instance", "stall", seconds=12)

    with ThreadPoolExecutor() as threads:
        teardown = threads.submit(gpus.destroy_partition, gpu.uuid, gpu.partitions[1].placement)
        wait_for(lambda: not rig.machine.gpu("0").mig_instances[0].computes, "the first step", interval=0.01)
        assert [it.placement for it in gpus.discover().gpus[0].partitions] == [gpu.partitions[1].placement]
        assert not teardown.done()
        rig.machine.mend("0")


def test_a_partition_comes_with_its_gpus_node_and_its_own_two_capabilities(build):
    rig = build("t4,h100@mig=3g.40gb/1g.10gb")
    gpus, _, gpu = opened(rig)

    edits = [gpus.partition_edits(gpu, partition) for partition in gpu.partitions]

    assert [[node.path for node in each.device_nodes] for each in edits] == [
        ["/dev/nvidia1", f"/dev/nvidia-caps/nvidia-cap{minor}", f"/dev/nvidia-caps/nvidia-cap{minor + 1}"]
        for minor in (147, 237)
    ]
    assert all(
        rig.local(edit.host_path).exists() for each in edits for edit in (*each.device_nodes, *each.mounts)
    )
