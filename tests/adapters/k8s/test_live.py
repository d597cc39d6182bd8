"""The live client sorts failures, retries, and finds the versions that a server has."""

import socket
import time
from email.utils import formatdate

import pytest

from adapters.k8s.api import CLAIM, POD, SLICE, TAINT_RULE, Conflict, NotFound
from adapters.k8s.client import live
from adapters.k8s.client.http import Selection
from core.errors import Refusal, Unreachable
from tests.support.k8s.scripted_server import A_POD, HANG, HANG_UP, client, serving

FAILURES = [
    (401, {"message": "Unauthorized"}, Unreachable, "ApiForbidden.*Unauthorized.*credentials"),
    (403, {"message": "cannot get pods"}, Unreachable, "ApiForbidden.*cannot get pods. Grant"),
    (404, {"message": "a not found", "details": {"name": "a"}}, NotFound, "a not found"),
    (409, {"message": "a exists"}, Conflict, "a exists"),
    (422, {"message": "spec is invalid."}, Refusal, r"ApiRefused.*spec is invalid\. Correct"),
    (500, [1], Unreachable, "ApiUnreachable.*HTTP 500"),
    (502, b"<html>\xff", Unreachable, "ApiUnreachable.*HTTP 502"),
    (302, b"", Refusal, "HTTP 302"),
    (200, b"<html>Sign in", Unreachable, "ApiUnreachable.*not JSON"),
]


@pytest.mark.parametrize(("status", "body", "kind", "message"), FAILURES, ids=[str(f[0]) for f in FAILURES])
def test_a_failure_is_sorted_by_what_the_caller_can_do(server, api, status, body, kind, message):
    server.answers = [(status, body)]
    with pytest.raises(kind, match=message):
        api.get(POD, "a", "default")
    assert len(server.requests) == 1


