"""The agent's own Node object: followed through a watch, and written only where it differs."""

import logging
import threading
from collections.abc import Callable, Mapping

from adapters.k8s.api import NODE, Api, Conflict, Json, NotFound, WatchableApi, dig
from adapters.k8s.field_managers import GPUDRA, label_managers
from core.problems import Code, Refusal

_log = logging.getLogger(__name__)


class OwnNode:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = name
        self._seeing = threading.RLock()
        self._seen: Json | None = None
        self._warned: set[tuple[str, str]] = set()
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
        """Set these, where None removes one. A label that someone else wrote is left as it is."""
        try:
            self._mark(annotations, labels or {})
        except Conflict:
            self.refresh()
            self._mark(annotations, labels or {})

    def _mark(self, annotations: Mapping[str, str | None], labels: Mapping[str, str | None]) -> None:
        before = self.read()
        changes: Json = {
            "annotations": _differing(annotations, before["metadata"].get("annotations") or {}),
            "labels": self._label_changes(before, labels),
        }
        if changes["labels"]:
            # Someone may have taken a label over since the Node was last seen.
            changes["resourceVersion"] = before["metadata"]["resourceVersion"]
        if patch := {section: entries for section, entries in changes.items() if entries}:
            answer = self._api.patch(NODE, self._name, "", {"metadata": patch}, GPUDRA)
            with self._seeing:
                # Otherwise the watch has spoken meanwhile, perhaps of something newer than this answer.
                if self._seen is before:
                    self._see(answer)

    def _label_changes(self, node: Json, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
        """A label whose writer is not recorded is kept current, but never removed."""
        present = node["metadata"].get("labels") or {}
        differing = _differing(wanted, present)
        managers = label_managers(node) if differing else {}
        changes = {}
        for key, value in differing.items():
            if others := managers.get(key, set()) - {GPUDRA}:
                self._warn_once(f"{key}={present.get(key)}", " and ".join(sorted(others)), value)
            elif value is not None or key in managers:
                changes[key] = value
        return changes

    def _warn_once(self, label: str, writers: str, wanted: str | None) -> None:
        if wanted is not None and (label, wanted) not in self._warned:
            self._warned.add((label, wanted))
            message = "The label %s was written by %s, so it stays. Remove it to have gpudra's value, %s"
            _log.warning(message, label, writers, wanted)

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
