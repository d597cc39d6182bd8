"""A real API server: the paths, lists and watches of its objects."""

import copy
import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self
from urllib.parse import quote, urlencode

from adapters.k8s.api import DRA_GROUP, Json, Kind, Labels, NotFound, ref_of
from adapters.k8s.credentials import LibraryCredentials
from adapters.k8s.discovery import Discovery
from adapters.k8s.failures import Expired
from adapters.k8s.http_client import HttpClient, Request
from adapters.k8s.resumption import Events, FellBehind, resumed
from adapters.k8s.selection import JSON, Selection, selector
from adapters.k8s.throttling import PATIENCE_SECONDS
from adapters.k8s.token_credentials import TokenCredentials

if TYPE_CHECKING:
    from kubernetes.client.configuration import Configuration

_log = logging.getLogger(__name__)

# Two tries, after the wait for a busy server, fit inside the 45 s that the kubelet gives a prepare.
_READ_SECONDS = 10
# The server is asked to end a watch this soon, so one that outlasts that by the grace has gone silent. With
# the time to connect again, that is under a minute. Lengths vary, so that agents do not renew together.
_WATCH_SECONDS = range(40, 49)
_WATCH_GRACE_SECONDS = 5
_RELIST_SECONDS = range(450, 750)
_PAGE_SIZE = 500
_PAGED_TRIES = 2


class LiveApi:
    def __init__(
        self, credentials: "TokenCredentials | Configuration", patience_seconds: float = PATIENCE_SECONDS
    ) -> None:
        """`patience_seconds` bounds how long one request waits for a server that answers 429."""
        access = credentials if isinstance(credentials, TokenCredentials) else LibraryCredentials(credentials)
        # A path that is missing as a whole may be of a version that an upgrade has retired.
        self._http = HttpClient(access, patience_seconds, lambda path: self._discovery.forget(path))
        self._read_seconds: float = _READ_SECONDS
        self.address = self._http.address
        self._discovery: Discovery = Discovery(self.address, lambda path: self.call("GET", path))
        self.on_page: Callable[[Kind, int], None] = lambda _kind, _objects: None

    def with_deadline(self, seconds: float) -> Self:
        """Return a view of this client that gives up on a silent connection after that long at most."""
        view = copy.copy(self)
        view._read_seconds = min(seconds, self._read_seconds)
        return view

    def version_of(self, kind: Kind) -> str:
        if kind.group != DRA_GROUP:
            return f"{kind.group}/v1".lstrip("/")
        return f"{DRA_GROUP}/{self._discovery.version_of(kind)}"

    def server_version(self) -> str:
        return str(self.call("GET", "/version").get("gitVersion", "unknown"))

    def get(self, kind: Kind, name: str, namespace: str = "") -> Json:
        return self.call("GET", self._path(kind, namespace, name))

    def find(
        self,
        kind: Kind,
        namespace: str = "",
        fields: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> list[Json]:
        selection = Selection(namespace, selector(fields or {}), _label_selector(labels or {}))
        return _items(self._list(kind, selection))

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
        # A watch with no version would list too, but names no version at which it could be resumed.
        selection = Selection(fields=selector(fields))
        return self._follow(kind, selection, self._list(kind, selection))

    def changes(self, kind: Kind, selection: Selection, since_version: str) -> Events:
        """Open one short watch, which gives what happened after that version, and bookmarks."""
        seconds = random.choice(_WATCH_SECONDS)
        start = {"resourceVersion": since_version, "allowWatchBookmarks": "true"}
        query = urlencode({"watch": 1, "timeoutSeconds": seconds, **selection.query, **start})
        path = f"{self._path(kind, selection.namespace)}?{query}"
        accept = selection.accept("PartialObjectMetadata")
        return self._http.stream_json(Request("GET", path, seconds + _WATCH_GRACE_SECONDS, accept=accept))

    def call(self, method: str, path: str, body: Json | None = None, accept: str = JSON) -> Json:
        return self._http.read_json(Request(method, path, self._read_seconds, body, accept))

    def read_text(self, path: str) -> str:
        return self._http.read(Request("GET", path, self._read_seconds)).decode(errors="replace")

    def close(self) -> None:
        self._http.close()

    def _list(self, kind: Kind, selection: Selection) -> list[Json]:
        for _ in range(_PAGED_TRIES):
            with suppress(Expired):
                return list(self.pages(kind, selection))
        # A list in one piece has no token to expire.
        return list(self.pages(kind, selection, size=None))

    def _follow(self, kind: Kind, selection: Selection, pages: list[Json]) -> Iterator[Json]:
        ends_at = time.monotonic() + random.choice(_RELIST_SECONDS)
        for body in _items(pages):
            yield {"type": "ADDED", "object": body}
        open_watch, version = partial(self.changes, kind, selection), pages[0]["metadata"]["resourceVersion"]
        try:
            yield from resumed(kind, open_watch, version, lambda: time.monotonic() >= ends_at)
        except FellBehind as error:
            _log.info("The watch of %s starts again from a new list: %s", kind.plural, error)

    def _path(self, kind: Kind, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
        collection = f"/{'apis' if kind.group else 'api'}/{self.version_of(kind)}{scope}/{kind.plural}"
        return f"{collection}/{quote(name, safe='')}" if name else collection


def _items(pages: list[Json]) -> list[Json]:
    return [body for page in pages for body in page.get("items") or ()]


def _label_selector(labels: Labels) -> str:
    return ",".join(
        f"{key}={wanted}" if isinstance(wanted, str) else f"{key} in ({','.join(wanted)})"
        for key, wanted in labels.items()
    )
