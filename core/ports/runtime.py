"""The container runtime that the node's kubelet uses."""

from typing import Protocol

from core.runtime import Runtime


class ContainerRuntime(Protocol):
    def describe(self, node_says: str) -> Runtime:
        """Ask the runtime for the config that it is running with. Changes nothing, and has a deadline.

        `node_says` is the Node's containerRuntimeVersion, or empty. It tells the kubelet's runtime from
        another on the same machine. Raises RuntimeUnknown.
        """
