"""The nvidia-smi that containers get, run by a bare shell."""

import shutil
import subprocess

import pytest

from adapters.fake_gpu.container_edits import visible_gpus
from gpudra.backends import new_machine, simulated_gpus

FACTS = "/run/gpudra-fake-gpu/"


class Container:
    """Copies stand in for the mounts."""

    def __init__(self, directory, spec, indexes, partitions=()):
        gpus = simulated_gpus(new_machine(spec, "node", lambda: "boot"), directory / "host")
        survey = gpus.discover()
        self.uuids = [survey.gpus[index].uuid for index in sorted(indexes)]
        edits = sum((gpus.gpu_edits(survey.gpus[i]) for i in indexes), gpus.driver_edits(survey.driver))
        for gpu, number in ((survey.gpus[index], number) for index, number in partitions):
            edits += gpus.partition_edits(gpu, gpu.partitions[number])
        self.gpus, self.visible = survey.gpus, visible_gpus(edits.mounts)
        self._root = directory / "container"
        for mount in edits.mounts:
            (target := self._root / mount.path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(mount.host_path, target)

    def smi(self, *args):
        done = subprocess.run(
            ["/bin/sh", self._root / "usr/bin/nvidia-smi", *args],
            env={"PATH": "", "GPUDRA_FAKE_GPU_FACTS": f"{self._root}{FACTS}"},
            capture_output=True,
            text=True,
        )
        assert done.stderr == ""
        return done.returncode, done.stdout.splitlines()


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    return Container(tmp_path_factory.mktemp("smi"), "p4:10,gb10", [10, 2])


def test_it_lists_only_its_own_gpus_in_order_and_from_zero(container):
    first, second = container.uuids
    lines = [f"GPU 0: Tesla P4 (UUID: {first})", f"GPU 1: NVIDIA GB10 (UUID: {second})"]
    assert container.smi("-L") == (0, lines)


def test_its_summary_has_the_driver_and_a_row_for_each_gpu(container):
    status, lines = container.smi()
    assert status == 0
    assert "Driver Version: 580.95.05" in lines[1]
    assert ["Tesla P4" in lines[5], "7680MiB" in lines[5], "Not Supported" in lines[6]] == [True] * 3
    assert len({len(line) for line in lines}) == 1


ANSWERS = {
    "--query-gpu=name,memory.total --format=csv": (
        0,
        ["name, memory.total [MiB]", "Tesla P4, 7680 MiB", "NVIDIA GB10, [N/A]"],
    ),
    "-i 0 --query-gpu index,memory.free,compute_cap --format csv,noheader,nounits": (0, ["0, 7680, 6.1"]),
    "--id=1 --query-gpu=driver_version --format=csv,noheader": (0, ["580.95.05"]),
    "-i 2 -L": (6, ["No devices were found"]),
    "--query-gpu=colour --format=csv": (2, ['Field "colour" is not a valid field to query.']),
    "-i": (2, ["Option -i needs a value."]),
}


@pytest.mark.parametrize(("args", "answer"), ANSWERS.items(), ids=ANSWERS)
def test_it_answers_queries_with_the_real_exit_statuses(container, args, answer):
    assert container.smi(*args.split()) == answer


def test_an_option_that_is_not_simulated_says_so(container):
    status, lines = container.smi("topo", "-m")
    assert (status, "simulated by gpudra" in lines[0]) == (2, True)


def test_a_product_name_is_only_ever_text(tmp_path):
    name = r"$(echo x) `echo y` %s \n *"
    (tmp_path / "cards.yaml").write_text(f"gpus: [{{model: t4, productName: '{name}'}}]")
    container = Container(tmp_path, str(tmp_path / "cards.yaml"), [0])
    assert container.smi("--query-gpu=name", "--format=csv,noheader") == (0, [name])


def test_it_lists_only_its_own_partitions_under_their_gpu(tmp_path):
    container = Container(tmp_path, "h200@mig=3g.71gb/1g.35gb/1g.18gb+me,t4", [1], [(0, 2), (0, 1)])
    h200, t4 = container.gpus
    _, first, second = (partition.uuid for partition in h200.partitions)

    assert container.smi("-L")[1] == [
        f"GPU 0: NVIDIA H200 (UUID: {h200.uuid})",
        f"  MIG 1g.35gb     Device  0: (UUID: {first})",
        f"  MIG 1g.18gb+me  Device  1: (UUID: {second})",
        f"GPU 1: Tesla T4 (UUID: {t4.uuid})",
    ]
    assert container.visible == [first, second, t4.uuid]
    assert container.smi("--query-gpu=mig.mode.current", "--format=csv,noheader")[1] == ["Enabled", "[N/A]"]
    summary = container.smi()[1]
    assert ("33024MiB" in summary[6], len({len(line) for line in summary})) == (True, 1)
