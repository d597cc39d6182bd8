"""The live client reaches and trusts a server as its kubeconfig says."""

import json
import socket
import ssl
from contextlib import closing, suppress

import pytest
from kubernetes.client.configuration import Configuration

from adapters.k8s.api import POD
from adapters.k8s.client import live
from core.errors import Unreachable
from tests.support.k8s.certificates import certified, server_tls
from tests.support.k8s.scripted_server import A_POD, client, scripted_server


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
