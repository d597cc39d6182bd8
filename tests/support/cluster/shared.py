"""The clusters that a run's tests share."""

from contextlib import ExitStack

from . import programs
from .clusters import CLUSTERS
from .fixtures import require_node
from .node import Node
from .programs import DEFAULT_VERSION


class SharedNodes:
    """Starts each kind of cluster when it is first asked for."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._running: dict[str, ExitStack] = {}

    def get(self, kind: str) -> Node:
        require_node()
        if (kind := _canonical(kind)) not in self._nodes:
            self._running[kind] = ExitStack()
            self._nodes[kind] = self._running[kind].enter_context(Node(**CLUSTERS[kind]))
        return self._nodes[kind]

    def stop(self, kind: str) -> None:
        if self._nodes.pop(kind, None):
            self._running.pop(kind).close()

    def stop_all(self) -> None:
        with ExitStack() as stopping:
            for kind in self._nodes:
                stopping.callback(self.stop, kind)


def rare_kind(item) -> str | None:
    """Return the kind of cluster that a test is parametrized with, unless that is the main one."""
    params = item.callspec.params if item.get_closest_marker("cluster") and hasattr(item, "callspec") else {}
    kind = params.get("real") or params.get("world")
    return _canonical(kind) if kind and kind != "main" else None


def _canonical(kind: str) -> str:
    """Without given programs, one node does for the default release and for its own number."""
    is_same = kind == "default" and not programs.given_directory()
    return DEFAULT_VERSION.rpartition(".")[0] if is_same else kind
