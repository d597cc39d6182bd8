"""The least that any driver would pay for a prepare: one gRPC call, one GET and one durable write."""

import http.client
import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from adapters.k8s.client.credentials import load_credentials
from benchmarks.timing import median_ms


def empty_call_ms(directory, rounds):
    return _call_ms(directory, rounds)


def bare_get_ms(path, rounds):
    return median_ms(_bare_get(path), rounds)


def durable_write_ms(directory, rounds):
    return median_ms(partial(_write_durably, directory), rounds)


def bare_prepare_ms(directory, path, rounds):
    """Time a call whose server makes the GET and the write, and does nothing else."""
    return _call_ms(directory, rounds, path)


def _call_ms(directory, rounds, path=""):
    """The server is in a process of its own, as the agent is."""
    with (
        subprocess.Popen([sys.executable, "-m", __name__, directory, path], stdin=subprocess.PIPE),
        grpc.insecure_channel(_address(directory), [("grpc.default_authority", "localhost")]) as channel,
    ):
        call = channel.unary_unary("/floor.Floor/Call")
        call(b"", wait_for_ready=True, timeout=30)
        return median_ms(lambda: call(b"", timeout=45), rounds)


def _address(directory):
    return f"unix:{directory}/floor.sock"


def _bare_get(path):
    credentials = load_credentials(os.environ["KUBECONFIG"])
    context = ssl.create_default_context(cafile=credentials.ssl_ca_cert)
    if credentials.cert_file:
        context.load_cert_chain(credentials.cert_file, credentials.key_file)
    token = credentials.get_api_key_with_prefix("BearerToken")
    connection = http.client.HTTPSConnection(urlsplit(credentials.host).netloc, context=context)

    def get():
        connection.request("GET", path, headers={"Authorization": token} if token else {})
        response = connection.getresponse()
        assert response.read()
        assert response.status == 200

    return get


def _write_durably(directory):
    with (directory / "floor.draft").open("wb") as file:
        file.write(b"x" * 512)
        file.flush()
        os.fsync(file.fileno())
    (directory / "floor.draft").replace(directory / "floor")


def _serve(directory, path):
    steps = (_bare_get(path), partial(_write_durably, directory)) if path else ()

    def call(_request, _context):
        for step in steps:
            step()
        return b""

    methods = {"Call": grpc.unary_unary_rpc_method_handler(call)}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("floor.Floor", methods)]
    )
    server.add_insecure_port(_address(directory))
    server.start()
    sys.stdin.read()
    server.stop(0)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
