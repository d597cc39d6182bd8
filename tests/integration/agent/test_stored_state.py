"""`gpudra run` as a process, with a config or a disk that has gone wrong."""

import shutil

import pytest

pytestmark = pytest.mark.long


def test_a_disk_fault_fails_readyz_until_it_is_over(machine):
    agent = machine.start("--device-list-strategy=cdi-cri")
    agent.await_readyz("ok")
    shutil.rmtree(records := machine.state / "claims")
    records.touch()
    status, body = agent.await_readyz(f"DiskFailed: {records}")
    assert (status, agent.get("/healthz")[0]) == (503, 200), body
    records.unlink()
    agent.await_readyz("ok")
