"""What a container needs in order to use a card. Host paths are as the container runtime sees them."""

from dataclasses import dataclass

READ_ONLY = ("ro", "nosuid", "nodev", "rbind", "rprivate")


@dataclass(frozen=True)
class DeviceNode:
    path: str
    host_path: str


@dataclass(frozen=True)
class Mount:
    path: str
    host_path: str
    options: tuple[str, ...] = READ_ONLY


@dataclass(frozen=True)
class Hook:
    """A host program that the runtime calls once the container's file system is assembled."""

    host_path: str
    args: tuple[str, ...]
    env: tuple[str, ...] = ()


@dataclass(frozen=True)
class ContainerEdits:
    env: tuple[str, ...] = ()
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()

    def __add__(self, other: "ContainerEdits") -> "ContainerEdits":
        return ContainerEdits(
            self.env + other.env,
            self.device_nodes + other.device_nodes,
            self.mounts + other.mounts,
            self.hooks + other.hooks,
        )


# CUDA images say `all`, which under NVIDIA's runtime would hand over every card of the node.
ONLY_THESE_CARDS = ContainerEdits(env=("NVIDIA_VISIBLE_DEVICES=void",))
