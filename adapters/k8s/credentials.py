"""Finds the cluster: a kubeconfig that was named, the pod's service account, or ~/.kube/config.

The `kubernetes` package is imported only when it is called, since an agent with a token does without it.
"""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import urllib3
import yaml

from adapters.k8s.token_credentials import TokenCredentials, read_token_credentials
from core.problems import BadInput, Code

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
