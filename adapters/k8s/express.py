"""Reads of one object, on connections of the standard library's own.

Every prepare waits for one, and urllib3 would add half to its cost. All else uses the client's pool.
"""

import ssl
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from kubernetes.client.configuration import Configuration
from kubernetes.utils.keepalive import tcp_keepalive_socket_options


class Answer(NamedTuple):
    status: int
    content: bytes
    retry_after: str


def can_serve(credentials: Configuration) -> bool:
    """Only the usual case. Whatever else a kubeconfig may ask for is left to the client."""
    return credentials.verify_ssl and not (credentials.proxy or credentials.tls_server_name)


class Express:
    """For any thread."""

    def __init__(self, credentials: Configuration, connect_seconds: float, read_seconds: float) -> None:
        self._credentials = credentials
        self._address = urlsplit(credentials.host.rstrip("/"))
        self._connect_seconds = connect_seconds
        self._read_seconds = read_seconds
        self._idle: deque[HTTPConnection] = deque()
        self._context: ssl.SSLContext | None = None

    def get(self, path: str, headers: Mapping[str, str]) -> Answer:
        """Tries twice, since an idle connection may have been closed."""
        with suppress(OSError, HTTPException):
            return self._exchange(self._take_idle() or self._connection(), path, headers)
        self.close()
        return self._exchange(self._connection(), path, headers)

    def close(self) -> None:
        """Certificates are then read afresh, in case they have been renewed."""
        self._context = None
        while connection := self._take_idle():
            connection.close()

    def _exchange(self, connection: HTTPConnection, path: str, headers: Mapping[str, str]) -> Answer:
        try:
            if not connection.sock:
                self._open(connection)
            connection.request("GET", self._address.path + path, headers=headers)
            response = connection.getresponse()
            answer = Answer(response.status, response.read(), response.getheader("Retry-After", ""))
        except BaseException:
            connection.close()
            raise
        if len(self._idle) < self._credentials.connection_pool_maxsize:
            self._idle.append(connection)
        else:
            connection.close()
        return answer

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def _connection(self) -> HTTPConnection:
        if self._address.scheme == "http":
            return HTTPConnection(self._address.netloc, timeout=self._connect_seconds)
        if not (context := self._context):
            context = ssl.create_default_context(cafile=self._credentials.ssl_ca_cert)
            if self._credentials.cert_file:
                context.load_cert_chain(self._credentials.cert_file, self._credentials.key_file)
            self._context = context
        return HTTPSConnection(self._address.netloc, timeout=self._connect_seconds, context=context)

    def _open(self, connection: HTTPConnection) -> None:
        connection.connect()
        connection.sock.settimeout(self._read_seconds)
        for option in tcp_keepalive_socket_options():
            connection.sock.setsockopt(*option)
