"""The least that any driver would pay for a prepare: one gRPC call, one GET and one durable write."""

import http.client
import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc

from benchmarks.timing import median_ms


def empty_call_ms(folder, rounds):
    """To a server that does nothing, in a process of its own, as the agent is."""
    address = f"unix:{folder}/floor.sock"
    with (
        subprocess.Popen([sys.executable, "-m", __name__, address], stdin=subprocess.PIPE),
        grpc.insecure_channel(address, [("grpc.default_authority", "localhost")]) as channel,
    ):
        call = channel.unary_unary("/floor.Floor/Nothing")
        call(b"", wait_for_ready=True, timeout=30)
        return median_ms(lambda: call(b"", timeout=45), rounds)


def bare_get_ms(credentials, path, rounds):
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

    return median_ms(get, rounds)


def durable_write_ms(folder, rounds):
    def write():
        with (folder / "floor.draft").open("wb") as file:
            file.write(b"x" * 512)
            file.flush()
            os.fsync(file.fileno())
        (folder / "floor.draft").replace(folder / "floor")

    return median_ms(write, rounds)


def _serve(address):
    methods = {"Nothing": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b"")}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("floor.Floor", methods)]
    )
    server.add_insecure_port(address)
    server.start()
    sys.stdin.read()
    server.stop(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
