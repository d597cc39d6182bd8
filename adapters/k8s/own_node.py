"""The agent's own Node object: followed through a watch, and written only where it differs."""

import threading
from collections.abc import Callable, Mapping

from adapters.k8s.api import NODE, Api, Json, NotFound, WatchableApi, dig
from core.problems import Code, Refusal


class OwnNode:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = name
        self._seeing = threading.RLock()
        self._seen: Json | None = None
        self.on_change: Callable[[], None] = lambda: None

    def read(self) -> Json:
        """As last seen, or from the server if it never was."""
        return self._seen or self.refresh()

    def labels(self) -> Mapping[str, str]:
        return dig(self.read(), "metadata", "labels") or {}

    def annotations(self) -> Mapping[str, str]:
        return dig(self.read(), "metadata", "annotations") or {}

    def runtime_version(self) -> str:
        return dig(self._seen, "status", "nodeInfo", "containerRuntimeVersion") or ""

    def kubelet_version(self) -> str:
        return dig(self._seen, "status", "nodeInfo", "kubeletVersion") or ""

    def refresh(self) -> Json:
        try:
            return self._see(self._api.get(NODE, self._name))
        except NotFound as error:
            cause = f"The cluster has no node named {self._name}"
            raise Refusal(
                Code.BAD_FLAG, cause, "Give this node's name with --node-name or NODE_NAME"
            ) from error

    def watch(self, api: WatchableApi) -> None:
        """Blocks for the length of one watch."""
        for event in api.watch(NODE, {"metadata.name": self._name}):
            if event["type"] in ("ADDED", "MODIFIED"):
                self._see(event["object"])

    def mark(
        self, annotations: Mapping[str, str | None], labels: Mapping[str, str | None] | None = None
    ) -> None:
        """Set these, where None removes one, and leave all others alone."""
        changes = {
            "annotations": _differing(annotations, self.annotations()),
            "labels": _differing(labels or {}, self.labels()),
        }
        if patch := {section: entries for section, entries in changes.items() if entries}:
            before = self._seen
            answer = self._api.patch(NODE, self._name, "", {"metadata": patch})
            with self._seeing:
                # Otherwise the watch has spoken meanwhile, perhaps of something newer than this answer.
                if self._seen is before:
                    self._see(answer)

    def _see(self, node: Json) -> Json:
        with self._seeing:
            before, self._seen = self._seen, node
        if any(
            dig(before, "metadata", part) != node["metadata"].get(part) for part in ("labels", "annotations")
        ):
            self.on_change()
        return node


def _differing(wanted: Mapping[str, str | None], present: Mapping[str, str]) -> dict[str, str | None]:
    return {name: value for name, value in wanted.items() if present.get(name) != value}
