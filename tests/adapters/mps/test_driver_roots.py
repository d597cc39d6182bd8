"""The driver's own control program, as each kind of installation holds it."""

from pathlib import Path

import pytest

from adapters.nvml.mps_program import DriverMps
from core.model.mps import MpsFailed
from tests.support.mps.back_ends import DriverRig
from tests.support.nvml.standin.roots import LAYOUTS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_daemon_starts_from_a_root_without_a_shell_and_sees_what_its_clients_see(tmp_path, cleanup, layout):
    rig = DriverRig(tmp_path, cleanup, layout)
    assert not list(rig.host.top.rglob("*sh"))
    rig.supervise()
    mounts = {mount.path: mount.host_path for mount in rig.open().start(rig.daemon()).mounts}
    seen = Path(f"/proc/{rig.pid('claim')}/root")
    assert (seen / "dev/shm").samefile(mounts["/dev/shm"])
    assert (seen / "dev/nvidiactl").samefile(rig.host.dev / "nvidiactl")
    assert not Path("/dev/shm").samefile(mounts["/dev/shm"])
    assert not list((rig.host.dev / "shm").iterdir())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda rig: (rig.programs / "nvidia-cuda-mps-server").unlink(),
            "There is no nvidia-cuda-mps-server under",
        ),
        (lambda rig: (rig.programs / "nvidia-cuda-mps-control").chmod(0o644), "control: Permission denied"),
        (lambda rig: (rig.host.sys / "module/nvidia/version").unlink(), "kernel module is not loaded"),
    ],
)
def test_a_faulty_installation_is_named(tmp_path, cleanup, damage, cause):
    damage(rig := DriverRig(tmp_path, cleanup))
    rig.supervise()
    port = rig.open()
    with pytest.raises(MpsFailed, match=cause):
        port.start(rig.daemon())
    port.stop("claim")
    assert port.daemons() == {}


def test_the_programs_are_found_in_a_directory_that_the_operator_names(tmp_path, cleanup):
    rig = DriverRig(tmp_path, cleanup)
    (elsewhere := rig.host.root / "srv/mps").mkdir(parents=True)
    for program in list(rig.programs.glob("nvidia-cuda-mps-*")):
        program.rename(elsewhere / program.name)
    where = rig.host.root, rig.host.top, rig.host.sys, tmp_path.parent / "stage"
    rig.program = DriverMps(*where, search_path=["/srv/mps"])
    rig.supervise()
    rig.open().start(rig.daemon(thread_percentage=20))
    assert rig.ask("claim", "get_default_active_thread_percentage") == "20.0"
