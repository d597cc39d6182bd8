"""The GPU port's contract for samples. It needs simulated GPUs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from adapters.fake_gpu.faults import Call
from adapters.fake_gpu.load import SimulatedLoad
from adapters.fake_gpu.models import MODELS
from core.errors import DriverUnavailable, GpuCallFailed, GpuLost
from core.model.sample import Activity, ProcessSample, ThrottleReason
from core.ports.gpus import GpuBusy, GpuClosed
from tests.support.cluster.waiting import wait_for
from tests.support.gpu_back_ends import SIMULATED, build_rig
from tests.support.gpu_calls import PATIENCE, at, opened
from tests.support.nvml.standin import needs_isolation

GIB = 1024**3


def about(percent):
    """NVIDIA's library works a process's utilization out from 72 notes of who was running."""
    return pytest.approx(percent, abs=6)


def test_each_process_has_its_own_memory_and_time_and_an_idle_one_has_0(build):
    rig = build("t4:2")
    gpus, loaded, idle = opened(rig)
    uses = {30: (GIB, 20), 10: (2 * GIB, 40), 20: (3 * GIB, 0)}
    rig.machine.set_loads([SimulatedLoad(pid, loaded.uuid, *use) for pid, use in uses.items()])

    sample, other = gpus.sample(loaded.uuid), gpus.sample(idle.uuid)

    assert (sample.memory.used_bytes, sample.utilization_percent) == (6 * GIB, 60)
    assert sample.processes == (
        ProcessSample(10, 2 * GIB, about(40)),
        ProcessSample(20, 3 * GIB, 0),
        ProcessSample(30, GIB, about(20)),
    )
    assert (other.memory.used_bytes, other.utilization_percent, other.processes) == (0, 0, ())

    rig.machine.set_loads([SimulatedLoad(10, loaded.uuid, GIB, 0)])
    assert gpus.sample(loaded.uuid).processes == (ProcessSample(10, GIB, 0),)


def test_a_busy_process_does_not_look_idle_to_a_sample_that_follows_at_once(build):
    rig = build("t4")
    gpus, gpu = opened(rig)
    rig.machine.set_loads([SimulatedLoad(10, gpu.uuid, GIB, 70)])

    assert [gpus.sample(gpu.uuid).processes[0].utilization_percent for _ in range(3)] == [about(70)] * 3


def test_mps_clients_have_their_memory_once_and_their_server_has_their_time(build):
    rig = build("l4")
    gpus, gpu = opened(rig)
    rig.machine.set_loads([SimulatedLoad(pid, gpu.uuid, pid * GIB, 30, under_mps=True) for pid in (2, 3)])

    *clients, server = gpus.sample(gpu.uuid).processes

    assert clients == [ProcessSample(2, 2 * GIB, None), ProcessSample(3, 3 * GIB, None)]
    assert (server.memory_bytes, server.utilization_percent) == (0, about(60))


def test_older_gpus_say_less_about_their_processes(build):
    rig = build("k80,p100")
    gpus, kepler, pascal = opened(rig)
    clients = [SimulatedLoad(pid, pascal.uuid, GIB, 30, under_mps=True) for pid in (2, 3)]
    rig.machine.set_loads([SimulatedLoad(1, kepler.uuid, GIB, 50), *clients])

    (server,) = gpus.sample(pascal.uuid).processes

    assert gpus.sample(kepler.uuid).processes == (ProcessSample(1, GIB, None),)
    assert (server.pid in (2, 3), server.memory_bytes, server.utilization_percent) == (False, 2 * GIB, 60)


def test_partitions_are_sampled_from_when_they_are_made_until_they_are_destroyed(build):
    rig = build("h100@mig=3g.40gb")
    gpus, gpu = opened(rig)
    (old,) = gpu.partitions
    gpus.sample(gpu.uuid)
    new = gpus.create_partition(gpu.uuid, at(gpu, "2g.20gb", 4))
    rig.machine.set_loads([SimulatedLoad(1, old.uuid, GIB, 10), SimulatedLoad(2, new.uuid, 2 * GIB, 90)])

    sample = gpus.sample(gpu.uuid)

    assert [(it.uuid, it.profile, it.memory_slices, it.memory.used_bytes) for it in sample.partitions] == [
        (old.uuid, "3g.40gb", range(4), GIB),
        (new.uuid, "2g.20gb", range(4, 6), 2 * GIB),
    ]
    assert sample.processes == (
        ProcessSample(1, GIB, None, old.instance_id),
        ProcessSample(2, 2 * GIB, None, new.instance_id),
    )
    assert (sample.memory.used_bytes, sample.utilization_percent) == (3 * GIB, None)

    gpus.destroy_partition(gpu.uuid, old.placement)
    assert [it.uuid for it in gpus.sample(gpu.uuid).partitions] == [new.uuid]
    gpus.create_partition(gpu.uuid, old.placement)
    assert [it.pid for it in gpus.sample(gpu.uuid).processes] == [2]


def test_a_sampled_partition_can_be_destroyed_by_another_program(build):
    rig = build("h100@mig=3g.40gb/2g.20gb")
    (gpus, gpu), (other, _) = opened(rig), opened(rig)
    gone, kept = gpu.partitions
    gpus.sample(gpu.uuid)

    other.destroy_partition(gpu.uuid, gone.placement)

    wait_for(lambda: [it.uuid for it in gpus.sample(gpu.uuid).partitions] == [kept.uuid], "one", PATIENCE)


def test_what_mig_mode_does_not_report_comes_back_when_it_is_off(build):
    rig = build("h100@mig")
    gpus, gpu = opened(rig)
    assert gpus.sample(gpu.uuid).utilization_percent is None

    gpus.set_mig_mode(gpu.uuid, False)

    assert gpus.sample(gpu.uuid).utilization_percent == 0


def test_activity_is_measured_for_the_gpu_and_for_each_partition(build):
    rig = build("h100,h100@mig=3g.40gb/2g.20gb,a30@mig=2g.12gb")
    gpus, whole, divided, ampere = opened(rig)
    devices = whole.uuid, divided.partitions[0].uuid, ampere.partitions[0].uuid
    rig.machine.set_loads([SimulatedLoad(1, uuid, GIB, 70) for uuid in devices])

    def measured(gpu):
        sample = gpus.sample(gpu.uuid)
        return sample if sample.activity != Activity() else None

    of_whole, of_divided = (wait_for(lambda gpu=gpu: measured(gpu), "activity") for gpu in (whole, divided))

    assert of_whole.activity == Activity(70, 35, 28, 140 * 2**20, 560 * 2**20)
    assert [it.activity for it in of_divided.partitions] == [Activity(70, 35, 28), Activity(0, 0, 0)]
    assert of_divided.activity.graphics_percent == 30
    assert gpus.sample(ampere.uuid).partitions[0].activity == Activity()


def test_power_clocks_and_temperature_follow_the_load_and_heat_throttles(build):
    rig = build("h100")
    gpus, gpu = opened(rig)
    idle = gpus.sample(gpu.uuid)
    rig.machine.set_loads([SimulatedLoad(1, gpu.uuid, GIB, 100)])
    busy = gpus.sample(gpu.uuid)
    rig.machine.heat("0", 90)
    hot = gpus.sample(gpu.uuid)

    assert idle.power_watts < hot.power_watts < busy.power_watts == busy.power_limit_watts == 700
    assert idle.sm_clock_mhz < hot.sm_clock_mhz < busy.sm_clock_mhz
    assert idle.temperature_celsius < busy.temperature_celsius < hot.temperature_celsius == 90
    assert [it.throttling for it in (idle, busy, hot)] == [
        set(),
        {ThrottleReason.POWER_CAP},
        {ThrottleReason.THERMAL},
    ]
    assert 0 < idle.energy_millijoules <= busy.energy_millijoules <= hot.energy_millijoules


def test_errors_are_counted(build):
    rig = build("l4")
    gpus, gpu = opened(rig)
    rig.machine.xid("0", 48)
    rig.machine.wear_out("0")

    errors = gpus.sample(gpu.uuid).errors

    assert (errors.corrected, errors.uncorrected, errors.remap_failed) == (0, 1, True)


@needs_isolation
def test_a_gpu_that_is_released_stays_closed(build):
    rig = build("t4:2")
    gpus, released, other = opened(rig)
    gpus.keep_released([released.uuid])
    rig.machine.fail("0", "open", times=1)

    with pytest.raises(GpuClosed):
        gpus.sample(released.uuid)

    assert rig.machine.gpu("0").faults[0].times == 1, "nothing has tried to open it"
    assert gpus.sample(other.uuid).memory
    rig.machine.mend("0")
    rig.machine.reset("0", PATIENCE)
    gpus.keep_released([])
    with pytest.raises(GpuClosed):
        gpus.sample(released.uuid)
    gpus.describe(released.uuid)
    assert gpus.sample(released.uuid).memory


def test_nothing_is_opened_before_discovery_during_a_pause_or_after_a_fault(build):
    rig = build("t4")
    gpus, uuid = rig.open(), rig.machine.gpu("0").hardware.uuid
    with pytest.raises((GpuClosed, GpuLost)):
        gpus.sample(uuid)

    gpus.discover()
    gpus.pause()
    with pytest.raises(DriverUnavailable):
        gpus.sample(uuid)
    gpus.resume()
    with pytest.raises(GpuClosed):
        gpus.sample(uuid)

    gpus.discover()
    rig.machine.lose("0")
    assert gpus.discover().faulty
    rig.machine.reset("0")
    with pytest.raises(GpuClosed):
        gpus.sample(uuid)


def test_a_sample_that_hangs_fails_no_other_call_and_is_not_piled_upon(build):
    rig = build("t4")
    gpus = rig.open(impatient=True)
    before = gpus.discover()
    uuid = before.gpus[0].uuid
    rig.machine.fail("0", "utilization", "hang", times=5)

    for _ in range(3):
        with pytest.raises(GpuCallFailed):
            gpus.sample(uuid)

    assert rig.machine.gpu("0").faults[0].times == 4
    assert gpus.health_readings(uuid).uncorrected_errors == 0
    assert gpus.discover() == before
    rig.machine.mend("0")
    wait_for(lambda: gpus.sample(uuid), "a sample", PATIENCE)


def test_a_sample_does_not_wait_for_a_change_of_partitions(build):
    rig = build("h100@mig")
    gpus, gpu = opened(rig)
    rig.machine.fail("0", "create-gpu-instance", "hang", times=2)

    with ThreadPoolExecutor() as threads:
        made = threads.submit(gpus.create_partition, gpu.uuid, at(gpu, "1g.10gb", 0))
        wait_for(lambda: rig.machine.gpu("0").faults[0].times == 1, "the change to begin", interval=0.01)
        with pytest.raises(GpuBusy):
            gpus.sample(gpu.uuid)
        rig.machine.mend("0")

    assert [it.uuid for it in gpus.sample(gpu.uuid).partitions] == [made.result().uuid]


def test_a_partition_is_destroyed_although_a_sample_is_reading_it(build):
    rig = build("h100@mig=3g.40gb")
    gpus, gpu = opened(rig)
    rig.machine.fail("0", "processes", "stall", times=1, seconds=0.5)

    with ThreadPoolExecutor() as threads:
        threads.submit(gpus.sample, gpu.uuid)
        wait_for(lambda: not rig.machine.gpu("0").faults[0].times, "the sample to stall", interval=0.01)
        gpus.destroy_partition(gpu.uuid, gpu.partitions[0].placement)

    assert not gpus.sample(gpu.uuid).partitions


def test_both_adapters_sample_every_model_and_each_failing_call_alike(tmp_path):
    # Each of these differs from another model only in its figures.
    variants = "p40 v100-32gb v100-pcie a10g a100-80gb a100-80gb-pcie l40s rtx3090 h100-nvl h200"
    models = [name for name in MODELS if name not in variants.split()]
    spec = ",".join([*models, "a30@mig=2g.12gb/1g.6gb"])
    calls = Call.MEMORY, Call.UTILIZATION, Call.PROCESSES, Call.ECC_ERRORS, Call.REMAPPED_ROWS, Call.ENERGY
    seen = []
    for kind in SIMULATED:
        with ExitStack() as cleanup:
            rig = build_rig(kind, spec, tmp_path / kind, cleanup)
            gpus, *cards = opened(rig)
            devices = [it.uuid for gpu in cards for it in (gpu, *gpu.partitions)]
            rig.machine.set_loads(
                [SimulatedLoad(pid, uuid, GIB, 25, under_mps=pid > 1) for uuid in devices for pid in (1, 2)]
            )
            samples = [replace(gpus.sample(gpu.uuid), activity=Activity()) for gpu in cards]
            for call in calls:
                for gpu in cards[models.index("l4")], cards[-1]:
                    rig.machine.fail(gpu.uuid, call)
                    samples.append(gpus.sample(gpu.uuid))
                    rig.machine.mend(gpu.uuid)
            seen.append(samples)

    for simulated, through_nvml in zip(*seen, strict=True):
        assert simulated == through_nvml
