"""What a simulated machine on disk keeps and forgets."""

import pytest

from core.cards import TimeSlice
from core.problems import BadInput, NotSupported
from gpudra.hardware import new_machine


@pytest.fixture
def machine(tmp_path):
    return lambda spec, boot="first": new_machine(spec, "node", lambda: boot, tmp_path)


def test_settings_outlast_the_agent_but_not_the_boot(machine):
    machine("t4").set_time_slice("0", TimeSlice.LONG)
    assert machine("t4").time_slice("0") is TimeSlice.LONG
    assert machine("t4", boot="second").time_slice("0") is TimeSlice.DEFAULT


def test_a_reboot_clears_partitions_and_only_ampere_stays_in_mig_mode(machine):
    (rebooted := machine("a30@mig=1g.6gb,h100@mig=1g.10gb")).reboot()
    assert [(card.mig_enabled, card.mig_instances) for card in rebooted.state().cards] == [
        (True, ()),
        (False, ()),
    ]


def test_a_p4_refuses_even_its_current_time_slice_in_the_real_words(machine):
    words = "status 3: Failed to set timeslice policy with value Default for GPU 1 : Not Supported"
    with pytest.raises(NotSupported, match=words):
        machine("t4,p4").set_time_slice("1", TimeSlice.DEFAULT)


def test_damaged_state_is_named_and_a_new_agent_replaces_it(machine, tmp_path):
    running = machine("t4")
    (tmp_path / "state.json").write_text('{"cards": 3}')
    with pytest.raises(BadInput, match=r"state\.json does not hold.*Restart the agent"):
        running.state()
    assert len(machine("t4").state().cards) == 1
