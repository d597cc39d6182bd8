"""Credentials that are only a bearer token, as a pod's are, read without the `kubernetes` package.

Importing any part of that package loads its OAuth, HTTP and model libraries, which the agent would keep
for life. Whatever is unusual or wrong is left to the package, which handles or explains it.
"""

import base64
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import urllib3
import yaml
from urllib3.connection import HTTPConnection

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_CLUSTER_KEYS = {"server", "certificate-authority", "certificate-authority-data"}


@dataclass(frozen=True)
class TokenCredentials:
    """An HTTPS server that is reached without a proxy, its certificate authority, and a token for it."""

    host: str
    read_authorization: Callable[[], str]
    authority_file: str | None = None
    authority_pem: str | None = None

    uses_proxy = False
    has_client_certificate = False

    def authorization(self) -> str:
        return self.read_authorization()

    def pool_manager(self, connections: int) -> urllib3.PoolManager:
        # These are client-go's values, which the package uses too.
        keepalive = (
            (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
            (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
            (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15),
            (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 9),
        )
        return urllib3.PoolManager(
            cert_reqs="CERT_REQUIRED",
            ca_certs=self.authority_file,
            ca_cert_data=self.authority_pem,
            maxsize=connections,
            socket_options=[*HTTPConnection.default_socket_options, *keepalive],
        )


def read_token_credentials(kubeconfig: str | None) -> TokenCredentials | None:
    """Return the credentials in this kubeconfig, or else the pod's, or None if they need the package."""
    if getproxies().keys() - {"no"}:
        return None
    try:
        return _from_kubeconfig(kubeconfig) if kubeconfig else _from_service_account()
    except (OSError, LookupError, TypeError, AttributeError, ValueError, RecursionError, yaml.YAMLError):
        return None


def _from_service_account() -> TokenCredentials | None:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    token, authority = SERVICE_ACCOUNT_DIRECTORY / "token", SERVICE_ACCOUNT_DIRECTORY / "ca.crt"
    if not (host and port and token.read_text() and authority.read_text()):
        return None
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    # The kubelet replaces the token before it expires.
    return TokenCredentials(address, lambda: f"bearer {token.read_text()}", authority_file=str(authority))


def _from_kubeconfig(paths: str) -> TokenCredentials | None:
    if os.pathsep in paths:
        return None
    path = Path(paths).absolute()
    config = yaml.safe_load(path.read_text())
    context = _entry(config, "context", config["current-context"])
    cluster, user = _entry(config, "cluster", context["cluster"]), _entry(config, "user", context["user"])
    host, token = cluster["server"].rstrip("/"), user["token"]
    has_other_settings = cluster.keys() - _CLUSTER_KEYS or user.keys() - {"token"}
    if has_other_settings or not host.startswith("https://") or not token:
        return None
    authorization = f"Bearer {token}"
    if "certificate-authority-data" in cluster:
        pem = base64.standard_b64decode(cluster["certificate-authority-data"]).decode("ascii")
        return TokenCredentials(host, lambda: authorization, authority_pem=pem) if pem else None
    file = os.path.normpath(path.parent / cluster["certificate-authority"])
    return (
        TokenCredentials(host, lambda: authorization, authority_file=file) if Path(file).is_file() else None
    )


def _entry(config: Any, kind: str, name: str) -> Any:
    """Return the kubeconfig's first context, cluster or user of this name."""
    matches = [entry for entry in config[f"{kind}s"] if entry["name"] == name]
    return matches[0][kind]
