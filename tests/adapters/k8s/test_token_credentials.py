"""A token that is read without the `kubernetes` package reaches a server just as the package would."""

import base64
import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from kubernetes.config import incluster_config

from adapters.k8s.api import POD
from adapters.k8s.client import credentials as token_credentials
from adapters.k8s.client.credentials import (
    LibraryCredentials,
    load_agent_credentials,
    load_credentials,
    read_token_credentials,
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
    monkeypatch.setattr(token_credentials, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(secure.server_port))
    return tmp_path


def kubeconfig(directory, server, cluster, user=None):
    config = {
        "current-context": "test",
        "contexts": [
            {"name": name, "context": {"cluster": name, "user": name}} for name in ("other", "test")
        ],
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://127.0.0.1:{server.server_port}/", **cluster}}
        ],
        "users": [
            {"name": "other", "user": {"token": "wrong"}},
            {"name": "test", "user": user or {"token": "t"}},
        ],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return str(directory / "kubeconfig")


def by_file(certificate):
    return {"certificate-authority": Path(certificate).name}


def by_data(certificate):
    return {"certificate-authority-data": base64.b64encode(Path(certificate).read_bytes()).decode()}


def get_pod(credentials):
    with closing(LiveApi(credentials)) as api:
        return api.get(POD, "a", "default")


def assert_same_as_the_package(server, path):
    ours, theirs = read_token_credentials(path), load_credentials(path)
    server.answers = [(200, A_POD)] * 2
    assert get_pod(ours) == get_pod(theirs) == A_POD
    first, second = ((method, url, dict(headers)) for method, url, headers in server.requests)
    assert first == second
    our_pool, their_pool = (
        it.pool_manager(3).connection_pool_kw for it in (ours, LibraryCredentials(theirs))
    )
    for key in "socket_options", "maxsize":
        assert our_pool[key] == their_pool[key]


@pytest.mark.parametrize("authority", [by_file, by_data])
def test_a_kubeconfig_gives_the_request_that_the_package_would(secure, tmp_path, authority):
    assert_same_as_the_package(secure, kubeconfig(tmp_path, secure, authority(tmp_path / "own.crt")))


@pytest.mark.usefixtures("account")
def test_a_service_account_gives_the_request_that_the_package_would(secure):
    assert_same_as_the_package(secure, None)


@pytest.mark.usefixtures("account")
def test_an_ipv6_address_is_bracketed(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    assert read_token_credentials(None).host == load_credentials(None).host


@pytest.mark.parametrize("authority", [by_file, by_data])
def test_a_server_under_another_authority_is_not_sent_the_token(secure, tmp_path, authority):
    path = kubeconfig(tmp_path, secure, authority(certified(tmp_path, "other")[0]))
    with pytest.raises(Unreachable, match="certificate verify failed"):
        get_pod(read_token_credentials(path))
    assert not secure.requests


def test_a_token_that_the_kubelet_replaces_is_read_again(secure, account, pauses):
    secure.answers = [(200, A_POD)] * 2
    with closing(LiveApi(read_token_credentials(None))) as api:
        api.get(POD, "a", "default")
        (account / "token").write_text("second")
        pauses.append(60)
        api.get(POD, "a", "default")
    assert [headers["Authorization"] for *_, headers in secure.requests] == ["bearer first", "bearer second"]


@pytest.mark.parametrize(
    ("cluster", "user"),
    [
        ({"tls-server-name": "own.test"}, None),
        ({"insecure-skip-tls-verify": True}, None),
        ({}, {"token": "t", "client-certificate": "own.crt", "client-key": "own.key"}),
        ({}, {"tokenFile": "token"}),
    ],
)
@pytest.mark.usefixtures("account")
def test_any_other_setting_is_left_to_the_package(secure, tmp_path, cluster, user):
    path = kubeconfig(tmp_path, secure, by_file("own.crt") | cluster, user)
    assert read_token_credentials(path) is None
    secure.answers = [(200, A_POD)]
    if "insecure-skip-tls-verify" in cluster:
        assert not load_agent_credentials(path).verify_ssl
    else:
        assert get_pod(load_agent_credentials(path)) == A_POD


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
