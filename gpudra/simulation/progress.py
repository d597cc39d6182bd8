"""Says how far a simulation has come, by watching its API server."""

from collections.abc import Callable

from adapters.k8s.api import NODE, POD, Json
from adapters.k8s.memory.api_server import MemoryApi

Show = Callable[[str], None]

_SHOWN_EVERY = 100


class Progress:
    """Counts the nodes that have a report, and the pods that have been created, placed and started."""

    def __init__(self, api: MemoryApi, nodes: int, show: Show) -> None:
        self._show = show
        self._nodes = nodes
        self._reported: set[str] = set()
        self._pods = self._placed = self._started = 0
        api.observe(NODE, self._on_node)
        api.observe(POD, self._on_pod)

    def _on_node(self, _old: Json | None, new: Json | None) -> None:
        if new and "annotations" in new["metadata"] and new["metadata"]["name"] not in self._reported:
            self._reported.add(new["metadata"]["name"])
            self._step("Started {:,} of {:,} nodes", len(self._reported), self._nodes)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if not old:
            self._pods += 1
            self._step("Created {:,} pods", self._pods)
        elif new and new["spec"].get("nodeName") and not old["spec"].get("nodeName"):
            self._placed += 1
            self._step("Placed {:,} of {:,} pods", self._placed, self._pods)
        elif new and _is_running(new) and not _is_running(old):
            self._started += 1
            self._step("Started {:,} of {:,} pods", self._started, self._pods)

    def _step(self, text: str, done: int, *total: int) -> None:
        if done % _SHOWN_EVERY == 0 or (done,) == total:
            self._show(text.format(done, *total))


def _is_running(pod: Json) -> bool:
    return "status" in pod and pod["status"].get("phase") == "Running"
