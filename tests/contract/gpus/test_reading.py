"""The part of the GPU port's contract that changes nothing, and so also runs on real cards."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from core.errors import Code, GpuLost, NotSupported
from core.model.gpu import NVSWITCH, ComputeMode, TimeSlice
from tests.support.gpu_back_ends import Reader

BUS_ID = r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


def test_cards_come_in_order_each_with_its_own_identity(reader: Reader) -> None:
    survey = reader.gpus.survey()

    assert survey.cards
    assert not survey.faulty
    assert [card.index for card in survey.cards] == sorted({card.index for card in survey.cards})
    assert len({card.uuid for card in survey.cards}) == len(survey.cards)
    assert len({card.minor for card in survey.cards}) == len(survey.cards)


def test_facts_are_in_the_forms_that_the_core_expects(reader: Reader) -> None:
    survey = reader.gpus.survey()

    assert re.fullmatch(r"\d+(\.\d+)+", survey.driver.version)
    for card in survey.cards:
        assert card.uuid.startswith("GPU-")
        assert card.pci_bus_id is None or re.fullmatch(BUS_ID, card.pci_bus_id)
        assert not card.pci_path or card.pci_path[0].startswith("pci")
        assert all(end == NVSWITCH or re.fullmatch(BUS_ID, end) for end in card.nvlinks)
        assert card.memory_bytes is None or card.memory_bytes > 2**28
        assert card.mig_capable or not card.mig_enabled


def test_a_quiet_machine_surveys_the_same_from_any_thread(reader: Reader) -> None:
    with ThreadPoolExecutor(4) as threads:
        surveys = set(threads.map(lambda _: reader.gpus.survey(), range(8)))

    assert len(surveys) == 1


def test_profiles_are_named_apart_and_partitions_lie_where_they_may(reader: Reader) -> None:
    for card in reader.gpus.survey().cards:
        names = [profile.name for profile in card.mig_profiles]
        slices = [number for partition in card.partitions for number in partition.placement.span]

        assert all(re.fullmatch(r"\dg\.\d+gb(\+me|-me|\+gfx|\+me\.all)?", name) for name in names)
        assert len(set(names)) == len(names)
        assert slices == sorted(set(slices))
        assert all(p.placement.start in p.placement.profile.starts for p in card.partitions)
        assert reader.gpus.mig_enabled(card.uuid) == card.mig_enabled
        assert card.mig_fault or tuple(reader.gpus.partitions(card.uuid)) == card.partitions


def test_a_sound_card_reports_no_harm_and_its_odometer_does_not_go_back(reader: Reader) -> None:
    for card in reader.gpus.survey().cards:
        first, second = reader.gpus.vitals(card.uuid), reader.gpus.vitals(card.uuid)

        assert not first.needs_reset
        assert not first.remap_failed
        assert (first.odometer or 0) <= (second.odometer or 0)


def test_usage_is_plausible_or_unknown(reader: Reader) -> None:
    for card in reader.gpus.survey().cards:
        usage = reader.gpus.usage(card.uuid)

        assert 0 <= (usage.memory_used_bytes or 0) <= (card.memory_bytes or 0)
        assert 0 <= (usage.utilization_percent or 0) <= 100
        assert (usage.processes or 0) >= 0


@pytest.mark.parametrize(("setting", "kind"), [("time_slice", TimeSlice), ("compute_mode", ComputeMode)])
def test_a_setting_is_read_or_declared_unsupported(reader: Reader, setting: str, kind: type) -> None:
    for card in reader.gpus.survey().cards:
        try:
            answer = getattr(reader.gpus, setting)(card.uuid)
        except NotSupported as refusal:
            answer = refusal.problem.code

        assert answer in (*kind, Code.GPU_CALL_UNSUPPORTED)


@pytest.mark.parametrize(
    "call", ["usage", "time_slice", "compute_mode", "mig_enabled", "partitions", "vitals"]
)
def test_an_unknown_uuid_is_a_lost_card(reader: Reader, call: str) -> None:
    with pytest.raises(GpuLost, match="GPU-00000000"):
        getattr(reader.gpus, call)("GPU-00000000-0000-0000-0000-000000000000")


def test_edits_name_what_exists_and_only_the_card_asked_for(reader: Reader) -> None:
    survey = reader.gpus.survey()
    for card in survey.cards:
        edits = reader.gpus.driver_edits(survey.driver) + reader.gpus.card_edits(card)
        nodes, mounts = [node.path for node in edits.device_nodes], [mount.path for mount in edits.mounts]

        assert {"/dev/nvidiactl", "/dev/nvidia-uvm"} <= set(nodes)
        assert [node for node in nodes if re.fullmatch(r"/dev/nvidia\d+", node)] == [
            f"/dev/nvidia{card.minor}"
        ]
        assert "/usr/bin/nvidia-smi" in mounts
        assert len(set(mounts)) == len(mounts)
        assert not [variable for variable in edits.env if variable.startswith("LD_")]
        for edit in (*edits.device_nodes, *edits.mounts, *edits.hooks):
            assert reader.local(edit.host_path).exists()
