"""Connections that stay up and carry nothing, as behind a load balancer that has lost its backend."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from kubernetes.client.configuration import Configuration

from adapters.k8s.api import POD
from adapters.k8s.client import live
from adapters.k8s.client.http import Selection
from core.errors import Unreachable
from gpudra.controller.main import ControllerSettings
from tests.support.cluster import wait_for
from tests.support.cluster.relay import Relay
from tests.support.k8s.scripted_server import SILENCE

AN_OBJECT = {"metadata": {"name": "a", "resourceVersion": "1"}}


class KeepingAlive(BaseHTTPRequestHandler):
    """The first watch gives nothing, and each later one a change. All then stay open."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or json.dumps(AN_OBJECT).encode()
        self.send_response(200)
        if "watch=1" in self.path:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            if self.server.watched.is_set():
                line = json.dumps({"type": "ADDED", "object": AN_OBJECT}).encode() + b"\n"
                self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
            self.server.watched.set()
            return
        if self.path.endswith("/together"):
            self.server.together.wait()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepingAlive) as server:
        server.together, server.watched = threading.Barrier(4), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def relay(server):
    with closing(Relay(None, server.server_port)) as relay:
        yield relay


@pytest.fixture
def api(relay):
    with closing(live.LiveApi(Configuration(f"http://127.0.0.1:{relay.port}"))) as api:
        yield api


def open_four_connections(api):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: api.get(POD, "together"), range(4)))


def test_a_read_on_a_silent_connection_is_repeated_on_a_new_one(api, relay, caplog):
    open_four_connections(api)
    relay.go_silent()
    assert api.with_deadline(0.5).get(POD, "a") == AN_OBJECT
    assert relay.connections == 5
    assert f"sent nothing for 0.5 s on GET /api/v1/pods/a, {SILENCE}" in caplog.text


def test_a_write_that_may_have_arrived_is_not_repeated_but_the_next_has_a_new_connection(api, relay):
    open_four_connections(api)
    relay.go_silent()
    with pytest.raises(Unreachable, match="timed out"):
        api.with_deadline(0.5).patch(POD, "a", "", AN_OBJECT)
    assert api.patch(POD, "a", "", AN_OBJECT) == AN_OBJECT


@pytest.mark.timeout(30)
def test_silence_on_one_connection_replaces_the_watches_before_their_own_deadline(api, server, relay):
    with closing(api.watch(POD, {})) as changes, ThreadPoolExecutor(1) as thread:
        change = thread.submit(next, changes)
        wait_for(lambda: api._http._streams, "the watch to open", interval=0.01)
        api.get(POD, "a")
        relay.go_silent()
        api.with_deadline(0.5).get(POD, "a")
        assert change.result()["object"] == AN_OBJECT


def test_a_leader_keeps_its_lease_through_a_silent_connection(api, relay):
    lease = ControllerSettings(None, "", "default", 6, None, "").lease(api)
    lease.try_acquire_or_renew()
    relay.go_silent()
    lease.try_acquire_or_renew()
    assert lease.held


def test_the_shipped_deadlines_replace_a_watch_within_a_minute(api, monkeypatch):
    monkeypatch.setattr(live.random, "choice", max)
    monkeypatch.setattr(api._http, "stream_json", lambda request: request)
    request = api.changes(POD, Selection(), "1")
    (asked_seconds,) = parse_qs(urlsplit(request.path).query)["timeoutSeconds"]
    assert int(asked_seconds) < request.silence_seconds <= 55
