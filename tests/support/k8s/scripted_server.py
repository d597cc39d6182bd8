"""A server on loopback gives scripted answers to the live client."""

import json
import ssl
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from adapters.k8s.client import live
from adapters.k8s.client.credentials import load_credentials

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


def client(directory, port, scheme="http", user=None, **cluster):
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"{scheme}://127.0.0.1:{port}", **cluster}}],
        "users": [{"name": "test", "user": user or {"token": "made-up"}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
    return closing(live.LiveApi(load_credentials(str(directory / "kubeconfig"))))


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


def serving(*versions):
    return 200, {"versions": [{"version": version} for version in versions]}


A_POD = {"metadata": {"name": "a", "namespace": "default"}}

SILENCE = "so all connections to it are replaced"
