"""A driver that is missing, broken, late or replaced."""

from dataclasses import replace
from pathlib import Path

import pytest

from adapters.nvml.errors import Deadlines
from adapters.nvml.process.child import ChildProcess
from core.errors import DriverUnavailable
from tests.support.nvml.fixtures import MakeHost
from tests.support.nvml.standin import CRASH, HANG, Host, Status, compiled, needs_isolation
from tests.support.nvml.standin.roots import link, put
from tests.support.nvml.three_gpus import THREE_GPUS, holder_of, processes, still_tuned, tuned

pytestmark = needs_isolation


@pytest.fixture
def host(make_host: MakeHost) -> Host:
    return make_host(THREE_GPUS)


def test_a_probe_that_goes_on_failing_gets_a_fresh_view_of_dev_now_and_then(host: Host) -> None:
    host.machine.unload_driver()
    for retry_seconds, started in (3600, 1), (0, 2):
        host.driver.calls.clear()
        gpus = host.gpus(deadlines=Deadlines(retry_seconds=retry_seconds))
        for _ in range(2):
            with pytest.raises(DriverUnavailable):
                gpus.discover()
        assert len(processes(host)) == started


def test_no_second_attempt_joins_a_start_that_is_stuck_in_the_kernel(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(ChildProcess, "exited", False)
    gpus = host.gpus()
    host.driver.fail("InitWithFlags", CRASH)
    for cause in "signal 11", "still stuck":
        with pytest.raises(DriverUnavailable, match=cause):
            gpus.discover()

    monkeypatch.undo()
    host.driver.mend()
    assert len(gpus.discover().gpus) == 3


@pytest.mark.parametrize(
    ("fault", "cause"), [(HANG, "in time"), (CRASH, "signal 11"), (Status.NO_PERMISSION, "Permissions")]
)
def test_nvml_that_will_not_start_is_an_unavailable_driver_until_it_does(
    host: Host, fault: int, cause: str
) -> None:
    gpus = host.gpus(deadlines=Deadlines(start_seconds=2 if fault == HANG else 60))
    host.driver.fail("InitWithFlags", fault)

    with pytest.raises(DriverUnavailable, match=cause):
        gpus.discover()

    host.driver.mend()
    assert len(gpus.discover().gpus) == 3


def test_an_upgrade_is_followed_from_files_to_module(host: Host) -> None:
    gpus = host.gpus()
    host.age()
    before = gpus.discover()

    host.install("590.44.01")
    with pytest.raises(DriverUnavailable, match=r"so\.590\.44\.01, but its kernel module is 580.*reload the"):
        gpus.discover()
    assert not host.driver.clients(), "a client would keep the old module from being unloaded"

    host.machine.load_driver("590.44.01")
    host.change(lambda state: state)
    after = gpus.discover()
    assert (after.driver.version, after.gpus) == ("590.44.01", before.gpus)
    assert after.driver.epoch != before.driver.epoch


def test_reinstalling_the_library_replaces_the_child_without_letting_go(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    before = holder_of(host, 2)

    host.install("580.95.05")
    gpus.discover()

    assert holder_of(host, 2) != before
    assert still_tuned(host)


def test_of_two_drivers_side_by_side_the_one_of_the_running_module_is_loaded(host: Host) -> None:
    put(host.root / "usr/lib64/libnvidia-ml.so.535.261.03", compiled.nvml())
    link(host.root / "usr/lib64/libnvidia-ml.so.1", "libnvidia-ml.so.535.261.03")

    assert host.gpus().discover().driver.version == "580.95.05"


def test_a_library_that_is_only_relabelled_disturbs_nothing(host: Host) -> None:
    gpus = host.gpus()
    before = gpus.discover()

    (host.root / host.layout.libraries / "libnvidia-ml.so.580.95.05").chmod(0o755)

    assert gpus.discover().driver == before.driver


def test_waiting_for_the_driver_and_then_for_gpus_takes_one_process(host: Host) -> None:
    cards = host.machine.state().gpus
    host.change(lambda state: replace(state, gpus=(), driver_loaded=False))
    gpus = host.gpus(proc_root=host.proc / "hidden")
    for _ in range(2):
        with pytest.raises(DriverUnavailable):
            gpus.discover()

    host.machine.load_driver()
    assert gpus.discover().gpus == gpus.discover().gpus == ()
    assert len(processes(host)) == 1
    host.change(lambda state: replace(state, gpus=cards))

    assert len(gpus.discover().gpus) == 3


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["/nonexistent"], "cannot be started"),
        (["sh", "-c", "read request; exit 7"], "exited with status 7"),
        (["sh", "-c", "read request; echo nonsense; read more"], "did not answer"),
    ],
)
def test_a_broken_child_is_an_unavailable_driver(host: Host, command: list[str], cause: str) -> None:
    with pytest.raises(DriverUnavailable, match=cause):
        host.gpus(child_command=command).discover()


def test_a_missing_or_unloadable_library_is_named(host: Host, tmp_path: Path) -> None:
    with pytest.raises(DriverUnavailable, match=r"no libnvidia-ml\.so\.1 under / \(mounted at .*empty\)"):
        host.gpus(container_driver_root=tmp_path / "empty").discover()

    (host.root / host.layout.libraries / "libnvidia-ml.so.580.95.05").write_bytes(b"\x7fELF\x02\x01")
    with pytest.raises(DriverUnavailable, match="file too short"):
        host.gpus().discover()