def test_a_port_where_nobody_listens_is_named(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with client(tmp_path, port) as api, pytest.raises(Unreachable, match=f"{port}.*Connection refused"):
            api.get(POD, "a", "default")


@pytest.mark.parametrize("method", ["get", "delete"])
def test_a_server_that_hangs_meets_a_deadline(server, tmp_path, monkeypatch, method):
    monkeypatch.setattr(live, "_READ_SECONDS", 0.1)
    server.answers = [HANG, HANG]
    with client(tmp_path, server.server_port) as api, pytest.raises(Unreachable, match="timed out"):
        getattr(api, method)(POD, "a", "default")


def test_a_dropped_read_is_tried_again_but_a_dropped_create_is_not(server, api):
    server.answers = [HANG_UP, (200, {"kind": "Pod"}), HANG_UP]
    assert api.get(POD, "a", "default") == {"kind": "Pod"}
    with pytest.raises(Unreachable):
        api.create(POD, {"metadata": {"name": "a"}})
    assert [method for method, *_ in server.requests] == ["GET", "GET", "POST"]


def test_a_request_carries_the_token_and_keeps_names_inside_their_path(server, api):
    server.answers = [(200, {})]
    api.patch(POD, "../b?c", "a/b", {})
    ((_, path, headers),) = server.requests
    assert path == "/api/v1/namespaces/a%2Fb/pods/..%2Fb%3Fc"
    assert headers["Authorization"] == "Bearer made-up"
    assert headers["Content-Type"] == "application/merge-patch+json"


def test_the_best_version_is_used_and_found_again_after_an_upgrade(server, api):
    server.answers = [serving("v1alpha3", "v1beta1", "v1beta2"), (404, b"404 page not found"), serving("v1")]
    assert api.version_of(CLAIM) == api.version_of(SLICE) == "resource.k8s.io/v1beta2"
    with pytest.raises(NotFound):
        api.get(CLAIM, "a", "default")
    assert api.version_of(CLAIM) == "resource.k8s.io/v1"


@pytest.mark.parametrize("answer", [serving("v1alpha3"), (404, b"")], ids=["alpha only", "none"])
def test_a_cluster_without_dra_is_told_what_to_enable(server, api, answer):
    server.answers = [answer]
    with pytest.raises(Refusal, match=r"DraNotServed.*enable DynamicResourceAllocation"):
        api.version_of(CLAIM)


def allocatable(*plurals):
    return 200, {"resources": [{"name": plural} for plural in plurals]}


CLAIMS_ONLY, WITH_RULES = allocatable("resourceclaims"), allocatable("resourceclaims", "devicetaintrules")
NO_ITEMS = 200, {"metadata": {}, "items": []}


@pytest.mark.parametrize(
    ("version", "lists"),
    [
        ("v1", [WITH_RULES]),
        ("v1beta2", [CLAIMS_ONLY, WITH_RULES]),
        ("v1alpha3", [CLAIMS_ONLY, (404, b""), WITH_RULES]),
    ],
)
def test_taint_rules_are_read_in_the_best_version_that_has_them(server, api, version, lists):
    server.answers = [serving("v1alpha3", "v1beta1", "v1beta2", "v1"), *lists, NO_ITEMS, NO_ITEMS]
    assert api.find(TAINT_RULE) == api.find(TAINT_RULE) == []
    assert server.requests[-1][1].startswith(f"/apis/resource.k8s.io/{version}/devicetaintrules?")


def test_taint_rules_that_are_not_served_are_looked_for_again(server, api):
    server.answers = [serving("v1"), CLAIMS_ONLY, serving("v1"), WITH_RULES]
    with pytest.raises(Refusal, match=r"DraNotServed.*DeviceTaintRules"):
        api.find(TAINT_RULE)
    assert api.version_of(TAINT_RULE) == "resource.k8s.io/v1"


def test_the_retirement_of_the_taint_rules_version_leaves_the_other_kinds_alone(server, api):
    server.answers = [serving("v1"), serving("v1alpha3"), WITH_RULES, (404, b"404 page not found")]
    api.version_of(CLAIM)
    with pytest.raises(NotFound):
        api.find(TAINT_RULE)
    assert api.version_of(CLAIM) == "resource.k8s.io/v1"
    server.answers = [serving("v1beta2"), WITH_RULES]
    assert api.version_of(TAINT_RULE) == "resource.k8s.io/v1beta2"


def test_deleting_what_is_gone_is_no_error(server, api):
    server.answers = [(404, {"details": {"name": "a"}})]
    api.delete(POD, "a", "default")
    assert [method for method, *_ in server.requests] == ["DELETE"]


def busy(*retry_after):
    return 429, {"message": "Too many requests"}, *retry_after


CALLS = {
    "get": lambda api: api.get(POD, "a", "default"),
    "find": lambda api: api.find(POD),
    "create": lambda api: api.create(POD, A_POD),
    "replace": lambda api: api.replace(POD, A_POD),
    "patch": lambda api: api.patch_status(POD, "a", "default", A_POD),
    "delete": lambda api: api.delete(POD, "a", "default"),
    "watch": lambda api: list(api.changes(POD, Selection(), "1")),
    "text": lambda api: api.read_text("/metrics"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_429_is_tried_again_when_it_asks(server, api, pauses, call):
    server.answers = [busy("2"), busy("3"), (200, A_POD)]
    CALLS[call](api)
    assert pauses == [2, 3]
    sent = [(*request[:2], body) for request, body in zip(server.requests, server.bodies, strict=True)]
    assert sent == sent[:1] * 3


@pytest.mark.parametrize("header", [(), ("",), ("soon",), ("-5",), ("1.5",), ("1 Jan 99999999999 0:0 GMT",)])
def test_a_429_that_names_no_time_is_tried_again_after_a_second(server, api, pauses, header):
    server.answers = [busy(*header), (200, A_POD)]
    assert api.get(POD, "a", "default") == A_POD
    assert pauses == [1]


def test_a_429_may_name_a_date(server, api, pauses, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    server.answers = [busy(formatdate(1_000_004, usegmt=True)), (200, A_POD)]
    assert api.get(POD, "a", "default") == A_POD
    assert pauses == [4]


@pytest.mark.parametrize(("asked", "expected"), [("4", [4, 4]), ("60", []), ("0", [0] * 10)])
@pytest.mark.parametrize("call", ["get", "create"])
def test_a_server_that_stays_busy_is_given_up_on_and_never_asked_early(
    server, api, pauses, call, asked, expected
):
    server.answers = [busy(asked)] * 20
    with pytest.raises(Unreachable, match=r"ApiUnreachable.*Too many requests.*Priority and Fairness"):
        CALLS[call](api)
    assert (pauses, len(server.requests)) == (expected, len(expected) + 1)
