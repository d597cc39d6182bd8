"""The limits on writes hold for an agent on a real node."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from adapters.k8s.api import NODE, SLICE, dig
from adapters.k8s.client.rate_limits import WriteLimiter
from tests.support.cluster import wait_for

pytestmark = pytest.mark.cluster


@pytest.mark.long
def test_an_agent_whose_writes_are_undone_slows_down_and_still_withdraws_a_faulty_gpu(real, monkeypatch):
    def offered(body):
        return [device["name"] for device in body["spec"].get("devices") or () if not device.get("taints")]

    def undo_report():
        if dig(real.api.get(NODE, host.name), "metadata", "annotations", "gpudra.dev/status"):
            real.api.patch(NODE, host.name, "", {"metadata": {"annotations": {"gpudra.dev/status": None}}})
            reports.append(time.monotonic())

    def undo_slice():
        for body in real.api.find(SLICE):
            real.api.delete(SLICE, body["metadata"]["name"])
            offers.append(offered(body))

    def fight():
        while not over.wait(0.01):
            undo_report()
            undo_slice()

    monkeypatch.setattr(WriteLimiter, "admit", lambda *_: None)  # For the rival, which is this process.
    host, over, reports, offers = real.start_agent("--fake-gpus=t4:2"), threading.Event(), [], []
    with ThreadPoolExecutor(1) as thread:
        rival = thread.submit(fight)
        try:
            wait_for(lambda: len(reports) > 30 and len(offers) > 40, "both bursts to be used up")
            offers_before, began = len(offers), time.monotonic()
            host.machine.xid("1", 48)
            wait_for(lambda: offers[-1] == ["gpu-0"], "the withdrawal", interval=0.01)
            print(f"Withdrawn after {time.monotonic() - began:.2f} s")
        finally:
            over.set()
        rival.result()
    assert reports[30] - reports[25] > 4 * 2
    # Slices come twice a second, so this is within 2 s of the agent's time, however slow the test is.
    assert offers[offers_before:].index(["gpu-0"]) < 4
    assert "Writes are held to 0.5 a second: PATCH nodes" in host.agent.log()
