import re

import pytest

from adapters.fake_gpu.pci_ids import pci_ids_of
from adapters.fake_gpu.spec import lay_out
from core.errors import BadInput
from gpudra.backends import read_spec

MODELS = "k80 p4 p40 p100 v100 t4 a10 a30 a100-40gb a100-80gb l4 l40s rtx4090 h100 h200 b200 gb10"
MODELS += " v100-32gb v100-pcie a10g a100-80gb-pcie rtx3090 h100-nvl"


def gpus(spec, node="node"):
    return lay_out(read_spec(spec), node)


@pytest.fixture
def custom(tmp_path):
    def read(text):
        (tmp_path / "cards.yaml").write_text(text)
        return gpus(str(tmp_path / "cards.yaml"))

    return read


@pytest.mark.parametrize("spec", ["t4,p4:2", " T4 , p4 : 2 ,\n", "t4:1,h100:0,p4,p4"])
def test_a_spec_lists_gpus_in_order(spec):
    assert [gpu.model.product_name for gpu in gpus(spec)] == ["Tesla T4", "Tesla P4", "Tesla P4"]


def test_every_promised_model_exists():
    assert len({gpu.model.product_name for gpu in gpus(MODELS.replace(" ", ","))}) == 23


def test_uuids_follow_from_the_nodes_name_and_the_gpus_position():
    uuids = [[gpu.uuid for gpu in gpus(*args)] for args in [("t4:2", "a"), ("p4:2", "a"), ("t4:2", "b")]]
    assert uuids[0] == uuids[1]
    assert len({*uuids[0], *uuids[2]}) == 4


def test_each_gpu_of_an_item_gets_its_partitions():
    first, second, empty = gpus("a100-40gb:2@mig=3g.20gb/2g.10gb/1g.5gb,h100@mig")
    for gpu in first, second:
        assert [instance.profile for instance in gpu.mig_instances] == ["3g.20gb", "2g.10gb", "1g.5gb"]
    assert len({instance.uuid for instance in first.mig_instances + second.mig_instances}) == 6
    assert (empty.mig_enabled, empty.mig_instances) == (True, ())


BAD_SPECS = {
    "p5": "no GPU model 'p5'. The models are k80, p4",
    "a100": "Did you mean a100-40gb or a100-80gb or a100-80gb-pcie?",
    "p4:-1": "Write MODEL[:COUNT]",
    "p4,,t4": "Write MODEL[:COUNT]",
    "p4:999999999": "too many for one node",
    "t4@mig": "The Tesla T4 has no MIG",
    "h100@mig=1g.5gb": "Its profiles are 1g.10gb",
    "a100-40gb@mig=3g.20gb/3g.20gb/1g.5gb": "do not fit",
    "p4" + " " * 100_000 + "x:": "does not describe GPUs",
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize(("spec", "message"), BAD_SPECS.items(), ids=[spec[:40] for spec in BAD_SPECS])
def test_a_bad_spec_is_refused_with_a_remedy(spec, message):
    with pytest.raises(BadInput, match=f"BadGpuSpec: .*{re.escape(message)}"):
        gpus(spec)


def test_a_custom_gpu_replaces_only_the_figures_that_it_gives(custom):
    (gpu,) = custom("gpus: [{model: p4, memoryMiB: 100, minor: 5, timeSliceReadable: true}]")
    assert (gpu.minor, gpu.model.memory_mib, gpu.model.time_slice_readable) == (5, 100, True)
    assert (gpu.model.product_name, gpu.model.time_slice_settable) == ("Tesla P4", False)


def test_a_custom_gpus_model_and_profiles_may_be_in_any_letter_case(custom):
    (gpu,) = custom("gpus: [{model: 'A30 ', mig: [2G.12GB]}]")
    assert (gpu,) == gpus("a30@mig=2g.12gb")


def test_an_empty_file_of_gpus_is_called_empty(custom):
    with pytest.raises(BadInput, match="the document is empty"):
        custom("")


BAD_GPUS = {
    "{model: A100}": "line 3: gpus[1].model is 'A100', which is no GPU model. Did you mean a100-40gb or",
    "{model: Tesla T4}": "line 3: gpus[1].model is 'Tesla T4', which is no GPU model. Did you mean t4?",
    "{MODEL: t4}": "line 3: gpus[1].MODEL is not a known field. Change it to model",
    "{model: t4, count: '2'}": "line 3: gpus[1].count must be a valid integer. Write digits alone",
    "{model: t5}": "line 3: gpus[1].model is 't5', which is no GPU model",
    "{count: 2}": "line 3: gpus[1].model is missing",
    "{model: t4, cnt: 2}": "line 3: gpus[1].cnt is not a known field. Change it to count",
    "{model: t4, count: two}": "line 3: gpus[1].count must be a valid integer",
    "{model: t4, uuid: 12-34}": "line 3: gpus[1].uuid must be like GPU-",
    '{model: t4, productName: "a\\nb"}': "line 3: gpus[1].productName must be one line",
    "{model: t4, mig: []}": "line 3: The Tesla T4 has no MIG",
    "{model: t4, minor: 0}": "line 1: Two GPUs have the minor 0",
    "{model: t4, count: 999}": "line 1: 1000 GPUs are too many",
}


@pytest.mark.parametrize(("gpu", "message"), BAD_GPUS.items(), ids=BAD_GPUS)
def test_a_bad_custom_gpu_is_refused_with_its_file_and_line(custom, gpu, message):
    with pytest.raises(BadInput, match=re.escape(f"cards.yaml, {message}")):
        custom(f"gpus:\n- model: p4\n- {gpu}\n")


def test_each_model_has_its_own_pci_id_and_a_custom_gpu_has_that_of_its_model(custom):
    assert len({pci_ids_of(gpu.model).device for gpu in gpus(MODELS.replace(" ", ","))}) == len(
        MODELS.split()
    )
    (renamed,) = custom("gpus: [{model: h200, productName: Mine, memoryMiB: 1000}]")
    assert pci_ids_of(renamed.model).device == 0x233510DE
