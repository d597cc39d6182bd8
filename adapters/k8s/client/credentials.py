"""Finds the cluster: a kubeconfig that was named, the pod's service account, or ~/.kube/config.

The `kubernetes` package is imported only when it is called, since an agent with a token does without it.
"""

import base64
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.request import getproxies

import urllib3
import yaml
from urllib3.connection import HTTPConnection

from core.errors import BadInput, Code

# MERGED: Credentials that are only a bearer token, as a pod's are, read without the `kubernetes` package.
# MERGED: Importing any part of that package loads its OAuth, HTTP and model libraries, which the agent would keep
# MERGED: for life. Whatever is unusual or wrong is left to the package, which handles or explains it.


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


# MERGED: Finds the cluster: a kubeconfig that was named, the pod's service account, or ~/.kube/config.
# MERGED: The `kubernetes` package is imported only when it is called, since an agent with a token does without it.


if TYPE_CHECKING:
    from kubernetes.client.configuration import Configuration

# Tokens are renewed minutes before they expire.
_TOKEN_KEPT_SECONDS = 5
_REMEDY = "Give a kubeconfig with --kubeconfig or KUBECONFIG, or run inside a pod"


class LibraryCredentials:
    """Credentials that the `kubernetes` package has read, with the methods of `TokenCredentials`."""

    def __init__(self, configuration: "Configuration") -> None:
        self._configuration = configuration
        self.host: str = configuration.host

    @property
    def uses_proxy(self) -> bool:
        return bool(self._configuration.proxy)

    @property
    def has_client_certificate(self) -> bool:
        return bool(self._configuration.cert_file)

    def authorization(self) -> str | None:
        return self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization")

    def pool_manager(self, connections: int) -> urllib3.PoolManager:
        from kubernetes.client.rest import RESTClientObject

        self._configuration.connection_pool_maxsize = connections
        self._configuration.keep_alive = True
        return RESTClientObject(self._configuration).pool_manager


Credentials = TokenCredentials | LibraryCredentials


class Token:
    """The client works out its token afresh for each request, which costs a fifth of sending one."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._known: tuple[float, str | None] | None = None

    def current(self) -> str | None:
        if not (known := self._known) or time.monotonic() - known[0] > _TOKEN_KEPT_SECONDS:
            token = self._credentials.authorization()
            self._known = known = time.monotonic(), token
        return known[1]

    def doubt(self) -> None:
        self._known = None


def load_agent_credentials(kubeconfig: str | None) -> "TokenCredentials | Configuration":
    """Return what `load_credentials` would find, in the form that takes the least memory."""
    return read_token_credentials(kubeconfig) or load_credentials(kubeconfig)


def load_credentials(kubeconfig: str | None, context: str | None = None) -> "Configuration":
    """`kubeconfig` may list several files, as KUBECONFIG does."""
    from kubernetes import config
    from kubernetes.client.configuration import Configuration

    credentials = Configuration()
    in_pod = not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    source = "The pod's service account" if in_pod else f"The kubeconfig {kubeconfig or '~/.kube/config'}"
    try:
        if in_pod:
            config.load_incluster_config(credentials)
        else:
            _load_kubeconfig(kubeconfig or "~/.kube/config", context, credentials)
    except FileNotFoundError as error:
        raise BadInput(Code.BAD_KUBECONFIG, f"{source} does not exist", _REMEDY) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"{source} is not valid YAML at line {line}: {error.problem}"
        raise BadInput(Code.BAD_KUBECONFIG, cause, "Correct it") from error
    except (TypeError, AttributeError, RecursionError, UnicodeError, yaml.YAMLError) as error:
        # The loader trips over a file of the wrong shape, and its words would mean nothing to a user.
        cause = f"{source} does not hold clusters, users and contexts in YAML"
        raise BadInput(Code.BAD_KUBECONFIG, cause, "Check that it is the right file") from error
    except Exception as error:
        cause = f"{source} cannot be used: {getattr(error, 'strerror', None) or str(error).rstrip('.')}"
        raise BadInput(Code.BAD_KUBECONFIG, cause, "Check it with `kubectl config view`") from error
    return credentials


def _load_kubeconfig(paths: str, context: str | None, credentials: "Configuration") -> None:
    from kubernetes import config

    if not any(Path(path).expanduser().exists() for path in paths.split(os.pathsep) if path):
        raise FileNotFoundError(paths)
    config.load_kube_config(paths, context, client_configuration=credentials, persist_config=False)
