"""A claim's names stay text: in paths, in what containers are given, and in the log."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given

from adapters.disk.directory import DiskDirectory
from adapters.k8s.api import CLAIM
from adapters.mps.protocol import ControlDir
from core.errors import Code, Unreachable
from core.model.claim import ObjectRef
from gpudra.runtime import LogFormat, LogLevel, start_logging
from tests.support.mangling import AWKWARD, NAMES
from tests.support.simulated_node import Rig, mps_sharing

MARK = "MARK"


def claim_called(rig, name, uid):
    """No API server would take such names, but a driver is not to rely on that."""
    usual = rig.claim({"device": "gpu-0", "request": name}, config=[mps_sharing()], pods=[name])
    body = rig.api.get(CLAIM, usual.name, usual.namespace)
    body = {**body, "metadata": {**body["metadata"], "namespace": name, "name": name, "uid": uid}}
    usual_get = rig.api.get
    rig.api.get = lambda kind, *where: body if kind is CLAIM else usual_get(kind, *where)
    return ObjectRef(name, name, uid)


@given(name=NAMES, uid=NAMES)
def test_a_claim_writes_only_its_own_two_files_and_none_of_its_names_reaches_a_container(name, uid):
    with TemporaryDirectory() as top:
        state, cdi = Path(top, "a/b/state"), Path(top, "a/b/cdi")
        rig = Rig("t4", state=DiskDirectory(state), cdi=DiskDirectory(cdi)).start()
        ref = claim_called(rig, name + MARK, uid + MARK)

        def new_files():
            return sorted(it for it in Path(top).rglob("*") if it.is_file() and it.parent != state)

        try:
            (device,) = rig.prepare(ref)
        except Unreachable:
            assert len(uid.encode()) > 60, "only a name too long for a file is refused"
        else:
            assert [file.parent for file in new_files()] == [cdi, state / "claims/boot-1"]
            spec = json.loads(new_files()[0].read_bytes())
            (edits,) = (it["containerEdits"] for it in spec["devices"] if device.cdi_id.endswith(it["name"]))
            assert MARK not in json.dumps([spec["containerEdits"], edits])
            assert [record.claim for record in rig.start().checkpoints()] == [ref]
        with suppress(Unreachable):
            rig.unprepare(ref)
        assert (new_files(), rig.mps.daemons()) == ([], {})


@given(NAMES)
def test_a_daemons_files_stay_in_its_directories(name):
    control_dir = ControlDir(Path("/state/mps"))
    slot = control_dir.files_of(name)
    assert (slot.directory.parent, slot.shm.parent, slot.key.isalnum()) == (
        control_dir.directory,
        control_dir.shm,
        True,
    )


@pytest.fixture
def logging_restored(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    loggers = [(it, it.level) for it in map(logging.getLogger, (None, "adapters", "gpudra"))]
    yield
    for logger, level in loggers:
        logger.setLevel(level)


@pytest.mark.parametrize("log_format", LogFormat)
@pytest.mark.usefixtures("logging_restored")
def test_names_put_no_control_code_in_the_log_even_in_a_bugs_trace(log_format, capsys):
    start_logging(log_format, LogLevel.INFO)
    rig, name = Rig("t4").start(), "".join(AWKWARD) + "\x9b\r\nforged"
    rig.fail("cdi.write", Unreachable(Code.DISK_FAILED, f"{name} cannot be written", "Check it"))
    with pytest.raises(Unreachable, match="DiskFailed") as refusal:
        rig.prepare(claim_called(rig, name, "uid"))
    logging.getLogger("adapters.grpc").error("A bug", exc_info=refusal.value)
    lines = capsys.readouterr().err.split("\n")
    assert sum("$(id)" in line for line in lines) >= 2
    assert [line for line in lines if not line.isprintable() or line.startswith("forged")] == []
