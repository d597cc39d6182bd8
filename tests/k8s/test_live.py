"""The live client, against a scripted server on loopback."""

import json
import shutil
import socket
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from kubernetes.client.configuration import Configuration

from adapters.k8s import live
from adapters.k8s.api import CLAIM, POD, SLICE, TAINT_RULE, Conflict, NotFound
from adapters.k8s.credentials import load_credentials
from adapters.k8s.immediate.watches import Watches
from adapters.k8s.selection import Selection
from core.problems import Refusal, Unreachable
from tests.harness.commands import run

HANG_UP, HANG = "hang up", "hang"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.requests.append((self.command, self.path, self.headers))
        if isinstance(self.connection, ssl.SSLSocket) and (certificate := self.connection.getpeercert()):
            self.server.clients.append(certificate["subject"][0][0][1])
        answer = self.server.answers.pop(0)
        if answer == HANG:
            self.server.over.wait()
        elif answer != HANG_UP:
            status, body, *retry_after = answer
            self.send_response(status)
            for value in retry_after:
                self.send_header("Retry-After", value)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


def client(folder, port, scheme="http", user=None, **cluster):
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"{scheme}://127.0.0.1:{port}", **cluster}}],
        "users": [{"name": "test", "user": user or {"token": "made-up"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return closing(live.LiveApi(load_credentials(str(folder / "kubeconfig"))))


@contextmanager
def scripted_server(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answers, server.requests, server.bodies, server.over = [], [], [], threading.Event()
        server.clients = []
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


@pytest.fixture
def api(server, tmp_path):
    with client(tmp_path, server.server_port) as api:
        yield api


def serving(*versions):
    return 200, {"versions": [{"version": version} for version in versions]}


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


def certified(folder, name):
    if not shutil.which("openssl"):
        pytest.skip("this machine has no openssl")
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name}"
    names = f"subjectAltName=IP:127.0.0.1,DNS:{name}.test"
    run([*request.split(), "-addext", names, "-keyout", key, "-out", certificate])
    return str(certificate), key


def server_tls(folder):
    """Return a server's context, and the certificate to trust it by."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*(own := certified(folder, "own")))
    return context, own[0]


@pytest.mark.parametrize("method", ["get", "delete"])
def test_a_server_is_trusted_only_under_the_kubeconfigs_authority(tmp_path, method):
    def ask(authority):
        with client(tmp_path, secure.server_port, "https", **{"certificate-authority": authority}) as api:
            getattr(api, method)(POD, "a", "default")

    context, own = server_tls(tmp_path)
    with scripted_server(context) as secure:
        secure.answers = [(200, {})]
        with pytest.raises(Unreachable, match="certificate verify failed"):
            ask(certified(tmp_path, "other")[0])
        assert not secure.requests
        ask(own)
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


def test_a_client_certificate_that_is_refused_is_read_again(tmp_path):
    def renew(name):
        certificate, key = certified(tmp_path, name)
        context.load_verify_locations(certificate)
        credentials.cert_file, credentials.key_file = certificate, str(key)

    context, own = server_tls(tmp_path)
    context.verify_mode = ssl.CERT_REQUIRED
    with scripted_server(context) as secure:
        credentials = Configuration(f"https://127.0.0.1:{secure.server_port}", ssl_ca_cert=own)
        secure.answers = [(401, {}), (200, {})]
        renew("old")
        with closing(live.LiveApi(credentials)) as api:
            with pytest.raises(Unreachable):
                api.get(POD, "a", "default")
            renew("new")
            api.get(POD, "a", "default")
        assert secure.clients == ["old", "new"]


def test_the_server_is_checked_under_its_tls_server_name(tmp_path):
    def ask(name):
        cluster = {"certificate-authority": own, "tls-server-name": name}
        with client(tmp_path, secure.server_port, "https", **cluster) as api:
            return api.get(POD, "a", "default")

    context, own = server_tls(tmp_path)
    with scripted_server(context) as secure:
        secure.answers = [(200, A_POD)]
        with pytest.raises(Unreachable, match="mismatch"):
            ask("other.test")
        assert ask("own.test") == A_POD


def test_a_proxy_is_asked_for_the_whole_address(server):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        credentials = Configuration(f"http://127.0.0.1:{reserved.getsockname()[1]}")
        credentials.proxy, credentials.no_proxy = f"http://127.0.0.1:{server.server_port}", None
        server.answers = [(200, A_POD)]
        with closing(live.LiveApi(credentials)) as api:
            assert api.get(POD, "a", "default") == A_POD
    assert server.requests[0][1] == f"{credentials.host}/api/v1/namespaces/default/pods/a"


def test_a_path_in_the_servers_address_is_kept(server):
    server.answers = [(200, A_POD)]
    with closing(live.LiveApi(Configuration(f"http://127.0.0.1:{server.server_port}/clusters/a/"))) as api:
        api.get(POD, "a", "default")
    assert server.requests[0][1] == "/clusters/a/api/v1/namespaces/default/pods/a"


def test_an_exec_plugin_gives_the_token(server, tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "plugged"}})
    user = {"exec": {"apiVersion": version, "command": "echo", "args": [answer]}}
    server.answers = [(200, A_POD)]
    with client(tmp_path, server.server_port, user=user) as api:
        api.get(POD, "a", "default")
    assert server.requests[0][2]["Authorization"] == "Bearer plugged"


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
    changes = api.changes(POD, Selection(), "1")
    assert next(changes) == {"type": "ADDED"}
    with pytest.raises(Unreachable):
        next(changes)


def stream(*events):
    lines = ({"type": change, "object": body} for change, body in events)
    return 200, "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def at(version):
    return {"metadata": {"resourceVersion": version}}


def test_a_watch_is_resumed_without_a_list_until_the_server_has_forgotten_its_version(server, api, pauses):
    server.answers = [
        page(at("2"), resourceVersion="5"),
        stream(),
        stream(("MODIFIED", at("6")), ("BOOKMARK", at("9"))),
        (503, {}),
        (200, b'{"type": "DEL'),
        stream(("DELETED", at("10")), ("ERROR", {"code": 410})),
    ]
    seen = [(event["type"], event["object"]) for event in api.watch(POD, {})]
    assert seen == [("ADDED", at("2")), ("MODIFIED", at("6")), ("DELETED", at("10"))]
    asked = [parse_qs(urlsplit(path).query).get("resourceVersion") for _, path, _ in server.requests]
    assert asked == [None, ["5"], ["5"], ["9"], ["9"], ["9"]]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([(200, b"<html>")] * 3, "not JSON"),
        ([(503, {})] * 3, "HTTP 503"),
        ([(403, {})], "ApiForbidden"),
        ([stream(("ERROR", {"code": 500, "message": "etcd is down"}))], "watch of pods: etcd is down"),
    ],
)
def test_a_watch_that_cannot_go_on_says_why(server, api, pauses, answers, message):
    server.answers = [page(), *answers]
    with pytest.raises(Unreachable, match=message):
        list(api.watch(POD, {}))
    assert len(server.requests) == 1 + len(answers)


def test_a_watch_that_keeps_ending_is_asked_for_once_a_second_and_ends_in_time(
    server, api, pauses, monkeypatch
):
    monkeypatch.setattr(live, "_RELIST_SECONDS", [4.5])
    server.answers = [page(), *[stream()] * 9]
    assert list(api.watch(POD, {})) == []
    assert len(server.requests) == 1 + 5


def test_each_page_is_counted_as_it_comes(server, api):
    counted = []
    api.on_page = lambda kind, objects: counted.append((kind, objects, len(server.requests)))
    server.answers = [(200, {"metadata": {"continue": "a"}, "items": [{}, {}]}), (200, {"metadata": {}})]
    api.find(POD)
    assert counted == [(POD, 2, 1), (POD, 0, 2)]


def busy(*retry_after):
    return 429, {"message": "Too many requests"}, *retry_after


A_POD = {"metadata": {"name": "a", "namespace": "default"}}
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


def page(*items, **metadata):
    return 200, {"items": items, "metadata": {"resourceVersion": "1", **metadata}}


EXPIRED = 410, {"reason": "Expired", "message": "The provided continue parameter is too old"}


def test_a_list_whose_page_token_expires_starts_again_and_at_last_does_without_pages(server, api):
    server.answers = [page("old", **{"continue": "a"}), EXPIRED] * 2 + [page("new")]
    assert api.find(POD, labels={"app": "a"}) == ["new"]
    paths = [path for _, path, _ in server.requests]
    assert paths[2] == paths[0]
    assert paths[4] == paths[0].replace("limit=500&", "") != paths[0]


def test_whoever_takes_pages_as_they_come_is_told_to_try_again(server, api):
    seen = []
    server.answers = [page("old", **{"continue": "a"}), EXPIRED]
    with closing(Watches(api, lambda _kind, body, _gone: seen.append(body))) as watches:
        with pytest.raises(Unreachable, match=r"too old\. Try again"):
            watches.add(POD, Selection())
        assert (seen, watches.kinds) == (["old"], set())
