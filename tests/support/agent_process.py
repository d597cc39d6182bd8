"""`gpudra run` as a process, on simulated GPUs, with every directory and address a test's own."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.cluster import wait_for
from tests.support.device_plugin.mock_kubelet import MockKubelet


class Agent:
    def __init__(self, process, log_file, port):
        self.process, self._log_file, self._port = process, log_file, port

    def log(self):
        return self._log_file.read_text()

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def await_readyz(self, text):
        """Returns the status and the body."""

        def answer():
            status, body = self.get("/readyz")
            assert body.startswith(text), f"{body}\n{self.log()}"
            return status, body

        return wait_for(answer, text, interval=0.05)

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)


class Machine:
    """Its API server's address refuses connections, until `forbid` puts a server there."""

    def __init__(self, directory, cleanup):
        self.directory, self._cleanup = directory, cleanup
        self.state = directory / "plugins/gpu.nvidia.com"
        for path in self.state, directory / "registry", directory / "device-plugins":
            path.mkdir(parents=True)
        self.kubelet = MockKubelet(directory / "device-plugins")
        self.kubelet.start()
        cleanup.callback(self.kubelet.stop)
        self._server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Forbidding, False))
        self._server.server_bind()
        self._server.asked = self.asked = []
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": self.address}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        self.env = {
            "NODE_NAME": "node",
            "FAKE_GPUS": "t4:2",
            "GPUDRA_API": "device-plugin",
            "KUBECONFIG": str(directory / "kubeconfig"),
            "CDI_ROOT": str(directory / "cdi"),
            "KUBELET_PLUGINS_DIRECTORY_PATH": str(directory / "plugins"),
            "KUBELET_REGISTRAR_DIRECTORY_PATH": str(directory / "registry"),
            "KUBELET_SOCKET": str(self.kubelet.socket),
            "POD_RESOURCES_SOCKET": str(directory / "pod-resources.sock"),
            # So that no socket of this machine is looked for.
            "CONTAINER_RUNTIME_ENDPOINT": str(directory / "runtime.sock"),
        }

    def forbid(self):
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        self._cleanup.callback(self._server.shutdown)

    def start(self, *flags, wrapper=(), program=("-m", "gpudra"), **env):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        argv = [sys.executable, *program, "run", f"--http-endpoint=127.0.0.1:{port}", *flags]
        with (log_file := self.directory / f"{port}.log").open("w") as log:
            process = subprocess.Popen([*wrapper, *argv], env=self.env | env, stdout=log, stderr=log)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return Agent(process, log_file, port)

    def plugin(self, resource="nvidia.com/gpu"):
        """As the kubelet has it, once it has had a list."""
        wait_for(lambda: self.kubelet.ids(resource), resource, interval=0.05)
        return self.kubelet.plugins[resource]


class _Forbidding(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, time.monotonic()))
        path = self.path.partition("?")[0]  # A real server's refusal does not quote the query.
        body = json.dumps({"message": f'User "agent" cannot get path "{path}"'}).encode()
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def machine():
    # pytest's own directories are too long for a socket's path.
    with TemporaryDirectory() as directory, ExitStack() as cleanup:
        yield Machine(Path(directory), cleanup)
