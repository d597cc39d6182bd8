"""The live client limits its writes, here in virtual time against a server that accepts all."""

import json
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kubernetes.client.configuration import Configuration

from adapters.k8s.api import CLAIM, NODE, SLICE
from adapters.k8s.client.live import LiveApi
from adapters.k8s.client.rate_limits import WriteLimiter
from adapters.k8s.node.events import ApiEventRecorder
from core.errors import Code, Problem, Unreachable

A_SLICE = {"metadata": {"name": "node-0"}}


class Accepting(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        name, events = body.get("metadata", {}).get("name"), self.server.events
        exists = self.command == "POST" and name in events
        if self.path.endswith("/events") and not exists:
            events[name] = body
        elif self.command == "PATCH" and "/events/" in self.path:
            events[self.path.rpartition("/")[2]] |= body
        self.server.requests[self.command] += 1
        self.send_response(409 if exists else 200)
        self.end_headers()
        answer = events.get(self.path.rpartition("/")[2], {"versions": [{"version": "v1"}]})
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Accepting) as server:
        server.requests, server.events = Counter(), {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def api(server, pauses, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: sum(pauses))
    with closing(LiveApi(Configuration(f"http://127.0.0.1:{server.server_port}"))) as api:
        yield api


WRITES = {
    "patch a Node": (lambda api: api.patch(NODE, "node", "", {}, "gpudra"), 0.5),
    "create a slice": (lambda api: api.create(SLICE, A_SLICE), 2),
    "replace a slice": (lambda api: api.replace(SLICE, A_SLICE), 2),
    "delete a slice": (lambda api: api.delete(SLICE, "node-0"), 2),
    "patch a claim's status": (lambda api: api.patch_status(CLAIM, "a", "default", {}), 4),
    "call by path": (lambda api: api.with_deadline(1).call("PATCH", "/api/v1/namespaces/a", {}), 2),
}


@pytest.mark.parametrize("what", WRITES)
def test_a_fight_over_one_object_settles_at_a_low_rate_and_is_logged_once(api, pauses, caplog, what):
    write, per_second = WRITES[what]
    for _ in range(40):
        write(api)
    assert pauses[-10:] == pytest.approx([1 / per_second] * 10)
    assert caplog.text.count(f"Writes are held to {per_second} a second") == 1

    time.sleep(60)
    pauses_before = len(pauses)
    for _ in range(20):
        write(api)
    assert len(pauses) == pauses_before


def test_floods_of_other_writes_delay_neither_a_slice_nor_a_read(api, server, pauses):
    recorder = ApiEventRecorder(api, "node")
    for _ in range(40):
        api.try_create(SLICE, A_SLICE)
        api.patch(NODE, "node", "", {})
    flood(recorder, 400)
    assert len(server.events) == 300

    pauses_before = len(pauses)
    api.create(SLICE, A_SLICE)
    api.replace(SLICE, A_SLICE)
    api.get(NODE, "node")
    assert len(pauses) == pauses_before


def flood(recorder, count):
    for number in range(count):
        warn(recorder, f"GPU {number} is gone")


def warn(recorder, cause):
    recorder.warn_node(Problem(Code.GPU_LOST, cause, "Reboot"))
    with suppress(Unreachable):
        recorder.flush()


def test_events_over_the_limit_hold_up_no_thread_and_are_sent_later(api, server, pauses):
    flood(recorder := ApiEventRecorder(api, "node"), 320)
    assert (len(server.events), pauses) == (300, [])
    time.sleep(1.1)
    recorder.flush()
    assert len(server.events) == 320


def test_a_warning_that_keeps_coming_is_counted_in_full_and_delays_no_other(api, server):
    def counts():
        return {event["message"].split()[0]: event["count"] for event in server.events.values()}

    recorder = ApiEventRecorder(api, "node")
    for _ in range(100):
        warn(recorder, "Again it is gone")
    warn(recorder, "Once it is gone")
    assert counts() == {"Again": 20, "Once": 1}
    time.sleep(10)
    recorder.flush()
    assert counts() == {"Again": 100, "Once": 1}


def test_a_burst_of_allocations_is_at_once_at_first_and_then_250_claims_a_second(api, pauses):
    def allocate(numbers):
        for number in numbers:
            for suffix in "", "/status":
                path = f"/apis/resource.k8s.io/v1/namespaces/a/resourceclaims/{number}{suffix}"
                limiter.admit("PATCH", path, {})

    limiter = WriteLimiter()
    allocate(range(490))
    assert pauses == []
    allocate(range(490, 2000))
    assert sum(pauses) == pytest.approx((2000 - 500) / 250)
