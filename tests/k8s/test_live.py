"""The live client, against a scripted server on loopback."""

import json
import shutil
import socket
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kubernetes.client.configuration import Configuration

from adapters.k8s import live
from adapters.k8s.api import CLAIM, POD, SLICE, TAINT_RULE, Conflict, NotFound
from adapters.k8s.credentials import load_credentials
from core.problems import Refusal, Unreachable
from tests.harness.commands import run

HANG_UP, HANG = "hang up", "hang"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        answer = self.server.answers.pop(0)
        if answer == HANG:
            self.server.over.wait()
        elif answer != HANG_UP:
            status, body = answer
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


def client(folder, port, scheme="http", **cluster):
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"{scheme}://127.0.0.1:{port}", **cluster}}],
        "users": [{"name": "test", "user": {"token": "made-up"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return closing(live.LiveApi(load_credentials(str(folder / "kubeconfig"))))


@contextmanager
def scripted_server(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answers, server.requests, server.over = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


# Anything unusual in a kubeconfig sends even the read of one object through the client's pool.
@pytest.fixture(params=[{}, {"insecure-skip-tls-verify": True}], ids=["express", "pool"])
def api(server, tmp_path, request):
    with client(tmp_path, server.server_port, **request.param) as api:
        yield api


def serving(*versions):
    return 200, {"versions": [{"version": version} for version in versions]}


FAILURES = [
    (401, {"message": "Unauthorized"}, Unreachable, "ApiForbidden.*Unauthorized.*credentials"),
    (403, {"message": "cannot get pods"}, Unreachable, "ApiForbidden.*cannot get pods. Grant"),
    (404, {"message": "a not found", "details": {"name": "a"}}, NotFound, "a not found"),
    (409, {"message": "a exists"}, Conflict, "a exists"),
    (422, {"message": "spec is invalid."}, Refusal, r"ApiRefused.*spec is invalid\. Correct"),
    (429, [1], Unreachable, "ApiUnreachable.*HTTP 429"),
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


@pytest.mark.parametrize("method", ["get", "delete"])
def test_a_server_is_trusted_only_under_the_kubeconfigs_authority(tmp_path, method):
    def certified(name):
        key, certificate = tmp_path / f"{name}.key", tmp_path / f"{name}.crt"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
        run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate])
        return str(certificate), key

    def ask(authority):
        with client(tmp_path, secure.server_port, "https", **{"certificate-authority": authority}) as api:
            getattr(api, method)(POD, "a", "default")

    if not shutil.which("openssl"):
        pytest.skip("this machine has no openssl")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*(own := certified("own")))
    with scripted_server(context) as secure:
        secure.answers = [(200, {})]
        with pytest.raises(Unreachable, match="certificate verify failed"):
            ask(certified("other")[0])
        assert not secure.requests
        ask(own[0])
        assert len(secure.requests) == 1


def test_a_token_that_is_refused_is_looked_up_again_at_once(server, tmp_path):
    credentials, tokens = Configuration(f"http://127.0.0.1:{server.server_port}"), iter(["old", "new"])
    credentials.refresh_api_key_hook = lambda it: it.api_key.update(BearerToken=next(tokens))
    server.answers = [(200, {}), (401, {}), (200, {})]
    with closing(live.LiveApi(credentials)) as api:
        for _ in range(3):
            with suppress(Unreachable):
                api.get(POD, "a", "default")
    assert [headers["Authorization"] for *_, headers in server.requests] == ["old", "old", "new"]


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


def listing(*plurals):
    return 200, {"resources": [{"name": plural} for plural in plurals]}


CLAIMS_ONLY, WITH_RULES = listing("resourceclaims"), listing("resourceclaims", "devicetaintrules")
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


def test_a_list_is_followed_through_its_pages(server, api):
    pages = [([1], {"continue": "next"}), (None, {"continue": "last"}), ([2], {})]
    server.answers = [(200, {"items": items, "metadata": metadata}) for items, metadata in pages]
    assert api.find(POD, fields={"spec.nodeName": "a"}) == [1, 2]
    assert "fieldSelector=spec.nodeName%3Da&continue=last" in server.requests[-1][1]


def test_deleting_what_is_gone_is_no_error(server, api):
    server.answers = [(404, {"details": {"name": "a"}})]
    api.delete(POD, "a", "default")
    assert [method for method, *_ in server.requests] == ["DELETE"]


def test_a_watch_that_is_cut_gives_what_came_and_then_says_so(server, api):
    server.answers = [(200, b'{"type": "ADDED"}\n{"type": "DEL')]
    changes = api.watch(POD, {})
    assert next(changes) == {"type": "ADDED"}
    with pytest.raises(Unreachable):
        next(changes)


def test_each_page_is_counted_as_it_comes(server, api):
    counted = []
    api.on_page = lambda kind, objects: counted.append((kind, objects, len(server.requests)))
    server.answers = [(200, {"metadata": {"continue": "a"}, "items": [{}, {}]}), (200, {"metadata": {}})]
    api.find(POD)
    assert counted == [(POD, 2, 1), (POD, 0, 2)]
