"""An agent and an MPS supervisor of different releases understand each other."""

import json

import pytest

from adapters.mps.protocol import (
    DaemonRequest,
    DaemonSpec,
    DaemonStatus,
    DriverLocation,
    decode_request,
    decode_status,
    encode_request,
    encode_status,
)
from core.model.mps import MpsDaemon, MpsFailed
from tests.contract.formats.samples import SAMPLES, assert_has_values_of

LIMITED = MpsDaemon("shared-gpu-0", ("GPU-a", "MIG-b"), 40, (("MIG-b", 2 * 1024**3),), multi_user=True)
REQUESTS = {
    "mps-request.json": DaemonRequest(
        DaemonSpec(LIMITED, DriverLocation("/driver-root", "/host"), "boot-1", "580.95.05"), "t-1"
    ),
    "mps-request-simulated.json": DaemonRequest(
        DaemonSpec(MpsDaemon("claim-0", ("GPU-a",)), None, "boot-1", "1"), "t-2"
    ),
}
STATUSES = {
    "mps-status.json": DaemonStatus("t-1", None),
    "mps-status-failed.json": DaemonStatus("t-2", MpsFailed("The daemon ended", "Read its log").problem),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_of_format_1_is_read_whole_and_written_back(name):
    assert decode_request((SAMPLES / name).read_bytes()) == REQUESTS[name]
    assert_has_values_of(name, json.loads(encode_request(REQUESTS[name])))


@pytest.mark.parametrize("name", STATUSES)
def test_a_status_of_format_1_is_read_whole_and_written_back(name):
    assert decode_status((SAMPLES / name).read_bytes()) == STATUSES[name]
    assert encode_status(STATUSES[name]) == (SAMPLES / name).read_bytes()


def test_a_request_has_the_drivers_search_path():
    request = DaemonRequest(
        DaemonSpec(LIMITED, DriverLocation("/driver-root", "/host", ("/opt/lib",)), "boot-1", "1"), "t-1"
    )
    content = encode_request(request)
    assert json.loads(content)["order"]["site"]["search_path"] == ["/opt/lib"]
    assert decode_request(content) == request
