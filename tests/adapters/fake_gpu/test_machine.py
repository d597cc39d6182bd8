"""What a simulated machine on disk keeps and forgets."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from adapters.fake_gpu import mig
from core.errors import BadInput, NotSupported, Refusal, Unreachable
from core.model.gpu import TimeSlice, Xid
from gpudra.backends import new_machine, simulated_gpus


@pytest.fixture
def machine(tmp_path):
    return lambda spec, boot="first": new_machine(spec, "node", lambda: boot, tmp_path)


def test_settings_outlast_the_agent_but_not_the_boot(machine):
    machine("t4").set_time_slice("0", TimeSlice.LONG)
    assert machine("t4").time_slice("0") is TimeSlice.LONG
    assert machine("t4", boot="second").time_slice("0") is TimeSlice.DEFAULT


def test_a_reboot_clears_partitions_and_only_ampere_stays_in_mig_mode(machine):
    (rebooted := machine("a30@mig=1g.6gb,h100@mig=1g.10gb")).reboot()
    assert [(gpu.mig_enabled, gpu.mig_instances) for gpu in rebooted.state().gpus] == [
        (True, ()),
        (False, ()),
    ]


def test_a_p4_refuses_even_its_current_time_slice_in_the_real_words(machine):
    words = "status 3: Failed to set timeslice policy with value Default for GPU 1 : Not Supported"
    with pytest.raises(NotSupported, match=words):
        machine("t4,p4").set_time_slice("1", TimeSlice.DEFAULT)


def test_damaged_state_is_named_and_a_new_agent_replaces_it(machine, tmp_path):
    running = machine("t4")
    (tmp_path / "state.json").write_text('{"GPUs": 3}')
    with pytest.raises(BadInput, match=r"state\.json does not hold.*Restart the agent"):
        running.state()
    assert len(machine("t4").state().gpus) == 1


def test_a_reset_clears_partitions_and_harm_and_completes_amperes_switch(machine):
    node = machine("a30,h100@mig=1g.10gb")
    assert not node.change("0", partial(mig.set_mode, enabled=True)).mig_enabled
    node.xid("1", 79)
    node.fail("1", "name", "not-supported")
    node.fail("1", "all", "hang")

    node.reset("0")
    node.reset("1")

    a30, h100 = node.state().gpus
    assert (a30.mig_enabled, a30.mig_switch_pending) == (True, False)
    assert (h100.mig_enabled, h100.mig_instances, h100.lost) == (True, (), False)
    assert list(map(str, h100.faults)) == ["name: not-supported"]


def test_an_administrator_cannot_take_away_what_is_in_use(machine):
    node = machine("h100@mig=1g.10gb/1g.10gb")
    node.set_processes("0", 1, instance_id=8)
    before = node.state()

    for refused in (
        partial(node.partition, "0", []),
        partial(node.partition, "0", None),
        partial(node.reset, "0"),
    ):
        with pytest.raises(Refusal, match="processes"):
            refused()
    with pytest.raises(BadInput, match=r"4g\.40gb do not fit .* beside 1g\.10gb at slice 1"):
        node.partition("0", ["1g.10gb", "4g.40gb"])
    assert node.state() == before

    node.partition("0", ["1g.10gb"])
    assert node.gpu("0").mig_instances == before.gpus[0].mig_instances[1:]


def test_a_machine_in_memory_wakes_whoever_waits_for_an_xid():
    node = new_machine("t4", "node", lambda: "boot")
    (gpu,) = (gpus := simulated_gpus(node)).discover().gpus
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(gpus.xids, 60)
        assert not gpus.xids(0.05)
        node.xid("0", 31)
        assert waiter.result(10) == [Xid(gpu.uuid, 31)]


def test_a_missing_device_node_fails_edits_until_it_appears():
    node = new_machine("h100@mig=7g.80gb", "node", lambda: "boot")
    (gpu,) = (gpus := simulated_gpus(node)).discover().gpus
    node.fail("0", "device-node", times=2)

    for edits in partial(gpus.gpu_edits, gpu), partial(gpus.partition_edits, gpu, gpu.partitions[0]):
        with pytest.raises(Unreachable, match="DriverFilesMissing: The device node /dev/nvidia0"):
            edits()
    assert gpus.gpu_edits(gpu).device_nodes
