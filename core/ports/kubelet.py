"""Declares the kubelet's side of the device-plugin API, and what the kubelet asks of the core."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from core.model.device_plugin import ContainerAllocation, PluginDevice, PodDevice


class DevicePluginAdvertiser(Protocol):
    def advertise(self, resources: Mapping[str, Sequence[PluginDevice]]) -> None:
        """Make the kubelet know exactly these resources and their devices.

        A repeat is cheap, and registers again whatever a kubelet restart has undone. Raises Unreachable
        (RegistrationFailed) after doing what it can; calling again finishes the work.
        """

    def stop(self) -> None:
        """Stop advertising.

        The node keeps its capacity, with every device unhealthy, until the next `advertise`.
        """


class PodResources(Protocol):
    """Reads the kubelet's pod-resources API."""

    def pod_devices(self) -> Sequence[PodDevice]:
        """Return the devices of every resource that pods hold now.

        The kubelet leaves out those of init containers. Raises Unreachable (HoldersUnknown).
        """


class AllocateService(Protocol):
    """Answers the kubelet's GetPreferredAllocation and Allocate.

    Either call may raise GpudraError; neither waits for long.
    """

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]: ...

    def allocate(self, resource: str, device_ids: Sequence[str]) -> ContainerAllocation: ...
