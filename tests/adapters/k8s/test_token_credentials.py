"""A service account that is read without the `kubernetes` package works just as it does with it."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from kubernetes.config import incluster_config

from adapters.k8s.api import POD
from adapters.k8s.client.credentials import (
    InClusterCredentials,
    LibraryCredentials,
    load_agent_credentials,
    load_credentials,
)
from adapters.k8s.client.live import LiveApi
from core.errors import BadInput, Unreachable
from tests.support.k8s.certificates import certified, server_tls
from tests.support.k8s.scripted_server import A_POD, scripted_server


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def secure(tmp_path):
    """A server whose certificate is own.crt."""
    with scripted_server(server_tls(tmp_path)[0]) as server:
        yield server


@pytest.fixture
def account(secure, tmp_path, monkeypatch):
    """The directory of a pod's service account."""
    (tmp_path / "token").write_text("first")
    (tmp_path / "ca.crt").write_text((tmp_path / "own.crt").read_text())
    monkeypatch.setattr("adapters.k8s.client.credentials.SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(secure.server_port))
    return tmp_path


def in_cluster():
    credentials = load_agent_credentials(None)
    assert isinstance(credentials, InClusterCredentials)
    return credentials


def get_pod(credentials):
    with closing(LiveApi(credentials)) as api:
        return api.get(POD, "a", "default")


@pytest.mark.usefixtures("account")
def test_a_service_account_gives_the_request_that_the_package_would(secure):
    ours, theirs = in_cluster(), load_credentials(None)
    secure.answers = [(200, A_POD)] * 2
    assert get_pod(ours) == get_pod(theirs) == A_POD
    first, second = ((method, url, dict(headers)) for method, url, headers in secure.requests)
    assert first == second
    our_pool, their_pool = (
        it.pool_manager(3).connection_pool_kw for it in (ours, LibraryCredentials(theirs))
    )
    for key in "socket_options", "maxsize":
        assert our_pool[key] == their_pool[key]


@pytest.mark.usefixtures("account")
def test_an_ipv6_address_is_bracketed(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    assert in_cluster().host == load_credentials(None).host


def test_a_server_under_another_authority_is_not_sent_the_token(secure, account):
    (account / "ca.crt").write_text(Path(certified(account, "other")[0]).read_text())
    with pytest.raises(Unreachable, match="certificate verify failed"):
        get_pod(in_cluster())
    assert not secure.requests


def test_a_token_that_the_kubelet_replaces_is_read_again(secure, account, pauses):
    secure.answers = [(200, A_POD)] * 2
    with closing(LiveApi(in_cluster())) as api:
        api.get(POD, "a", "default")
        (account / "token").write_text("second")
        pauses.append(60)
        api.get(POD, "a", "default")
    assert [headers["Authorization"] for *_, headers in secure.requests] == ["bearer first", "bearer second"]


@pytest.mark.usefixtures("account")
def test_a_kubeconfig_is_used_even_inside_a_pod(secure, tmp_path):
    cluster = {"server": f"https://127.0.0.1:{secure.server_port}", "certificate-authority": "own.crt"}
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "t"}}],
    }
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    secure.answers = [(200, A_POD)]
    assert get_pod(load_agent_credentials(str(path))) == A_POD
    assert [headers["Authorization"] for *_, headers in secure.requests] == ["Bearer t"]


@pytest.mark.usefixtures("account")
def test_a_proxy_is_left_to_the_package(server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy := f"http://127.0.0.1:{server.server_port}")
    assert load_agent_credentials(None).proxy == proxy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: [", "not valid YAML"),
        ("[]", "does not hold clusters"),
        ("{}", "cannot be used"),
        ("", "cannot be used"),
    ],
)
def test_a_wrong_kubeconfig_is_explained(tmp_path, text, cause):
    (path := tmp_path / "kubeconfig").write_text(text)
    with pytest.raises(BadInput, match=cause):
        load_agent_credentials(str(path))


def test_an_empty_token_file_is_explained(account):
    (account / "token").write_text("")
    with pytest.raises(BadInput, match="service account cannot be used"):
        load_agent_credentials(None)
