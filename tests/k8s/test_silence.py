"""Connections that stay up and carry nothing, as behind a load balancer that has lost its backend."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import parse_qs, urlsplit

import pytest
from kubernetes.client.configuration import Configuration

from adapters.k8s import live, resumption
from adapters.k8s.api import CLAIM, NODE, POD, SLICE, dig
from adapters.k8s.credentials import load_credentials
from adapters.k8s.immediate.watches import Watches
from adapters.k8s.selection import Selection
from core.problems import Unreachable
from gpudra.controller_service import ControllerSettings
from tests.controller.kit import Stage
from tests.harness import wait_for
from tests.harness.layout import API_PORT
from tests.harness.relay import Relay
from tests.real_world import GPUDRA

SILENCE = "so all connections to it are replaced"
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
    lease.contend()
    relay.go_silent()
    lease.contend()
    assert lease.held


def test_the_shipped_deadlines_replace_a_watch_within_a_minute(api, monkeypatch):
    monkeypatch.setattr(live.random, "choice", max)
    monkeypatch.setattr(api._http, "stream_json", lambda request: request)
    request = api.changes(POD, Selection(), "1")
    (asked_seconds,) = parse_qs(urlsplit(request.path).query)["timeoutSeconds"]
    assert int(asked_seconds) < request.silence_seconds <= 55


def behind(relay, real, folder):
    """Write the node's kubeconfig with the relay's address, and return its path."""
    kubeconfig = json.loads(real.node.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{relay.port}"
    (path := folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return str(path)


@pytest.fixture
def hasty(real, tmp_path, monkeypatch):
    """A client of the real API server whose watches last a second, and its relay."""
    monkeypatch.setattr(live, "_WATCH_SECONDS", [1])
    monkeypatch.setattr(live, "_WATCH_GRACE_SECONDS", 1.5)
    monkeypatch.setattr(resumption, "_PAUSE_SECONDS", 0.1)
    with (
        closing(Relay(None, urlsplit(real.api.address).port)) as relay,
        closing(live.LiveApi(load_credentials(behind(relay, real, tmp_path)))) as api,
    ):
        yield api, relay


def annotate(real, value):
    real.api.patch(NODE, real.node.name, "", {"metadata": {"annotations": {"gpudra.dev/test": value}}})


def annotation(body):
    return dig(body, "metadata", "annotations", "gpudra.dev/test")


@pytest.mark.cluster
@pytest.mark.timeout(120)
def test_a_real_watch_is_renewed_on_its_connection_and_misses_nothing_in_silence(real, hasty, caplog):
    def opened(*arguments):
        opens.append(arguments)
        if len(opens) == 3:
            assert (relay.connections, caplog.text) == (1, "")
            relay.go_silent()
            for value in "ab":
                annotate(real, value)
        return changes(*arguments)

    (api, relay), opens, lists = hasty, [], []
    changes, api.changes, api.on_page = api.changes, opened, lambda *page: lists.append(page)
    with closing(api.watch(NODE, {"metadata.name": real.node.name})) as events:
        values = filter(None, (annotation(event["object"]) for event in events))
        assert list(islice(values, 2)) == ["a", "b"]
    assert (len(lists), relay.connections) == (1, 2)
    assert SILENCE in caplog.text


@pytest.mark.cluster
def test_the_controllers_watches_go_on_after_silence_in_the_middle_of_one(real, hasty, caplog):
    def await_annotation(value):
        annotate(real, value)
        wait_for(lambda: watches.deliver(0.05) or value in seen, f"the annotation {value}", 30, interval=0)

    (api, relay), seen = hasty, []
    with closing(Watches(api, lambda _kind, body, _gone: seen.append(annotation(body)))) as watches:
        watches.add(NODE, Selection())
        await_annotation("a")
        relay.go_silent()
        await_annotation("b")
    assert SILENCE in caplog.text
    wait_for(lambda: NODE.plural not in [it.name for it in threading.enumerate()], "the watch to end")


@pytest.mark.cluster
@pytest.mark.long
def test_behind_a_silent_relay_a_cordon_is_obeyed_and_a_claim_allocated_within_a_minute(real, tmp_path):
    def offered():
        devices = (device for body in real.api.find(SLICE) for device in body["spec"].get("devices") or ())
        return [device["name"] for device in devices if not device.get("taints")]

    stage = Stage(real.api, real.namespace)
    with closing(Relay(real.node._control_plane.sandbox.network, API_PORT, listen_inside=True)) as relay:
        flag = f"--kubeconfig={behind(relay, real, tmp_path)}"
        host, controller = real.start_agent("--fake-gpus=t4:2", flag), real.start_controller(flag)
        stage.ask("before", selector="device.attributes['gpu.nvidia.com'].index == 0")
        wait_for(lambda: stage.place("before"), "the first allocation")
        wait_for(
            lambda: "gpudra.dev/status" in real.api.get(NODE, host.name)["metadata"]["annotations"],
            "the report",
        )

        relay.go_silent()
        began = time.monotonic()
        real.api.delete(CLAIM, "before", real.namespace)
        stage.ask("after", selector="device.attributes['gpu.nvidia.com'].index == 0")
        real.node.run([GPUDRA, "cordon", host.name, "1"])
        wait_for(lambda: stage.place("after"), "the second allocation")
        print(f"Allocated after {time.monotonic() - began:.0f} s")
        wait_for(lambda: offered() == ["gpu-0"], "the cordon", timeout=began + 60 - time.monotonic())
        print(f"Withdrawn after {time.monotonic() - began:.0f} s")

        assert SILENCE in host.agent.log()
        assert SILENCE in controller.log()
        assert controller.log().count("Watching for immediate claims") == 1
