"""These helpers read what an agent on a real node offers, and act as its operator."""

from adapters.k8s.api import NODE, SLICE
from adapters.k8s.codecs.resource_slices import decode_device
from tests.support.cluster import wait_for
from tests.support.real_namespace import GPUDRA


def published(real):
    slices = real.api.find(SLICE)
    return [decode_device(entry) for body in slices for entry in body["spec"].get("devices") or ()]


def gpudra(real, *args):
    return real.node.run([GPUDRA, *args], check=False)


def await_offer(real, *names):
    def offered():
        devices = [it for body in real.api.find(SLICE) for it in body["spec"].get("devices") or ()]
        return [device["name"] for device in devices if not device.get("taints")]

    wait_for(lambda: offered() == list(names), f"the offer of {names}", interval=0.05)


CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


def forget_device_plugins(real):
    """The steps that docs/guides/migrating.md gives for a 1.34 node that has had a device plugin."""
    real.node.stop_kubelet()
    try:
        real.node.path(CHECKPOINT).unlink(missing_ok=True)
        capacity = real.api.get(NODE, real.node.name)["status"]["capacity"]
        gone = {name: None for name in capacity if name.startswith("nvidia.com/")}
        real.api.patch_status(NODE, real.node.name, "", {"status": {"capacity": gone, "allocatable": gone}})
    finally:
        real.node.start_kubelet()
