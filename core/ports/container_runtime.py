"""What a node's container runtime can do for GPU pods. Any fact that is None is not known."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from core.errors import Code, Unreachable

# MERGED: What a node's container runtime can do for GPU pods. Any fact that is None is not known.


CONTAINERD, CRI_O = "containerd", "cri-o"
FIRST_WITH_CDI = {CONTAINERD: "1.7", CRI_O: "1.23"}


@dataclass(frozen=True)
class RuntimeInfo:
    name: str = ""
    version: str = ""
    cdi_enabled: bool | None = None
    spec_dirs: tuple[str, ...] = ()
    """Where it looks for CDI specs."""
    reads_our_specs: bool | None = None
    handlers: Mapping[str, bool | None] = field(default_factory=dict)
    """By name, whether each runs NVIDIA's container runtime or its hook. Empty if they are not known."""
    default_handler: str = ""
    """The handler of a pod that has no RuntimeClass."""

    @classmethod
    def named(cls, node_says: str) -> "RuntimeInfo":
        """Make one of which only the Node's word is known, such as containerd://1.7.24."""
        name, _, version = node_says.partition("://")
        return cls(name, version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip() or "the container runtime"


class RuntimeUnknown(Unreachable):
    def __init__(self, cause: str) -> None:
        remedy = (
            "Check that it runs, and name its socket with --container-runtime-endpoint or the chart's "
            "containerRuntimeEndpoint; a pod sees it only through --host-root"
        )
        super().__init__(Code.RUNTIME_UNKNOWN, cause, remedy)


# MERGED: The container runtime that the node's kubelet uses.


class ContainerRuntime(Protocol):
    def describe(self, node_says: str) -> RuntimeInfo:
        """Ask the runtime for the config that it is running with. Changes nothing, and has a deadline.

        `node_says` is the Node's containerRuntimeVersion, or empty. It tells the kubelet's runtime from
        another on the same machine. Raises RuntimeUnknown.
        """
