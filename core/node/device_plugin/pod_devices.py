"""Follows which pods have which devices of the device-plugin API, as the kubelet lists them."""

from collections.abc import Sequence
from contextlib import suppress

from core.concurrency import Trigger, Triggers
from core.errors import Unreachable
from core.model.config import ServingApi
from core.model.device_plugin import PodDevice
from core.node.device_plugin.setup import GpuSetupQueue
from core.ports.kubelet import PodResources


class PodDeviceTracker:
    """Caches the kubelet's list of the devices that pods hold.

    One thread refreshes it. Others read `assignments`, which is replaced whole.
    """

    def __init__(self, kubelet: PodResources, setup: GpuSetupQueue, triggers: Triggers) -> None:
        self._kubelet = kubelet
        self._setup = setup
        self._triggers = triggers
        self._has_answered = False
        self.pod_devices: Sequence[PodDevice] = ()

    def refresh(self) -> None:
        """Ask the kubelet, unless it is known that no pod can have a device of the device-plugin API."""
        offers = plan.offers.values() if (plan := self._setup.plan) else ()
        uses_device_plugin = any(it.serving_api is ServingApi.DEVICE_PLUGIN for it in offers)
        if not self._has_answered or self.pod_devices or uses_device_plugin:
            with suppress(Unreachable):
                before, self.pod_devices = self.pod_devices, tuple(self._kubelet.pod_devices())
                self._has_answered = True
                if self.pod_devices != before:
                    self._triggers.fire(Trigger.POD_DEVICES)
