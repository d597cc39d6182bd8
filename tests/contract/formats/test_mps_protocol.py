"""An agent and an MPS supervisor of different releases understand each other."""

import json

import pytest

from adapters.mps import messages
from adapters.mps.messages import Order, Request, Site, Status
from core.mps import MpsDaemon, MpsFailed
from tests.contract.formats.samples import SAMPLES, assert_has_values_of

LIMITED = MpsDaemon("shared-gpu-0", ("GPU-a", "MIG-b"), 40, (("MIG-b", 2 * 1024**3),), multi_user=True)
REQUESTS = {
    "mps-request.json": Request(Order(LIMITED, Site("/driver-root", "/host"), "boot-1", "580.95.05"), "t-1"),
    "mps-request-simulated.json": Request(
        Order(MpsDaemon("claim-0", ("GPU-a",)), None, "boot-1", "1"), "t-2"
    ),
}
STATUSES = {
    "mps-status.json": Status("t-1", None),
    "mps-status-failed.json": Status("t-2", MpsFailed("The daemon ended", "Read its log").problem),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_of_format_1_is_read_whole_and_written_back(name):
    assert messages.decode_request((SAMPLES / name).read_bytes()) == REQUESTS[name]
    assert_has_values_of(name, json.loads(messages.encode_request(REQUESTS[name])))


@pytest.mark.parametrize("name", STATUSES)
def test_a_status_of_format_1_is_read_whole_and_written_back(name):
    assert messages.decode_status((SAMPLES / name).read_bytes()) == STATUSES[name]
    assert messages.encode_status(STATUSES[name]) == (SAMPLES / name).read_bytes()


def test_a_request_has_the_drivers_search_path():
    request = Request(Order(LIMITED, Site("/driver-root", "/host", ("/opt/lib",)), "boot-1", "1"), "t-1")
    content = messages.encode_request(request)
    assert json.loads(content)["order"]["site"]["search_path"] == ["/opt/lib"]
    assert messages.decode_request(content) == request
