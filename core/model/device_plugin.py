"""The values of the device-plugin API, in which the kubelet hands out whole GPUs or replicas by id."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from core.model.container_edits import DeviceNode, Mount
from core.model.node_status import NamespacedName

_REPLICA_MARK = "::"


@dataclass(frozen=True)
class PluginDevice:
    id: str
    """A GPU's UUID, or `<uuid>::<n>` for one of its replicas."""
    healthy: bool = True
    numa_node: int | None = None


@dataclass(frozen=True)
class ContainerAllocation:
    """What one container is given."""

    env: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    device_nodes: tuple[DeviceNode, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    cdi_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class PodDevice:
    """One unit that the kubelet has given to a container."""

    namespace: str
    pod: str
    resource: str
    unit: str

    @property
    def pod_name(self) -> NamespacedName:
        return NamespacedName(self.namespace, self.pod)


def plugin_device_ids(uuid: str, replicas: int) -> list[str]:
    return [uuid] if replicas == 1 else [f"{uuid}{_REPLICA_MARK}{number}" for number in range(replicas)]


def gpu_of(unit_id: str) -> str:
    return unit_id.partition(_REPLICA_MARK)[0]
