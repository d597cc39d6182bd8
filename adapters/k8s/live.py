"""A real API server, through the Kubernetes client's credentials and connection pool."""

import json
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from urllib.parse import quote, urlencode

import urllib3
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import RESTClientObject

from adapters.k8s.api import DRA_GROUP, Json, Kind, Labels, NotFound, ref_of
from adapters.k8s.credentials import Token
from adapters.k8s.discovery import Discovery
from adapters.k8s.express import Answer, Express, can_serve
from adapters.k8s.failures import Expired, answered, status_object, unreachable
from adapters.k8s.field_managers import GPUDRA
from adapters.k8s.selection import JSON, Selection, selector
from adapters.k8s.throttling import PATIENCE_SECONDS, patiently
from core.problems import GpudraError

# Two tries, after the wait for a busy server, fit inside the 45 s that the kubelet gives a prepare.
_CONNECT_SECONDS, _READ_SECONDS = 5, 10
_ONE_RETRY = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)
# Of varying length, so that agents which started together do not renew their watches together for ever.
_WATCH_SECONDS = range(450, 750)
_PAGE_SIZE = 500
_PAGED_TRIES = 2
_CONNECTIONS = 16


class LiveApi:
    def __init__(self, credentials: Configuration, patience_seconds: float = PATIENCE_SECONDS) -> None:
        """`patience_seconds` bounds how long one request waits for a server that answers 429."""
        self._patience_seconds = patience_seconds
        credentials.connection_pool_maxsize = _CONNECTIONS
        credentials.keep_alive = True
        self.address = credentials.host.rstrip("/")
        self._token = Token(credentials)
        self._pool = RESTClientObject(credentials).pool_manager
        self._timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=_READ_SECONDS)
        self._express = (
            Express(credentials, _CONNECT_SECONDS, _READ_SECONDS) if can_serve(credentials) else None
        )
        self._discovery = Discovery(self.address, lambda path: self.call("GET", path))
        self.on_page: Callable[[Kind, int], None] = lambda _kind, _objects: None

    def version_of(self, kind: Kind) -> str:
        if kind.group != DRA_GROUP:
            return f"{kind.group}/v1".lstrip("/")
        return f"{DRA_GROUP}/{self._discovery.version_of(kind)}"

    def server_version(self) -> str:
        return str(self.call("GET", "/version").get("gitVersion", "unknown"))

    def get(self, kind: Kind, name: str, namespace: str = "") -> Json:
        path = self._path(kind, namespace, name)
        if not (express := self._express):
            return self.call("GET", path)
        return patiently(lambda: self._get_express(express, path), self._patience_seconds)

    def find(
        self,
        kind: Kind,
        namespace: str = "",
        fields: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> list[Json]:
        selection = Selection(namespace, selector(fields or {}), _label_selector(labels or {}))
        for _ in range(_PAGED_TRIES):
            with suppress(Expired):
                return _items(self.pages(kind, selection))
        # A list in one piece has no token to expire.
        return _items(self.pages(kind, selection, size=None))

    def pages(self, kind: Kind, selection: Selection, size: int | None = _PAGE_SIZE) -> Iterator[Json]:
        """All are of one moment, which their resourceVersion names. Raises Expired if that is lost midway."""
        query = {"limit": size, **selection.query} if size else selection.query
        accept = selection.accept("PartialObjectMetadataList")
        while True:
            page = self.call(
                "GET", f"{self._path(kind, selection.namespace)}?{urlencode(query)}", None, accept
            )
            self.on_page(kind, len(page.get("items") or ()))
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def create(self, kind: Kind, body: Json) -> Json:
        return self.call("POST", self._path(kind, body["metadata"].get("namespace", "")), body)

    def try_create(self, kind: Kind, body: Json) -> Json:
        return self.call(
            "POST", f"{self._path(kind, body['metadata'].get('namespace', ''))}?dryRun=All", body
        )

    def replace(self, kind: Kind, body: Json) -> Json:
        ref = ref_of(body)
        return self.call("PUT", self._path(kind, ref.namespace, ref.name), body)

    def patch(self, kind: Kind, name: str, namespace: str, merge_patch: Json, manager: str = "") -> Json:
        query = f"?{urlencode({'fieldManager': manager})}" if manager else ""
        return self.call("PATCH", self._path(kind, namespace, name) + query, merge_patch)

    def patch_status(self, kind: Kind, name: str, namespace: str, merge_patch: Json) -> Json:
        return self.call("PATCH", f"{self._path(kind, namespace, name)}/status", merge_patch)

    def delete(self, kind: Kind, name: str, namespace: str = "") -> None:
        with suppress(NotFound):
            self.call("DELETE", self._path(kind, namespace, name), {"propagationPolicy": "Background"})

    def watch(self, kind: Kind, fields: Mapping[str, str]) -> Iterator[Json]:
        return self._watch(kind, Selection(fields=selector(fields)), {})

    def changes(self, kind: Kind, selection: Selection, since_version: str) -> Iterator[Json]:
        """Returns once the watch is open. Gives what happened after that version, and bookmarks."""
        return self._watch(kind, selection, {"resourceVersion": since_version, "allowWatchBookmarks": "true"})

    def call(self, method: str, path: str, body: Json | None = None, accept: str = JSON) -> Json:
        response = self._send(method, path, body, self._timeout, stream=False, accept=accept)
        with self._explained():
            answer: Json = json.loads(response.data)
        return answer

    def read_text(self, path: str) -> str:
        return self._send("GET", path, None, self._timeout, stream=False).data.decode(errors="replace")

    def close(self) -> None:
        self._pool.clear()
        if self._express:
            self._express.close()

    def _watch(self, kind: Kind, selection: Selection, start: Mapping[str, str]) -> Iterator[Json]:
        seconds = random.choice(_WATCH_SECONDS)
        query = urlencode({"watch": 1, "timeoutSeconds": seconds, **selection.query, **start})
        path, accept = (
            f"{self._path(kind, selection.namespace)}?{query}",
            selection.accept("PartialObjectMetadata"),
        )
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds + 30)
        return self._events(self._send("GET", path, None, timeout, stream=True, accept=accept))

    def _events(self, response: urllib3.BaseHTTPResponse) -> Iterator[Json]:
        with self._explained(), response:
            yield from map(json.loads, response)

    def _get_express(self, express: Express, path: str) -> Json:
        with self._explained():
            answer = express.get(path, self._headers(JSON))
            if answer.status >= 300:
                raise self._failure(path, answer)
            body: Json = json.loads(answer.content)
        return body

    def _send(
        self,
        method: str,
        path: str,
        body: Json | None,
        timeout: urllib3.Timeout,
        stream: bool,
        accept: str = JSON,
    ) -> urllib3.BaseHTTPResponse:
        return patiently(
            lambda: self._send_once(method, path, body, timeout, stream, accept), self._patience_seconds
        )

    def _send_once(
        self, method: str, path: str, body: Json | None, timeout: urllib3.Timeout, stream: bool, accept: str
    ) -> urllib3.BaseHTTPResponse:
        with self._explained():
            headers = self._headers(accept)
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else JSON
            if not stream:
                # The server packs only large answers. A fleet's lists are tens of MiB, and shrink manyfold.
                headers["Accept-Encoding"] = "gzip"
            response = self._pool.urlopen(
                method,
                self.address + path,
                redirect=False,
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=timeout,
                retries=_ONE_RETRY,
                preload_content=not stream,
            )
            if response.status >= 300:
                retry_after = response.headers.get("Retry-After", "")
                raise self._failure(path, Answer(response.status, response.data, retry_after))
        return response

    def _headers(self, accept: str) -> dict[str, str]:
        headers = {"Accept": accept, "User-Agent": GPUDRA}
        return headers | {"Authorization": token} if (token := self._token.current()) else headers

    def _failure(self, path: str, answer: Answer) -> GpudraError:
        status, details = answer.status, status_object(answer.content)
        if status == 404 and not details.get("details"):
            # Not an object but the whole path is missing: an upgrade may have retired our version.
            self._discovery.forget(path)
        if status == 401:
            self._token.doubt()
        return answered(self.address, status, details, answer.retry_after)

    def _path(self, kind: Kind, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
        collection = f"/{'apis' if kind.group else 'api'}/{self.version_of(kind)}{scope}/{kind.plural}"
        return f"{collection}/{quote(name, safe='')}" if name else collection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise unreachable(self.address, error) from error


def _items(pages: Iterator[Json]) -> list[Json]:
    return [body for page in pages for body in page.get("items") or ()]


def _label_selector(labels: Labels) -> str:
    return ",".join(
        f"{key}={wanted}" if isinstance(wanted, str) else f"{key} in ({','.join(wanted)})"
        for key, wanted in labels.items()
    )
