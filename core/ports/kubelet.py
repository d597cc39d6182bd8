"""The kubelet's side of the device-plugin API."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from core.model.device_plugin import ContainerAllocation, PluginDevice, PodDevice


class DevicePluginAdvertiser(Protocol):
    def advertise(self, resources: Mapping[str, Sequence[PluginDevice]]) -> None:
        """Make the kubelet know exactly these resources and units.

        A repeat is cheap, and registers again whatever a kubelet restart has undone. Raises Unreachable
        (RegistrationFailed) after doing what it can; calling again finishes the work.
        """

    def stop(self) -> None:
        """The node keeps its capacity, with every unit unhealthy, until the next `advertise`."""


class PodResources(Protocol):
    def assignments(self) -> Sequence[PodDevice]:
        """Units of every resource that pods hold now. The kubelet leaves out those of init containers.

        Raises Unreachable (HoldersUnknown).
        """


class AllocateService(Protocol):
    """What the kubelet asks of the core. Either call may raise GpudraError; neither waits for long."""

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]: ...

    def allocate(self, resource: str, device_ids: Sequence[str]) -> ContainerAllocation: ...
