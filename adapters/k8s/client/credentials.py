"""Loads the credentials for a cluster: a named kubeconfig, the pod's service account, or ~/.kube/config.

Importing any part of the `kubernetes` package loads its OAuth, HTTP and model libraries, which the agent
would keep for life. So the package is imported only when it is called, and the agent reads its service
account without it. Every kubeconfig, and anything unusual or wrong, is left to the package.
"""

import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import getproxies

import urllib3
import yaml
from urllib3.connection import HTTPConnection

from core.errors import BadInput, Code

if TYPE_CHECKING:
    from kubernetes.client.configuration import Configuration

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# Tokens are renewed minutes before they expire.
_TOKEN_CACHE_SECONDS = 5
_REMEDY = "Give a kubeconfig with --kubeconfig or KUBECONFIG, or run inside a pod"


@dataclass(frozen=True)
class InClusterCredentials:
    """A pod's service account, for an API server that is reached without a proxy."""

    host: str
    token_file: Path
    ca_file: Path

    uses_proxy = False
    has_client_certificate = False

    def authorization(self) -> str:
        # The kubelet replaces the token before it expires.
        return f"bearer {self.token_file.read_text()}"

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
            ca_certs=str(self.ca_file),
            maxsize=connections,
            socket_options=[*HTTPConnection.default_socket_options, *keepalive],
        )


class LibraryCredentials:
    """Gives a `Configuration` of the `kubernetes` package the methods of `InClusterCredentials`."""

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


Credentials = InClusterCredentials | LibraryCredentials


class TokenCache:
    """Keeps the Authorization header for a few seconds, since computing it costs a fifth of a request."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._cached: tuple[float, str | None] | None = None
        """It holds the time at which the header was read, and the header."""

    def current(self) -> str | None:
        cached = self._cached
        if not cached or time.monotonic() - cached[0] > _TOKEN_CACHE_SECONDS:
            token = self._credentials.authorization()
            self._cached = cached = time.monotonic(), token
        return cached[1]

    def invalidate(self) -> None:
        self._cached = None


def load_agent_credentials(kubeconfig: str | None) -> "InClusterCredentials | Configuration":
    """Return what `load_credentials` would find, in the form that takes the least memory."""
    in_cluster = None if kubeconfig else _read_service_account()
    return in_cluster or load_credentials(kubeconfig)


def load_credentials(kubeconfig: str | None, context: str | None = None) -> "Configuration":
    """Load the credentials, or raise BadInput. `kubeconfig` may list several files, as KUBECONFIG does."""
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
        # The loader fails on a file of the wrong shape, with a message that would mean nothing to a user.
        cause = f"{source} does not hold clusters, users and contexts in YAML"
        raise BadInput(Code.BAD_KUBECONFIG, cause, "Check that it is the right file") from error
    except Exception as error:
        cause = f"{source} cannot be used: {getattr(error, 'strerror', None) or str(error).rstrip('.')}"
        raise BadInput(Code.BAD_KUBECONFIG, cause, "Check it with `kubectl config view`") from error
    return credentials


def _read_service_account() -> InClusterCredentials | None:
    """Return the pod's credentials, or None if there is a proxy or any part of them is missing."""
    if getproxies().keys() - {"no"}:
        return None
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    token_file, ca_file = SERVICE_ACCOUNT_DIRECTORY / "token", SERVICE_ACCOUNT_DIRECTORY / "ca.crt"
    try:
        if not (host and port and token_file.read_text() and ca_file.read_text()):
            return None
    except (OSError, ValueError):
        return None
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return InClusterCredentials(address, token_file=token_file, ca_file=ca_file)


def _load_kubeconfig(paths: str, context: str | None, credentials: "Configuration") -> None:
    from kubernetes import config

    if not any(Path(path).expanduser().exists() for path in paths.split(os.pathsep) if path):
        raise FileNotFoundError(paths)
    config.load_kube_config(paths, context, client_configuration=credentials, persist_config=False)
