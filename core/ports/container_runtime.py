"""Declares the container runtime that the node's kubelet uses, and what it can do for GPU pods."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from core.errors import Code, Unreachable

CONTAINERD, CRI_O = "containerd", "cri-o"
FIRST_WITH_CDI = {CONTAINERD: "1.7", CRI_O: "1.23"}


@dataclass(frozen=True)
class RuntimeInfo:
    """This is what a container runtime can do for GPU pods. A fact that is None is not known."""

    name: str = ""
    version: str = ""
    cdi_enabled: bool | None = None
    spec_dirs: tuple[str, ...] = ()
    """The runtime looks for CDI specs in these directories."""
    reads_our_specs: bool | None = None
    handlers: Mapping[str, bool | None] = field(default_factory=dict)
    """This says, by name, whether each runs NVIDIA's runtime or its hook. It is empty if none is known."""
    default_handler: str = ""
    """A pod that has no RuntimeClass gets this handler."""

    @classmethod
    def named(cls, runtime_version: str) -> "RuntimeInfo":
        """Describe a runtime from only the Node's containerRuntimeVersion, such as containerd://1.7.24."""
        name, _, version = runtime_version.partition("://")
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


class ContainerRuntime(Protocol):
    def describe(self, runtime_version: str) -> RuntimeInfo:
        """Ask the runtime for the config that it is running with, within a deadline and changing nothing.

        `node_says` is the Node's containerRuntimeVersion, or empty. It tells the kubelet's runtime from
        another on the same machine. Raises RuntimeUnknown.
        """
